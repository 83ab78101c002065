//! `allocation`.

use super::{Output, Server, output};
use crate::client::v1::{
    ClaimAllocationRequest, GetAllocationRequest, MachineStatus, SearchMachinesRequest,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Claim one free machine, and print its name; `machine release --owner` gives it back
    Claim {
        /// Who the machine is for; an owner has one machine, so claiming again returns the same machine
        owner: String,
        /// A label that the machine must have; repeat it to require several
        #[arg(long, short = 'l', value_name = "KEY=VALUE", required = true)]
        #[arg(value_delimiter = ',', value_parser = output::parse_pair)]
        selector: Vec<(String, String)>,
    },
    /// Print the name of an owner's machine
    Show { owner: String },
    /// List the machines that are allocated, or used and waiting to be erased
    List,
}

fn name(status: &MachineStatus) -> String {
    status.machine.as_ref().map(|it| it.name.clone()).unwrap_or_default()
}

fn row(status: &MachineStatus) -> [String; 4] {
    let it = status.allocation.clone().unwrap_or_default();
    let state = if status.allocation.is_some() { "allocated" } else { "used" };
    [name(status), state.into(), it.owner, it.since]
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let client = server.connect().await?;
        let status = match self {
            Self::Claim { owner, selector } => {
                let request =
                    ClaimAllocationRequest { owner, selector: super::fleet::labels(selector)? };
                client.allocations().claim_allocation(request).await?
            }
            Self::Show { owner } => {
                client.allocations().get_allocation(GetAllocationRequest { owner }).await?
            }
            Self::List => {
                let states = vec!["allocated,used".into()];
                let search = SearchMachinesRequest { states, ..Default::default() };
                let all = client.machines().search_machines(search).await?.into_inner().machines;
                return output.either(&all, || {
                    output::table(["NAME", "STATE", "OWNER", "SINCE"], all.iter().map(row))
                });
            }
        };
        output.done(status.get_ref(), name(status.get_ref()))
    }
}
