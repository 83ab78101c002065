//! One caller's IPMI requests, sent with a machine's stored login.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::timeout};

use super::{Operations, job::Job};
use crate::{
    bmc::{
        BmcError, Cause, ModeSet,
        ipmi::{Control, Effect, Ipmi, passwords::UserChange},
        rmcp::{Reply, Request},
    },
    boot::{Cancellation, MachineEvent, MachineRef, Refusal, Result},
    model::{BmcConfig, EventKind, MachineAction, Outcome},
};

/// A BMC has few login slots, so a caller who says nothing for this long gives one up.
const IDLE: Duration = Duration::from_secs(5);

pub struct Relay {
    job: Job,
    caller: String,
    ipmi: Option<Ipmi>,
    /// A login that was refused is not tried again, since that could lock the user out.
    refused: Option<Cause>,
}

fn refused(refusal: Refusal) -> Cause {
    Cause::Other(refusal.message)
}

impl Operations {
    /// Logs in, and returns the BMC's settings too.
    pub async fn relay(
        self: &Arc<Self>,
        subject: MachineRef,
        caller: String,
    ) -> Result<(Relay, BmcConfig)> {
        let job = Job {
            operations: self.clone(),
            hardware: subject.hardware(),
            subject,
            action: MachineAction::Ipmi,
            progress: mpsc::channel(1).0,
            stagger: Duration::ZERO,
            places: Default::default(),
        };
        let config = self.power.bmc_of(&job.subject).map_err(|refusal| job.cannot(refusal))?;
        let ipmi = self.power.connect_ipmi(&job.subject, &config).await;
        let ipmi = Some(ipmi.map_err(|error| job.cannot(error.into()))?);
        Ok((Relay { job, caller, ipmi, refused: None }, config))
    }
}

impl Relay {
    /// Waits for the caller's next request, and leaves the BMC to others meanwhile.
    pub async fn wait<T>(&mut self, next: impl Future<Output = T>) -> T {
        let (mut next, mut arrived) = (pin!(next), None);
        if let Some(ipmi) = &self.ipmi {
            let wait = async { arrived = timeout(IDLE, &mut next).await.ok() };
            if ipmi.stand_aside(wait).await.is_err() || arrived.is_none() {
                self.close().await;
            }
        }
        match arrived {
            Some(arrived) => arrived,
            None => next.await,
        }
    }

    pub async fn close(&mut self) {
        if let Some(mut ipmi) = self.ipmi.take() {
            ipmi.close().await;
        }
    }

    /// Refused once the machine's file names another BMC.
    fn target(&self) -> Result<(MachineRef, BmcConfig)> {
        let subject = self.job.current()?;
        let config = self.job.operations.power.bmc_of(&subject)?;
        Ok((subject, config))
    }

    async fn ipmi(&mut self) -> std::result::Result<&mut Ipmi, Cause> {
        self.refused.clone().map_or(Ok(()), Err)?;
        let ipmi = match self.ipmi.take() {
            Some(ipmi) => ipmi,
            None => {
                let (subject, config) = self.target().map_err(refused)?;
                let login = self.job.operations.power.connect_ipmi(&subject, &config).await;
                login.map_err(|BmcError { cause, .. }| {
                    self.refused = cause.is_lasting().then(|| cause.clone());
                    cause
                })?
            }
        };
        Ok(self.ipmi.insert(ipmi))
    }

    pub async fn effect_of(&mut self, request: &Request) -> Effect {
        if request.may_ask_board_id()
            && let Ok(ipmi) = self.ipmi().await
            && let Ok(Some(_)) = ipmi.supermicro().await
        {
            return Effect::Reads;
        }
        request.effect()
    }

    pub async fn send(&mut self, request: Request) -> std::result::Result<Reply, Cause> {
        let reply = self.pass_on(request).await;
        // The BMC may have forgotten the login, as after its reset.
        if reply.as_ref().is_err_and(|cause| cause.is_silence() || *cause == Cause::Unconfirmed) {
            self.close().await;
        }
        reply
    }

    async fn pass_on(&mut self, request: Request) -> std::result::Result<Reply, Cause> {
        self.job.require_same_hardware().map_err(refused)?;
        if let Some((id, change)) = request.user_change() {
            let (subject, config) = self.target().map_err(refused)?;
            if self.ipmi().await?.is_user(id, &config.username).await? {
                match change {
                    UserChange::Name(name) if name == config.username => {}
                    UserChange::Name(_) | UserChange::Disable => {
                        return Err(Cause::Config(format!(
                            "the server logs in as user {id}, and would be locked out; declare the machine with another user first"
                        )));
                    }
                    UserChange::Password(password) => {
                        let password = password.ok_or_else(|| {
                            Cause::Config("the server can keep only a password that is text of up to 20 bytes; choose another".into())
                        })?;
                        self.close().await;
                        self.job
                            .operations
                            .power
                            .change_password((&subject, &config), id, &password)
                            .await?;
                        self.job.note(
                            Outcome::Done,
                            format_args!("{} changed its BMC's password", self.caller),
                        );
                        return Ok(Reply { code: 0, data: Vec::new() });
                    }
                }
            }
        }
        let (control, forced) = (request.power_control(), request.forced_mode());
        if let Some(control) = control {
            let reason = format!("{} asked for ipmi {}", self.caller, request.summary());
            self.job.note_as(EventKind::Asked, Outcome::Done, &reason);
            // As with `power off`, nobody expects it to be wiped when it next starts.
            if matches!(control, Control::Off | Control::Soft) {
                let how = Cancellation::PowerOff;
                let cancelled = MachineEvent::Cancelled { operation: None, how, reason };
                self.job.amend(cancelled).await.map_err(refused)?;
            }
        }
        let reply = self.ipmi().await?.forward(request).await?;
        if let Some((mode, persistent)) = forced.filter(|_| reply.code == 0) {
            self.job
                .note_forced_mode(mode.map_or(ModeSet::Kept(None), ModeSet::Asked), persistent)
                .await;
        }
        match control.filter(|_| reply.code == 0) {
            Some(Control::Off) => {
                drop(self.job.went_off(true, "powered off").await);
                self.job.operations.consoles.stop_recording(&self.job.name());
            }
            Some(control @ (Control::On | Control::Cycle | Control::Reset)) => {
                if !matches!(control, Control::On) {
                    self.job.note_agent_gone();
                }
                self.job.operations.consoles.reconnect_console(&self.job.name());
            }
            _ => {}
        }
        Ok(reply)
    }
}
