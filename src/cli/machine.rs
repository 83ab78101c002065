//! `machine`.

use std::io;

use anyhow::bail;

use super::{
    Output, Server, agents,
    declare::{Add, Label, Set},
    enrolment,
    fleet::{self, Machines},
    health::Health,
    inventory,
    list::{List, version},
    listings::Listings,
    output,
    provision::{Boot, Erase, Inspect, Provision},
    timeline::Timeline,
    wait::Wait,
};
use crate::client::{
    Client, is_unknown_machine,
    v1::{
        DeleteMachineRequest, DeleteMachineResponse, Disk, GetMachineRequest, LockMachinesRequest,
        MachineStatus, RenameMachineRequest, SearchMachinesRequest,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List declared machines, and those that have asked to boot
    List(List),
    /// Show a machine's declaration, and what the server has learnt about it
    Show {
        /// The machine's name, or any address, MAC or serial number of the machine or its BMC
        #[arg(value_name = "MACHINE")]
        name: String,
    },
    /// Declare a machine; if its MAC was already discovered, it keeps that history
    Add(Box<Add>),
    /// Change the given fields of declared machines, and keep the rest
    Set(Box<Set>),
    /// Add, change or remove machines' labels
    Label(Label),
    /// Remove machines' declarations; the server still remembers which are installed
    Delete {
        #[command(flatten)]
        machines: Machines,
        /// Do not ask before deleting several machines
        #[arg(long, short)]
        yes: bool,
        /// Also forget what the server has learnt; a group with auto_install may then wipe the machine's disk
        #[arg(long)]
        forget: bool,
    },
    /// Rename a machine; it keeps its id, secrets, key, BMC password and history
    Rename {
        #[arg(value_name = "OLD")]
        name: String,
        #[arg(value_name = "NEW")]
        new_name: String,
    },
    /// Refuse to install or erase machines, and cancel their provisions
    Lock(Machines),
    /// Allow locked machines to be installed or erased again
    Unlock(Machines),
    /// Power-cycle machines and network-boot their group's profile; an install profile wipes the disk
    Provision(Provision),
    /// Power-cycle machines into a profile once, such as a rescue system; the installed agent stays enrolled
    Boot(Boot),
    /// Power-cycle machines into the ramdisk and record their hardware, without writing to any disk
    Inspect(Inspect),
    /// Power-cycle machines into the ramdisk and wipe every fixed disk, or those given by --disk
    Erase(Erase),
    #[command(flatten)]
    Enrolment(enrolment::Command),
    #[command(flatten)]
    Agents(agents::Command),
    /// Show each stage of a machine's boots, and why the last one stalled
    Timeline(Timeline),
    /// Summarise sensors, power supplies and recent BMC log events; exit 1 if any is critical or unknown
    Health(Health),
    /// Wait until machines' agents have run their start hooks; exit 1 on a timeout
    Wait(Wait),
    /// Print the declared machines for Ansible, or for Prometheus service discovery
    #[command(name = "inventory")]
    Listings(Listings),
    #[command(flatten)]
    Inventory(inventory::Command),
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let (client, is_server) = match &self {
            Self::Add(add) if !add.fields.bmc_password_stdin => server.connect_or_open().await?,
            Self::Set(set) if !set.fields.bmc_password_stdin => server.connect_or_open().await?,
            Self::Label(_) | Self::Inventory(_) => server.connect_or_open().await?,
            _ => (server.connect().await?, true),
        };
        let mut machines = client.machines();
        match self {
            Self::List(list) => list.run(&client, output).await,
            Self::Show { name } => {
                let status = find(&client, name).await?;
                output.either(&status, || show(&status))
            }
            Self::Add(add) => {
                let status = add.run(&client).await?;
                output.either(&status, || show(&status))
            }
            Self::Set(set) => set.run(&client, output).await,
            Self::Label(label) => label.run(&client, output).await,
            Self::Delete { machines, yes, forget } => {
                delete(machines, (yes, forget), &client, output).await
            }
            Self::Rename { name, new_name } => {
                let said = format!("renamed {name} to {new_name}");
                let status =
                    machines.rename_machine(RenameMachineRequest { name, new_name }).await?;
                output.done(status.get_ref(), format_args!("{said}"))
            }
            Self::Lock(machines) => lock(machines, true, &client, output).await,
            Self::Unlock(machines) => lock(machines, false, &client, output).await,
            Self::Boot(boot) => boot.run(&client, output).await,
            Self::Inspect(inspect) => inspect.run(&client, output).await,
            Self::Erase(erase) => erase.run(&client, output).await,
            Self::Provision(provision) => provision.run(&client, output).await,
            Self::Enrolment(command) => command.run(&client, output).await,
            Self::Agents(command) => command.run(&client, output).await,
            Self::Health(command) => command.run(&client, output).await,
            Self::Wait(wait) => wait.run(&client, output).await,
            Self::Listings(listings) => listings.run(&client).await,
            Self::Timeline(timeline) => timeline.run(&client, output).await,
            Self::Inventory(command) => command.run(&client, is_server, output).await,
        }
    }
}

/// By its name or its MAC, or else by anything that only it has.
async fn find(client: &Client, word: String) -> anyhow::Result<MachineStatus> {
    let unknown =
        match client.machines().get_machine(GetMachineRequest { name: word.clone() }).await {
            Err(status) if is_unknown_machine(&status) && !word.trim().is_empty() => status,
            answer => return Ok(answer?.into_inner()),
        };
    let search = SearchMachinesRequest { identifier: word.clone(), ..Default::default() };
    let mut found = client.machines().search_machines(search).await?.into_inner().machines;
    if found.len() > 1 {
        let names = Vec::from_iter(found.into_iter().flat_map(|it| it.machine).map(|it| it.name));
        bail!("{word} fits {}; give one of those names", fleet::list(&names));
    }
    Ok(found.pop().ok_or(unknown)?)
}

async fn delete(
    machines: Machines,
    (yes, forget): (bool, bool),
    client: &Client,
    output: &Output,
) -> anyhow::Result<()> {
    let names = client.fleet().find_machines(machines.targets()?).await?.into_inner().names;
    if names.len() > 1 && !yes {
        let verb = if forget { "delete and forget" } else { "delete" };
        fleet::confirm(&format!("{verb} {} machines ({})", names.len(), fleet::list(&names)))?;
    }
    for (at, name) in names.iter().enumerate() {
        let request = DeleteMachineRequest { name: name.clone(), forget };
        match client.machines().delete_machine(request).await {
            Err(status) if names.len() > 1 => bail!(
                "{}. {at} machines were deleted, and these are left: {}",
                status.message(),
                fleet::list(&names[at..])
            ),
            answer => drop(answer?),
        }
    }
    output.either(&DeleteMachineResponse {}, || {
        names.iter().try_for_each(|name| output::line(format_args!("deleted {name}")))
    })
}

async fn lock(
    machines: Machines,
    locked: bool,
    client: &Client,
    output: &Output,
) -> anyhow::Result<()> {
    let request = LockMachinesRequest { targets: Some(machines.targets()?), locked };
    let results = client.orders().lock_machines(request).await?.into_inner().results;
    output.either(&results, || {
        results.iter().try_for_each(|result| {
            output::line(format_args!("{}: {}", result.machine, result.detail))
        })
    })
}

fn show(status: &MachineStatus) -> io::Result<()> {
    let machine = status.machine.clone().unwrap_or_default();
    let agent = status.agent.clone().unwrap_or_default();
    let facts = agent.facts.unwrap_or_default();
    let disk = |it: &Disk| {
        format!("{} {:.1} GB {} {}", it.name, it.bytes as f64 / 1e9, it.model, it.serial)
            .trim_end()
            .to_owned()
    };
    let key = status.agent.as_ref().map(|it| {
        format!(
            "{:.16} from {}, for {}",
            it.key,
            it.address,
            if it.on_disk { "its disk" } else { "one boot" }
        )
    });
    let operation = status
        .operation
        .as_ref()
        .map(|live| format!("{} {}, at the step {}", live.kind, live.id, live.step));
    let source = status
        .installed_from
        .as_ref()
        .map(|it| format!("profile {:?} of group {:?}, at {}", it.profile, it.group, it.time));
    let hardware = status.hardware.as_ref().map(super::hardware::fields).unwrap_or_default();
    let hardware = Vec::from_iter(hardware.iter().map(|(name, value)| (*name, value.as_str())));
    output::fields(
        &[
            &[
                ("name", machine.name.as_str()),
                ("id", &status.id),
                ("macs", &machine.macs.join(", ")),
                ("ip", &machine.ip),
                ("ip6", &machine.ip6),
                ("network", &machine.network),
                ("labels", &output::pairs(&machine.labels)),
                ("metadata", &machine.metadata),
                ("serial", if status.hardware.is_some() { "" } else { &status.serial }),
                ("reached at", &status.addresses.join(", ")),
                ("installs on", &machine.disk),
                (
                    "bmc",
                    &machine
                        .bmc
                        .map(|bmc| format!("{} as {}", bmc.address, bmc.username))
                        .unwrap_or_default(),
                ),
                ("group", if status.group.is_empty() { "none matches" } else { &status.group }),
                ("state", &status.status),
                ("operation", &operation.unwrap_or_default()),
                ("installed from", &source.unwrap_or_default()),
                ("held", &status.held),
                ("owner", status.allocation.as_ref().map_or("", |it| &it.owner)),
                ("since", &status.since),
                ("reason", &status.reason),
                ("uuid", &status.uuid),
                ("firmware", &status.boot_mode),
                ("boot", &status.boot_id),
                ("booted", &status.boot_started),
                ("booted from", &status.boot_address),
                ("approved at", &status.approved_addresses.join(", ")),
                ("not believed", &status.refused_addresses.join(", ")),
                ("trust", &machine.trust),
                ("agent", &agent.status),
                ("agent problem", &agent.problems.join(". Also, ")),
                ("agent version", &status.agent.as_ref().map(version).unwrap_or_default()),
                ("system", &facts.system),
                ("kernel", &facts.kernel),
                ("key", &key.unwrap_or_default()),
                ("tpm", &agent.tpm),
                ("secrets of", &agent.secrets_group),
                ("addresses", &facts.addresses.join(", ")),
                ("disks", &facts.disks.iter().map(disk).collect::<Vec<_>>().join(", ")),
            ][..],
            &hardware,
        ]
        .concat(),
    )
}
