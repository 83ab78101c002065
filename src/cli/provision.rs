//! `machine provision`.

use super::{
    Output,
    fleet::{Selection, Style},
    output, timeline,
};
use crate::{
    boot::diagnosis::{BOOT_STOPPED, INSTALL_FAILED},
    client::{
        Client,
        v1::{GetTimelineRequest, ProvisionRequest},
    },
};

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
        let outcome = batch.report(progress, Style::Stages, output).await;
        if outcome.is_err() && !output.json {
            show_stops(client, &batch.names).await?;
        }
        outcome?;
        if no_wait && !output.json {
            output::line(format_args!(
                "`rackboot machine timeline NAME` shows whether its request comes"
            ))?;
        }
        Ok(())
    }
}

/// Draws the screens at which the first few machines stopped.
async fn show_stops(client: &Client, names: &[String]) -> anyhow::Result<()> {
    const SHOWN: usize = 3;
    let mut shown = 0;
    for name in names {
        let request = GetTimelineRequest { name: name.clone(), limit: 1 };
        let Ok(timeline) = client.machines().get_timeline(request).await else { break };
        let Some(diagnosis) = timeline.into_inner().diagnosis else { continue };
        if [INSTALL_FAILED, BOOT_STOPPED].contains(&&*diagnosis.code) {
            output::line(format_args!("{name} has stopped: {}", diagnosis.next))?;
            timeline::show_console(&diagnosis.console)?;
            shown += 1;
        }
        if shown == SHOWN {
            break;
        }
    }
    Ok(())
}
