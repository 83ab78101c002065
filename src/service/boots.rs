//! The boot script, which begins a boot.

use std::sync::Arc;

use super::{
    Result, Service, assets, credentials::Needs, keys::random, network, timeline::Visitor,
};
use crate::{
    boot::{
        self, Action, Decision, History, Lifecycle, NewBoot, Plan, Policy, Refusal, RefusalKind,
        Request, Subject,
        script::{self, Flavour, Target},
    },
    model::{BootMode, LocalBoot, MacAddr, Mark, Outcome, Stage, Timestamp, Topic},
    snapshot::Snapshot,
    state::Tx,
    token::Purpose,
};

/// A decision, with the history that it rests on.
pub(super) struct Judgement {
    pub decision: Decision,
    pub history: Option<History>,
}

fn judge_in(
    tx: &Tx<'_>,
    snapshot: &Snapshot,
    policy: Policy,
    subject: Option<&Subject>,
    request: &Request,
    now: Timestamp,
) -> Result<Judgement> {
    let history = subject.map(|subject| tx.history(snapshot, subject, now)).transpose()?;
    let twin = request.uuid().map(|uuid| tx.installed_with_uuid(uuid)).transpose()?.flatten();
    let decision =
        boot::decide(snapshot, policy, Ok(history.as_ref()), twin.as_deref(), request, now);
    let decision = network::refuse_shared(tx, snapshot, subject, request, decision)?;
    Ok(Judgement { decision, history })
}

impl Service {
    /// Decides from committed state, and changes nothing.
    pub(super) fn judge(
        &self,
        snapshot: &Snapshot,
        subject: Option<&Subject>,
        request: &Request,
    ) -> Judgement {
        let (policy, now) = (self.settings.policy, Timestamp::now());
        let decision = match self.store() {
            Err(stateless) => boot::decide(snapshot, policy, Err(&stateless), None, request, now),
            Ok(store) => {
                let judge = |tx: &Tx<'_>| judge_in(tx, snapshot, policy, subject, request, now);
                match (store.recall(judge), store.last_known()) {
                    (Ok(judgement), _) => return judgement,
                    (Err(_), Some(copy)) if let Ok(judgement) = copy.read(judge) => {
                        return judgement;
                    }
                    // State that exists and cannot be read may say "installed".
                    (Err(unreadable), _) => unreadable.into(),
                }
            }
        };
        Judgement { decision, history: None }
    }

    /// What a request for the script would get, with no side effect. DHCP asks, so it waits for
    /// neither the disk nor the network.
    pub fn decide(&self, request: &Request) -> Decision {
        let snapshot = self.snapshot();
        let subject = request.mac().map(|mac| Subject::of_mac(&snapshot, mac));
        let (policy, subject) = (self.settings.policy, subject.as_ref());
        let judge =
            |tx: &Tx<'_>| judge_in(tx, &snapshot, policy, subject, request, Timestamp::now());
        let from_copy = self.last_known().and_then(|copy| copy.read(judge).ok());
        from_copy.unwrap_or_else(|| self.judge(&snapshot, subject, request)).decision
    }

    /// Whether a machine of which only the MAC is known could get a script that boots something.
    pub fn may_boot(&self, mac: MacAddr) -> bool {
        let request = Request::for_mac(mac);
        match self.decide(&request).action {
            Action::Refuse(RefusalKind::Absent) => boot::may_boot(&self.snapshot(), &request),
            _ => true,
        }
    }

    /// Answers a request for the boot script. A boot that it begins is on disk first.
    pub async fn script(&self, request: &Request, flavour: Flavour) -> Result<String> {
        let fresh = self.catalog.refresh();
        let snapshot = self.snapshot();
        let subject = request.mac().map(|mac| Subject::of_mac(&snapshot, mac));
        let who = (subject.as_ref(), request.peer);
        let local_boot = self.boot_options(&snapshot, request.mac()).local_boot;
        subject.iter().for_each(|subject| self.note_hardware(subject, request));
        let answer = async {
            let Judgement { decision, history } =
                self.settle(&snapshot, subject.as_ref(), request, fresh).await?;
            let (target, outcome) = match &decision.action {
                Action::Boot(plan) => {
                    let target = self.target(plan, history.as_ref(), request)?;
                    (
                        Some(target.with_shim(&plan.profile.profile, &request.base_url)),
                        Outcome::Done,
                    )
                }
                Action::LocalDisk => (None, Outcome::Done),
                Action::GiveUp => (None, Outcome::Failed),
                Action::Contested => return Err(Refusal::denied(decision.reason)),
                Action::Refuse(kind) => return Err(Refusal::new(*kind, decision.reason)),
            };
            let text = script::write(flavour, target.as_ref(), request, local_boot)?;
            let boot = history.as_ref().and_then(|history| history.open_boot(Timestamp::now()));
            let detail = match (&target, boot) {
                (None, _) => format!("local disk: {}", decision.reason),
                (Some(_), None) => decision.reason,
                (Some(_), Some(boot)) => format!("{} (boot {})", decision.reason, boot.id),
            };
            let topic: Topic = match &decision.action {
                Action::Boot(plan) if plan.retry => Mark::Retry.into(),
                Action::Boot(plan) if plan.install => Mark::Install.into(),
                Action::GiveUp => Mark::GaveUp.into(),
                _ if target.as_ref().is_none_or(|it| it.kernel.is_empty()) => {
                    Mark::LocalDisk.into()
                }
                _ => Stage::Script.into(),
            };
            self.record_request(who, topic, outcome, detail);
            if let (Some(target), Some(mac), Some(peer)) = (&target, request.mac(), request.peer) {
                let later =
                    target.args.iter().filter_map(|url| assets::named_by(url, &request.base_url));
                let later = later.map(|path| assets::Expected { stage: Stage::Initrd, path });
                let expected =
                    assets::expected(target, &request.base_url).into_iter().chain(later).collect();
                self.note_visitor(peer, Visitor { mac, expected });
            }
            Ok((target.is_some() || local_boot != LocalBoot::NotFound).then_some(text))
        };
        let text = answer.await.inspect_err(|refusal: &Refusal| {
            let no_group = boot::select(&snapshot, request, Timestamp::now())
                .is_err_and(|it| it.kind == RefusalKind::Absent);
            let topic = if no_group { Mark::NoGroup.into() } else { Topic::from(Stage::Script) };
            self.record_request(who, topic, outcome_of(refusal), refusal)
        })?;
        text.ok_or_else(|| Refusal::absent("it boots its own disk"))
    }

    /// Decides, and makes whatever the decision changes durable. No boot is recorded on a snapshot that
    /// is not known to be `fresh`.
    async fn settle(
        &self,
        snapshot: &Arc<Snapshot>,
        subject: Option<&Subject>,
        request: &Request,
        fresh: Result<()>,
    ) -> Result<Judgement> {
        let first = self.judge(snapshot, subject, request);
        let (Some(subject), Some(history)) = (subject, &first.history) else { return Ok(first) };
        let now = Timestamp::now();
        let (has_boot, is_armed) =
            (history.open_boot(now).is_some(), history.machine.arming_at(now).is_some());
        let (wanted, required) = match &first.decision.action {
            Action::Refuse(_) => (false, false),
            Action::Boot(plan) if plan.retry => (false, false),
            Action::Boot(plan) => {
                let over_disk = history.machine.lifecycle == Lifecycle::Installed && is_armed;
                let needs_state = plan.install || over_disk || Needs::of_plan(snapshot, plan).boot;
                (has_boot || is_armed, needs_state)
            }
            Action::LocalDisk => (has_boot, false),
            Action::GiveUp => (true, false),
            Action::Contested => (true, true),
        };
        let room = self.make_room(
            subject,
            history,
            matches!(&first.decision.action, Action::Boot(plan) if plan.install),
        );
        if required {
            fresh.and(room.clone())?;
        }
        if !wanted && !required {
            if history.machine.id == 0 && room.is_ok() {
                drop(self.update(subject, |_, _| Ok(())));
            }
            return Ok(first);
        }

        let mut new = self.new_boot()?;
        let (snapshot, subject, request) = (snapshot.clone(), subject.clone(), request.clone());
        let policy = self.settings.policy;
        // Decided again inside the transaction: two requests at once must not begin two boots.
        let written = self.store()?.write(move |tx| {
            new.now = Timestamp::now();
            let mut judgement = judge_in(tx, &snapshot, policy, Some(&subject), &request, new.now)?;
            if let Some(history) = &mut judgement.history {
                history.apply(&judgement.decision, &request, new);
                tx.save(history)?;
            }
            Ok(judgement)
        });
        match written.await {
            Err(_) if !required => Ok(Judgement { history: None, ..first }),
            written => written,
        }
    }

    pub(super) fn new_boot(&self) -> Result<NewBoot> {
        Ok(NewBoot {
            id: hex::encode(random::<8>()?),
            key_id: self.keys()?.signing.load().current.id.clone(),
            now: Timestamp::now(),
            token_lifetime: self.settings.token_lifetime,
        })
    }

    fn target(&self, plan: &Plan, history: Option<&History>, request: &Request) -> Result<Target> {
        let boot = plan
            .profile
            .profile
            .boot
            .as_ref()
            .ok_or_else(|| Refusal::absent("the profile has no \"boot\""))?;
        if !script::needs_ticket(boot) {
            return Ok(Target::new(boot, &request.base_url, ""));
        }
        self.state()?;
        let this_boot = history
            .and_then(|history| history.boot.as_ref())
            .ok_or_else(|| no_mac(&plan.profile.key))?;
        Ok(Target::new(boot, &request.base_url, &self.boot_url(&request.base_url, &this_boot.id)?))
    }

    pub(super) fn boot_url(&self, base_url: &str, boot_id: &str) -> Result<String> {
        let ticket = self.keys()?.tickets.issue(Purpose::Config, boot_id);
        Ok(format!("{base_url}/boot/{}", ticket.expose()))
    }

    /// Remembers, behind the reply, whether a machine's firmware is BIOS or UEFI.
    pub fn note_boot_mode(&self, mac: MacAddr, mode: BootMode) {
        let snapshot = self.snapshot();
        let subject = Subject::of_mac(&snapshot, mac);
        let known = match self.last_known() {
            Some(copy) => copy.read(|tx| Ok(tx.history(&snapshot, &subject, Timestamp::now())?)),
            None => self.history(&snapshot, &subject),
        };
        if known.is_ok_and(|it| {
            it.machine.boot_mode != Some(mode) && self.make_room(&subject, &it, false).is_ok()
        }) {
            drop(self.update(&subject, move |history, _| {
                history.machine.boot_mode = Some(mode);
                Ok(())
            }));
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
