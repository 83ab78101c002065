//! `machine provision`.

use super::{
    Output,
    fleet::{Selection, Style},
    output,
};
use crate::client::{Client, v1::ProvisionRequest};

#[derive(clap::Args)]
pub struct Provision {
    #[command(flatten)]
    selection: Selection,
    /// Show each stage as it happens, until each machine has fetched its config
    #[arg(long)]
    wait: bool,
    /// Wait for this stage instead, such as dhcp, token or install
    #[arg(long, value_name = "STAGE")]
    until: Option<String>,
    /// Return at power on, and not at the machine's request for a loader or a script
    #[arg(long, conflicts_with_all = ["wait", "until", "timeout"])]
    no_wait: bool,
    /// How long to wait [default: 600 for the request, 1800 for a stage]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Name this provision; a machine that has begun one of this name is only waited for
    #[arg(long)]
    key: Option<String>,
    /// The owner of a machine that is allocated
    #[arg(long)]
    owner: Option<String>,
}

impl Provision {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let Self { selection, wait, until, no_wait, timeout, key, owner } = self;
        let batch = selection.resolve(client, Some("restart and provision")).await?;
        let request = ProvisionRequest {
            targets: batch.targets(),
            pace: batch.pace,
            wait,
            until: until.unwrap_or_default(),
            wait_for_request: !no_wait,
            timeout_seconds: timeout.unwrap_or(0),
            key: key.unwrap_or_default(),
            owner: owner.unwrap_or_default(),
        };
        let progress = client.fleet().provision(request).await?.into_inner();
        batch.report(progress, Style::Stages, output).await?;
        if no_wait && !output.json {
            output::line(format_args!(
                "`rackboot machine timeline NAME` shows whether its request comes"
            ))?;
        }
        Ok(())
    }
}
