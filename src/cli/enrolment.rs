//! The commands under `machine` that concern trust and the agent.

use std::net::IpAddr;

use super::{
    Output,
    fleet::{Batch, Selection, Style},
    order::{self, OrderFlags},
    orders, output,
};
use crate::client::{
    Client, known_hosts,
    v1::{
        ApproveRequest, CancelProvisionResponse, CreateJoinTokenRequest, ReleaseRequest,
        dry_run_request::Order,
    },
};

use crate::model::MachineAction;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Let a boot that nobody started, or its agent, have tokens and secrets, and pin its TPM anew
    Approve {
        #[arg(value_name = "MAC|NAME")]
        name: String,
        /// The start of the boot's id, the key's fingerprint or a refused agent's id, as `machine show` gives them
        #[arg(long)]
        id: Option<String>,
        /// Instead give new hardware the id, secrets, key and BMC password of the machine whose name it took; this cannot be undone
        #[arg(long, conflicts_with = "id")]
        same_machine: bool,
        /// Instead take this as the machine's own address from now on; with no IP, the one that was not believed
        #[arg(long, value_name = "IP", num_args = 0..=1, conflicts_with_all = ["id", "same_machine"])]
        address: Option<Option<IpAddr>>,
        /// Instead drop the addresses that were approved or not believed
        #[arg(long, conflicts_with_all = ["id", "same_machine", "address"])]
        forget_addresses: bool,
    },
    /// Cancel machines' live operations; no installer is served for them afterwards
    Cancel(orders::Cancel),
    /// Print a single-use token with which `rackboot agent join` enrols an installed machine
    JoinToken {
        #[arg(value_name = "MAC|NAME")]
        name: String,
        /// How long it is good for
        #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..))]
        lifetime: u32,
        /// Where the machine reaches the agents' listener [default: as the server knows itself]
        #[arg(long, value_name = "HOST:PORT", value_parser = crate::server::host_and_port)]
        server: Option<String>,
    },
    /// Print the SSH host keys that agents reported, as a known_hosts file
    KnownHosts {
        /// With none, every machine
        #[arg(value_name = "MAC|NAME")]
        names: Vec<String>,
        /// Also those of agents that nobody started or approved, which may be impostors
        #[arg(long)]
        unapproved: bool,
    },
    /// Run machines' drain and delete hooks, stop them, and end their tokens, keys and secrets
    Release {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        flags: OrderFlags,
        /// Start a machine that is off, to run its delete hooks
        #[arg(long)]
        power_on: bool,
        /// Do not run the drain and delete hooks
        #[arg(long, conflicts_with = "power_on")]
        skip_hooks: bool,
        /// The owner of a machine that is allocated; the allocation ends
        #[arg(long)]
        owner: Option<String>,
        /// Leave its own secrets for its next provision
        #[arg(long, conflicts_with = "owner")]
        keep_secrets: bool,
        /// Then erase every fixed disk, in the same operation, which frees the machine
        #[arg(long)]
        wipe: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        match self {
            Self::Approve { name, id, same_machine, address, forget_addresses } => {
                let address = address.map(|ip| ip.map(|ip| ip.to_string()).unwrap_or_default());
                let id = id.unwrap_or_default();
                let request = ApproveRequest { name, id, same_machine, address, forget_addresses };
                let it = client.identity().approve(request).await?.into_inner();
                output.done(&it, format_args!("approved {}", it.approved))
            }
            Self::Cancel(machines) => {
                let ended = orders::cancel(machines, client).await?;
                let response = CancelProvisionResponse { cancelled: !ended.is_empty() };
                output.either(&response, || orders::show_cancelled(&ended))
            }
            Self::JoinToken { name, lifetime, server } => {
                let request = CreateJoinTokenRequest {
                    name,
                    lifetime_seconds: lifetime,
                    server: server.unwrap_or_default(),
                };
                let it = client.identity().create_join_token(request).await?.into_inner();
                output.either(&it, || {
                    output::note(format_args!(
                        "Before {}, give this to `rackboot agent join` as root on the machine. It must reach {}.",
                        it.expires, it.server
                    ));
                    output::line(&it.token)
                })
            }
            Self::KnownHosts { names, unapproved } => {
                let (lines, left_out) = known_hosts::list(client, &names, unapproved).await?;
                left_out.iter().for_each(output::note);
                output.either(&lines, || {
                    lines.iter().try_for_each(|host| {
                        output::line(format_args!("{} {}", host.hosts.join(","), host.key))
                    })
                })
            }
            Self::Release { selection, flags, power_on, skip_hooks, owner, keep_secrets, wipe } => {
                let describe = |batch: &Batch| {
                    Order::Release(ReleaseRequest {
                        targets: batch.targets(),
                        pace: batch.pace,
                        power_on,
                        skip_hooks,
                        owner: owner.unwrap_or_default(),
                        keep_secrets,
                        force: flags.force,
                        wipe,
                        ..ReleaseRequest::default()
                    })
                };
                let action = if wipe { MachineAction::Erase } else { MachineAction::Release };
                let order = (action, selection, flags.dry_run);
                order::send(client, order, describe, (Style::Stages, output)).await?.1
            }
        }
    }
}
