//! Keeping the machines that are down for a reinstall within `max_unavailable`.
//!
//! Each has a mark on the server from its turn until it is back, so that the next apply counts it too.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

use crate::{
    api::{
        Call,
        v1::{Generation, MachineStatus},
    },
    generations,
    ledger::Fact,
    session::Session,
};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// For this apply to take up a machine that an earlier one left down.
const RETRY_TIME: Duration = Duration::from_secs(15);
/// After this, a machine with no agent online may have been switched off on purpose.
const RETURN_TIME: Duration = Duration::from_secs(3600);
/// The note of a machine that was ready before.
const WAS_READY: &str = "ready";

fn prefix(call: &Call) -> String {
    format!("reinstall by {:?} of ", call.session.client)
}

fn has_failed(status: &MachineStatus) -> bool {
    status.lifecycle == "failed" && status.operation.is_none() && !status.used
}

fn is_down(mark: &Generation, status: &MachineStatus) -> bool {
    let age = (SystemTime::UNIX_EPOCH + Duration::from_millis(mark.number)).elapsed();
    let is_recent = age.unwrap_or_default() < RETURN_TIME;
    let is_unready = match &status.agent {
        Some(agent) => !agent.ready && (agent.online || is_recent),
        None => is_recent && status.in_service,
    };
    status.declared
        && (status.live_provision().is_some()
            || has_failed(status)
            || (mark.note == WAS_READY && is_unready))
}

/// The machines that are down. It clears the marks of those that are back.
async fn down(call: &Call) -> Result<Vec<MachineStatus>> {
    let (prefix, mut all) = (prefix(call), Vec::new());
    for mark in generations::starting_with(call, &prefix).await? {
        let id = mark.object.trim_start_matches(&prefix);
        // Before its status is read, which may otherwise be from before its order.
        let is_ours = call.ledger().has(Fact::Reinstalling, id);
        match call.machine_with_id(id).await? {
            Some(status) if is_ours || is_down(&mark, &status) => all.push(status),
            _ => generations::forget(call, &mark.object, mark.number).await?,
        }
    }
    Ok(all)
}

/// Returns once a machine may go down, and marks it. The limit runs anew whenever another comes or goes.
pub async fn take(
    call: &Call,
    status: &MachineStatus,
    was_provisioned: bool,
) -> Result<Option<Turn>> {
    let (name, ledger, mark) = (status.name(), call.ledger(), prefix(call) + &status.id);
    if generations::get(call, &mark).await?.is_some_and(|mark| is_down(&mark, status)) {
        return Ok(Some(Turn::begin(call, status)));
    }
    // The server cannot tell whether one with no agent and no installed disk is at work.
    let may_be_at_work = was_provisioned && status.unprovisioned.is_empty();
    if !status.in_service && !may_be_at_work {
        return Ok(None);
    }
    let _next = call.session.turn.lock().await;
    let (mut names, mut since) = (String::new(), Instant::now());
    loop {
        let down = down(call).await?;
        if let Some(failed) = ledger.any(Fact::ReinstallFailed) {
            bail!(
                "the reinstall of {failed} failed, so {name} is left as it is; mend that, and apply again"
            );
        }
        if down.len() < call.session.max_unavailable {
            break;
        }
        let now = Vec::from_iter(down.iter().map(MachineStatus::name)).join(", ");
        if now != names {
            (names, since) = (now, Instant::now());
        }
        // This apply's own have limits of their own.
        if down.iter().any(|it| ledger.has(Fact::Reinstalling, &it.id)) {
            since = Instant::now();
        }
        if since.elapsed() > if down.iter().all(has_failed) { RETRY_TIME } else { call.limit } {
            ledger.set(Fact::ReinstallFailed, &names, true);
            bail!(
                "{names} has not come back from a reinstall, so {name} is left as it is; mend or release that, or raise the provider's max_unavailable"
            );
        }
        sleep(LOOK_EVERY).await;
    }
    let was_ready = status.agent.as_ref().is_some_and(|agent| agent.ready);
    let turn = Turn::begin(call, status);
    generations::take(call, &mark, if was_ready { WAS_READY } else { "" }).await?;
    Ok(Some(turn))
}

/// A machine's turn, which ends as a failure unless it is finished.
pub struct Turn {
    session: Arc<Session>,
    id: String,
    name: String,
    is_finished: bool,
}

impl Turn {
    fn begin(call: &Call, machine: &MachineStatus) -> Self {
        call.ledger().set(Fact::Reinstalling, &machine.id, true);
        let (session, id, name) = (call.session.clone(), machine.id.clone(), machine.name().into());
        Self { session, id, name, is_finished: false }
    }

    pub async fn finish(mut self, call: &Call) {
        self.is_finished = true;
        drop(self);
        // A mark that stays is cleared by the next turn.
        drop(down(call).await);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.session.ledger.set(Fact::ReinstallFailed, &self.name, !self.is_finished);
        self.session.ledger.set(Fact::Reinstalling, &self.id, false);
    }
}
