//! How each event changes a machine's history.

use std::time::Duration;

use super::{Action, Arming, Boot, Decision, History, Lifecycle, MachineState, Refusal, Request};
use crate::{model::Timestamp, token::Rejection};

/// Long enough for the slowest power-on self-test, and for a walk to a machine with no BMC.
const ARMING_LIFETIME: Duration = Duration::from_secs(3600);

/// What a new boot takes from the outside world.
pub struct NewBoot {
    pub id: String,
    pub key_id: String,
    pub now: Timestamp,
    pub token_lifetime: Duration,
}

impl MachineState {
    pub(super) fn enter(&mut self, lifecycle: Lifecycle, reason: &str, now: Timestamp) {
        (self.lifecycle, self.since, self.reason) = (lifecycle, now, reason.to_owned());
        self.unconfirmed = false;
        if lifecycle != Lifecycle::Installing {
            self.profile = None;
        }
    }

    /// Whether the tokens of a boot still count.
    pub fn standing(&self, boot: &Boot) -> Result<(), Rejection> {
        if boot.revoked || boot.number <= self.revoked {
            Err(Rejection::Revoked)
        } else if boot.number < self.presented {
            Err(Rejection::Superseded)
        } else {
            Ok(())
        }
    }
}

impl History {
    /// An operator asks for the next boot.
    pub fn arm(&mut self, group: Option<String>, now: Timestamp) {
        self.close_boot();
        self.machine.invitations.clear();
        self.machine.arming = Some(Arming { until: now + ARMING_LIFETIME, group });
    }

    pub fn close_boot(&mut self) {
        if let Some(boot) = &mut self.boot {
            boot.closed = true;
        }
    }

    /// Carries out the decision on a request for the script.
    pub fn apply(&mut self, decision: &Decision, request: &Request, new: NewBoot) {
        let now = new.now;
        match &decision.action {
            Action::Refuse(_) => {}
            Action::Boot(plan) if plan.retry => {}
            Action::Boot(plan) => {
                let armed = self.machine.arming.take().filter(|arming| now < arming.until);
                let machine = &mut self.machine;
                let installed = machine.lifecycle == Lifecycle::Installed;
                machine.boot_begins(armed.is_some(), plan.install);
                // A rescue boot leaves the disk's identity alone.
                if plan.install || (armed.is_some() && !installed) {
                    machine.instance = format!("rackboot-{}", new.id);
                }
                if plan.install {
                    let again = armed.is_none() && machine.lifecycle == Lifecycle::Installing;
                    machine.attempts = if again { machine.attempts + 1 } else { 1 };
                    machine.enter(Lifecycle::Installing, &decision.reason, now);
                }
                if plan.install || installed {
                    machine.profile = Some(plan.profile.key.clone());
                }
                machine.uuid = request.uuid().map(|uuid| uuid.to_string()).or(machine.uuid.take());
                if plan.install || armed.is_some() {
                    self.drop_key();
                }
                let boot = self.begin(&plan.group.key, &plan.profile.key, request, new);
                (boot.armed, boot.scripted, boot.install) = (armed, true, plan.install);
                self.invite_disk();
            }
            Action::LocalDisk => self.close_boot(),
            Action::GiveUp => {
                self.machine.enter(Lifecycle::Failed, &decision.reason, now);
                self.close_boot();
            }
            Action::Contested => {
                let Some(boot) = &mut self.boot else { return };
                (boot.closed, boot.revoked) = (true, true);
                if boot.install {
                    self.machine.enter(Lifecycle::Failed, &decision.reason, now);
                }
                self.drop_key();
            }
        }
    }

    /// Begins a boot, which closes the one before.
    pub fn begin(
        &mut self,
        group: &str,
        profile: &str,
        request: &Request,
        new: NewBoot,
    ) -> &mut Boot {
        self.machine.boots += 1;
        self.boot.insert(Boot {
            id: new.id,
            number: self.machine.boots,
            started: new.now,
            tokens_expire: new.now + new.token_lifetime,
            key_id: new.key_id,
            group: group.to_owned(),
            profile: profile.to_owned(),
            labels: request.labels.clone(),
            raw_query: request.raw_query.clone(),
            base_url: request.base_url.clone(),
            claimant: request.peer,
            armed: None,
            scripted: false,
            install: false,
            config_fetched: false,
            user_data_fetched: false,
            waiting_since: None,
            ticket_spent: false,
            closed: false,
            revoked: false,
        })
    }

    /// A config was fetched with `os=installed`. Installers do that before they write the disk,
    /// and anyone can, so it counts only during an install.
    pub fn second_stage_fetched(&mut self, now: Timestamp) {
        if self.machine.lifecycle == Lifecycle::Installing {
            let reason = "the installer fetched the disk's config";
            self.machine.enter(Lifecycle::Installed, reason, now);
            self.machine.unconfirmed = true;
        }
    }

    /// The installer of the latest boot says how it went. It may say so twice.
    pub fn report(&mut self, outcome: Result<(), &str>, now: Timestamp) -> Result<(), Refusal> {
        let machine = &mut self.machine;
        let Some(boot) = self.boot.as_ref().filter(|boot| boot.install) else {
            return Err(Refusal::invalid(
                "this boot is not an install; set `rackboot.install` in its profile",
            ));
        };
        let settled = machine.lifecycle != Lifecycle::Installing && !machine.unconfirmed;
        match outcome {
            Ok(()) if settled && machine.lifecycle == Lifecycle::Installed => {}
            Ok(()) => machine.enter(Lifecycle::Installed, "the installer reported success", now),
            Err(_) if settled => {}
            // It stays in this state, so that the next network boot is the next try.
            Err(why) => {
                let reason = format!("try {} failed: {why}", machine.attempts);
                machine.enter(Lifecycle::Installing, &reason, now);
                machine.profile = Some(boot.profile.clone());
            }
        }
        Ok(())
    }
}
