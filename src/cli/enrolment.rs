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
    /// Allow tokens and secrets for a boot that no operator ordered, or for its agent, and pin the machine's current TPM
    Approve {
        #[arg(value_name = "MAC|NAME")]
        name: String,
        /// What to approve: a prefix of a boot id, key fingerprint or refused agent's id from `machine show`
        #[arg(long)]
        id: Option<String>,
        /// Instead, give replacement hardware the id, secrets, key and BMC password of the old machine of this name; this cannot be undone
        #[arg(long, conflicts_with = "id")]
        same_machine: bool,
        /// Instead, trust this address as the machine's from now on; with no IP, the address that `machine show` lists as "not believed"
        #[arg(long, value_name = "IP", num_args = 0..=1, conflicts_with_all = ["id", "same_machine"])]
        address: Option<Option<IpAddr>>,
        /// Instead, forget the machine's approved and "not believed" addresses
        #[arg(long, conflicts_with_all = ["id", "same_machine", "address"])]
        forget_addresses: bool,
    },
    /// Cancel machines' live operations; no further installer is served, but a running installer is not stopped
    Cancel(orders::Cancel),
    /// Print a single-use token with which `rackboot agent join` enrols an installed machine
    JoinToken {
        #[arg(value_name = "MAC|NAME")]
        name: String,
        /// How long the token is valid
        #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..))]
        lifetime: u32,
        /// Where the machine reaches the agents' listener [default: the server's own address for agents]
        #[arg(long, value_name = "HOST:PORT", value_parser = crate::server::host_and_port)]
        server: Option<String>,
    },
    /// Print the SSH host keys that agents reported, as a known_hosts file
    KnownHosts {
        /// The machines whose keys to print [default: every machine]
        #[arg(value_name = "MAC|NAME")]
        names: Vec<String>,
        /// Include keys from unapproved agents, which may be impostors
        #[arg(long)]
        unapproved: bool,
    },
    /// Run machines' drain and delete hooks, power the machines off, revoke their tokens and keys, and delete their own secrets
    Release {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        flags: OrderFlags,
        /// Power on a machine that is off, to run its delete hooks
        #[arg(long)]
        power_on: bool,
        /// Do not run the drain and delete hooks
        #[arg(long, conflicts_with = "power_on")]
        skip_hooks: bool,
        /// The machine's owner, required if the machine is allocated; the allocation ends
        #[arg(long)]
        owner: Option<String>,
        /// Keep the machine's own secrets for its next provision
        #[arg(long, conflicts_with = "owner")]
        keep_secrets: bool,
        /// Also wipe every fixed disk, in the same operation, so that the machine can be allocated again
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
