//! `init`: a data directory from one of the examples, which are built in.

use std::{fs, io::ErrorKind, path::PathBuf};

use anyhow::{Context, bail};
use clap::builder::PossibleValuesParser;
use serde_json::json;

use super::{Output, output};

struct Example {
    /// The value of the label `system` that its groups select.
    name: &'static str,
    /// What `assets fetch` calls its system.
    assets: &'static str,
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
        "ignition/fedora-coreos-installer.bu", "ignition/fedora-coreos-disk.bu",
        "ignition/parts/installer.bu", "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
    example!("flatcar-live", "flatcar", "groups/flatcar-live.yaml",
        "ignition/flatcar.bu", "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
    example!("flatcar-install", "flatcar", "groups/flatcar-install.yaml",
        "ignition/flatcar-installer.bu", "ignition/flatcar.bu",
        "ignition/parts/installer.bu", "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
    example!("kubernetes", "flatcar", "groups/kubernetes-controller.yaml", "groups/kubernetes-workers.yaml",
        "ignition/flatcar-installer.bu", "ignition/kubernetes.bu",
        "ignition/parts/installer.bu", "ignition/parts/login.bu", "ignition/parts/hostname.bu"),
    example!("debian-install", "debian", "groups/debian-install.yaml", "generic/debian.preseed"),
    example!("ubuntu-install", "ubuntu", "groups/ubuntu-install.yaml", "cloud/ubuntu.yaml.hbs"),
];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rackboot init /var/lib/rackboot --example flatcar-install")]
pub struct Init {
    /// It is made if it is absent; no file in it is overwritten
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Run it again to add another
    #[arg(long, short, default_value = EXAMPLES[0].name)]
    #[arg(value_parser = PossibleValuesParser::new(EXAMPLES.map(|it| it.name)))]
    example: String,
}

impl Init {
    pub fn run(self, output: &Output) -> anyhow::Result<()> {
        let Some(example) = EXAMPLES.iter().find(|it| it.name == self.example) else {
            bail!("there is no example called {:?}", self.example);
        };
        for name in ["assets", "machines"] {
            let dir = self.dir.join(name);
            fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        }
        let (mut written, mut kept) = (Vec::new(), Vec::new());
        for (name, text) in example.files {
            let path = self.dir.join(name);
            let write = || {
                let dir = path.parent().ok_or(ErrorKind::InvalidInput)?;
                fs::create_dir_all(dir)?;
                std::io::Write::write_all(&mut fs::File::create_new(&path)?, text.as_bytes())
            };
            // A group or profile of this name may be there as JSON.
            let has_twin = name.ends_with(".yaml")
                && ["json", "yml"].iter().any(|it| path.with_extension(it).exists());
            match if has_twin { Err(ErrorKind::AlreadyExists.into()) } else { write() } {
                Ok(()) => written.push(name),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => kept.push(name),
                Err(error) => bail!("cannot write {}: {error}", path.display()),
            }
        }
        output.either(&json!({"written": written, "kept": kept}), || {
            written.iter().try_for_each(|name| output::line(format_args!("wrote {name}")))?;
            kept.iter()
                .try_for_each(|name| output::line(format_args!("kept {name}, which was there")))?;
            let Example { name, assets, .. } = example;
            let role = if *name == "kubernetes" { " --label role=controller" } else { "" };
            [
                String::new(),
                format!("Put your SSH key in its group. Then, in {}:", self.dir.display()),
                format!("  rackboot assets fetch {assets}"),
                format!("  rackboot machine add node1 --mac MAC --label system={name}{role}"),
                "  rackboot serve --address 0.0.0.0:8080 --dhcp proxy --dhcp-interface NAME".into(),
            ]
            .iter()
            .try_for_each(output::line)
        })
    }
}
