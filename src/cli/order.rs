//! What the commands that create operations share: the dry run, the question, and an interruption.

use std::io::{self, IsTerminal};

use anyhow::bail;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    Output,
    fleet::{Batch, Selection, Style, confirm, list},
    output,
};
use crate::{
    client::{
        Client,
        v1::{CancelOperationsRequest, DryRunRequest, Proposal, dry_run_request::Order},
    },
    model::MachineAction,
};

/// A question shows no more machines than fit on a screen.
const SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct OrderFlags {
    /// Say what would happen to each machine, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Skip hooks, and continue even if the BMC does not answer
    #[arg(long)]
    pub force: bool,
}

/// Sends the order that `describe` makes, after asking if it must. Returns the machines, and how it went.
pub async fn send(
    client: &Client,
    (action, selection, dry_run): (MachineAction, Selection, bool),
    describe: impl FnOnce(&Batch) -> Order,
    (style, output): (Style, &Output),
) -> anyhow::Result<(Batch, anyhow::Result<()>)> {
    let at_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
    let may_ask = at_terminal && !selection.yes && !output.json;
    if action == MachineAction::Erase && !(selection.yes || dry_run || may_ask) {
        bail!("this would erase disks; see which with --dry-run, and pass --yes to do it");
    }
    let batch = selection.resolve(client, Some(action).filter(|_| !dry_run && !may_ask)).await?;
    let mut order = describe(&batch);
    if dry_run || may_ask {
        let request = DryRunRequest { order: Some(order.clone()) };
        let proposals = client.orders().dry_run(request).await?.into_inner().proposals;
        if dry_run {
            return show(&proposals, output).map(|()| (batch, Ok(())));
        }
        ask(action, &proposals)?;
        let seen = match &mut order {
            Order::Provision(start) => Some(&mut start.approvals),
            Order::Boot(boot) => boot.start.as_mut().map(|start| &mut start.approvals),
            Order::Inspect(inspect) => inspect.start.as_mut().map(|start| &mut start.approvals),
            Order::Erase(erase) => erase.start.as_mut().map(|start| &mut start.approvals),
            Order::Release(release) => Some(&mut release.approvals),
            Order::Power(_) => None,
        };
        // One that was refused has no approval, and so cannot turn into an install meanwhile.
        let approvals = proposals.into_iter().map(|proposal| (proposal.machine, proposal.approval));
        seen.into_iter().for_each(|seen| *seen = approvals.clone().collect());
    }

    let mut interrupt = signal(SignalKind::interrupt())?;
    let run = async {
        let mut fleet = client.fleet();
        let progress = match order {
            Order::Provision(request) => fleet.provision(request).await,
            Order::Boot(request) => fleet.boot(request).await,
            Order::Inspect(request) => fleet.inspect(request).await,
            Order::Erase(request) => fleet.erase(request).await,
            Order::Release(request) => fleet.release(request).await,
            Order::Power(request) => fleet.power(request).await,
        };
        batch.report(progress?.into_inner(), style, output).await
    };
    let outcome = tokio::select! {
        outcome = run => outcome.map_err(|error| if_cut_off(error, &batch)),
        _ = interrupt.recv() => Err(interrupted(client, &batch).await),
    };
    Ok((batch, outcome))
}

fn goes_on(batch: &Batch) -> String {
    match &batch.names[..] {
        [name] => format!("`rackboot machine cancel {name}` ends it"),
        _ => {
            "`rackboot operation list --live` shows it, and `rackboot machine cancel NAME` ends it"
                .into()
        }
    }
}

/// A connection that fails ends only the wait.
fn if_cut_off(error: anyhow::Error, batch: &Batch) -> anyhow::Error {
    match error
        .downcast_ref::<tonic::Status>()
        .filter(|status| std::error::Error::source(status).is_some())
    {
        Some(_) => anyhow::anyhow!(
            "the connection to the server failed: {}. What was ordered goes on, an install too; {}",
            error.root_cause(),
            goes_on(batch)
        ),
        None => error,
    }
}

/// Whoever interrupts an order does not mean it to start on more machines.
async fn interrupted(client: &Client, batch: &Batch) -> anyhow::Error {
    let request =
        CancelOperationsRequest { targets: batch.targets(), only_queued: true, force: false };
    let mut orders = client.orders();
    let cancelled = tokio::select! {
        cancelled = orders.cancel_operations(request) => cancelled.map_err(|status| status.message().to_owned()),
        _ = tokio::signal::ctrl_c() => Err("interrupted again".into()),
    };
    let queued = match cancelled.map(|cancelled| cancelled.into_inner().operations) {
        Ok(none) if none.is_empty() => String::new(),
        Ok(all) => {
            let names: Vec<_> = all.into_iter().map(|operation| operation.machine).collect();
            format!(" The order is cancelled for {}, where it had not begun.", list(&names))
        }
        Err(cause) => format!(" Nothing could be cancelled ({cause})."),
    };
    anyhow::anyhow!(
        "interrupted.{queued} What has begun goes on, an install too; {}",
        goes_on(batch)
    )
}

fn line(Proposal { machine, ok, detail, .. }: &Proposal) -> String {
    if *ok { format!("{machine}: {detail}") } else { detail.clone() }
}

fn show(proposals: &[Proposal], output: &Output) -> anyhow::Result<()> {
    let mut shown = proposals.iter().filter(|proposal| proposal.ok || proposals.len() > 1);
    output.either(&proposals, || shown.try_for_each(|proposal| output::line(line(proposal))))?;
    let refused: Vec<_> = proposals.iter().filter(|proposal| !proposal.ok).collect();
    match (&refused[..], proposals) {
        ([], _) => Ok(()),
        (_, [only]) => bail!("{}", only.detail),
        _ => {
            let names: Vec<_> = refused.iter().map(|proposal| proposal.machine.clone()).collect();
            bail!(
                "{} of {} machines would be refused: {}",
                names.len(),
                proposals.len(),
                list(&names)
            )
        }
    }
}

fn ask(action: MachineAction, proposals: &[Proposal]) -> anyhow::Result<()> {
    let name = |proposal: &Proposal| proposal.machine.clone();
    let (wiped, others): (Vec<_>, Vec<_>) =
        proposals.iter().partition(|proposal| proposal.needs_consent);
    let Some(harm) = action.harm().filter(|_| proposals.len() > 1 || !wiped.is_empty()) else {
        return Ok(());
    };
    wiped.iter().chain(&others).take(SHOWN).for_each(|proposal| output::note(line(proposal)));
    let names: Vec<_> = proposals.iter().map(name).collect();
    confirm(&match (&names[..], &wiped[..]) {
        _ if action == MachineAction::Erase => format!("erase those disks of {}", list(&names)),
        ([only], _) => format!("wipe the disk of {only}"),
        (_, []) => format!("{harm} {} machines ({})", names.len(), list(&names)),
        _ => format!(
            "{harm} {} machines ({}), and wipe the installed disks of {}",
            names.len(),
            list(&names),
            list(&wiped.into_iter().map(name).collect::<Vec<_>>())
        ),
    })
}
