//! The scripts that matchbox's clients expect, byte for byte. Nothing is quoted or escaped.

use super::Target;

/// `/boot.ipxe`. The target is relative, so it works behind a path prefix.
pub const BOOTSTRAP: &str = "#!ipxe\nchain ipxe?uuid=${uuid}&mac=${mac:hexhyp}&domain=${domain}\
    &hostname=${hostname}&serial=${serial}&arch=${buildarch:uristring}\n";

fn each(items: &[String], before: &str, after: &str) -> String {
    items.iter().flat_map(|item| [before, item, after]).collect()
}

pub fn ipxe(target: &Target) -> String {
    let mut parts = Vec::with_capacity(4 + 2 * (target.args.len() + target.initrds.len()));
    parts.extend(["#!ipxe\nkernel ", &target.kernel]);
    parts.extend(target.args.iter().flat_map(|arg| [" ", arg]));
    parts.extend(target.initrds.iter().flat_map(|initrd| ["\ninitrd ", initrd]));
    parts.push("\nboot\n");
    parts.concat()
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
