//! `machine import`, `export` and `hosts`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::anyhow;
use serde_json::json;

use super::{Output, catalog::read_input, declare::show_changes, output, sheet::SheetFlags};
use crate::{
    client::{
        Client,
        inventory::{addresses, declared, from_wire, is_host_name, to_wire},
        v1::{ImportMachinesRequest, ImportedMachine},
    },
    document::sheet,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Declare or update machines from an .xlsx, CSV or TSV file; if any row has an error, nothing is imported
    #[command(after_help = "Example:
  Name,MAC Address,IP,IPMI IP,IPMI User,IPMI Password,Rack
  node01,0C-C4-7A-00-00-01,192.0.2.11,192.0.2.111,ADMIN,EXAMPLE,7

A row needs a name or a serial number. Columns such as Rack and Role become labels, and any other
needs --label or --skip. Nothing that the sheet leaves out is removed.
--dry-run also shows how each heading was interpreted.")]
    Import {
        /// The file to import, or - for standard input
        file: PathBuf,
        /// Show each old and new value, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Remove any of a machine's MACs that its row does not list
        #[arg(long)]
        replace_macs: bool,
        #[command(flatten)]
        columns: SheetFlags,
    },
    /// Print the declared machines as CSV, without passwords
    Export {
        /// Separate columns with tabs instead of commas
        #[arg(long)]
        tsv: bool,
    },
    /// Print each machine's name and its reserved or leased address, for DNS
    Hosts {
        /// Append this domain to each name
        #[arg(long, value_parser = domain)]
        domain: Option<String>,
        /// Print zone file records instead of /etc/hosts lines
        #[arg(long)]
        zone: bool,
    },
}

fn domain(text: &str) -> Result<String, &'static str> {
    Some(text.trim_matches('.'))
        .filter(|it| is_host_name(it))
        .map(String::from)
        .ok_or("give it as in example.com")
}

impl Command {
    pub async fn run(
        self,
        client: &Client,
        is_server: bool,
        output: &Output,
    ) -> anyhow::Result<()> {
        match self {
            Self::Import { file, dry_run, replace_macs, columns } => {
                let refuse =
                    |cause: &str| anyhow!("nothing was imported from {}: {cause}", file.display());
                let sheet = sheet::read(&read_input(&file)?, &columns.into())
                    .map_err(|cause| refuse(&cause))?;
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
                    keep_macs: !replace_macs,
                };
                let it = match client.machines().import_machines(request).await {
                    Err(status) if status.code() == tonic::Code::InvalidArgument => {
                        return Err(refuse(status.message()));
                    }
                    answer => answer?.into_inner(),
                };
                output.either(&it, || {
                    show_changes(&it, dry_run)?;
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
                let (hosts, left_out) = addresses(client, is_server).await?;
                left_out.iter().for_each(|why| output::note(format_args!("note: {why}")));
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
