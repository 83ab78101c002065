//! Taking a machine from any power state into a network boot that an operator asked for.

use std::time::Duration;

use tokio::{sync::broadcast, time::timeout};

use super::{
    Claim, Part, Progress, Result, Service, assets,
    fleet::{Done, Job},
    power::FIRST_REQUEST,
    scene::Scene,
};
use crate::{
    bmc::Bmc,
    boot::{self, Action, KeyedProvision, Refusal, RefusalKind, Subject},
    model::{BootDevice, Event, Mark, Outcome, PowerState, Role, Stage, Timestamp, Topic},
    snapshot::{Fault, Severity},
};

/// The start of the name of a setting that is there while a provision changes the power.
const UNDER_WAY: &str = "provisioning/";

/// How long a provision goes on reporting after the power is on.
#[derive(Clone, Copy)]
pub struct Wait {
    /// By default, the last stage that the profile is sure to reach.
    pub until: Option<Stage>,
    pub timeout: Duration,
    /// Whether a machine with no BMC, which someone must start, is waited for too.
    pub without_bmc: bool,
    /// The stage that the boot is known to have reached.
    pub from: Stage,
}

impl Job {
    pub async fn provision(&self, wait: Option<Wait>, claim: &Claim) -> Result<Done> {
        let wait = wait.filter(|wait| wait.without_bmc || self.has_bmc());
        let Self { service, subject, .. } = self;
        service.check_owner(subject, &claim.owner).map_err(|refusal| self.cannot(refusal))?;
        let last_stage = service.preflight(subject).await.map_err(|refusal| {
            let topic = Topic(Stage::Power, Some(service.kind_of_refusal(subject, &refusal)));
            service.record_for(&subject.name, topic, Outcome::Failed, &refusal);
            self.cannot(refusal)
        })?;
        if let Some(done) = self.resume(&claim.key, wait, last_stage).await? {
            return Ok(done);
        }
        let events = self.start(claim).await.map_err(|refusal| self.failed(refusal))?;
        let power = self.has_bmc().then_some(PowerState::On);
        if let Some(wait) = wait {
            let done =
                self.wait(events, Wait { until: wait.until.or(Some(last_stage)), ..wait }).await?;
            return Ok(Done { power, ..done });
        }
        if power.is_some() {
            // Nobody is waiting, but the timeline still says if the machine never came.
            let (service, name) = (service.clone(), subject.name.clone());
            tokio::spawn(async move { service.watch(&name, events, FIRST_REQUEST, drop).await });
        }
        let detail =
            if power.is_some() { "powered on, and not waited for" } else { "ready to be started" };
        Ok(Done { power, changed: true, detail: detail.into() })
    }

    /// Returns the events of the boot that it began.
    async fn start(&self, claim: &Claim) -> Result<broadcast::Receiver<Event>> {
        let Self { service, subject, .. } = self;
        if !self.has_bmc() {
            let events = service.follow(&subject.name);
            service.arm(subject, claim).await?;
            self.note_as(
                Mark::NetworkStart,
                Outcome::Warning,
                "it has no BMC, so start it from the network yourself, within the hour",
            );
            return Ok(events);
        }
        let config = service.bmc_of(subject)?;
        let mut bmc = service.bmcs.connect(&config).await?;
        let restart = async {
            let (store, mark) = (service.store()?, format!("{UNDER_WAY}{}", subject.name));
            let done = mark.clone();
            store.write(move |tx| tx.put_setting(&mark, b"")).await?;
            let events = self.restart_from_network(&mut bmc, claim).await;
            store.write(move |tx| tx.delete_setting(&done)).await?;
            events
        };
        let events = restart.await;
        bmc.close().await;
        if events.is_ok() && config.record_console != Some(false) {
            service.record_console(&subject.name);
        }
        events
    }

    /// Off, set, on. A BMC forgets its boot flags after a minute, and a cycle of a machine that is
    /// off fails or does nothing, so no shorter sequence is safe.
    async fn restart_from_network(
        &self,
        bmc: &mut Bmc,
        claim: &Claim,
    ) -> Result<broadcast::Receiver<Event>> {
        self.switch_off(bmc).await?;
        // Only now, so that the system that was running cannot spend the arming.
        self.service.arm(&self.subject, claim).await?;
        let events = self.switch_on(bmc, Some(BootDevice::Network)).await;
        if events.is_err() {
            // The operator is told that it failed, so no later boot may install on its strength.
            self.disarm().await?;
        }
        events
    }

    /// Shows the caller each stage of a boot, until it gets far enough or the caller leaves.
    pub async fn wait(&self, events: broadcast::Receiver<Event>, wait: Wait) -> Result<Done> {
        let (service, name) = (&self.service, &self.subject.name);
        let show = |event| drop(self.progress.try_send(Progress::Event(event)));
        let reached = tokio::select! {
            reached = service.watch(name, events, wait, show) => reached?,
            () = self.progress.closed() => Stage::Power,
            () = service.stopping() => return Err(Refusal::unavailable(format!(
                "the server is stopping; {name} goes on booting, so see `rackboot machine timeline {name}` once it is back"
            ))),
        };
        Ok(Done {
            power: Some(PowerState::On),
            changed: true,
            detail: format!("reached the {reached} stage"),
        })
    }
}

impl Service {
    /// After a crash. The last command to the BMC may or may not have run, so none is repeated.
    pub async fn fail_interrupted_provisions(&self) {
        let Ok(store) = self.store() else { return };
        for name in store.read(|tx| tx.settings_under(UNDER_WAY)).unwrap_or_default() {
            let (snapshot, machine) = (self.snapshot(), name.clone());
            let cancelled = store.write(move |tx| {
                if let Ok(subject) = Subject::find(&snapshot, &machine) {
                    let mut history = tx.history(&snapshot, &subject, Timestamp::now())?;
                    history.machine.arming = None;
                    tx.save(&mut history)?;
                }
                tx.delete_setting(&format!("{UNDER_WAY}{machine}"))
            });
            if cancelled.await.is_ok() {
                let cause = "the server stopped in the middle of its provision, which is cancelled; it may be on or off";
                self.record_for(&name, Stage::Power, Outcome::Failed, cause);
            }
        }
    }

    /// Which of the preflight's checks a refusal came from.
    fn kind_of_refusal(&self, subject: &Subject, refusal: &Refusal) -> Mark {
        let snapshot = self.snapshot();
        let request = self.likely_request(&snapshot, subject, &Default::default());
        if boot::select(&snapshot, &request, Timestamp::now())
            .is_err_and(|it| it.kind == RefusalKind::Absent)
        {
            return Mark::NoGroup;
        }
        let Ok(scene) = Scene::select(snapshot, Some(subject.clone()), request) else {
            return Mark::Refused;
        };
        let is_among = |faults: Vec<Fault>| faults.iter().any(|it| it.message == refusal.message);
        if is_among(self.asset_faults(&scene)) || is_among(self.source_faults(&scene)) {
            Mark::MissingAsset
        } else if is_among(self.template_faults(&scene, None)) {
            Mark::BadTemplate
        } else {
            Mark::Refused
        }
    }

    /// Finds what would stop the boot, before any power is cut. Returns the stage to wait for.
    async fn preflight(&self, subject: &Subject) -> Result<Stage> {
        let (snapshot, now) = (self.snapshot(), Timestamp::now());
        let request = self.likely_request(&snapshot, subject, &Default::default());
        let mut history = self.history(&snapshot, subject)?;
        history.arm(None, now);
        let decision =
            boot::decide(&snapshot, self.settings.policy, Ok(Some(&history)), None, &request, now);
        let plan = match decision.action {
            Action::Boot(plan) => plan,
            Action::Refuse(RefusalKind::Absent)
                if boot::select(&snapshot, &request, now).is_err()
                    && boot::may_boot(&snapshot, &request) =>
            {
                return Ok(Stage::Config);
            }
            Action::Refuse(kind) => return Err(Refusal::new(kind, decision.reason)),
            _ => return Err(Refusal::broken(decision.reason)),
        };
        let scene = Scene {
            snapshot,
            subject: Some(subject.clone()),
            request,
            group: plan.group,
            profile: plan.profile,
        };
        let faults = self.faults_ahead(&scene);
        if let Some(fault) = faults.iter().find(|fault| fault.severity == Severity::Error) {
            return Err(Refusal::broken(&fault.message));
        }
        if scene.has_agent() {
            self.agent_endpoint().await?;
        }
        let target = scene.target().filter(|target| !target.kernel.is_empty());
        let target = target.ok_or_else(|| {
            Refusal::broken(format!("profile {:?} has no kernel; give it one", scene.profile.key))
        })?;
        if [Part::Ignition, Part::UserData, Part::Generic]
            .iter()
            .any(|part| part.source(&scene.profile).is_some())
        {
            return Ok(Stage::Config);
        }
        Ok(assets::expected(&target, &scene.request.base_url)
            .last()
            .map_or(Stage::Script, |file| file.stage))
    }

    async fn arm(&self, subject: &Subject, claim: &Claim) -> Result<()> {
        let Claim { key, owner } = claim.clone();
        let group = self.declared_role(subject, false).cleared.and_then(|cleared| cleared.group);
        let armed = self.update(subject, move |history, now| {
            history.machine.check_owner(&owner)?;
            if !key.is_empty() {
                history.machine.tenancy.provision = Some(KeyedProvision { key, boot: None });
            }
            history.arm(group, now);
            Ok(())
        });
        armed.await
    }

    /// Returns the stage that a boot reached. One that stalls is recorded as that.
    async fn watch(
        &self,
        name: &str,
        events: broadcast::Receiver<Event>,
        wait: Wait,
        show: impl Fn(Event),
    ) -> Result<Stage> {
        let (until, mut reached) = (wait.until.unwrap_or(Stage::Config), wait.from);
        let Ok(outcome) = timeout(wait.timeout, pass_on(events, show, until, &mut reached)).await
        else {
            let diagnosis =
                self.story(name, 0, Role::ReadOnly).await.ok().and_then(|story| story.diagnosis);
            let advice = diagnosis.map_or("nothing went wrong on the way".into(), |it| {
                format!("{}; {}", it.cause, it.next)
            });
            let stalled = format!(
                "did not reach the {until} stage in {} s: {advice}",
                wait.timeout.as_secs()
            );
            self.record_for(name, Stage::Power, Outcome::Warning, format_args!("it {stalled}"));
            return Err(Refusal::unavailable(format!("{name} {stalled}")));
        };
        outcome.map(|()| reached).map_err(|cause| Refusal::broken(format!("{name}: {cause}")))
    }
}

/// Passes events on until the boot gets to `until`, or fails.
async fn pass_on(
    mut events: broadcast::Receiver<Event>,
    show: impl Fn(Event),
    until: Stage,
    reached: &mut Stage,
) -> std::result::Result<(), String> {
    let mut arrived = until == Stage::Power;
    while !arrived {
        let Ok(event) = events.recv().await else { continue };
        let Event { stage, mark, outcome, .. } = event;
        // Neither another operator's action nor a late request of the boot before may finish this
        // one or fail it.
        if stage == Stage::Power || (stage > Stage::Script && *reached < Stage::Script) {
            continue;
        }
        if outcome == Outcome::Failed {
            return Err(format!("{stage}: {}", event.detail));
        }
        show(event);
        if outcome == Outcome::Done && mark != Some(Mark::Offer) {
            *reached = stage.max(*reached);
            // Any stage before the config may be skipped, as when a kernel comes from elsewhere.
            arrived = stage == until
                || (stage > until && until < Stage::Config)
                || (stage, until) == (Stage::Agent, Stage::Token);
        }
    }
    Ok(())
}
