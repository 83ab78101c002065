//! Waiting until machines are ready for work.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::Status;
use crate::{
    boot::{MachineRef, Refusal, RefusalKind, Result},
    configs::RenderContext,
    model::Timestamp,
    tasks::Blocking,
};

/// An agent may call any replica, so its record is read and no event is waited for.
const LOOK_EVERY: Duration = Duration::from_millis(500);

impl Status {
    /// "Unavailable" says why it is not ready yet, and any other refusal why it will not be.
    fn check_ready(&self, subject: &MachineRef) -> Result<()> {
        let status = self.status(subject.clone())?;
        let state = status.record.as_ref().map(|record| record.machine());
        if let Some(live) = state.and_then(|state| state.live_operation(Timestamp::now())) {
            return Err(Refusal::unavailable(format!("its {} is under way", live.kind.name())));
        }
        if let Some(state) = state.filter(|state| state.key.is_some()) {
            // An agent that has hung up still counts as online for a while.
            let why = match (
                status.online && self.presence.may_be_listening(state.id),
                status.is_ready(),
            ) {
                (true, true) => return Ok(()),
                (true, false) => "its agent is online, and its start hooks have not succeeded",
                (false, _) => "its agent is offline",
            };
            return Err(Refusal::unavailable(why));
        }
        let snapshot = self.records.snapshot();
        let request = self.records.likely_request(&snapshot, subject, &Default::default());
        match RenderContext::select(snapshot, Some(subject.clone()), request) {
            Ok(context) if !context.has_agent() => Err(Refusal::invalid(format!(
                "only an agent can say so, and profile {:?} has none; set `rackboot.agent` there",
                context.profile.key
            ))),
            _ => Err(Refusal::unavailable("no agent has checked in")),
        }
    }

    /// Gives each machine's name with its outcome, once that is known. It ends when the receiver goes.
    pub fn wait_until_ready(
        self: &Arc<Self>,
        mut waiting: Vec<MachineRef>,
        timeout: Duration,
    ) -> mpsc::Receiver<(String, Result<()>)> {
        let (status, (outcomes, receiver)) = (self.clone(), mpsc::channel(64));
        let deadline = Instant::now() + timeout;
        tokio::spawn(async move {
            while !waiting.is_empty() && !outcomes.is_closed() {
                let (is_last, round) = (Instant::now() >= deadline, std::mem::take(&mut waiting));
                let look = move |status: &Self| {
                    Ok(Vec::from_iter(round.into_iter().map(|it| (status.check_ready(&it), it))))
                };
                for (found, subject) in status.blocking(look).await.unwrap_or_default() {
                    let name = subject.name.clone();
                    let outcome = match found {
                        Ok(()) => Ok(()),
                        Err(why) if why.kind != RefusalKind::Unavailable => {
                            Err(why.reworded(format_args!("{name} cannot become ready: {why}")))
                        }
                        Err(why) if is_last => Err(why.reworded(format_args!(
                            "{name} is not ready after {} s: {why}; see `rackboot machine timeline {name}`",
                            timeout.as_secs()
                        ))),
                        Err(_) => {
                            waiting.push(subject);
                            continue;
                        }
                    };
                    drop(outcomes.send((name, outcome)).await);
                }
                if !waiting.is_empty() {
                    sleep(LOOK_EVERY).await;
                }
            }
        });
        receiver
    }
}
