//! Slips in a profile that no template error shows, and that cost a boot to find.

use super::Checker;
use crate::{
    boot::{
        ConfigKind,
        script::{self, Image, Target},
    },
    configs::Needs,
    model::NetBoot,
    snapshot::{Fault, ProfileEntry, Snapshot},
};

impl Checker {
    /// For whoever has just saved the profile.
    pub fn advice(&self, profile: &str) -> Vec<Fault> {
        let snapshot = self.records.snapshot();
        let Some(profile) = snapshot.profiles.get(profile) else { return Vec::new() };
        let mut faults = advice(&snapshot, profile);
        faults.extend(self.cloud_warnings_of_profile(&snapshot, profile));
        faults
    }
}

pub(super) fn advice(snapshot: &Snapshot, profile: &ProfileEntry) -> Vec<Fault> {
    let about = |text: &str| format!("profile {:?}: {text}", profile.key);
    let mut faults = Vec::new();
    let boot = profile.profile.boot.as_ref();
    if Needs::of_parts(snapshot, profile, &ConfigKind::TEMPLATED).secrets
        && !boot.is_some_and(script::needs_ticket)
    {
        faults.push(Fault::error(about(
            "its templates use a secret, which never goes to a request by MAC; fetch them through ${boot_url}",
        )));
    }
    let Some(boot) = boot else { return faults };
    let user_data = ConfigKind::UserData.source(profile).and_then(|(kind, name)| {
        Some(String::from_utf8_lossy(snapshot.templates[kind].get(name)?.source.as_ref()?))
    });
    let warnings = argument_warnings(boot, user_data.as_deref());
    faults.extend(warnings.iter().map(|warning| Fault::warning(about(warning))));
    let image = profile.profile.rackboot.image.as_ref();
    if image.is_some_and(|image| image.checksum().is_empty()) {
        faults.push(Fault::warning(about(
            "its image has no sha256, so it cannot be provisioned; set that",
        )));
    }
    // From a disk, every version reads it.
    if image.is_none() && ConfigKind::NetworkConfig.source(profile).is_some() {
        faults.push(Fault::warning(about(
            "cloud-init reads network-config only from 24.3 on, and never in Ubuntu 22.04; for those, reserve an address",
        )));
    }
    faults
}

fn argument_warnings(boot: &NetBoot, user_data: Option<&str>) -> Vec<String> {
    let target = Target::new(boot, "", "");
    let words =
        [&target.kernel].into_iter().chain(&target.args).flat_map(|it| it.split_whitespace());
    let words: Vec<_> = words.map(|word| word.trim_matches(['"', '\''])).collect();
    let has = |start: &str| words.iter().any(|word| word.starts_with(start));
    let mut warnings = Vec::new();
    if let Some(entry) = boot.initrd.first().filter(|_| !has("initrd=")) {
        let image = Image::parse(entry);
        let name = image.name().or(image.url.rsplit('/').next()).unwrap_or_default();
        warnings.push(format!("under UEFI, some kernels do not find an initrd that no argument names; add `initrd={name}`"));
    }

    let nocloud = words.iter().filter(|word| word.starts_with("ds=nocloud"));
    let options: Vec<_> =
        nocloud.flat_map(|word| word.split(';')).filter_map(|it| it.split_once('=')).collect();
    let option = |names: [&str; 2]| options.iter().find(|it| names.contains(&it.0)).map(|it| it.1);
    let first_boot = ["ignition.firstboot", "flatcar.first_boot", "coreos.first_boot"];
    let has_section =
        user_data.is_some_and(|text| text.lines().any(|line| line.starts_with("autoinstall:")));
    let is_iso = |word: &&str| word.starts_with("url=") && word.ends_with(".iso");
    let checks = [
        (
            words.iter().any(|word| word.contains(".config.url="))
                && !first_boot.into_iter().any(has),
            "Ignition runs only on a first boot; add `ignition.firstboot`, or on Flatcar `flatcar.first_boot=1`",
        ),
        (
            option(["s", "seedfrom"]).is_some_and(|url| {
                !url.contains("%s") && (url.contains('?') || !url.ends_with('/'))
            }),
            "cloud-init appends file names to the seed's URL; end it with a slash and no query, as in `s=${boot_url}/cloud-init/`",
        ),
        (
            option(["i", "instance-id"]).is_some(),
            "an instance id in `ds=` makes cloud-init keep its first seed, and its first token; remove it",
        ),
        (
            has_section && !has("autoinstall"),
            "Ubuntu's installer will stop to ask before it starts; add the argument `autoinstall`",
        ),
        (
            words.contains(&"autoinstall")
                && !has_section
                && user_data.is_some_and(|text| !text.contains("include")),
            "it boots with `autoinstall`, and its user-data has no such key; add `autoinstall:` at the top level",
        ),
        (
            has_section && user_data.is_some_and(|text| !text.contains("#cloud-config")),
            "Ubuntu's installer reads only a cloud config; make `#cloud-config` the first line of its user-data",
        ),
        (
            words.iter().any(is_iso) && !has("cloud-config-url="),
            "cloud-init will download the ISO a second time, into memory; add `cloud-config-url=/dev/null`",
        ),
    ];
    warnings.extend(checks.into_iter().filter(|check| check.0).map(|check| check.1.to_owned()));
    warnings
}
