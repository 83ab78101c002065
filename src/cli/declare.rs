//! `machine add`, `set` and `label`.

use std::{io, path::PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};

use super::{Output, catalog::read_input, failure::Usage, fleet::Selector, output};
use crate::{
    client::{
        Client,
        v1::{
            Bmc, GetMachineRequest, ImportMachinesResponse, Machine, MachineChange, MachineStatus,
            NamedAgent, PutMachineRequest, UpdateMachinesRequest,
        },
    },
    model::{DiskSelector, Labels, text},
};

// What `add` declares, and `set` changes.
#[derive(clap::Args)]
pub struct Fields {
    /// A MAC of the machine; repeat it for each network card that may boot. If you give only a BMC, `machine inspect` finds the MACs
    #[arg(long, value_delimiter = ',')]
    mac: Vec<String>,
    /// An IPv4 address that DHCP reserves for the machine
    #[arg(long)]
    ip: Option<String>,
    /// An IPv6 address that DHCP reserves for the machine
    #[arg(long, value_name = "IP")]
    ip6: Option<String>,
    /// A label for groups to select by
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = output::parse_pair)]
    label: Vec<(String, String)>,
    /// A template variable, as text; overrides the group's value
    #[arg(long, value_name = "KEY=VALUE", value_parser = output::parse_pair)]
    metadata: Vec<(String, String)>,
    /// A template variable, as a number, a list or any other JSON
    #[arg(long, value_name = "KEY=JSON", value_parser = parse_json_pair)]
    metadata_json: Vec<(String, Value)>,
    /// The machine's BMC: HOST, ipmi://HOST[:PORT] or redfish://HOST[:PORT]
    #[arg(long, value_name = "ADDRESS")]
    bmc: Option<String>,
    /// The BMC's user [default: ADMIN, for a new BMC]
    #[arg(long, value_name = "NAME")]
    bmc_username: Option<String>,
    /// A file on the server that holds the BMC's password
    #[arg(long, value_name = "FILE")]
    bmc_password_file: Option<PathBuf>,
    /// Read the BMC's password from standard input, for the server to keep encrypted
    #[arg(long, conflicts_with = "bmc_password_file")]
    pub bmc_password_stdin: bool,
    /// Any other key of a machine file's bmc section, such as boot_mode=uefi
    #[arg(long, value_name = "KEY=VALUE", value_parser = output::parse_pair)]
    bmc_option: Vec<(String, String)>,
    /// The disk to install on: a path, or a selector such as serial=S1
    #[arg(long, value_name = "SELECTOR")]
    disk: Option<DiskSelector>,
    /// Who gets the machine's tokens, as for `serve --trust` [default: the server's --trust]
    #[arg(long, value_parser = ["network", "armed", "open"])]
    trust: Option<String>,
    /// A named agent (an extra token, for one service): NAME or NAME,audience=AUDIENCE,algorithm=ES256; repeatable
    #[arg(long, value_name = "NAME", value_parser = super::token::parse_agent)]
    agent: Vec<NamedAgent>,
}

fn parse_json_pair(text: &str) -> Result<(String, Value), String> {
    let (key, json) = output::parse_pair(text)?;
    Ok((
        key,
        serde_json::from_str(&json).map_err(|error| format!("the value is not JSON: {error}"))?,
    ))
}

impl Fields {
    fn machine(self) -> anyhow::Result<Machine> {
        let typed = self.bmc_password_stdin.then(|| read_input("-".as_ref())).transpose()?;
        let password = text::decode(typed.as_deref().unwrap_or_default())
            .ok()
            .context("the password is not text")?
            .trim_end_matches(['\r', '\n'])
            .into();
        // The server's working directory is not ours.
        let password_file =
            self.bmc_password_file.map(std::path::absolute).transpose()?.unwrap_or_default();
        let with_scheme = |it: String| if it.contains("://") { it } else { format!("ipmi://{it}") };
        let bmc = Bmc {
            address: self.bmc.map(with_scheme).unwrap_or_default(),
            username: self.bmc_username.unwrap_or_default(),
            password,
            password_file: password_file.display().to_string(),
            options: self.bmc_option.into_iter().collect(),
        };
        let texts = self.metadata.into_iter().map(|(key, text)| (key, Value::from(text)));
        let metadata = Map::from_iter(texts.chain(self.metadata_json));
        if let Some((outer, inner)) = metadata.keys().find_map(|key| key.split_once('.')) {
            bail!(Usage(format!(
                "a template would not find a key with a dot; to nest it, pass --metadata-json '{outer}={{\"{inner}\": ...}}'"
            )));
        }
        Ok(Machine {
            macs: self.mac,
            ip: self.ip.unwrap_or_default(),
            ip6: self.ip6.unwrap_or_default(),
            labels: self.label.into_iter().collect(),
            metadata: if metadata.is_empty() { String::new() } else { json!(metadata).to_string() },
            bmc: Some(bmc).filter(|bmc| *bmc != Bmc::default()),
            trust: self.trust.unwrap_or_default(),
            named_agents: self.agent,
            disk: self.disk.map(|disk| disk.to_string()).unwrap_or_default(),
            ..Machine::default()
        })
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackboot machine add node1 --mac 0c:c4:7a:00:00:01 --label rack=7 \\
      --bmc 192.0.2.111 --bmc-username ADMIN --bmc-password-file /etc/rackboot/node1.password")]
#[command(mut_args = as_for_a_new_machine)]
pub struct Add {
    name: String,
    #[command(flatten)]
    pub fields: Fields,
    /// Overwrite a machine of this name, dropping every field not given again; see `machine set`
    #[arg(long)]
    replace: bool,
}

fn as_for_a_new_machine(arg: clap::Arg) -> clap::Arg {
    match arg.get_id().as_str() {
        "mac" => arg.required_unless_present("bmc"),
        "bmc_password_file" | "bmc_password_stdin" | "bmc_option" => arg.requires("bmc"),
        _ => arg,
    }
}

impl Add {
    pub async fn run(self, client: &Client) -> anyhow::Result<MachineStatus> {
        let mut fields = self.fields;
        fields.bmc_username =
            fields.bmc.as_ref().map(|_| fields.bmc_username.unwrap_or("ADMIN".into()));
        let (name, mut machines) = (self.name, client.machines());
        let machine = Some(Machine { name: name.clone(), ..fields.machine()? });
        let old = match self.replace {
            true => machines.get_machine(GetMachineRequest { name }).await.ok(),
            false => None,
        };
        let request = PutMachineRequest { machine, replace: self.replace };
        let status = machines.put_machine(request).await?.into_inner();
        let old = old.and_then(|old| old.into_inner().machine);
        if let Some(lost) = old.map(|old| dropped(&old, &status)).filter(|lost| !lost.is_empty()) {
            output::note(format_args!(
                "note: --replace dropped {}; `rackboot machine set` changes only what it is given",
                lost.join(", ")
            ));
        }
        Ok(status)
    }
}

/// The fields that had a value and have none now, with what they held.
fn dropped(old: &Machine, now: &MachineStatus) -> Vec<String> {
    let is_empty = |value: &Value| [json!(null), json!(""), json!([]), json!({})].contains(value);
    let (old, new) = (json!(old), json!(now.machine));
    let lost = old
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| !is_empty(value) && is_empty(&new[key]));
    let shown = |(key, value): (&String, &Value)| {
        format!("{key} {}", value.get("address").unwrap_or(value))
    };
    lost.map(shown).collect()
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot machine set node09 --ip 192.0.2.19 --add-mac 0c:c4:7a:00:01:09
  rackboot machine set node09 --bmc-password-stdin
  rackboot machine set --selector rack=7 --metadata ntp=192.0.2.1 --unset disk --dry-run")]
#[command(mut_args = as_for_a_change)]
pub struct Set {
    /// Machine names, MACs, ranges such as 'node[01-40]', or patterns such as 'node*'
    #[arg(value_name = "NAME", required_unless_present_any = ["selector", "group"])]
    #[arg(conflicts_with_all = ["selector", "group"])]
    names: Vec<String>,
    #[command(flatten)]
    selector: Selector,
    #[command(flatten)]
    pub fields: Fields,
    /// Add a MAC, and keep the others
    #[arg(long, value_name = "MAC", value_delimiter = ',')]
    add_mac: Vec<String>,
    /// Remove a MAC, and keep the others
    #[arg(long, value_name = "MAC", value_delimiter = ',')]
    remove_mac: Vec<String>,
    /// Remove a key such as ip, disk or bmc, or a nested key such as labels.rack, metadata.ntp or bmc.boot_mode
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// `-l` sets a label in `add` and selects elsewhere, so here it does neither.
fn as_for_a_change(arg: clap::Arg) -> clap::Arg {
    match arg.get_id().as_str() {
        "label" | "selector" => arg.short(None),
        "mac" => arg.help("Replace all of the machine's MACs; repeat it for each network card"),
        _ => arg,
    }
}

impl Set {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        // An empty field means "as it is", so a script's unset variable would pass for a change.
        let Fields { ip, ip6, bmc_username, bmc_password_stdin, .. } = &self.fields;
        ensure!(
            ![ip, ip6, bmc_username].iter().any(|value| value.as_deref() == Some("")),
            "a value is empty; to remove one, pass --unset, as in --unset ip"
        );
        let (wants_password, set) = (*bmc_password_stdin, self.fields.machine()?);
        ensure!(
            !wants_password || set.bmc.as_ref().is_some_and(|bmc| !bmc.password.is_empty()),
            "standard input held no password; nothing was changed"
        );
        let request = UpdateMachinesRequest {
            names: self.names,
            selector: self.selector.labels()?,
            set: Some(set),
            unset: self.unset,
            add_macs: self.add_mac,
            remove_macs: self.remove_mac,
            dry_run: self.dry_run,
        };
        update(client, request, "a flag such as --ip or --unset", output).await
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot machine label 'node[01-10]' rack=7 role=worker
  rackboot machine label --selector rack=7 --remove role")]
pub struct Label {
    /// Machine names, MACs, ranges or patterns, and then the labels as KEY=VALUE
    #[arg(value_name = "NAME|KEY=VALUE")]
    names: Vec<String>,
    #[command(flatten)]
    selector: Selector,
    /// Remove this label
    #[arg(long, value_name = "KEY")]
    remove: Vec<String>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Label {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let (pairs, names): (Vec<_>, Vec<_>) =
            self.names.into_iter().partition(|it| it.contains('='));
        let pair = |text: &String| match output::parse_pair(text) {
            Ok((key, value)) if !key.ends_with('!') => Ok((key, value)),
            _ => bail!("{text:?} is not a label; write KEY=VALUE, and select with --selector"),
        };
        let labels: Labels = pairs.iter().map(pair).collect::<Result<_, _>>()?;
        ensure!(labels.len() == pairs.len(), "a label is given twice; give each key once");
        if let Some(key) =
            self.remove.iter().find(|key| key.contains('=') || labels.contains_key(*key))
        {
            bail!("cannot remove {key:?}; give --remove only a key, and one that is not being set");
        }
        let request = UpdateMachinesRequest {
            names,
            selector: self.selector.labels()?,
            set: Some(Machine { labels, ..Machine::default() }),
            unset: self.remove.iter().map(|key| format!("labels.{key}")).collect(),
            dry_run: self.dry_run,
            ..UpdateMachinesRequest::default()
        };
        update(client, request, "KEY=VALUE or --remove KEY", output).await
    }
}

/// `wanted` says how to name a change.
async fn update(
    client: &Client,
    request: UpdateMachinesRequest,
    wanted: &str,
    output: &Output,
) -> anyhow::Result<()> {
    let UpdateMachinesRequest { set, unset, add_macs, remove_macs, dry_run, .. } = request.clone();
    ensure!(
        set != Some(Machine::default()) || ![unset, add_macs, remove_macs].concat().is_empty(),
        Usage(format!("there is nothing to change; give {wanted}"))
    );
    let edited = client.machines().update_machines(request).await?.into_inner();
    output.either(&edited, || {
        show_changes(&edited, dry_run)?;
        let (changed, same) = (edited.changed.len(), edited.unchanged.len());
        output::line(format_args!("{changed} changed, {same} unchanged"))
    })
}

/// Each machine with its old and new values. Those of a new machine show only in a dry run.
pub fn show_changes(edited: &ImportMachinesResponse, dry_run: bool) -> io::Result<()> {
    let added = std::collections::HashSet::<_>::from_iter(&edited.added);
    for changes in edited.changes.chunk_by(|one, next| one.machine == next.machine) {
        let name = &changes[0].machine;
        let is_new = added.contains(name);
        let verb = match (dry_run, is_new) {
            (true, true) => "would add",
            (true, false) => "would change",
            (false, true) => "added",
            (false, false) => "changed",
        };
        output::line(format_args!("{verb} {name}"))?;
        for MachineChange { field, old, new, .. } in changes.iter().filter(|_| dry_run || !is_new) {
            let [old, new] = [old, new].map(|value| value.as_deref().unwrap_or("(none)"));
            match is_new {
                true => output::line(format_args!("  {field}: {new}")),
                false => output::line(format_args!("  {field}: {old} -> {new}")),
            }?;
        }
    }
    edited.notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
    Ok(())
}
