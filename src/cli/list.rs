//! `machine list`.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use serde_json::{Map, Value};

use super::{Output, fleet::Selector, output};
use crate::client::{
    Client,
    v1::{
        AgentStatus, ListMachinesResponse, Machine, MachineStatus, PowerRequest,
        SearchMachinesRequest, Targets, progress::Kind,
    },
};

const DEFAULT_COLUMNS: &str = "name,state,group,mac,ip,agent,last-boot,agent-version";
/// A list that is run again at once does not ask every BMC again.
const POWER_MAX_AGE_SECONDS: u32 = 10;

type Cell = fn(&MachineStatus, &Machine) -> Option<String>;

const CELLS: &[(&str, Cell)] = &[
    ("name", |_, machine| Some(machine.name.clone())),
    ("state", |status, _| Some(status.status.clone())),
    ("group", |status, _| Some(status.group.clone())),
    ("installed-from", |status, _| Some(status.installed_from.as_ref()?.profile.clone())),
    ("mac", |_, machine| machine.macs.first().cloned()),
    ("macs", |_, machine| Some(machine.macs.join(","))),
    ("ip", |_, machine| Some(machine.ip.clone())),
    ("address", |status, _| status.addresses.first().cloned()),
    ("agent", |status, _| Some(status.agent.as_ref()?.status.clone())),
    ("last-boot", |status, _| Some(status.boot_started.clone())),
    ("agent-version", |status, _| status.agent.as_ref().map(version)),
    ("labels", |_, machine| Some(output::pairs(&machine.labels))),
    ("bmc", |_, machine| Some(machine.bmc.as_ref()?.address.clone())),
    ("serial", |status, _| Some(status.serial.clone())),
    ("model", |status, _| Some(status.hardware.as_ref()?.model.clone())),
    ("disk", |_, machine| Some(machine.disk.clone())),
    ("owner", |status, _| Some(status.allocation.as_ref()?.owner.clone())),
    ("id", |status, _| Some(status.id.clone())),
];

#[derive(Clone)]
enum Source {
    Status(Cell),
    Label(String),
    Power,
}

#[derive(Clone)]
struct Column {
    name: String,
    source: Source,
}

fn parse_column(name: &str) -> Result<Column, String> {
    let known = CELLS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    let source = match (known, name.strip_prefix("label:")) {
        (Some((_, cell)), _) => Source::Status(*cell),
        (_, Some(key)) => Source::Label(key.into()),
        _ if name.eq_ignore_ascii_case("power") => Source::Power,
        _ => return Err(format!("use {}", column_names())),
    };
    Ok(Column { name: name.into(), source })
}

fn column_names() -> String {
    format!("{}, power or label:KEY", Vec::from_iter(CELLS.iter().map(|it| it.0)).join(", "))
}

impl Column {
    fn heading(&self) -> String {
        match &self.source {
            Source::Label(key) => key.to_uppercase(),
            _ => self.name.to_uppercase().replace('-', " "),
        }
    }

    fn cell(&self, status: &MachineStatus, power: &HashMap<String, String>) -> Option<String> {
        let machine = status.machine.as_ref()?;
        match &self.source {
            Source::Status(cell) => cell(status, machine),
            Source::Label(key) => machine
                .labels
                .get(key)
                .or_else(|| status.hardware.as_ref()?.labels.get(key))
                .cloned(),
            Source::Power => power.get(&machine.name).cloned(),
        }
    }
}

#[derive(clap::Args)]
pub struct Filter {
    /// Machine names, MACs, ranges such as 'node[01-40]', or patterns such as 'node*' [default: every machine]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    selector: Selector,
    /// Only machines in this state, such as installed, failed, ready, offline or locked; a,b matches either; repeat to require several
    #[arg(long, value_name = "STATE")]
    state: Vec<String>,
}

impl Filter {
    pub async fn search(self, client: &Client) -> anyhow::Result<ListMachinesResponse> {
        let (names, selector, states) = (self.names, self.selector.labels()?, self.state);
        let request = SearchMachinesRequest { names, selector, states, identifier: String::new() };
        Ok(client.machines().search_machines(request).await?.into_inner())
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot machine list --group workers --state installed --state offline
  rackboot machine list --selector rack=7 --columns name,address,power,label:role")]
pub struct List {
    #[command(flatten)]
    filter: Filter,
    #[arg(long, short, value_name = "COLUMN", value_delimiter = ',', value_parser = parse_column)]
    #[arg(help = format!("What to show: {}; power asks each BMC", column_names()))]
    columns: Vec<Column>,
    /// Leave out the row of headings
    #[arg(long)]
    no_heading: bool,
}

impl List {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let ListMachinesResponse { machines: all, unloaded } = self.filter.search(client).await?;
        for file in unloaded {
            output::note(format_args!("note: {file} does not load; run `rackboot check`"));
        }
        let columns = match self.columns.is_empty() {
            true if output.json => return output.either(&all, || Ok(())),
            true => DEFAULT_COLUMNS.split(',').flat_map(parse_column).collect(),
            false => self.columns,
        };
        let power = match columns.iter().any(|column| matches!(column.source, Source::Power)) {
            true => power(client, &all).await?,
            false => HashMap::new(),
        };
        let row = |status| {
            Vec::from_iter(columns.iter().map(|it| it.cell(status, &power).unwrap_or_default()))
        };
        let rows = Vec::from_iter(all.iter().map(row));
        let object = |row: &Vec<String>| {
            let names = columns.iter().map(|column| column.name.clone());
            Map::from_iter(names.zip(row.iter().cloned().map(Value::from)))
        };
        let heading = (!self.no_heading).then(|| columns.iter().map(Column::heading).collect());
        output.either(&Vec::from_iter(rows.iter().map(object)), || {
            output::aligned(heading.into_iter().chain(rows.iter().cloned()))
        })
    }
}

/// Of each machine that has a BMC, by name.
async fn power(client: &Client, all: &[MachineStatus]) -> anyhow::Result<HashMap<String, String>> {
    let with_bmc = all.iter().flat_map(|status| &status.machine).filter(|it| it.bmc.is_some());
    let (names, mut found) = (Vec::from_iter(with_bmc.map(|it| it.name.clone())), HashMap::new());
    if names.is_empty() {
        return Ok(found);
    }
    let request = PowerRequest {
        targets: Some(Targets { names, ..Targets::default() }),
        action: "status".into(),
        max_age_seconds: POWER_MAX_AGE_SECONDS,
        ..PowerRequest::default()
    };
    let mut results = client.fleet().power(request).await?.into_inner();
    while let Some(progress) = results.try_next().await? {
        if let Some(Kind::Result(result)) = progress.kind {
            found.insert(result.machine, if result.ok { result.power } else { "unknown".into() });
        }
    }
    Ok(found)
}

pub fn version(AgentStatus { version, binary, .. }: &AgentStatus) -> String {
    match (version.as_str(), binary.as_str()) {
        // The first release says nothing of itself.
        ("", _) => "0.1.0".into(),
        (version, "") => version.into(),
        (version, binary) => format!("{version}+{binary:.8}"),
    }
}
