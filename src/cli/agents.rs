//! The commands under `machine` that act on installed agents.

use anyhow::ensure;

use super::{
    Output,
    fleet::{Batch, Selector, Style, list},
};
use crate::client::{
    Client,
    v1::{AnnounceAddressRequest, ListMachinesRequest, Targets, UpgradeAgentsRequest},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Upgrade agents to the server's binary, in waves; no hooks run, and a failure stops further waves
    UpgradeAgent {
        /// Machine names, MACs, or ranges such as 'node[01-40]'
        #[arg(value_name = "NAME", required_unless_present_any = ["selector", "group", "all"])]
        #[arg(conflicts_with_all = ["selector", "group"])]
        names: Vec<String>,
        #[command(flatten)]
        selector: Selector,
        /// Every machine that has an agent
        #[arg(long, conflicts_with_all = ["names", "selector", "group"])]
        all: bool,
        /// The most machines in a wave; the first wave is a single machine
        #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        parallel: u32,
    },
    /// Tell every agent the server's new address, before a move; exit 1 if any has not saved it yet
    MoveAgents {
        /// Where machines will reach the agents' listener
        #[arg(value_name = "HOST:PORT", value_parser = crate::server::host_and_port)]
        server: String,
    },
}

impl Command {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        match self {
            Self::UpgradeAgent { names, selector, all, parallel } => {
                let names = if all {
                    with_agents(client).await?
                } else {
                    let targets = Targets { names, selector: selector.labels()? };
                    client.fleet().find_machines(targets).await?.into_inner().names
                };
                let batch = Batch { names, pace: None };
                let request = UpgradeAgentsRequest { targets: batch.targets(), parallel };
                let progress = client.fleet().upgrade_agents(request).await?.into_inner();
                batch.report(progress, Style::Results, output).await
            }
            Self::MoveAgents { server } => {
                let request = AnnounceAddressRequest { server: server.clone() };
                let reply = client.identity().announce_address(request).await?.into_inner();
                ensure!(
                    reply.unaware.is_empty(),
                    "the agents of {} do not know {server} yet. They learn it once they are online and upgraded; run this again then",
                    list(&reply.unaware)
                );
                output.done(
                    &reply,
                    format_args!("every agent will also look for the server at {server}"),
                )
            }
        }
    }
}

async fn with_agents(client: &Client) -> anyhow::Result<Vec<String>> {
    let all = client.machines().list_machines(ListMachinesRequest {}).await?.into_inner().machines;
    let names = all.into_iter().filter_map(|status| status.agent.and(status.machine));
    let names: Vec<_> = names.map(|machine| machine.name).collect();
    ensure!(!names.is_empty(), "no machine has an agent");
    Ok(names)
}
