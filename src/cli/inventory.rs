//! `machine import`, `export` and `hosts`.

use std::{
    collections::HashMap,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::anyhow;
use serde_json::json;

use super::{Output, catalog::read_input, output};
use crate::{
    client::{
        Client,
        v1::{
            Bmc, ImportMachinesRequest, ImportedMachine, ListLeasesRequest, ListMachinesRequest,
            Machine,
        },
    },
    document::sheet,
    model::{self, BmcConfig},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Declare the machines of a CSV or TSV file; if a row is at fault, nothing is imported
    #[command(after_help = "Example:
  Name,MAC Address,IP,IPMI IP,IPMI User,IPMI Password,Rack
  node01,0C-C4-7A-00-00-01,192.0.2.11,192.0.2.111,ADMIN,EXAMPLE,7

Other columns become labels. A row's MACs replace the machine's; any other empty cell changes nothing.
--dry-run also shows what each heading was taken for.")]
    Import {
        /// - is standard input
        file: PathBuf,
        /// Say what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the declared machines as CSV, without passwords
    Export {
        /// With tabs, and not commas
        #[arg(long)]
        tsv: bool,
    },
    /// Print each machine's name and its reserved or leased address, for DNS
    Hosts {
        /// Add this to each name
        #[arg(long, value_parser = domain)]
        domain: Option<String>,
        /// As the records of a zone file, and not as /etc/hosts
        #[arg(long)]
        zone: bool,
    },
}

fn is_host_name(name: &str) -> bool {
    name.split('.').all(|label| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    })
}

fn domain(text: &str) -> Result<String, &'static str> {
    Some(text.trim_matches('.'))
        .filter(|it| is_host_name(it))
        .map(String::from)
        .ok_or("give it as in example.com")
}

async fn declared(client: &Client) -> anyhow::Result<Vec<Machine>> {
    let all = client.machines().list_machines(ListMachinesRequest {}).await?.into_inner().machines;
    Ok(all.into_iter().filter(|it| it.declared).filter_map(|it| it.machine).collect())
}

impl Command {
    pub async fn run(
        self,
        client: &Client,
        is_server: bool,
        output: &Output,
    ) -> anyhow::Result<()> {
        match self {
            Self::Import { file, dry_run } => {
                let refuse =
                    |cause: &str| anyhow!("nothing was imported from {}: {cause}", file.display());
                let sheet = sheet::read(&read_input(&file)?).map_err(|cause| refuse(&cause))?;
                if sheet.guessed_encoding {
                    output::note(
                        "note: the file is not Unicode, and was read as Windows-1252; if that is wrong, save it as UTF-8",
                    );
                }
                // A heading that was misread would otherwise show only at the first boot.
                if dry_run {
                    sheet.reading.iter().for_each(output::note);
                }
                let row = |(number, machine)| ImportedMachine {
                    origin: format!("row {number}"),
                    machine: Some(to_wire(machine)),
                };
                let request = ImportMachinesRequest {
                    machines: sheet.rows.into_iter().map(row).collect(),
                    dry_run,
                };
                let it = match client.machines().import_machines(request).await {
                    Err(status) if status.code() == tonic::Code::InvalidArgument => {
                        return Err(refuse(status.message()));
                    }
                    answer => answer?.into_inner(),
                };
                output.either(&it, || {
                    let [add, change] =
                        if dry_run { ["would add", "would change"] } else { ["added", "changed"] };
                    for (verb, names) in [(add, &it.added), (change, &it.changed)] {
                        names
                            .iter()
                            .try_for_each(|name| output::line(format_args!("{verb} {name}")))?;
                    }
                    let [added, changed, same] =
                        [&it.added, &it.changed, &it.unchanged].map(Vec::len);
                    output::line(format_args!("{added} new, {changed} changed, {same} unchanged"))
                })
            }
            Self::Export { tsv } => {
                let machines = declared(client).await?;
                let rows: Vec<_> = machines.iter().cloned().map(from_wire).collect();
                let bytes = sheet::write(&rows, if tsv { b'\t' } else { b',' })?;
                output.either(&machines, || io::stdout().write_all(&bytes))
            }
            Self::Hosts { domain, zone } => {
                let hosts = addresses(client, is_server).await?;
                let full = |name: &str| {
                    domain.as_ref().map_or(name.to_owned(), |domain| format!("{name}.{domain}"))
                };
                let listed: Vec<_> = hosts
                    .iter()
                    .map(|(name, address)| json!({"name": full(name), "address": address}))
                    .collect();
                output.either(&listed, || {
                    hosts.iter().try_for_each(|(name, address)| {
                        let kind = if address.contains(':') { "AAAA" } else { "A" };
                        output::line(match (zone, domain.is_some()) {
                            (true, true) => format!("{}. IN {kind} {address}", full(name)),
                            (true, false) => format!("{name} IN {kind} {address}"),
                            (false, true) => format!("{address} {} {name}", full(name)),
                            (false, false) => format!("{address} {name}"),
                        })
                    })
                })
            }
        }
    }
}

/// Names are the declared ones, and never what a client calls itself.
async fn addresses(client: &Client, is_server: bool) -> anyhow::Result<Vec<(String, String)>> {
    let mut leased = HashMap::<_, Vec<_>>::new();
    if is_server {
        let leases = client
            .leases()
            .list_leases(ListLeasesRequest { all: false })
            .await?
            .into_inner()
            .leases;
        leases
            .into_iter()
            .filter(|it| it.state == "bound")
            .for_each(|it| leased.entry(it.machine).or_default().push(it.address));
    }
    let mut hosts = Vec::new();
    for Machine { name, ip, .. } in declared(client).await? {
        let leases = leased
            .remove(&name)
            .unwrap_or_default()
            .into_iter()
            .filter(|it| ip.is_empty() || it.contains(':'));
        let all: Vec<_> =
            [ip.clone()].into_iter().filter(|ip| !ip.is_empty()).chain(leases).collect();
        match (is_host_name(&name), all.is_empty()) {
            (false, _) => output::note(format_args!(
                "note: {name:?} is left out, since it is not a host name"
            )),
            (_, true) => {
                output::note(format_args!("note: {name} is left out, since it has no address"))
            }
            _ => hosts.extend(all.into_iter().map(|address| (name.clone(), address))),
        }
    }
    Ok(hosts)
}

fn to_wire(model::Machine { name, macs, ip, labels, bmc, .. }: model::Machine) -> Machine {
    let bmc = bmc.map(|it| Bmc {
        address: it.address,
        username: it.username,
        password: it.password.unwrap_or_default().expose().into(),
        password_file: it.password_file.unwrap_or_default().display().to_string(),
        ..Bmc::default()
    });
    let (macs, ip) = (
        macs.iter().map(ToString::to_string).collect(),
        ip.map(|ip| ip.to_string()).unwrap_or_default(),
    );
    Machine { name, macs, ip, labels, bmc, ..Machine::default() }
}

fn from_wire(Machine { name, macs, ip, labels, bmc, .. }: Machine) -> model::Machine {
    let bmc = bmc.map(|it| BmcConfig {
        address: it.address,
        username: it.username,
        password_file: Some(it.password_file.into()),
        ..Default::default()
    });
    model::Machine {
        name,
        macs: macs.iter().flat_map(|mac| mac.parse()).collect(),
        ip: ip.parse().ok(),
        labels,
        bmc,
        ..Default::default()
    }
}
