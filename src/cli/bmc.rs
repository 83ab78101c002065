//! `bmc`.

use std::path::PathBuf;

use anyhow::anyhow;

use super::{
    Output, Reported, Server, catalog::read_input, fleet::list, output, sheet::SheetFlags,
};
use crate::{
    bmc::read_secret,
    client::v1::{DeliveredBoard, DiscoverBmcsRequest, DiscoverBmcsResponse},
    document::sheet,
    model::{self, MacAddr},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find the BMCs in a range, and show or declare their machines; exit 1 if any BMC failed
    #[command(after_help = "A sheet is an .xlsx, CSV or TSV file such as this:
  Serial Number,BMC MAC,BMC Password,Name,Rack
  S123456X,3CECEF0000B1,EXAMPLEPWD,node01,7

It needs the BMC's MAC or the serial number. Other columns are read as by `machine import`.
Each BMC's login is tried once, and no power is changed.")]
    Discover(Discover),
}

#[derive(clap::Args)]
pub struct Discover {
    /// The addresses to scan, as 192.0.2.0/24 or 192.0.2.10-192.0.2.50
    #[arg(value_name = "CIDR|RANGE", required = true)]
    ranges: Vec<String>,
    /// The BMC username, unless --sheet gives one
    #[arg(long, value_name = "NAME", default_value = "ADMIN")]
    username: String,
    /// A file holding the password for BMCs that have none in --sheet
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The delivery sheet, with each board's own password; - is standard input
    #[arg(long, value_name = "FILE")]
    sheet: Option<PathBuf>,
    #[command(flatten)]
    columns: SheetFlags,
    /// Declare each new machine, and store its BMC password encrypted
    #[arg(long)]
    adopt: bool,
    /// The protocols to try: ipmi, redfish or redfish+http; a machine is declared with the first that works
    #[arg(long, value_name = "NAME[:PORT]", value_delimiter = ',', default_value = "ipmi,redfish")]
    protocol: Vec<String>,
}

fn to_wire(board: model::DeliveredBoard) -> DeliveredBoard {
    let model::DeliveredBoard { origin, bmc_macs, serials, username, password, machine } = board;
    let texts = |macs: Vec<MacAddr>| macs.into_iter().map(String::from).collect();
    DeliveredBoard {
        origin,
        bmc_macs: texts(bmc_macs),
        serials,
        username: username.unwrap_or_default(),
        password: password.unwrap_or_default().expose().into(),
        name: machine.name,
        macs: texts(machine.macs),
        ip: machine.ip.map(|ip| ip.to_string()).unwrap_or_default(),
        labels: machine.labels,
    }
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self::Discover(Discover {
            ranges,
            username,
            password_file,
            sheet,
            columns,
            adopt,
            protocol,
        }) = self;
        let sheet = match sheet {
            Some(file) => sheet::read_delivery(&read_input(&file)?, &columns.into())
                .map_err(|cause| anyhow!("cannot use the sheet {}: {cause}", file.display()))?,
            None => Vec::new(),
        };
        let password = match password_file {
            Some(file) => read_secret(&file, "password").await?,
            None => String::new(),
        };
        let sheet = sheet.into_iter().map(to_wire).collect();
        let request =
            DiscoverBmcsRequest { ranges, protocols: protocol, username, password, sheet, adopt };
        let found = server.connect().await?.bmcs().discover_bmcs(request).await?.into_inner();
        output.either(&found, || show(&found))?;
        match found.bmcs.iter().any(|bmc| !bmc.problem.is_empty()) {
            true => Err(Reported.into()),
            false => Ok(()),
        }
    }
}

fn show(
    DiscoverBmcsResponse { bmcs, addresses, unmatched }: &DiscoverBmcsResponse,
) -> std::io::Result<()> {
    if !bmcs.is_empty() {
        let heading =
            ["BMC", "VENDOR", "MODEL", "SERIAL", "POWER", "HOST MACS", "MACHINE", "STATE"];
        let rows = bmcs.iter().cloned().map(|it| {
            [
                it.address,
                it.vendor,
                it.model,
                it.serial,
                it.power,
                it.macs.join(","),
                it.machine,
                it.state,
            ]
        });
        output::table(heading, rows)?;
    }
    for bmc in bmcs.iter().filter(|bmc| !bmc.problem.is_empty()) {
        output::note(format_args!("error: {}: {}", bmc.address, bmc.problem));
    }
    if !unmatched.is_empty() {
        output::note(format_args!("note: no BMC was matched with the sheet's {}", list(unmatched)));
    }
    let counts = ["new", "adopted", "declared", "failed"].into_iter().filter_map(|state| {
        let count = bmcs.iter().filter(|bmc| bmc.state == state).count();
        (count > 0).then(|| format!(", {count} {state}"))
    });
    output::line(format_args!(
        "{} of {addresses} addresses answered{}",
        bmcs.len(),
        String::from_iter(counts)
    ))
}
