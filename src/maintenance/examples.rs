//! A data directory from one of the examples, which are built in.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::Path,
};

use anyhow::{Context, bail};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    boot::check_placeholders,
    document::{Document, Format},
    model::Profile,
    publishers::Arch,
    snapshot::{GroupEntry, ProfileEntry},
};

pub struct Example {
    /// The value of the label `system` that its groups select.
    pub name: &'static str,
    /// What `assets fetch` calls its system.
    pub assets: &'static str,
    /// Paths and texts. The profile is first.
    pub files: &'static [(&'static str, &'static str)],
}

macro_rules! example {
    ($name:literal, $assets:literal, $($path:expr),*) => {
        example!(@ $name, $assets, concat!("profiles/", $name, ".yaml"), $($path),*)
    };
    (@ $name:literal, $assets:literal, $($path:expr),*) => {
        Example { name: $name, assets: $assets, files: &[$(($path, include_str!(concat!("../../", $path)))),*] }
    };
}

#[rustfmt::skip]
pub const EXAMPLES: [Example; 10] = [
    example!("fedora-coreos-live", "fedora-coreos", "groups/fedora-coreos-live.yaml",
        "ignition/fedora-coreos.bu", "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
    example!("fedora-coreos-install", "fedora-coreos", "groups/fedora-coreos-install.yaml",
        "generic/fedora-coreos-install.sh", "generic/parts/install.sh",
        "ignition/fedora-coreos-installer.bu", "ignition/fedora-coreos-disk.bu",
        "ignition/parts/install-to-disk.bu", "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
    example!("flatcar-live", "flatcar", "groups/flatcar-live.yaml",
        "ignition/flatcar.bu", "ignition/parts/flatcar-updates.bu",
        "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
    example!("flatcar-install", "flatcar", "groups/flatcar-install.yaml",
        "generic/flatcar-install.sh", "generic/parts/install.sh",
        "ignition/flatcar-installer.bu", "ignition/flatcar.bu", "ignition/parts/flatcar-updates.bu",
        "ignition/parts/install-to-disk.bu", "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
    example!("kubernetes", "flatcar", "groups/kubernetes-controller.yaml", "groups/kubernetes-workers.yaml",
        "generic/flatcar-install.sh", "generic/parts/install.sh",
        "ignition/flatcar-installer.bu", "ignition/kubernetes.bu", "ignition/parts/flatcar-updates.bu",
        "ignition/parts/install-to-disk.bu", "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
    example!("debian-install", "debian", "groups/debian-install.yaml", "generic/debian.preseed",
        "generic/debian/settings", "generic/debian/installer.sh"),
    example!("ubuntu-install", "ubuntu", "groups/ubuntu-install.yaml", "cloud/ubuntu.yaml.hbs",
        "generic/ubuntu-install.sh", "generic/parts/install.sh"),
    example!("debian-image", "ramdisk", "groups/debian-image.yaml", "cloud/cloud-image.yaml"),
    example!("ubuntu-image", "ramdisk", "groups/ubuntu-image.yaml", "cloud/cloud-image.yaml"),
    example!("flatcar-image", "ramdisk", "groups/flatcar-image.yaml",
        "ignition/flatcar.bu", "ignition/parts/flatcar-updates.bu",
        "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
];

struct File {
    path: String,
    text: String,
}

impl File {
    fn parse<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        let document = Document::parse(self.text.as_bytes(), Format::Yaml)?;
        Ok(document.read(&document.root)?)
    }

    /// Returns `false` if the file was already there.
    fn create(&self, dir: &Path) -> anyhow::Result<bool> {
        let path = dir.join(&self.path);
        // A group or profile of this name may be there as JSON.
        let is_there = |extension: &str| path.with_extension(extension).exists();
        if self.path.ends_with(".yaml") && (is_there("json") || is_there("yml")) {
            return Ok(false);
        }
        let write = || -> io::Result<()> {
            fs::create_dir_all(path.parent().ok_or(ErrorKind::InvalidInput)?)?;
            fs::File::create_new(&path)?.write_all(self.text.as_bytes())
        };
        match write() {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => bail!("cannot write {}: {error}", path.display()),
        }
    }
}

pub struct Created {
    pub written: Vec<String>,
    /// The files that were there already.
    pub kept: Vec<String>,
    pub settings: Vec<Setting>,
    /// The path of its disk image under the assets, if it has one.
    pub image: Option<String>,
}

impl Example {
    /// Overwrites no file.
    pub fn create(&self, dir: &Path, arch: Arch) -> anyhow::Result<Created> {
        for name in ["assets", "machines"] {
            let dir = dir.join(name);
            fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        }
        let files = self.files_for(arch);
        let (mut written, mut kept) = (Vec::new(), Vec::new());
        for file in &files {
            if file.create(dir)? { &mut written } else { &mut kept }.push(file.path.clone());
        }
        let profile: Profile = files[0].parse()?;
        let mut settings = settings(&profile, &files)?;
        let image = profile.rackboot.image.map(|image| image.path);
        settings.extend(
            image.iter().map(|_| Setting { file: files[0].path.clone(), key: "sha256".into() }),
        );
        Ok(Created { written, kept, settings, image })
    }

    fn files_for(&self, arch: Arch) -> Vec<File> {
        let file =
            |(path, text): &(&str, &str)| File { path: (*path).into(), text: (*text).into() };
        let mut files: Vec<_> = self.files.iter().map(file).collect();
        if arch == Arch::Arm64 {
            self.port_to_arm64(&mut files);
        }
        files
    }

    /// A file that differs from amd64's gets a name of its own, and the rest are shared.
    fn port_to_arm64(&self, files: &mut [File]) {
        let with_suffix = |text: String| (text.clone(), text + "-arm64");
        let mut changes = vec![
            with_suffix(format!("assets/{}", self.assets)),
            with_suffix("assets/k3s".into()),
            with_suffix(format!("system: {}", self.name)),
            with_suffix(format!("profile: {}", self.name)),
            with_suffix("kubernetes-controller".into()),
            with_suffix("kubernetes-workers".into()),
            with_suffix("path: flatcar".into()),
            ("arch: amd64".into(), "arch: arm64".into()),
            ("-amd64.".into(), "-arm64.".into()),
            ("ttyS1".into(), "ttyAMA0".into()),
        ];
        // The profile goes last, since it names the templates.
        for file in files.iter_mut().rev() {
            let text =
                changes.iter().fold(file.text.clone(), |text, (old, new)| text.replace(old, new));
            if text != file.text {
                let path = file.path.replacen('.', "-arm64.", 1);
                let id =
                    |path: &str| format!("_id: {}", path.split_once('/').unwrap_or_default().1);
                changes.push((id(&file.path), id(&path)));
                *file = File { path, text };
            }
        }
    }
}

/// A key that the user must set.
#[derive(Serialize)]
pub struct Setting {
    pub file: String,
    pub key: String,
}

fn settings(profile: &Profile, files: &[File]) -> anyhow::Result<Vec<Setting>> {
    let mut settings = Vec::new();
    for file in files.iter().filter(|file| file.path.starts_with("groups/")) {
        let group = GroupEntry::new("", "", file.parse()?);
        for (key, example) in &profile.rackboot.placeholders {
            let mut profile = Profile::default();
            profile.rackboot.placeholders.insert(key.clone(), example.clone());
            let entry = ProfileEntry { key: Default::default(), file: Default::default(), profile };
            if check_placeholders(&group, &Default::default(), &entry).is_err() {
                settings.push(Setting { file: file.path.clone(), key: key.clone() });
            }
        }
    }
    Ok(settings)
}
