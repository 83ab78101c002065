//! `init`: a data directory from one of the examples, which are built in.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use clap::builder::PossibleValuesParser;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{Output, assets::Arch, output};
use crate::{
    boot::check_placeholders,
    document::{Document, Format},
    model::Profile,
    snapshot::{GroupEntry, ProfileEntry},
};

struct Example {
    /// The value of the label `system` that its groups select.
    name: &'static str,
    /// What `assets fetch` calls its system.
    assets: &'static str,
    /// Paths and texts. The profile is first.
    files: &'static [(&'static str, &'static str)],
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
const EXAMPLES: [Example; 7] = [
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

impl Example {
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

/// A key of a group's metadata that the user must set.
#[derive(Serialize)]
struct Setting<'a> {
    file: &'a str,
    key: String,
}

fn settings(files: &[File]) -> anyhow::Result<Vec<Setting<'_>>> {
    let profile: Profile = files[0].parse()?;
    let mut settings = Vec::new();
    for file in files.iter().filter(|file| file.path.starts_with("groups/")) {
        let group = GroupEntry::new("", "", file.parse()?);
        for (key, example) in &profile.rackboot.placeholders {
            let mut profile = Profile::default();
            profile.rackboot.placeholders.insert(key.clone(), example.clone());
            let entry = ProfileEntry { key: Default::default(), file: Default::default(), profile };
            if check_placeholders(&group, &entry).is_err() {
                settings.push(Setting { file: &file.path, key: key.clone() });
            }
        }
    }
    Ok(settings)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rackboot init /var/lib/rackboot --example flatcar-install")]
pub struct Init {
    /// It is made if it is absent; no file in it is overwritten
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Run it again to add another
    #[arg(long, short, default_value = EXAMPLES[0].name)]
    #[arg(value_parser = PossibleValuesParser::new(EXAMPLES.map(|example| example.name)))]
    example: String,
    /// For arm64 the example's name ends in -arm64, so a directory can hold both
    #[arg(long, default_value = "amd64")]
    arch: Arch,
}

impl Init {
    pub fn run(self, output: &Output) -> anyhow::Result<()> {
        let Some(example) = EXAMPLES.iter().find(|example| example.name == self.example) else {
            bail!("there is no example called {:?}", self.example);
        };
        for name in ["assets", "machines"] {
            let dir = self.dir.join(name);
            fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        }
        let files = example.files_for(self.arch);
        let (mut written, mut kept) = (Vec::new(), Vec::new());
        for file in &files {
            if file.create(&self.dir)? { &mut written } else { &mut kept }.push(&file.path);
        }
        let settings = settings(&files)?;
        output.either(&json!({"written": written, "kept": kept, "settings": settings}), || {
            written.iter().try_for_each(|name| output::line(format_args!("wrote {name}")))?;
            kept.iter()
                .try_for_each(|name| output::line(format_args!("kept {name}, which was there")))?;
            self.next_steps(example, &settings).iter().try_for_each(output::line)
        })
    }

    fn next_steps(&self, example: &Example, settings: &[Setting<'_>]) -> Vec<String> {
        let Example { name, assets, files } = example;
        let (suffix, flag) = match self.arch {
            Arch::Amd64 => ("", ""),
            Arch::Arm64 => ("-arm64", " --arch arm64"),
        };
        let mut lines = vec![String::new(), format!("In {}:", self.dir.display())];
        lines
            .extend(settings.iter().map(|Setting { file, key }| format!("  Set {key} in {file}.")));
        if files.iter().any(|(_, text)| text.contains("\n  disk: /dev/sda\n")) {
            lines.push(
                "  Check disk in each group. An install wipes it, and it is /dev/sda.".into(),
            );
        }
        let mut role = "";
        if *name == "kubernetes" {
            role = " --label role=controller";
            lines.push(format!("  Put the k3s binary at assets/k3s{suffix}/k3s."));
            lines.push(format!("  Store a join key, as profiles/{name}{suffix}.yaml shows."));
        }
        if self.arch == Arch::Arm64 && !cfg!(target_arch = "aarch64") {
            lines.push(
                "  For the agent, put an arm64 rackboot at assets/agent/rackboot-aarch64.".into(),
            );
        }
        lines.extend([
            "Then:".into(),
            format!("  rackboot assets fetch {assets}{flag}"),
            format!("  rackboot machine add node1 --mac MAC --label system={name}{suffix}{role}"),
            "  rackboot serve --address 0.0.0.0:8080 --dhcp proxy --dhcp-interface NAME".into(),
        ]);
        lines
    }
}
