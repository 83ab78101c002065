//! Which profiles write to a disk.

use super::{ConfigKind, Refusal, RefusalKind, Request, script, select};
use crate::{
    model::{ProfileOptions, Timestamp},
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

/// Kernel arguments with which well-known installers write to a disk unattended.
const INSTALLER_ARGS: [&str; 13] = [
    "coreos.inst.install_dev=",
    "autoinstall",
    "preseed/url=",
    "auto=true",
    "inst.ks=",
    "autoyast=",
    "ks=",
    "inst.auto=",
    "preseed/file=",
    "auto-install/enable=true",
    "partman-auto/disk=",
    "subiquity.autoinstallpath=",
    "harvester.install.automatic=true",
];
const INSTALLER_COMMANDS: [&str; 3] =
    ["flatcar-install", "coreos-install", "coreos-installer install"];

/// What only an installer reads: autoinstall, a preseed's partitions and a kickstart's.
const INSTALLER_ANSWERS: [&str; 3] = ["autoinstall:", "partman", "clearpart"];

/// The server's settings that bear on a decision.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Treats the first stage of matchbox's two-stage flow as an install that starts by itself.
    pub track_installs: bool,
}

impl Policy {
    /// Whether another group waits for this machine to add `os=installed`, and that is tracked.
    pub(super) fn is_first_stage(
        self,
        snapshot: &Snapshot,
        group: &GroupEntry,
        request: &Request,
        now: Timestamp,
    ) -> Result<bool, Refusal> {
        if !self.track_installs {
            return Ok(false);
        }
        let mut later = request.clone();
        later.labels.insert("os".into(), "installed".into());
        match select(snapshot, &later, now) {
            Ok(second) => Ok(second.key != group.key && second.selector.contains_key("os")),
            Err(refusal) if refusal.kind == RefusalKind::Absent => Ok(false),
            Err(refusal) => Err(refusal),
        }
    }
}

/// Whether a profile that is not marked as an installer has the arguments or commands of one.
pub fn looks_like_an_installer(snapshot: &Snapshot, profile: &ProfileEntry) -> bool {
    let Some(boot) = &profile.profile.boot else { return false };
    let args = script::Target::new(boot, "", "").args;
    let mut words = args.iter().flat_map(|arg| arg.split_whitespace());
    let sources = ConfigKind::TEMPLATED.iter().filter_map(|part| part.source(profile));
    let mut texts =
        sources.filter_map(|(kind, name)| snapshot.templates[kind].get(name)?.source.as_ref());
    words.any(|word| INSTALLER_ARGS.iter().any(|arg| word.starts_with(arg)))
        || texts.any(|text| {
            let text = String::from_utf8_lossy(text);
            INSTALLER_COMMANDS.iter().any(|command| text.contains(command))
        })
}

/// Whether the profile's kernel is told to fetch this config and act on it.
pub fn is_named_by_kernel(profile: &ProfileEntry, part: ConfigKind) -> bool {
    let Some(boot) = &profile.profile.boot else { return false };
    let signs: &[&str] = match part {
        ConfigKind::Ignition => &[".config.url="],
        ConfigKind::Generic => &["/generic"],
        ConfigKind::Cloud => &["/cloud?"],
        _ if part.is_seed() => &["nocloud", "/cloud-init/"],
        _ => &[],
    };
    let target = script::Target::new(boot, "", "");
    let mut texts = target.args.iter().chain([&target.kernel]);
    texts.any(|text| signs.iter().any(|sign| text.contains(sign)))
}

/// Whether a config of a profile that installs is the installer's own, and not that of the system
/// which it puts on the disk.
pub(super) fn drives_installer(
    snapshot: &Snapshot,
    profile: &ProfileEntry,
    part: ConfigKind,
) -> bool {
    let sources = part.served_together().iter().filter_map(|part| part.source(profile));
    let mut texts =
        sources.filter_map(|(kind, name)| snapshot.templates[kind].get(name)?.source.as_ref());
    is_named_by_kernel(profile, part)
        || texts.any(|text| {
            let text = String::from_utf8_lossy(text);
            INSTALLER_COMMANDS.iter().chain(&INSTALLER_ANSWERS).any(|sign| text.contains(sign))
        })
}

/// A profile that was written for matchbox has no way to say whether it installs.
pub(super) fn is_plain(profile: &ProfileEntry) -> bool {
    let profile = &profile.profile;
    profile.rackboot == ProfileOptions::default()
        && !profile.boot.as_ref().is_some_and(script::needs_ticket)
}
