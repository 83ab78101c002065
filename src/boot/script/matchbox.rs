//! The scripts that matchbox's clients expect, byte for byte. Nothing is quoted or escaped.

use super::Target;

/// `/boot.ipxe`. The target is relative, so it works behind a path prefix.
pub const BOOTSTRAP: &str = "#!ipxe\nchain ipxe?uuid=${uuid}&mac=${mac:hexhyp}&domain=${domain}\
    &hostname=${hostname}&serial=${serial}&arch=${buildarch:uristring}\n";

fn each(items: &[String], before: &str, after: &str) -> String {
    items.iter().flat_map(|item| [before, item, after]).collect()
}

pub fn ipxe(target: &Target) -> String {
    let (args, initrds) = (each(&target.args, " ", ""), each(&target.initrds, "initrd ", "\n"));
    format!("#!ipxe\nkernel {}{args}\n{initrds}boot\n", target.kernel)
}

pub fn grub(target: &Target) -> String {
    let kernel = format!("\"{}\"{}", target.kernel, each(&target.args, " ", ""));
    let initrds = each(&target.initrds, " \"", "\"");
    let entry = |title: &str, suffix: &str| {
        format!(
            "menuentry \"CoreOS ({title})\" {{\necho \"Loading kernel\"\nlinux{suffix} {kernel}\n\
             echo \"Loading initrd\"\ninitrd{suffix} {initrds}\n}}\n"
        )
    };
    format!("default=0\nfallback=1\ntimeout=1\n{}{}", entry("EFI", "efi"), entry("BIOS", ""))
}
