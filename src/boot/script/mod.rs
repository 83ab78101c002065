//! The scripts that tell a loader what to boot.

mod matchbox;

pub use matchbox::BOOTSTRAP;

use super::Request;
use crate::model::NetBoot;

/// Which loader asks, and through which route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// `/ipxe`, with matchbox's bytes.
    MatchboxIpxe,
    /// `/grub`, with matchbox's bytes.
    MatchboxGrub,
}

/// A profile's boot settings, with our placeholders filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub kernel: String,
    pub initrds: Vec<String>,
    pub args: Vec<String>,
}

const SERVER_URL: &str = "${server_url}";
const BOOT_URL: &str = "${boot_url}";

impl Target {
    /// Leaves every other `${...}` to the loader.
    pub fn new(boot: &NetBoot, server_url: &str, boot_url: &str) -> Self {
        let fill = |text: &String| text.replace(SERVER_URL, server_url).replace(BOOT_URL, boot_url);
        let pairs = boot.cmdline.iter().map(|(key, value)| match value.as_str() {
            "" => fill(key),
            _ => fill(&format!("{key}={value}")),
        });
        Self {
            kernel: fill(&boot.kernel),
            initrds: boot.initrd.iter().map(fill).collect(),
            args: boot.args.iter().map(fill).chain(pairs).collect(),
        }
    }
}

/// Whether the script will hold a ticket.
pub fn needs_ticket(boot: &NetBoot) -> bool {
    let mut texts = [&boot.kernel]
        .into_iter()
        .chain(&boot.initrd)
        .chain(&boot.args)
        .chain(boot.cmdline.values());
    texts.any(|text| text.contains(BOOT_URL))
}

/// The URL in a kernel or initrd entry, which may have iPXE options before it and arguments after.
pub fn url_of(entry: &str) -> &str {
    let mut words = entry.split_whitespace();
    while let Some(word) = words.next() {
        match word {
            "--name" | "-n" | "--timeout" | "-t" => _ = words.next(),
            _ if word.starts_with('-') => {}
            _ => return word,
        }
    }
    ""
}

/// The script that boots `target`, or with none, leaves for the local disk.
pub fn write(flavour: Flavour, target: Option<&Target>, _request: &Request) -> String {
    match (flavour, target.filter(|target| !target.kernel.is_empty())) {
        (Flavour::MatchboxIpxe, Some(target)) => matchbox::ipxe(target),
        (Flavour::MatchboxGrub, Some(target)) => matchbox::grub(target),
        (Flavour::MatchboxIpxe, None) => IPXE_LOCAL_DISK.into(),
        (Flavour::MatchboxGrub, None) => GRUB_LOCAL_DISK.into(),
    }
}

/// `sanboot` is the way to the disk under BIOS. UEFI firmware tries its next boot entry only if
/// the loader fails.
const IPXE_LOCAL_DISK: &str = "#!ipxe
echo rackboot: booting from the local disk
iseq ${platform} efi && exit 1 ||
sanboot --no-describe --drive 0x80 || exit
";

const GRUB_LOCAL_DISK: &str = "echo \"rackboot: booting from the local disk\"\nexit 1\n";
