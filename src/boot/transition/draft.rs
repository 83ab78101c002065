//! A record while an event changes it, and the changes that several events share.

use std::{fmt::Display, time::Duration};

use super::{Applied, Effect, NewBoot};
use crate::{
    boot::{
        Boot, Candidate, ConfigKind, Ending, InstallSource, Invitation, Lifecycle, MachineRecord,
        MachineState, Operation, OperationOutcome, Placement, Request, RevokedKey, Step,
    },
    model::{EventKind, Outcome, Stage, Timestamp, Topic},
    snapshot::ProfileEntry,
    token::Purpose,
};

/// From the start of an install to the disk's first boot.
pub const DISK_INVITATION: Duration = Duration::from_secs(24 * 3600);

pub struct Draft {
    pub record: MachineRecord,
    pub now: Timestamp,
    effects: Vec<Effect>,
}

/// What is still believed of the boot of an operation that ends without success.
#[derive(Clone, Copy, PartialEq)]
pub enum Belief {
    /// Its tokens end, and its disk cannot enrol.
    Nothing,
    /// It serves nothing more, but the installer may have finished, and its disk may enrol.
    Disk,
    /// The same, where the record cannot say how far the installer got.
    DiskUnknown,
    /// It has been silent, and a late report of success is still believed.
    Report,
}

impl Draft {
    pub fn new(record: MachineRecord, now: Timestamp) -> Self {
        Self { record, now, effects: Vec::new() }
    }

    pub fn finish(mut self, before: &MachineRecord) -> Applied {
        let operation = &self.record.machine.operation;
        if *operation != before.machine.operation {
            self.effects.extend(operation.clone().map(Effect::Operation));
        }
        // A blank record is not stored merely to say that its machine is unseen.
        let changed = match before.is_stored() {
            true => self.record != *before,
            false => {
                MachineState { unseen: false, ..self.record.machine.clone() } != before.machine
            }
        };
        Applied { record: self.record, effects: self.effects, changed }
    }

    pub fn machine(&mut self) -> &mut MachineState {
        &mut self.record.machine
    }

    pub fn note(&mut self, topic: impl Into<Topic>, outcome: Outcome, detail: impl Display) {
        self.effects.push(Effect::Note(topic.into(), outcome, detail.to_string()));
    }

    pub fn effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn enter(&mut self, lifecycle: Lifecycle, reason: &str) {
        self.record.machine.enter(lifecycle, reason, self.now);
    }

    pub fn live(&mut self) -> Option<&mut Operation> {
        self.record.machine.operation.as_deref_mut()
    }

    pub fn live_with_id(&mut self, id: &str) -> Option<&mut Operation> {
        self.live().filter(|operation| operation.id == id)
    }

    pub fn is_installing(&mut self) -> bool {
        self.live().is_some_and(|operation| operation.is_installing())
    }

    /// Begins a boot, which closes the one before.
    pub fn begin_boot(
        &mut self,
        (group, profile): (&str, &str),
        request: &Request,
        new: NewBoot,
    ) -> &mut Boot {
        let confirmed = self.record.place(request) == Placement::Confirmed;
        self.machine().boots += 1;
        self.record.boot.insert(Boot {
            id: new.id,
            number: self.record.machine.boots,
            started: self.now,
            tokens_expire: self.now + new.token_lifetime,
            key_id: new.key_id,
            group: group.to_owned(),
            profile: profile.to_owned(),
            labels: request.labels.clone(),
            raw_query: request.raw_query.clone(),
            base_url: request.base_url.clone(),
            claimant: request.peer,
            confirmed,
            ..Boot::default()
        })
    }

    pub fn close_boot(&mut self) {
        if let Some(boot) = &mut self.record.boot {
            boot.closed = true;
        }
    }

    /// Replaces the invitation of the same purpose.
    pub fn invite(&mut self, invitation: Invitation) {
        let invitations = &mut self.machine().invitations;
        invitations.retain(|other| other.purpose != invitation.purpose);
        invitations.push(invitation);
    }

    /// Invites the disk that the latest boot is installing.
    pub fn invite_disk(&mut self) {
        let Some(boot) = self.record.boot().filter(|boot| boot.install) else { return };
        let (id, until) = (boot.id.clone(), boot.started + DISK_INVITATION);
        self.invite(Invitation { purpose: Purpose::Disk, id, until, role: boot.role() });
    }

    pub fn drop_key(&mut self) {
        self.machine().key = None;
        self.machine().invitations.clear();
    }

    /// Ends every token so far. A key that is kept earns new ones.
    pub fn revoke(&mut self, keep_key: bool) {
        self.machine().revoked = self.record.machine.boots;
        self.machine().addresses.admitted.clear();
        self.close_boot();
        if !keep_key {
            // A provision sets the key aside as it begins, and the old system may still run.
            let previous = self.live().and_then(|live| live.previous.as_mut()?.key.take());
            if let Some(key) = self.machine().key.take().or(previous) {
                let (run, fingerprint) = (key.run(), key.fingerprint);
                self.machine().revoked_key = Some(RevokedKey { fingerprint, run, emptied: false });
            }
            self.drop_key();
        }
        self.effect(Effect::WakeAgent);
    }

    /// Forgets the key that a cancel would bring back.
    pub fn revoke_previous_key(&mut self) {
        if let Some(previous) = self.live().and_then(|operation| operation.previous.as_mut()) {
            previous.key = None;
        }
    }

    /// The machine was switched off, or says that it is shutting down.
    pub fn agent_went_down(&mut self) {
        if let Some(key) = &mut self.machine().key {
            (key.ready, key.ended) = (false, true);
        }
    }

    /// The disk holds a whole system, which ends the install that is under way.
    pub fn installed(&mut self, reason: &str) {
        if self.record.machine.lifecycle != Lifecycle::Installed {
            let approved = self.record.boot().filter(|boot| boot.install);
            let source = approved.and_then(|boot| boot.approved.as_ref()).map(|approved| {
                let Candidate { group, profile, requires, hashes, .. } = approved.candidate.clone();
                InstallSource { group, profile, requires, hashes, at: self.now }
            });
            self.machine().installed_from = source.map(Box::new);
        }
        if self.is_installing() {
            let disk = self.live().and_then(|live| {
                let pinned = || live.approval.shown()?.choice.pinned.as_ref();
                live.work.disks.first().or_else(pinned).cloned()
            });
            self.machine().system_disk = disk.map(Box::new);
            self.succeed(reason);
        }
        self.enter(Lifecycle::Installed, reason);
    }

    pub fn succeed(&mut self, reason: &str) {
        let Some(operation) = self.machine().operation.take() else { return };
        let operation = self.record_ending(*operation, Ending::Succeeded, reason);
        if !operation.options.key.is_empty() {
            self.machine().keyed_provision = Some(operation.into());
        }
    }

    /// Ends the live operation without success, and leaves nothing that could serve its installer.
    pub fn abort(&mut self, ending: Ending, reason: &str, belief: Belief) {
        let Some(mut operation) = self.machine().operation.take() else { return };
        let reason = &operation.with_damage(reason);
        // A rescue too, or the start that it caused would install the disk that was to be rescued.
        let is_given_up = operation.kind.boots() && ending != Ending::Replaced;
        if is_given_up || operation.approval.may_install() {
            let ended = if ending == Ending::Failed { "failed" } else { "was called off" };
            let kind = operation.kind.name();
            self.machine().held =
                Some(format!("its last {kind} {ended}; run `rackboot machine provision`"));
        }
        if operation.awaits_script() && operation.approval.may_install() {
            self.machine().called_off = Some(self.now);
            if operation.config_served {
                let reason =
                    format!("{reason}, after its installer's config was fetched; check its disk");
                self.enter(Lifecycle::Failed, &reason);
                self.note(Stage::Install, Outcome::Warning, reason);
            }
        }
        let from_disc =
            operation.awaits_script() && self.record.boot().is_some_and(Boot::is_from_disc);
        if matches!(belief, Belief::Nothing | Belief::DiskUnknown) {
            self.machine().addresses.admitted.clear();
        }
        if belief == Belief::Nothing {
            self.machine().invitations.retain(|_| !from_disc);
        }
        if let Some(boot) =
            self.record.boot.as_mut().filter(|_| operation.has_script() || from_disc)
        {
            boot.called_off = true;
            boot.closed |= belief != Belief::Report;
            boot.revoked |= belief == Belief::Nothing;
        }
        // A diskless machine's key has ended, but it carries the pin on to the next.
        let pinned = operation.previous.as_mut().and_then(|previous| {
            previous.key.take_if(|key| !key.on_disk && key.tpm.pinned.is_some())
        });
        if operation.is_installing() {
            self.abort_install(&mut operation, reason, belief);
        } else if operation.step == Step::Booting && !operation.options.key.is_empty() {
            self.machine().keyed_provision = None;
        }
        if let (Some(key), None) = (pinned, &self.record.machine.key) {
            self.machine().key = Some(key);
            self.agent_went_down();
        }
        self.record_ending(*operation, ending, reason);
    }

    fn abort_install(&mut self, operation: &mut Operation, reason: &str, belief: Belief) {
        // An installer that has a config writes nothing before it has fetched that.
        let needs_config = operation.approval.profiles.iter().any(|(key, fixed)| {
            let (key, profile) = (key.clone(), fixed.profile.clone());
            ConfigKind::any_main(&ProfileEntry { key, file: String::new(), profile })
        });
        let is_spared = match operation.uses_ramdisk() {
            true => !operation.work.has_begun,
            false => needs_config && !operation.config_served,
        };
        let is_untouched = is_spared && belief != Belief::DiskUnknown;
        let previous = operation.previous.take().filter(|_| is_untouched);
        let machine = &mut self.record.machine;
        if belief == Belief::Nothing || is_untouched {
            machine.invitations.clear();
        }
        match previous.filter(|previous| previous.lifecycle == Lifecycle::Installed) {
            Some(previous) => {
                machine.enter(Lifecycle::Installed, &previous.reason, previous.since);
                (machine.unconfirmed, machine.instance) = (previous.unconfirmed, previous.instance);
                machine.key = previous.key;
                machine.tenancy.released |= previous.released;
                machine.tenancy.reinstalled = previous.reinstalled;
            }
            None => {
                machine.enter(Lifecycle::Failed, reason, self.now);
                if !operation.options.key.is_empty() {
                    machine.keyed_provision = None;
                }
            }
        }
    }

    fn record_ending(
        &mut self,
        mut operation: Operation,
        ending: Ending,
        reason: &str,
    ) -> Operation {
        operation.outcome = Some(OperationOutcome { ending, at: self.now, reason: reason.into() });
        operation.previous = None;
        operation.approval.profiles.clear();
        if let [_, _, ..] = operation.approval.candidates[..] {
            operation.approval.candidates = Vec::from_iter(operation.approval.shown().cloned());
        }
        self.effect(Effect::Operation(operation.clone().into()));
        operation
    }

    /// An order for a profile that does not install covers one boot.
    pub fn end_restarted_live_boot(&mut self) {
        let live = self.live().filter(|live| live.has_script() && !live.is_installing());
        match live.map(|live| live.uses_ramdisk()) {
            Some(true) => {
                let reason = "it restarted before its ramdisk had finished";
                self.abort(Ending::Failed, reason, Belief::Disk);
                self.note(Stage::Ramdisk, Outcome::Failed, reason);
            }
            Some(false) => self.abort(
                Ending::Failed,
                "it restarted before it fetched its config",
                Belief::Disk,
            ),
            None => {}
        }
    }

    pub fn end_locked_provision(&mut self) {
        let machine = &self.record.machine;
        if machine.operation.as_ref().is_some_and(|live| machine.is_locked_against(live)) {
            let reason = "it took the name or a card of a locked machine";
            self.abort(Ending::Cancelled, reason, Belief::Nothing);
            self.note(
                Stage::Power,
                Outcome::Warning,
                format!("its provision is cancelled: {reason}"),
            );
        }
    }

    pub fn end_lapsed_operation(&mut self) {
        let now = self.now;
        let Some(operation) = self.live().filter(|operation| !operation.is_live(now)) else {
            return;
        };
        let (topic, reason): (Topic, _) = match operation.step {
            _ if operation.work.is_writing => (
                Stage::Ramdisk.into(),
                format!(
                    "its ramdisk fell silent, as in a power cut, while it was {}",
                    operation.work.progress
                ),
            ),
            _ if operation.is_installing() => (
                EventKind::GaveUp.into(),
                "the install reported nothing for six hours; check the disk, then provision again"
                    .into(),
            ),
            step => (
                Stage::Power.into(),
                format!(
                    "its {} ran out of time at the step {}",
                    operation.kind.name(),
                    step.name()
                ),
            ),
        };
        let said = operation.with_damage(&reason);
        self.abort(Ending::Failed, &reason, Belief::Report);
        self.note(topic, Outcome::Failed, said);
    }
}
