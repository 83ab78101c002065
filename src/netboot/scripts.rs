//! The boot script, which begins a boot.

use std::sync::Arc;

use super::Netboot;
use crate::{
    boot::{
        self, Action, Cause, Decision, Lifecycle, MachineEvent, MachineRecord, MachineRef, Plan,
        Reach, Refusal, RefusalKind, Request, Result,
        script::{self, Flavour, Target, files},
    },
    configs::{Needs, RenderContext},
    model::{BootMode, EventKind, LocalBoot, MacAddr, Outcome, Stage, Timestamp, Topic},
    records::Decided,
    snapshot::Snapshot,
    timeline::BootingClient,
};

/// What a decision gives a loader to run. `None` is the local disk.
fn chosen(Decision { action, reason }: &Decision) -> Result<Option<&Plan>> {
    match action {
        Action::Boot(plan) => Ok(Some(plan)),
        Action::LocalDisk | Action::GiveUp | Action::Unapproved => Ok(None),
        Action::Contested => Err(Refusal::denied(reason)),
        Action::Refuse(kind, cause) => {
            Err(Refusal { kind: *kind, cause: *cause, message: reason.clone() })
        }
    }
}

impl Netboot {
    /// The script that a request would get, with a stand-in for its ticket. It begins no boot.
    pub fn probe_script(&self, request: Request, flavour: Flavour) -> Result<String> {
        let snapshot = self.records.snapshot();
        let subject = request.mac().map(|mac| MachineRef::of_mac(&snapshot, mac));
        let request = self.records.with_whereabouts(&snapshot, subject.as_ref(), request);
        self.script_without_boot(&self.records.decide(&request), &request, flavour)
    }

    fn script_without_boot(
        &self,
        decision: &Decision,
        request: &Request,
        flavour: Flavour,
    ) -> Result<String> {
        let base_url = &request.base_url;
        let target = chosen(decision)?.and_then(|plan| {
            let profile = &plan.profile.profile;
            let target =
                Target::new(profile.boot.as_ref()?, base_url, &format!("{base_url}/boot/TICKET"));
            Some(target.with_shim(profile, base_url))
        });
        let local_boot =
            self.settings.boot_options(&self.records.snapshot(), request.mac()).local_boot;
        if target.is_none() && local_boot == LocalBoot::NotFound {
            return Err(Refusal::absent("it boots its own disk"));
        }
        script::write(flavour, target.as_ref(), request, local_boot)
    }

    /// Answers a request for the boot script. A boot that it begins is on disk first.
    pub async fn script(&self, request: Request, flavour: Flavour) -> Result<String> {
        let fresh = self.catalog.refresh();
        let snapshot = self.records.snapshot();
        let subject = request.mac().map(|mac| MachineRef::of_mac(&snapshot, mac));
        let request = &self.records.with_whereabouts(&snapshot, subject.as_ref(), request);
        let first = self.records.decide_read_only(&snapshot, subject.as_ref(), request);
        if let Some(script) =
            self.script_to_identify(&snapshot, first.record.as_ref(), (request, flavour))
        {
            return script;
        }
        if let Some(known @ (_, record)) = subject.as_ref().zip(first.record.as_ref())
            && (matches!(first.decision.action, Action::Refuse(_, Some(Cause::OtherAddress)))
                || Reach::of_script(record, request, Timestamp::now()) == Reach::Nothing)
        {
            self.record_stranger(known, request, "script", false).await;
            return self.script_without_boot(&first.decision, request, flavour);
        }
        let who = (subject.as_ref(), request.peer);
        let local_boot = self.settings.boot_options(&snapshot, request.mac()).local_boot;
        let mut records = first.record.iter();
        if let Some(subject) = &subject
            && records.all(|record| Reach::of_config(record, request) == Reach::Everything)
        {
            self.note_hardware(subject, request);
        }
        let answer = async {
            let Decided { decision, record } =
                self.save_decision(&snapshot, subject.as_ref(), request, first, fresh).await?;
            let target = chosen(&decision)?.map(|plan| {
                let target = self.target(plan, record.as_ref(), request)?;
                Result::Ok(target.with_shim(&plan.profile.profile, &request.base_url))
            });
            let target = target.transpose()?;
            let has_failed = matches!(decision.action, Action::GiveUp | Action::Unapproved);
            let outcome = if has_failed { Outcome::Failed } else { Outcome::Done };
            let text = script::write(flavour, target.as_ref(), request, local_boot)?;
            let boot = record.as_ref().and_then(|record| record.open_boot(Timestamp::now()));
            let detail = match (&target, boot) {
                (None, _) => format!("local disk: {}", decision.reason),
                (Some(_), None) => decision.reason,
                (Some(_), Some(boot)) => format!("{} (boot {})", decision.reason, boot.id),
            };
            let topic: Topic = match &decision.action {
                Action::Boot(plan) if plan.retry => EventKind::Retry.into(),
                Action::Boot(plan) if plan.install => EventKind::Install.into(),
                Action::GiveUp => EventKind::GaveUp.into(),
                Action::Unapproved => Stage::Script.into(),
                _ if target.as_ref().is_none_or(|it| it.kernel.is_empty()) => {
                    EventKind::LocalDisk.into()
                }
                _ => Stage::Script.into(),
            };
            self.timeline.record_request(who, topic, outcome, detail);
            if let (Some(target), Some(mac), Some(peer)) = (&target, request.mac(), request.peer) {
                let later =
                    target.args.iter().filter_map(|url| files::named_by(url, &request.base_url));
                let later = later.map(|path| files::Expected { stage: Stage::Initrd, path });
                let expected =
                    files::expected(target, &request.base_url).into_iter().chain(later).collect();
                self.timeline.note_client(peer, BootingClient { mac, expected });
            }
            Ok((target.is_some() || local_boot != LocalBoot::NotFound).then_some(text))
        };
        let text = answer.await.inspect_err(|refusal: &Refusal| {
            let no_group = refusal.cause == Some(Cause::NoGroup);
            let topic =
                if no_group { EventKind::NoGroup.into() } else { Topic::from(Stage::Script) };
            self.timeline.record_request(who, topic, outcome_of(refusal), refusal)
        })?;
        text.ok_or_else(|| Refusal::absent("it boots its own disk"))
    }

    /// Makes whatever the `first` decision changes durable. No boot is recorded on a snapshot that is
    /// not known to be `fresh`.
    async fn save_decision(
        &self,
        snapshot: &Arc<Snapshot>,
        subject: Option<&MachineRef>,
        request: &Request,
        first: Decided,
        fresh: Result<()>,
    ) -> Result<Decided> {
        let (Some(subject), Some(record)) = (subject, &first.record) else { return Ok(first) };
        // An order has had this check already, and an automatic install has not.
        if let Action::Boot(plan) = &first.decision.action
            && plan.install
            && record.machine().live_operation(Timestamp::now()).is_none()
        {
            let (subject, request) = (Some(subject.clone()), request.clone());
            let context = RenderContext::of_plan(snapshot.clone(), subject, request, plan.clone());
            self.renderer.check_disk_is_read(&context)?;
        }
        // Whether a boot that is on record must be told that the machine has moved on.
        let has_boot = record.open_boot(Timestamp::now()).is_some()
            || record.machine().operation.is_some()
            || record.machine().called_off.is_some()
            || record
                .boot()
                .is_some_and(|boot| (boot.called_off || boot.scripted) && !boot.left_behind);
        // Or its kernel could pass for the system on the disk, and get an installer's config.
        let has_disk =
            record.machine().lifecycle == Lifecycle::Installed || record.machine().locked;
        let (wanted, required) = match &first.decision.action {
            _ if Reach::of_config(record, request) != Reach::Everything => (false, false),
            Action::Refuse(..) => (false, false),
            Action::Boot(plan) if plan.retry => {
                (record.boot().is_some_and(|boot| boot.claimant != request.peer), false)
            }
            Action::Boot(plan) => (
                has_boot || has_disk,
                plan.approved.is_some() || Needs::of_plan(snapshot, plan).boot,
            ),
            Action::LocalDisk => (has_boot, false),
            Action::GiveUp => (true, false),
            Action::Contested | Action::Unapproved => (true, true),
        };
        let room = self.records.check_capacity(
            subject,
            record,
            matches!(&first.decision.action, Action::Boot(plan) if plan.install),
        );
        if required {
            fresh.and(room.clone())?;
        }
        if !wanted && !required {
            if record.known_lifecycle().is_none() && room.is_ok() {
                drop(self.records.apply(subject.into(), MachineEvent::Seen));
            }
            return Ok(first);
        }

        let (new, policy) = (self.keys.new_boot()?, self.settings.policy);
        let (subject, request) = (subject.clone(), request.clone());
        // Decided again inside the transaction: two requests at once must not begin two boots.
        let written = self.records.write(snapshot.clone(), move |writer| {
            let record = writer.find(&subject)?;
            let decision =
                boot::decide(writer.snapshot, policy, &record, writer.tx, &request, writer.now)?;
            let event = MachineEvent::Script { decision: decision.clone().into(), request, new };
            Ok(Decided { decision, record: Some(writer.apply(&record, event)?.record) })
        });
        match written.await {
            Err(_) if !required => Ok(Decided { record: None, ..first }),
            written => written,
        }
    }

    fn target(
        &self,
        plan: &Plan,
        record: Option<&MachineRecord>,
        request: &Request,
    ) -> Result<Target> {
        let boot = plan
            .profile
            .profile
            .boot
            .as_ref()
            .ok_or_else(|| Refusal::absent("the profile has no \"boot\""))?;
        if !script::needs_ticket(boot) {
            return Ok(Target::new(boot, &request.base_url, ""));
        }
        self.records.store()?;
        let this_boot =
            record.and_then(MachineRecord::boot).ok_or_else(|| no_mac(&plan.profile.key))?;
        Ok(Target::new(
            boot,
            &request.base_url,
            &self.keys.boot_url(&request.base_url, &this_boot.id)?,
        ))
    }

    /// Remembers, behind the reply, whether a machine's firmware is BIOS or UEFI.
    pub fn note_boot_mode(&self, mac: MacAddr, mode: BootMode) {
        let snapshot = self.records.snapshot();
        let subject = MachineRef::of_mac(&snapshot, mac);
        let known = self.records.record_from_memory(&snapshot, &subject);
        if known.is_ok_and(|it| {
            it.machine().would_learn_from(mode)
                && self.records.check_capacity(&subject, &it, false).is_ok()
        }) {
            drop(self.records.apply((&subject).into(), MachineEvent::FirmwareSeen(mode)));
        }
    }
}

pub(super) fn no_mac(profile: &str) -> Refusal {
    Refusal::invalid(format!(
        "profile {profile:?} gives each boot its own credentials, so the request must name its machine; add mac=..."
    ))
}

/// Clients try again after "unavailable", so that does not end a boot.
pub(super) fn outcome_of(refusal: &Refusal) -> Outcome {
    if refusal.kind == RefusalKind::Unavailable { Outcome::Warning } else { Outcome::Failed }
}
