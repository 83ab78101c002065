//! `init`.

use std::path::PathBuf;

use anyhow::bail;
use clap::builder::PossibleValuesParser;
use serde_json::json;

use super::{Output, output};
use crate::{
    maintenance::examples::{Created, EXAMPLES, Example, Setting},
    publishers::Arch,
};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rackboot init /var/lib/rackboot --example flatcar-install")]
pub struct Init {
    /// The data directory; created if missing, and no existing file is overwritten
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The example to copy; run `init` again to add another
    #[arg(long, short, default_value = EXAMPLES[0].name)]
    #[arg(value_parser = PossibleValuesParser::new(EXAMPLES.map(|example| example.name)))]
    example: String,
    /// The CPU architecture; an arm64 example's name ends in -arm64, so a directory can hold both
    #[arg(long, default_value = "amd64")]
    arch: Arch,
}

impl Init {
    pub fn run(self, output: &Output) -> anyhow::Result<()> {
        let Some(example) = EXAMPLES.iter().find(|example| example.name == self.example) else {
            bail!("there is no example called {:?}", self.example);
        };
        let Created { written, kept, settings, image } = example.create(&self.dir, self.arch)?;
        output.either(&json!({"written": written, "kept": kept, "settings": settings}), || {
            written.iter().try_for_each(|name| output::line(format_args!("wrote {name}")))?;
            kept.iter()
                .try_for_each(|name| output::line(format_args!("kept {name}, which was there")))?;
            self.next_steps(example, &settings, image).iter().try_for_each(output::line)
        })
    }

    fn next_steps(
        &self,
        example: &Example,
        settings: &[Setting],
        image: Option<String>,
    ) -> Vec<String> {
        let Example { name, assets, files } = example;
        let (suffix, flag) = match self.arch {
            Arch::Amd64 => ("", ""),
            Arch::Arm64 => ("-arm64", " --arch arm64"),
        };
        let mut lines = vec![String::new(), format!("In {}:", self.dir.display())];
        lines
            .extend(settings.iter().map(|Setting { file, key }| format!("  Set {key} in {file}.")));
        if files.iter().any(|(_, text)| {
            text.contains(
                "
#   disk: ",
            )
        }) {
            lines.push(
                "  If a machine has several disks, select one with disk in its file or its group."
                    .into(),
            );
        }
        lines.extend(image.map(|path| match *name {
            "flatcar-image" => {
                format!("  Run `rackboot assets fetch flatcar{flag}`, which fetches assets/{path}.")
            }
            _ => format!("  Put the image at assets/{path}."),
        }));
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
