//! What a script boots, whichever loader reads it.

use crate::{
    boot::Request,
    model::{MacAddr, NetBoot, Profile},
};

/// The label that names the NIC that booted, when the machine is known by another.
pub const BOOT_NIC: &str = "boot-nic";

/// A profile's boot settings, with our placeholders filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub kernel: String,
    pub initrds: Vec<String>,
    pub args: Vec<String>,
    pub shim: Option<String>,
}

const SERVER_URL: &str = "${server_url}";
const BOOT_URL: &str = "${boot_url}";

impl Target {
    /// Leaves every other `${...}` to the loader.
    pub fn new(boot: &NetBoot, server_url: &str, boot_url: &str) -> Self {
        let fill = |text: &String| {
            let (mut filled, mut rest) = (String::with_capacity(text.len()), text.as_str());
            while let Some(at) = rest.find('$') {
                filled += &rest[..at];
                let ours = [(SERVER_URL, server_url), (BOOT_URL, boot_url)];
                let found = ours.into_iter().find(|(name, _)| rest[at..].starts_with(name));
                let (name, value) = found.unwrap_or(("$", "$"));
                filled += value;
                rest = &rest[at + name.len()..];
            }
            filled + rest
        };
        let pairs = boot.cmdline.iter().map(|(key, value)| match value.as_str() {
            "" => fill(key),
            _ => fill(&format!("{key}={value}")),
        });
        Self {
            kernel: fill(&boot.kernel),
            initrds: boot.initrd.iter().map(fill).collect(),
            args: boot.args.iter().map(fill).chain(pairs).collect(),
            shim: None,
        }
    }

    /// With the profile's shim, if it names one.
    pub fn with_shim(self, profile: &Profile, server_url: &str) -> Self {
        let shim = Some(&profile.rackboot.shim).filter(|shim| !shim.is_empty());
        Self { shim: shim.map(|shim| shim.replace(SERVER_URL, server_url)), ..self }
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

/// A kernel or initrd entry, which may have iPXE's options before its URL and arguments after.
pub struct Image<'a> {
    pub(super) options: Vec<&'a str>,
    pub url: &'a str,
    pub(super) arguments: Vec<&'a str>,
}

impl<'a> Image<'a> {
    pub fn parse(entry: &'a str) -> Self {
        let (mut words, mut options) = (entry.split_ascii_whitespace().peekable(), Vec::new());
        while let Some(option) = words.next_if(|word| word.starts_with('-')) {
            options.push(option);
            options
                .extend(words.next_if(|_| ["--name", "-n", "--timeout", "-t"].contains(&option)));
        }
        Self { options, url: words.next().unwrap_or_default(), arguments: words.collect() }
    }

    /// The name that an option gives it.
    pub fn name(&self) -> Option<&'a str> {
        let apart = self.options.iter().skip_while(|it| !["--name", "-n"].contains(it)).nth(1);
        apart.copied().or_else(|| self.options.iter().find_map(|it| it.strip_prefix("--name=")))
    }
}

/// Tells the initramfs which NIC to use, unless the profile does.
pub(super) fn boot_interface(args: &[&str], request: &Request) -> Option<String> {
    let booted = request.labels.get(BOOT_NIC).and_then(|mac| mac.parse::<MacAddr>().ok());
    let mac = booted.or(request.mac()).filter(|_| !args.iter().any(|it| it.starts_with("BOOTIF=")));
    mac.map(|mac| format!("BOOTIF=01-{}", mac.hyphenated()))
}
