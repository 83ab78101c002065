//! `machine provision`.

use super::{
    Output,
    fleet::{Selection, Style},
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
    /// How long to wait
    #[arg(long, value_name = "SECONDS", default_value_t = 1800)]
    timeout: u32,
}

impl Provision {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let Self { selection, wait, until, timeout } = self;
        let batch = selection.resolve(client, Some("restart and provision")).await?;
        let request = ProvisionRequest {
            targets: batch.targets(),
            pace: batch.pace,
            wait,
            until: until.unwrap_or_default(),
            timeout_seconds: timeout,
        };
        let progress = client.fleet().provision(request).await?.into_inner();
        batch.report(progress, Style::Stages, output).await
    }
}
