//! What the commands that act on many machines share: choosing, confirming and reporting.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, IsTerminal, Write},
};

use anyhow::{bail, ensure};
use futures_util::{Stream, TryStreamExt};

use super::{Output, output};
use crate::{
    client::{
        Client,
        v1::{Event, MachineResult, Pace, Progress, Targets, progress::Kind},
    },
    model::{GROUP_LABEL, MachineAction, parse_milliseconds},
};

/// Names beyond this many are only counted.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Machines {
    /// Machine names, MACs, ranges such as 'node[01-40]', or patterns such as 'node*'
    #[arg(value_name = "NAME", required_unless_present_any = ["selector", "group", "all"])]
    #[arg(conflicts_with_all = ["selector", "group", "all"])]
    names: Vec<String>,
    #[command(flatten)]
    selector: Selector,
    /// Every declared machine
    #[arg(long, conflicts_with_all = ["selector", "group"])]
    all: bool,
}

impl Machines {
    pub fn targets(self) -> anyhow::Result<Targets> {
        let names = if self.all { vec!["*".into()] } else { self.names };
        Ok(Targets { names, selector: self.selector.labels()? })
    }
}

#[derive(clap::Args)]
pub struct Selector {
    /// Select machines with this label (KEY!=VALUE: without it); repeat to require several
    #[arg(long, short = 'l', value_name = "KEY=VALUE")]
    #[arg(value_delimiter = ',', value_parser = output::parse_pair)]
    selector: Vec<(String, String)>,
    /// Select machines that match this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
}

impl Selector {
    pub fn labels(mut self) -> anyhow::Result<BTreeMap<String, String>> {
        self.selector.extend(self.group.map(|group| (GROUP_LABEL.into(), group)));
        labels(self.selector)
    }
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    machines: Machines,
    /// The most machines at once, including those still booting while the command waits [default: 64 being switched, or more with a short stagger; 1024 for power status]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    parallel: Option<u32>,
    /// The minimum time between power-ons [default: the server's --stagger]
    #[arg(long, value_name = "SECONDS", value_parser = parse_milliseconds)]
    stagger: Option<u32>,
    /// Do not ask before powering off several machines, or wiping disks
    #[arg(long, short)]
    pub yes: bool,
}

/// The machines that a command will act on.
pub struct Batch {
    pub names: Vec<String>,
    pub pace: Option<Pace>,
}

impl Selection {
    /// It asks first, if the `action` needs consent for several machines.
    pub async fn resolve(
        self,
        client: &Client,
        action: Option<MachineAction>,
    ) -> anyhow::Result<Batch> {
        let (targets, harm) = (self.machines.targets()?, action.and_then(MachineAction::harm));
        let names = client.fleet().find_machines(targets).await?.into_inner().names;
        if let Some(verb) = harm.filter(|_| names.len() > 1 && !self.yes) {
            confirm(&format!("{verb} {} machines ({})", names.len(), list(&names)))?;
        }
        Ok(Batch {
            names,
            pace: Some(Pace { parallel: self.parallel.unwrap_or(0), stagger_ms: self.stagger }),
        })
    }
}

pub fn labels(pairs: Vec<(String, String)>) -> anyhow::Result<BTreeMap<String, String>> {
    let mut selector = BTreeMap::new();
    for (key, value) in pairs {
        // Keeping only the last would select machines that the first was meant to spare.
        let earlier = selector.insert(key.clone(), value);
        ensure!(earlier.is_none(), "the selector has the key {key:?} twice; give each key once");
    }
    Ok(selector)
}

pub fn confirm(action: &str) -> anyhow::Result<()> {
    ensure!(io::stdin().is_terminal(), "this would {action}; pass --yes to do it");
    write!(io::stderr(), "This will {action}. Go on? [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
    Ok(())
}

pub fn list(names: &[String]) -> String {
    match names.split_at_checked(LISTED) {
        Some((listed, rest @ [_, ..])) => format!("{} and {} more", listed.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Every result at the end, in order.
    Table,
    /// Each result as it comes.
    Results,
    /// Each event as well. As JSON this is a stream, and the others are one array.
    Stages,
}

impl Batch {
    /// By name, so that what was confirmed is what is done.
    pub fn targets(&self) -> Option<Targets> {
        Some(Targets { names: self.names.clone(), ..Targets::default() })
    }

    /// Shows what happens, and fails if any machine did.
    pub async fn report(
        &self,
        mut progress: impl Stream<Item = tonic::Result<Progress>> + Unpin,
        style: Style,
        output: &Output,
    ) -> anyhow::Result<()> {
        let (mut results, total) = (Vec::new(), self.names.len());
        // A closed pipe must not end the stream, and so leave the other machines untouched.
        let mut shown = Ok(());
        while let Some(Progress { kind }) = progress.try_next().await? {
            shown = shown.and(match kind {
                Some(Kind::Event(event)) => show_event(&event, style, output),
                Some(Kind::Result(result)) => {
                    results.push(result);
                    show_result(&results, total, style, output)
                }
                None => Ok(()),
            });
        }
        shown?;
        ensure!(
            results.len() == total,
            "the server reported on only {} of {total} machines; see its log",
            results.len()
        );
        let places: HashMap<_, _> = self.names.iter().zip(0..).collect();
        results.sort_by_key(|result| places.get(&result.machine).copied().unwrap_or(total));
        match style {
            Style::Table if output.json || total > 1 || results[0].ok => {
                output.either(&results, || {
                    output::table(["NAME", "POWER"], results.iter().map(row))
                })?;
            }
            Style::Results => output.either(&results, || Ok(()))?,
            _ => {}
        }
        let failed: Vec<_> =
            results.iter().filter(|it| !it.ok).map(|it| it.machine.clone()).collect();
        let unclean = results.iter().filter(|result| result.stop_hook_failed);
        let unclean: Vec<_> = unclean.map(|result| result.machine.clone()).collect();
        match (&failed[..], &results[..]) {
            ([], _) if unclean.is_empty() => Ok(()),
            ([], _) => bail!(
                "the order was carried out, but a stop hook failed on {}; see `rackboot machine timeline`",
                list(&unclean)
            ),
            (_, [only]) => bail!("{}", only.detail),
            _ => bail!("{} of {total} machines failed: {}", failed.len(), list(&failed)),
        }
    }
}

fn show_event(event: &Event, style: Style, output: &Output) -> anyhow::Result<()> {
    if style == Style::Stages { output.event(event) } else { Ok(()) }
}

/// Shows the last of `results`.
fn show_result(
    results: &[MachineResult],
    total: usize,
    style: Style,
    output: &Output,
) -> anyhow::Result<()> {
    let Some(result @ MachineResult { machine, ok, detail, .. }) = results.last() else {
        return Ok(());
    };
    let count = format!("[{:>1$}/{total}]", results.len(), total.to_string().len());
    Ok(match (style, output.json) {
        (Style::Stages, true) => writeln!(io::stdout(), "{}", serde_json::to_string(result)?),
        (Style::Table, _) | (_, true) => Ok(()),
        (Style::Results, _) if total == 1 && *ok => {
            output::line(format_args!("{machine}: {detail}"))
        }
        _ if total == 1 => Ok(()),
        _ if *ok => output::line(format_args!("{count} {machine}: {detail}")),
        _ => output::line(format_args!("{count} {machine} FAILED: {detail}")),
    }?)
}

fn row(result: &MachineResult) -> [String; 2] {
    let unknown = || format!("unknown ({})", result.detail);
    [result.machine.clone(), if result.ok { result.power.clone() } else { unknown() }]
}
