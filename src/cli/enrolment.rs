//! The commands under `machine` that concern trust and the agent.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Output,
    fleet::{Selection, Style},
    output,
};
use crate::client::{
    Client,
    v1::{
        ApproveRequest, CancelProvisionRequest, CreateJoinTokenRequest, GetMachineRequest,
        ListMachinesRequest, MachineStatus, ReleaseRequest,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Let a boot that nobody started, or its agent, have tokens and secrets
    Approve {
        #[arg(value_name = "MAC|NAME")]
        name: String,
        /// The start of the boot's id or the key's fingerprint, as `machine show` gives them
        #[arg(long)]
        id: Option<String>,
    },
    /// Take back a provision whose boot has not begun
    Cancel {
        #[arg(value_name = "MAC|NAME")]
        name: String,
    },
    /// Print a single-use token with which `rackboot agent join` enrols an installed machine
    JoinToken {
        #[arg(value_name = "MAC|NAME")]
        name: String,
        /// How long it is good for
        #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..))]
        lifetime: u32,
        /// Where the machine reaches the agents' listener [default: as the server knows itself]
        #[arg(long, value_name = "HOST:PORT", value_parser = super::serve::host_and_port)]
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
    /// Run machines' delete hooks, stop them, and end their tokens, keys and secrets
    Release {
        #[command(flatten)]
        selection: Selection,
        /// Start a machine that is off, to run its delete hooks
        #[arg(long)]
        power_on: bool,
        /// Do not run the delete hooks
        #[arg(long, conflicts_with = "power_on")]
        skip_hooks: bool,
        /// The owner of a machine that is allocated; the allocation ends
        #[arg(long)]
        owner: Option<String>,
        /// Leave its own secrets for its next provision
        #[arg(long, conflicts_with = "owner")]
        keep_secrets: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        match self {
            Self::Approve { name, id } => {
                let it = client
                    .identity()
                    .approve(ApproveRequest { name, id: id.unwrap_or_default() })
                    .await?
                    .into_inner();
                output.done(&it, format_args!("approved {}", it.approved))
            }
            Self::Cancel { name } => {
                let it = client
                    .identity()
                    .cancel_provision(CancelProvisionRequest { name: name.clone() })
                    .await?
                    .into_inner();
                let said = if it.cancelled {
                    "its provision is cancelled"
                } else {
                    "no provision was waiting for its boot"
                };
                output.done(&it, format_args!("{name}: {said}"))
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
                let mut machines = client.machines();
                let all =
                    machines.list_machines(ListMachinesRequest {}).await?.into_inner().machines;
                let mut chosen = if names.is_empty() { all.clone() } else { Vec::new() };
                for name in &names {
                    chosen.push(
                        machines
                            .get_machine(GetMachineRequest { name: name.clone() })
                            .await?
                            .into_inner(),
                    );
                }
                let (claims, mut lines) = (claims(&all), Vec::new());
                for status in &chosen {
                    match known_hosts(status, &claims, unapproved) {
                        Ok(found) => lines.extend(found),
                        Err(cause) if !names.is_empty() => anyhow::bail!(cause),
                        Err(cause) if status.agent.is_some() => output::note(cause),
                        Err(_) => {}
                    }
                }
                output.either(&lines, || {
                    lines.iter().try_for_each(|it| {
                        output::line(format_args!("{} {}", it.hosts.join(","), it.key))
                    })
                })
            }
            Self::Release { selection, power_on, skip_hooks, owner, keep_secrets } => {
                let batch = selection.resolve(client, Some("stop and release")).await?;
                let request = ReleaseRequest {
                    targets: batch.targets(),
                    pace: batch.pace,
                    power_on,
                    skip_hooks,
                    owner: owner.unwrap_or_default(),
                    keep_secrets,
                };
                batch
                    .report(
                        client.fleet().release(request).await?.into_inner(),
                        Style::Stages,
                        output,
                    )
                    .await
            }
        }
    }
}

#[derive(Serialize)]
struct KnownHost {
    machine: String,
    hosts: Vec<String>,
    key: String,
}

fn reported_addresses(status: &MachineStatus) -> impl Iterator<Item = &String> {
    status.agent.iter().flat_map(|agent| &agent.facts).flat_map(|facts| &facts.addresses)
}

/// The machines that have reserved each address, or report it and are approved.
fn claims(all: &[MachineStatus]) -> BTreeMap<&str, Vec<&str>> {
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for (status, machine) in
        all.iter().filter_map(|status| Some((status, status.machine.as_ref()?)))
    {
        let believed = reported_addresses(status)
            .filter(|_| status.agent.as_ref().is_some_and(|it| it.approved));
        believed
            .chain([&machine.ip])
            .for_each(|address| claims.entry(address.as_str()).or_default().push(&*machine.name));
    }
    claims
}

/// An address that another machine claims too is left out, so that none can speak for another.
fn known_hosts(
    status: &MachineStatus,
    claims: &BTreeMap<&str, Vec<&str>>,
    unapproved: bool,
) -> Result<Vec<KnownHost>, String> {
    let machine = status.machine.clone().unwrap_or_default();
    let name = &machine.name;
    let agent = status
        .agent
        .as_ref()
        .ok_or(format!("{name} has no agent; set `rackboot.agent` in its profile"))?;
    if !agent.approved && !unapproved {
        return Err(format!(
            "nobody approved the agent of {name}; run `rackboot machine approve {name}`"
        ));
    }
    let is_own =
        |address: &&String| claims.get(address.as_str()).into_iter().flatten().all(|it| it == name);
    let mut hosts = Vec::new();
    for host in [name, &machine.ip].into_iter().chain(reported_addresses(status).filter(is_own)) {
        // Other characters are patterns and markers to ssh.
        let is_plain = !host.is_empty()
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
        if is_plain && !hosts.contains(host) {
            hosts.push(host.clone());
        }
    }
    let keys = agent.facts.iter().flat_map(|facts| &facts.host_keys).filter(|_| !hosts.is_empty());
    let lines: Vec<_> = keys
        .map(|key| KnownHost { machine: name.clone(), hosts: hosts.clone(), key: key.clone() })
        .collect();
    if lines.is_empty() {
        Err(format!("{name} has reported no host key yet; check that it runs sshd"))
    } else {
        Ok(lines)
    }
}
