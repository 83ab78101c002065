//! The iPXE scripts that our own DHCP and TFTP lead to.

use super::target::{BOOT_NIC, Image, Target, boot_interface};
use crate::{
    boot::Request,
    model::{Labels, LocalBoot, firmware_text},
};

/// `/start.ipxe`. The target is relative, so it works behind a path prefix.
pub fn start() -> String {
    format!("#!ipxe\n{}", report(""))
}

/// The labels that hold free text. Each is reported in hex, as `LABEL.hex`, because iPXE's own
/// escaping leaves `+` and `;` alone, and older builds undo that of `&`.
const FREE_TEXT: [&str; 4] = ["hostname", "domain", "serial", "board-serial"];

/// `netX` is the NIC that is open, where `net0` is only the first one found. An iPXE for a BIOS is
/// built for i386 whatever it runs on, so the processor is asked whether it has 64 bits.
fn report(directory: &str) -> String {
    let nics: Vec<_> = (0..8).map(|nic| format!("${{net{nic}/mac:hexraw}}")).collect();
    let text = FREE_TEXT.map(|label| format!("&{label}.hex=${{{label}:hexraw}}"));
    format!(
        "set processor ${{buildarch}}\n\
         iseq ${{buildarch}} i386 && cpuid --ext 29 && set processor x86_64 ||\n\
         chain --autofree {directory}machine.ipxe?mac=${{netX/mac:hexhyp}}&uuid=${{uuid}}&arch=${{processor}}&nics={}{}\n",
        nics.join(","),
        text.concat()
    )
}

/// The labels in what [`start`] reports.
pub fn facts_in(mut query: Labels) -> Labels {
    for label in FREE_TEXT {
        let bytes =
            query.remove(&format!("{label}.hex")).and_then(|digits| hex::decode(digits).ok());
        query.extend(bytes.map(|bytes| (label.into(), firmware_text(&bytes))));
    }
    query
}

/// What a recent iPXE fetches from beside itself, as a signed build can embed nothing. It needs no
/// file name from DHCP, and spares the waits for Ctrl-B and for the other IP version.
pub fn autoexec(base_url: &str, ipv4: bool) -> String {
    let configure = format!("ifconf --configurator {}", if ipv4 { "dhcp" } else { "ipv6" });
    format!("#!ipxe\n{}\n{}", [configure.as_str(); 3].join(" || "), report(&format!("{base_url}/")))
}

/// UEFI firmware tries its next boot entry only if the loader fails.
pub(super) fn local_disk(way: LocalBoot) -> String {
    let commands = match way {
        LocalBoot::Exit => "exit 1",
        LocalBoot::Sanboot => "sanboot --no-describe --drive 0x80 || exit 1",
        _ => "iseq ${platform} efi && exit 1 ||\nsanboot --no-describe --drive 0x80 || exit",
    };
    format!("#!ipxe\necho rackboot: booting from the local disk\n{commands}\n")
}

/// iPXE has no quoting, but it finds its operators before it expands settings.
fn line<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let plain = |word: &str| match word {
        _ if [";", "||", "&&"].contains(&word) || word.starts_with('#') => format!("${{}}{word}"),
        _ if word.ends_with('\\') => format!("{word}${{}}"),
        _ => word.into(),
    };
    words.flat_map(str::split_ascii_whitespace).map(plain).collect::<Vec<_>>().join(" ") + "\n"
}

/// It follows `kernel`, so that iPXE fetches the shim only if the firmware refuses that kernel. The
/// final `||` forgives BIOS, and an iPXE that has no such command.
fn shim(url: &str) -> String {
    format!("iseq ${{platform}} efi && {} ||\n", line(["shim", url].into_iter()).trim_end())
}

pub(super) fn boot(target: &Target, request: &Request) -> String {
    let kernel = Image::parse(&target.kernel);
    let given: Vec<_> = kernel
        .arguments
        .iter()
        .copied()
        .chain(target.args.iter().flat_map(|it| it.split_ascii_whitespace()))
        .collect();
    let names_initrds = given.iter().any(|word| word.starts_with("initrd="));

    // Ours go first, since what follows `--` is not for the kernel.
    let (mut ours, mut initrds) = (Vec::new(), String::new());
    for (index, entry) in target.initrds.iter().enumerate() {
        let image = Image::parse(entry);
        // Under UEFI, an older kernel or iPXE finds an initrd only by name.
        let to_name = !names_initrds && image.arguments.is_empty();
        let name = image.name().map_or_else(|| format!("initrd{index}"), String::from);
        let option = if to_name && image.name().is_none() {
            format!("--name {name}")
        } else {
            String::new()
        };
        ours.extend(to_name.then(|| format!("initrd={name}")));
        initrds += &line(["initrd", &option, entry].into_iter());
    }
    ours.extend(boot_interface(&given, request));

    // A config URL must name the MAC by which the machine is known, not the one that booted.
    let known = request.mac().filter(|_| request.labels.contains_key(BOOT_NIC));
    let given = given.iter().map(|word| match known {
        Some(mac) => {
            ["mac=${mac:hexhyp}", "mac=${mac}"].iter().fold(word.to_string(), |word, it| {
                word.replace(it, &format!("mac={}", mac.hyphenated()))
            })
        }
        None => word.to_string(),
    });
    ours.extend(given);
    let command = ["kernel"].into_iter().chain(kernel.options).chain([kernel.url]);
    let shim = target.shim.as_deref().map(shim).unwrap_or_default();
    format!(
        "#!ipxe\nimgfree\n{}{initrds}{shim}boot\n",
        line(command.chain(ours.iter().map(String::as_str)))
    )
}
