//! `machine`.

use std::{io, path::PathBuf};

use anyhow::Context;

use super::{
    Output, Server, agents,
    catalog::read_input,
    enrolment,
    fleet::Machines,
    health::Health,
    inventory, output,
    provision::{Boot, Erase, Inspect, Provision},
    timeline::Timeline,
};
use crate::{
    client::Client,
    client::v1::{
        AgentStatus, Bmc, DeleteMachineRequest, Disk, GetMachineRequest, ListMachinesRequest,
        LockMachinesRequest, Machine, MachineStatus, PutMachineRequest, RenameMachineRequest,
    },
    model::text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List declared machines, and those that have asked to boot
    List,
    /// Show what is declared and what was learnt about one
    Show {
        #[arg(value_name = "MAC|NAME")]
        name: String,
    },
    /// Declare a machine; one that was discovered under its MAC is adopted, with its history
    Add(Box<Add>),
    /// Remove a machine's declaration; the server still knows if it is installed
    Delete {
        #[arg(value_name = "MAC|NAME")]
        name: String,
        /// Also drop what was learnt; a group with auto_install may then wipe its disk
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
    /// Keep every installer from machines, and cancel their provisions
    Lock(Machines),
    /// Let machines be installed again
    Unlock(Machines),
    /// Restart machines from the network, into the profile of their group
    Provision(Provision),
    /// Restart machines into a profile once, as for a rescue; the disk keeps its agent's key
    Boot(Boot),
    /// Restart machines into the ramdisk, and record their hardware; it writes no disk
    Inspect(Inspect),
    /// Restart machines into the ramdisk, and erase their disks
    Erase(Erase),
    #[command(flatten)]
    Enrolment(enrolment::Command),
    #[command(flatten)]
    Agents(agents::Command),
    /// Show each stage of a machine's boots, and why the last one stalled
    Timeline(Timeline),
    /// Sum up sensors, power supplies and new log events; exit 1 if any is critical, or unknown
    Health(Health),
    #[command(flatten)]
    Inventory(inventory::Command),
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackboot machine add node1 --mac 0c:c4:7a:00:00:01 --label rack=7 \\
      --bmc 192.0.2.111 --bmc-username ADMIN --bmc-password-file /etc/rackboot/node1.password")]
pub struct Add {
    name: String,
    /// A MAC of the machine; repeat it for each network card that may boot. With only a BMC, an inspection finds them
    #[arg(long, required_unless_present = "bmc", value_delimiter = ',')]
    mac: Vec<String>,
    /// An IPv4 address that DHCP reserves for it
    #[arg(long)]
    ip: Option<String>,
    /// The same for IPv6
    #[arg(long, value_name = "IP")]
    ip6: Option<String>,
    /// A label for groups to select by
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = output::parse_pair)]
    label: Vec<(String, String)>,
    /// Its BMC: HOST, ipmi://HOST[:PORT] or redfish://HOST[:PORT]
    #[arg(long, value_name = "ADDRESS")]
    bmc: Option<String>,
    /// The BMC's user
    #[arg(long, value_name = "NAME", default_value = "ADMIN")]
    bmc_username: String,
    /// A file on the server that holds the BMC's password
    #[arg(long, value_name = "FILE", requires = "bmc")]
    bmc_password_file: Option<PathBuf>,
    /// Read the BMC's password from standard input, for the server to keep encrypted
    #[arg(long, requires = "bmc", conflicts_with = "bmc_password_file")]
    bmc_password_stdin: bool,
    /// Another key of a machine file's bmc section, such as boot_mode=uefi
    #[arg(long, value_name = "KEY=VALUE", requires = "bmc", value_parser = output::parse_pair)]
    bmc_option: Vec<(String, String)>,
    /// The disk to install on: a path, or a selector such as serial=S1
    #[arg(long, value_name = "SELECTOR")]
    disk: Option<crate::model::DiskSelector>,
    /// Who gets its tokens [default: the server's --trust]
    #[arg(long, value_parser = ["network", "armed", "open"])]
    trust: Option<String>,
    /// A name that gets a token of its own, or NAME,audience=AUDIENCE,algorithm=ES256; it repeats
    #[arg(long, value_name = "NAME", value_parser = super::token::parse_agent)]
    agent: Vec<crate::client::v1::NamedAgent>,
    /// Overwrite a machine of this name
    #[arg(long)]
    replace: bool,
}

impl Add {
    fn request(self) -> anyhow::Result<PutMachineRequest> {
        let typed = self
            .bmc_password_stdin
            .then(|| read_input("-".as_ref()))
            .transpose()?
            .unwrap_or_default();
        let password = text::decode(&typed)
            .ok()
            .context("the password is not text")?
            .trim_end_matches(['\r', '\n'])
            .into();
        // The server's working directory is not ours.
        let password_file =
            self.bmc_password_file.map(std::path::absolute).transpose()?.unwrap_or_default();
        let bmc = self.bmc.map(|address| Bmc {
            address: if address.contains("://") { address } else { format!("ipmi://{address}") },
            username: self.bmc_username,
            password,
            password_file: password_file.display().to_string(),
            options: self.bmc_option.into_iter().collect(),
        });
        let (name, macs, ip) = (self.name, self.mac, self.ip.unwrap_or_default());
        let (labels, trust) = (self.label.into_iter().collect(), self.trust.unwrap_or_default());
        let machine = Machine {
            name,
            macs,
            ip,
            ip6: self.ip6.unwrap_or_default(),
            labels,
            bmc,
            trust,
            named_agents: self.agent,
            disk: self.disk.map(|disk| disk.to_string()).unwrap_or_default(),
            ..Machine::default()
        };
        Ok(PutMachineRequest { machine: Some(machine), replace: self.replace })
    }
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let (client, is_server) = match &self {
            Self::Add(add) if !add.bmc_password_stdin => server.connect_or_open().await?,
            Self::Inventory(_) => server.connect_or_open().await?,
            _ => (server.connect().await?, true),
        };
        let mut machines = client.machines();
        match self {
            Self::List => {
                let all =
                    machines.list_machines(ListMachinesRequest {}).await?.into_inner().machines;
                output.either(&all, || {
                    output::table(
                        [
                            "NAME",
                            "STATE",
                            "GROUP",
                            "MAC",
                            "IP",
                            "AGENT",
                            "LAST BOOT",
                            "AGENT VERSION",
                        ],
                        all.iter().map(row),
                    )
                })
            }
            Self::Show { name } => {
                let status = machines.get_machine(GetMachineRequest { name }).await?.into_inner();
                output.either(&status, || show(&status))
            }
            Self::Add(add) => {
                let status = machines.put_machine(add.request()?).await?.into_inner();
                output.either(&status, || show(&status))
            }
            Self::Delete { name, forget } => {
                let deleted = machines
                    .delete_machine(DeleteMachineRequest { name: name.clone(), forget })
                    .await?;
                output.done(deleted.get_ref(), format_args!("deleted {name}"))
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
            Self::Timeline(timeline) => timeline.run(&client, output).await,
            Self::Inventory(command) => command.run(&client, is_server, output).await,
        }
    }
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

fn row(status: &MachineStatus) -> [String; 8] {
    let Machine { name, macs, ip, .. } = status.machine.clone().unwrap_or_default();
    let mac = macs.into_iter().next().unwrap_or_default();
    [
        name,
        status.status.clone(),
        status.group.clone(),
        mac,
        ip,
        status.agent.as_ref().map(|agent| agent.status.clone()).unwrap_or_default(),
        status.boot_started.clone(),
        status.agent.as_ref().map(version).unwrap_or_default(),
    ]
}

fn version(AgentStatus { version, binary, .. }: &AgentStatus) -> String {
    match (version.as_str(), binary.as_str()) {
        // The first release says nothing of itself.
        ("", _) => "0.1.0".into(),
        (version, "") => version.into(),
        (version, binary) => format!("{version}+{binary:.8}"),
    }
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
