//! `check`, `explain` and `render`, which change nothing.

use std::{
    io::{self, Write},
    net::IpAddr,
    path::PathBuf,
};

use serde_json::json;

use super::{Output, Reported, Server, output};
use crate::{
    client::v1::{CheckRequest, ExplainRequest, RenderRequest},
    state::StateDir,
};

#[derive(clap::Args)]
pub struct Check {
    /// Where kernels and initrds are looked for [default: assets/ in the data directory]
    #[arg(long, env = "RACKBOOT_ASSETS_PATH", value_name = "DIR")]
    assets_path: Option<PathBuf>,
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
}

impl Check {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let client = if server.is_named_over_files() || StateDir::is_replica(&server.state_path()) {
            server.connect().await?
        } else {
            server.open(self.assets_path).await?
        };
        let found = client.catalog().check(CheckRequest {}).await?.into_inner();
        let errors = found.faults.iter().filter(|fault| fault.severity == "error").count();
        let warnings = found.faults.len() - errors;
        let count = |number, noun| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
        output.either(&found, || {
            output::faults(&found.faults)?;
            output::line(format_args!("{}, {}", count(errors, "error"), count(warnings, "warning")))
        })?;
        if errors > 0 || (self.strict && warnings > 0) { Err(Reported.into()) } else { Ok(()) }
    }
}

#[derive(clap::Args)]
struct Asker {
    /// A machine's name, or a MAC in any notation
    #[arg(value_name = "MAC|NAME", required_unless_present = "label")]
    machine: Option<String>,
    /// A label that the request also carries, such as os=installed
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = output::parse_pair)]
    label: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Explain {
    #[command(flatten)]
    asker: Asker,
    /// The address that the request comes from [default: the machine's own]
    #[arg(long, value_name = "IP")]
    from: Option<IpAddr>,
}

impl Explain {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let (client, is_server) = server.connect_or_open().await?;
        if !is_server {
            output::note(
                "note: no server is running, so this is the catalog's answer; it does not know what is installed",
            );
        }
        let Asker { machine, label } = self.asker;
        let request = ExplainRequest {
            machine: machine.unwrap_or_default(),
            labels: label.into_iter().collect(),
            from: self.from.map(|address| address.to_string()).unwrap_or_default(),
        };
        let it = client.catalog().explain(request).await?.into_inner();
        let known = it.addresses.iter().map(|(address, source)| format!("{address}, by {source}"));
        let known = Vec::from_iter(known).join("; ");
        output.either(&it, || {
            output::fields(&[
                ("machine", &it.machine),
                ("labels", &output::pairs(&it.labels)),
                ("group", &it.group),
                ("selector", &output::pairs(&it.selector)),
                ("profile", &it.profile),
                ("state", &it.lifecycle),
                ("action", &it.action.replace('_', " ")),
                ("because", &it.reason),
                ("known at", &known),
                ("address", &it.placement),
                ("token", &it.token),
                ("secrets", &it.secrets),
            ])?;
            for miss in &it.near_misses {
                output::line(format_args!("not group {:?}: {}", miss.group, miss.why))?;
            }
            output::faults(&it.faults)
        })
    }
}

#[derive(clap::Args)]
pub struct Render {
    #[command(flatten)]
    asker: Asker,
    /// Which config to print [default: the first of ignition, user-data and generic that the profile has]
    #[arg(value_parser = CONFIGS)]
    config: Option<String>,
    /// CONFIG as a flag, for when you give labels and no machine
    #[arg(long = "config", short = 'c', value_name = "CONFIG", value_parser = CONFIGS, conflicts_with = "config", hide_possible_values = true)]
    named_config: Option<String>,
}

const CONFIGS: [&str; 13] = [
    "ipxe",
    "grub",
    "metadata",
    "ignition",
    "disk-ignition",
    "agent.sh",
    "network.sh",
    "generic",
    "cloud",
    "meta-data",
    "user-data",
    "vendor-data",
    "network-config",
];

impl Render {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let (client, _) = server.connect_or_open().await?;
        let Asker { machine, label } = self.asker;
        let config = self.config.or(self.named_config).unwrap_or_default();
        let request = RenderRequest {
            machine: machine.unwrap_or_default(),
            labels: label.into_iter().collect(),
            config,
        };
        let it = client.catalog().render(request).await?.into_inner();
        output.either(
            &json!({"contents": String::from_utf8_lossy(&it.contents), "warnings": it.warnings}),
            || {
                it.warnings
                    .iter()
                    .for_each(|warning| output::note(format_args!("warning: {warning}")));
                io::stdout().write_all(&it.contents)?;
                io::stdout().flush()
            },
        )
    }
}
