//! How each event changes a machine's history.

use std::time::Duration;

use super::{Action, Arming, Boot, Decision, History, Lifecycle, MachineState, Refusal, Request};
use crate::{model::Timestamp, token::Rejection};

/// Long enough for the slowest power-on self-test, and for a walk to a machine with no BMC.
pub(super) const ARMING_LIFETIME: Duration = Duration::from_secs(3600);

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
        (self.unconfirmed, self.stopped) = (false, false);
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

    /// Leaves nothing that could start an install. Returns whether there was anything.
    pub fn call_off(&mut self, reason: &str, now: Timestamp) -> bool {
        let was_installing = self.machine.lifecycle == Lifecycle::Installing;
        if was_installing {
            self.machine.enter(Lifecycle::Failed, reason, now);
        }
        self.machine.arming.take().is_some() || was_installing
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
                let armed = self.machine.arming.take().filter(|arming| arming.holds(now));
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

    /// Someone has answered the installer's question.
    pub fn install_resumed(&mut self, now: Timestamp) {
        if self.machine.stopped {
            let reason = format!("try {} went on after a stop", self.machine.attempts);
            self.machine.enter(Lifecycle::Installing, &reason, now);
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
                machine.stopped = true;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{
        boot::{Policy, Subject, decide},
        model::MacAddr,
        snapshot::{GroupEntry, ProfileEntry, Snapshot},
    };

    const START: Timestamp = Timestamp(1_800_000_000_000);
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

    #[test]
    fn a_clock_that_jumps_either_way_starts_no_install() {
        let mut snapshot = Snapshot::default();
        let profile = json!({"boot": {"kernel": "k"}, "rackboot": {"install": true}});
        let profile = ProfileEntry {
            key: "p".into(),
            file: String::new(),
            profile: serde_json::from_value(profile).unwrap(),
        };
        snapshot.profiles.insert("p".into(), Arc::new(profile));
        snapshot.groups.insert(GroupEntry::new(
            "g",
            "",
            serde_json::from_value(json!({"profile": "p"})).unwrap(),
        ));
        let (request, subject) =
            (Request::for_mac(MacAddr([2; 6])), Subject::of_mac(&snapshot, MacAddr([2; 6])));
        let ask = |history: &History, now| {
            decide(&snapshot, Policy::default(), Ok(Some(history)), None, &request, now)
        };
        let times = [
            START - YEAR,
            START - Duration::from_secs(5),
            START + Duration::from_secs(600),
            START + YEAR,
        ];
        let installs = |history: &History| {
            times.map(|now| matches!(ask(history, now).action, Action::Boot(_)))
        };

        let mut history = History { machine: MachineState::new(&subject, START), boot: None };
        history.arm(None, START);
        assert_eq!(installs(&history), [false, true, true, false]);
        let new = NewBoot { id: "b".into(), key_id: "k".into(), now: START, token_lifetime: YEAR };
        history.apply(&ask(&history, START), &request, new);
        assert_eq!(installs(&history), [false, true, true, false]);
        assert_eq!(times.map(|now| history.open_boot(now).is_some()), [false, true, true, false]);
        history.report(Ok(()), START).unwrap();
        assert_eq!(installs(&history), [false; 4]);
    }
}
