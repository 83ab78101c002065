//! The profiles that boot the ramdisk.

use crate::model::{
    BootOptions, ImageArch, ImageConfigs, Labels, NetBoot, Profile,
    ramdisk::{DRIVERS, KERNEL, PROGRAM, SHIM, URL_ARGUMENT, asset, directory},
};

/// What an inspection or an erase calls its profile.
pub const RAMDISK_PROFILE: &str = "ramdisk";

fn set_boot(profile: &mut Profile, arch: ImageArch, more: Vec<String>) {
    let file = |name: &str| format!("/assets/{}/{name}", directory(arch));
    let console = if arch == ImageArch::Arm64 { "ttyAMA0" } else { "ttyS1" };
    // The kernel drives only the first serial console that it is given.
    let has_console = more.iter().any(|words| words.contains("console="));
    let consoles = format!("console=tty0 console={console},115200");
    let args = [
        format!("initrd={DRIVERS} initrd={PROGRAM} {URL_ARGUMENT}${{boot_url}}"),
        // Without multipath, a namespace's place in sysfs names its controller.
        "quiet printk.devkmsg=on panic=10 cryptomgr.notests nvme_core.multipath=0".into(),
    ];
    profile.boot = Some(NetBoot {
        kernel: file(KERNEL),
        initrd: vec![file(DRIVERS), file(PROGRAM)],
        args: args.into_iter().chain((!has_console).then_some(consoles)).chain(more).collect(),
        ..NetBoot::default()
    });
    if profile.rackboot.shim.is_empty() {
        profile.rackboot.shim = file(SHIM);
    }
}

/// A profile as it is served. One with an image installs, and boots the ramdisk with its own arguments.
pub fn as_served(mut profile: Profile) -> Profile {
    if let Some(arch) = profile.rackboot.image.as_ref().map(|image| image.arch) {
        let more = profile.boot.take().map(|boot| boot.args).unwrap_or_default();
        profile.rackboot.install = true;
        set_boot(&mut profile, arch, more);
    }
    profile
}

fn arch_of(labels: &Labels) -> Option<ImageArch> {
    let is_arm = ["arm64", "aarch64"].contains(&labels.get("arch")?.as_str());
    Some(if is_arm { ImageArch::Arm64 } else { ImageArch::Amd64 })
}

/// Whether a host that reports these labels may be able to run a profile's ramdisk.
pub fn suits_processor(profile: &Profile, labels: &Labels) -> bool {
    let own = profile.boot.as_ref().and_then(|boot| asset(boot.kernel.strip_prefix("/assets")?));
    arch_of(labels).zip(own).is_none_or(|(arch, (own, _))| arch == own)
}

/// For an inspection or an erase of a machine that has, or has reported, these labels.
pub(super) fn bare_profile(labels: &Labels) -> Profile {
    let more = Vec::from_iter(labels.get(BootOptions::RAMDISK_ARGS).cloned());
    let mut profile = Profile::default();
    set_boot(&mut profile, arch_of(labels).unwrap_or(ImageArch::Amd64), more);
    profile
}

pub fn boots_ramdisk(profile: &Profile) -> bool {
    profile.boot.iter().flat_map(|boot| &boot.args).any(|words| words.contains(URL_ARGUMENT))
}

pub fn image_configs(profile: &Profile) -> ImageConfigs {
    ImageConfigs { seed: !profile.cloud_id.is_empty(), ignition: !profile.ignition_id.is_empty() }
}
