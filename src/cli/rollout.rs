//! `rollout`.

use std::io::{self, IsTerminal, Write};

use anyhow::{anyhow, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    Output, Server,
    fleet::{Selector, confirm, list},
    order::OrderFlags,
    output,
};
use crate::client::{
    Client, describe,
    v1::{
        ListRolloutsRequest, ResumeRolloutRequest, Rollout, RolloutMachine, RolloutRef,
        StartRolloutRequest, Targets,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Power-cycle and provision machines a few at a time, and show progress; an install profile wipes their disks. Exit 1 unless all are done
    Start(Start),
    /// List the latest rollouts, oldest first
    List {
        /// Only rollouts that are running or paused
        #[arg(long)]
        live: bool,
        /// The most rollouts to list
        #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show a rollout, and each of its machines
    Status {
        #[command(flatten)]
        which: Which,
        /// Show progress until the rollout pauses or ends; exit 1 unless all its machines are done
        #[arg(long, short)]
        follow: bool,
    },
    /// Start no more machines until the rollout is resumed; provisions that have begun continue
    Pause(Which),
    /// Resume a rollout with the current templates and metadata, and show progress; this may wipe the waiting machines' disks, without asking
    Resume {
        #[command(flatten)]
        which: Which,
        /// Also provision the failed machines again, which may wipe their disks
        #[arg(long)]
        retry: bool,
        /// Return once the rollout is resumed
        #[arg(long)]
        no_wait: bool,
    },
    /// End a rollout permanently; provisions that have begun continue
    Abort(Which),
}

#[derive(clap::Args)]
pub struct Which {
    /// The rollout's id [default: the only rollout that has not ended, or else the latest]
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// The rollout that was started with this key
    #[arg(long, conflicts_with = "id", value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
}

impl From<Which> for RolloutRef {
    fn from(Which { id, key }: Which) -> Self {
        Self { id: id.unwrap_or_default(), key: key.unwrap_or_default() }
    }
}

#[derive(clap::Args)]
pub struct Start {
    /// Machine names, MACs, or ranges such as 'node[01-40]', in the order to provision them
    #[arg(value_name = "NAME", required_unless_present_any = ["selector", "group", "changed"])]
    #[arg(conflicts_with_all = ["selector", "group"])]
    names: Vec<String>,
    #[command(flatten)]
    selector: Selector,
    /// Only machines whose profile, templates or metadata have changed since they were installed
    #[arg(long)]
    changed: bool,
    /// The most of these machines that may be down at once, counting those already down
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    max_unavailable: u32,
    /// Pause once more machines than this have failed
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    max_failures: u32,
    /// The stage at which a machine counts as done: config, install, agent or ready
    #[arg(long, value_name = "STAGE", default_value = "ready")]
    until: String,
    /// How long each machine has to reach --until, from its restart [default: 3600]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// An idempotency key: if a rollout already has this key, show that rollout and start no other
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// The machines' owner; required if they are allocated
    #[arg(long)]
    owner: Option<String>,
    #[command(flatten)]
    flags: OrderFlags,
    /// Return once the server has stored the rollout
    #[arg(long)]
    no_wait: bool,
    /// Do not ask before powering off machines and wiping their disks
    #[arg(long, short)]
    yes: bool,
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let client = server.connect().await?;
        let mut rollouts = client.rollouts();
        match self {
            Self::Start(start) => start.run(&client, output).await,
            Self::List { live, limit } => {
                let request = ListRolloutsRequest { live, limit };
                let all = rollouts.list_rollouts(request).await?.into_inner().rollouts;
                let heads = ["ID", "STATE", "DONE", "FAILED", "CREATED", "STARTED BY", "KEY"];
                output.either(&all, || output::table(heads, all.iter().map(row)))
            }
            Self::Status { which, follow } => {
                let rollout = rollouts.get_rollout(RolloutRef::from(which)).await?.into_inner();
                match follow {
                    true => watch(&client, &rollout.id, output).await,
                    false => output.either(&rollout, || show(&rollout)),
                }
            }
            Self::Pause(which) => {
                stopped(rollouts.pause_rollout(RolloutRef::from(which)).await?.get_ref(), output)
            }
            Self::Abort(which) => {
                stopped(rollouts.abort_rollout(RolloutRef::from(which)).await?.get_ref(), output)
            }
            Self::Resume { which, retry, no_wait } => {
                let request = ResumeRolloutRequest { rollout: Some(which.into()), retry };
                let rollout = rollouts.resume_rollout(request).await?.into_inner();
                under_way(&client, &rollout, no_wait, output).await
            }
        }
    }
}

impl Start {
    async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let mut request = StartRolloutRequest {
            targets: Some(Targets { names: self.names, selector: self.selector.labels()? }),
            only_changed: self.changed,
            max_unavailable: self.max_unavailable,
            max_failures: self.max_failures,
            until: self.until,
            timeout_seconds: self.timeout.unwrap_or(0),
            key: self.key.unwrap_or_default(),
            owner: self.owner.unwrap_or_default(),
            force: self.flags.force,
            ..StartRolloutRequest::default()
        };
        if self.flags.dry_run || !self.yes {
            let trial = StartRolloutRequest { dry_run: true, ..request.clone() };
            let reply = client.rollouts().start_rollout(trial).await?.into_inner();
            let proposed = reply.rollout.unwrap_or_default();
            if self.flags.dry_run {
                output.either(&proposed, || match reply.existed {
                    true => output::line(known_key(&proposed)),
                    false => plan(&proposed).try_for_each(output::line),
                })?;
                return require_none_refused(&proposed);
            }
            if !reply.existed {
                ask(&proposed, output)?;
            }
            request.approval = reply.approval;
        }
        let reply = client.rollouts().start_rollout(request).await?.into_inner();
        let rollout = reply.rollout.unwrap_or_default();
        if reply.existed && !output.json {
            output::line(known_key(&rollout))?;
        }
        under_way(client, &rollout, self.no_wait, output).await
    }
}

fn known_key(Rollout { id, .. }: &Rollout) -> String {
    format!("rollout {id} has that key, so no other is started")
}

fn names(rollout: &Rollout, is_meant: impl Fn(&RolloutMachine) -> bool) -> Vec<String> {
    rollout.machines.iter().filter(|it| is_meant(it)).map(|it| it.machine.clone()).collect()
}

/// The lines of a dry run.
fn plan(rollout: &Rollout) -> impl Iterator<Item = String> {
    let Rollout { machines, max_unavailable, until, reason, .. } = rollout;
    let turns = machines.iter().zip(1..).map(|(it, turn)| match it.state.as_str() {
        "refused" => format!("{turn}. {}", it.detail),
        _ => format!("{turn}. {}: {}", it.machine, it.detail),
    });
    let pace = match machines.is_empty() {
        true => "No machine has changed since it was installed.".into(),
        false => format!(
            "One machine goes first, and then at most {max_unavailable} may be down at once. Each is done at the {until} stage."
        ),
    };
    turns.chain([pace]).chain((!reason.is_empty()).then(|| format!("As things stand, {reason}.")))
}

fn require_none_refused(rollout: &Rollout) -> anyhow::Result<()> {
    let refused = Vec::from_iter(rollout.machines.iter().filter(|it| it.state == "refused"));
    match refused[..] {
        [] => Ok(()),
        [only] => bail!("{}", only.detail),
        [first, ..] => bail!(
            "{} of {} machines would be refused, such as this: {}",
            refused.len(),
            rollout.total,
            first.detail
        ),
    }
}

fn ask(proposed: &Rollout, output: &Output) -> anyhow::Result<()> {
    require_none_refused(proposed)?;
    if proposed.machines.is_empty() {
        return Ok(());
    }
    let restart = format!("restart and provision {}", list(&names(proposed, |_| true)));
    let harm = match &names(proposed, |machine| machine.wipes)[..] {
        [] => restart,
        wiped => format!("{restart}, and wipe the installed disks of {}", list(wiped)),
    };
    let may_ask = io::stdin().is_terminal() && io::stderr().is_terminal() && !output.json;
    ensure!(may_ask, "this would {harm}; see how with --dry-run, and pass --yes to do it");
    plan(proposed).for_each(output::note);
    confirm(&harm)
}

fn standing(Rollout { id, state, reason, .. }: &Rollout) -> String {
    let verb = if matches!(state.as_str(), "succeeded" | "failed") { "has" } else { "is" };
    let colon = if reason.is_empty() { "" } else { ": " };
    format!("rollout {id} {verb} {state}{colon}{reason}")
}

/// Says what a pause or an abort does not stop.
fn going_on(rollout: &Rollout) -> String {
    match &names(rollout, |machine| machine.state == "running")[..] {
        [] => String::new(),
        begun => format!(
            ". The provision of {} goes on, unless you run `rackboot machine cancel {}`",
            list(begun),
            if let [only] = begun { only } else { "NAME" }
        ),
    }
}

fn stopped(rollout: &Rollout, output: &Output) -> anyhow::Result<()> {
    output.done(rollout, standing(rollout) + &going_on(rollout))
}

async fn under_way(
    client: &Client,
    rollout: &Rollout,
    no_wait: bool,
    output: &Output,
) -> anyhow::Result<()> {
    match no_wait {
        true => output.done(rollout, standing(rollout)),
        false => watch(client, &rollout.id, output).await,
    }
}

/// Shows each change until the rollout stops running, and fails unless it has succeeded.
async fn watch(client: &Client, id: &str, output: &Output) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let follow = async {
        let wanted = RolloutRef { id: id.into(), key: String::new() };
        let mut changes = client.rollouts().watch_rollout(wanted).await?.into_inner();
        let mut shown = Rollout::default();
        while let Some(rollout) = changes.message().await? {
            show_change(&shown, &rollout, output)?;
            shown = rollout;
        }
        anyhow::Ok(shown)
    };
    let last = tokio::select! {
        last = follow => last,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
    };
    let last = last.map_err(|error| {
        anyhow!(
            "{}. The rollout goes on; `rackboot rollout status {id} --follow` shows it, and `rackboot rollout pause {id}` pauses it",
            describe(&error)
        )
    })?;
    ensure!(last.state == "succeeded", "{}{}", standing(&last), going_on(&last));
    Ok(())
}

fn show_change(shown: &Rollout, rollout: &Rollout, output: &Output) -> anyhow::Result<()> {
    if output.json {
        return Ok(writeln!(io::stdout(), "{}", serde_json::to_string(rollout)?)?);
    }
    let is_news = (&shown.state, &shown.reason) != (&rollout.state, &rollout.reason);
    if is_news && rollout.state == "running" {
        output::line(standing(rollout))?;
    }
    let (total, done) = (rollout.total.to_string(), rollout.done);
    for (place, member) in rollout.machines.iter().enumerate() {
        let RolloutMachine { machine, state, detail, .. } = member;
        let is_waiting = member.operation.is_empty() && state != "failed";
        if !is_waiting && shown.machines.get(place) != Some(member) {
            let mark = if state == "failed" { " FAILED" } else { "" };
            let count = format!("[{done:>0$}/{total}]", total.len());
            output::graded(state, format_args!("{count} {machine}{mark}: {detail}"))?;
        }
    }
    if rollout.state == "succeeded" {
        output::line(standing(rollout))?;
    }
    Ok(())
}

fn row(rollout: &Rollout) -> [String; 7] {
    let Rollout { id, state, done, total, failed, created, started_by, key, .. } = rollout;
    [id, state, &format!("{done}/{total}"), &failed.to_string(), created, started_by, key]
        .map(String::from)
}

fn show(rollout: &Rollout) -> io::Result<()> {
    let Rollout { done, total, failed, until, timeout_seconds, .. } = rollout;
    output::fields(&[
        ("id", &rollout.id),
        ("key", &rollout.key),
        ("state", &rollout.state),
        ("reason", &rollout.reason),
        ("machines", &format!("{done} of {total} done, {failed} failed")),
        ("max unavailable", &rollout.max_unavailable.to_string()),
        ("max failures", &rollout.max_failures.to_string()),
        ("until", &format!("{until}, within {timeout_seconds} s each")),
        ("owner", &rollout.owner),
        ("forced", if rollout.force { "yes" } else { "" }),
        ("started by", &rollout.started_by),
        ("created", &rollout.created),
        ("ended", &rollout.ended),
    ])?;
    output::line("")?;
    let row = |RolloutMachine { machine, state, profile, disk, detail, .. }: &RolloutMachine| {
        [machine, state, profile, disk, detail].map(String::clone)
    };
    output::table(
        ["MACHINE", "STATE", "PROFILE", "DISK", "DETAIL"],
        rollout.machines.iter().map(row),
    )
}
