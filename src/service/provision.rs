//! Taking a machine from any power state into a network boot that an operator asked for.

use std::{sync::Arc, time::Duration};

use tokio::sync::{broadcast, mpsc};

use super::{Part, Result, Service, assets, configs::Scene};
use crate::{
    bmc::Bmc,
    boot::{self, Action, Refusal, RefusalKind, Request, Subject},
    model::{BmcConfig, BootDevice, BootMode, Event, Outcome, PowerAction, Stage, Timestamp},
    snapshot::Severity,
};

/// How long a provision goes on reporting after the power is on.
#[derive(Clone, Copy)]
pub struct Wait {
    /// By default, the last stage that the profile is sure to reach.
    pub until: Option<Stage>,
    pub timeout: Duration,
}

impl Service {
    /// Provisions one machine, and sends each of its events to `progress`.
    ///
    /// Spawn it: dropped half way, it could leave a machine switched off. It stops waiting, and
    /// nothing else, when `progress` closes.
    pub async fn provision(
        self: Arc<Self>,
        name: &str,
        wait: Option<Wait>,
        progress: mpsc::Sender<Event>,
    ) -> Result<()> {
        let subject = Subject::find(&self.snapshot(), name)?;
        let last_stage = self.preflight(&subject)?;
        let mut events = self.follow(&subject.name);
        let start = self.start(&subject);
        tokio::pin!(start);
        loop {
            tokio::select! {
                biased;
                started = &mut start => break started?,
                // Until the power is on, other stages can only belong to an earlier boot.
                Ok(event) = events.recv(), if subject.declared.as_ref().is_some_and(|it| it.bmc.is_some()) => {
                    if event.stage == Stage::Power {
                        let _ = progress.try_send(event);
                    }
                }
            }
        }
        let Some(Wait { until, timeout }) = wait else {
            std::iter::from_fn(|| events.try_recv().ok())
                .for_each(|event| _ = progress.try_send(event));
            return Ok(());
        };
        let (until, mut reached) = (until.unwrap_or(last_stage), Stage::Power);
        let watching = watch(&mut events, &progress, until, &mut reached);
        tokio::select! {
            outcome = tokio::time::timeout(timeout, watching) => match outcome {
                Ok(outcome) => outcome.map_err(|cause| Refusal::broken(format!("{}: {cause}", subject.name))),
                Err(_) => Err(Refusal::unavailable(format!(
                    "{} did not reach the {until} stage in {} s: {}",
                    subject.name,
                    timeout.as_secs(),
                    stalled_after(reached)
                ))),
            },
            () = progress.closed() => Ok(()),
            () = self.stopping() => Err(Refusal::unavailable(format!(
                "the server is stopping; {0} goes on booting, so see `rackboot machine timeline {0}` once it is back",
                subject.name
            ))),
        }
    }

    /// Finds what would stop the boot, before any power is cut. Returns the stage to wait for.
    fn preflight(&self, subject: &Subject) -> Result<Stage> {
        let (snapshot, now, name) = (self.snapshot(), Timestamp::now(), &subject.name);
        let request = self.likely_request(&snapshot, subject, &Default::default());
        let mut history = self.history(&snapshot, subject)?;
        history.arm(None, now);
        let decision =
            boot::decide(&snapshot, self.settings.policy, Ok(Some(&history)), None, &request, now);
        let refuse =
            |kind, cause: &str| Refusal::new(kind, format!("cannot provision {name}: {cause}"));
        let plan = match decision.action {
            Action::Boot(plan) => plan,
            Action::Refuse(RefusalKind::Absent)
                if boot::select(&snapshot, &request, now).is_err()
                    && boot::may_boot(&snapshot, &request) =>
            {
                return Ok(Stage::Config);
            }
            Action::Refuse(kind) => return Err(refuse(kind, &decision.reason)),
            _ => return Err(refuse(RefusalKind::Broken, &decision.reason)),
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
            return Err(refuse(RefusalKind::Broken, &fault.message));
        }
        let target = scene.target().filter(|target| !target.kernel.is_empty());
        let target = target.ok_or_else(|| {
            refuse(
                RefusalKind::Broken,
                &format!("profile {:?} has no kernel; give it one", scene.profile.key),
            )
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

    async fn start(&self, subject: &Subject) -> Result<()> {
        let Some(config) = subject.declared.as_ref().and_then(|machine| machine.bmc.as_ref())
        else {
            self.arm(subject).await?;
            let detail = "it has no BMC, so start it from the network yourself, within the hour";
            self.record_for(&subject.name, Stage::Power, Outcome::Warning, detail);
            return Ok(());
        };
        let restart = async {
            let mut bmc = self.bmcs.connect(config).await.map_err(Refusal::broken)?;
            let result = self.restart_from_network(subject, config, &mut bmc).await;
            bmc.close().await;
            result
        };
        restart.await.map_err(|refusal| {
            self.record_for(&subject.name, Stage::Power, Outcome::Failed, &refusal);
            Refusal::new(refusal.kind, format!("cannot provision {}: {refusal}", subject.name))
        })
    }

    /// Off, set, on. A BMC forgets its boot flags after a minute, and a cycle of a machine that is
    /// off fails or does nothing, so no shorter sequence is safe.
    async fn restart_from_network(
        &self,
        subject: &Subject,
        config: &BmcConfig,
        bmc: &mut Bmc,
    ) -> Result<()> {
        let done =
            |detail: &str| self.record_for(&subject.name, Stage::Power, Outcome::Done, detail);
        if bmc.set_power(PowerAction::Off).await.map_err(Refusal::broken)? {
            done("powered off");
        }
        // Only now, so that the system that was running cannot spend the arming.
        let learnt = self.arm(subject).await?;
        let mode = config.boot_mode.or(learnt).unwrap_or(BootMode::Bios);
        let started = async {
            bmc.set_boot_device(BootDevice::Network, mode, false).await?;
            done(if mode == BootMode::Uefi {
                "next boot is from the network (UEFI)"
            } else {
                "next boot is from the network"
            });
            bmc.set_power(PowerAction::On).await
        };
        if let Err(error) = started.await {
            // The operator is told that it failed, so no later boot may install on its strength.
            let disarm = self.update(subject, |history, _| {
                history.machine.arming = None;
                Ok(())
            });
            disarm.await?;
            return Err(Refusal::broken(error));
        }
        done("powered on");
        Ok(())
    }

    /// Returns the machine's firmware mode, if DHCP has shown it.
    async fn arm(&self, subject: &Subject) -> Result<Option<BootMode>> {
        let snapshot = self.snapshot();
        let request = subject.macs.first().map(|mac| Request::for_mac(*mac));
        let group =
            request.and_then(|request| boot::select(&snapshot, &request, Timestamp::now()).ok());
        let armed = self.update(subject, move |history, now| {
            history.arm(group.map(|group| group.key.clone()), now);
            Ok(history.machine.boot_mode)
        });
        armed.await
    }
}

/// Passes events on until the boot gets to `until`, or fails.
async fn watch(
    events: &mut broadcast::Receiver<Event>,
    progress: &mpsc::Sender<Event>,
    until: Stage,
    reached: &mut Stage,
) -> std::result::Result<(), String> {
    loop {
        let Ok(event) = events.recv().await else { continue };
        let Event { stage, outcome, .. } = event;
        // A late request of the boot before must neither finish this one nor fail it.
        if stage > Stage::Script && *reached < Stage::Script {
            continue;
        }
        if outcome == Outcome::Failed {
            return Err(format!("{stage}: {}", event.detail));
        }
        let _ = progress.send(event).await;
        if outcome == Outcome::Done {
            *reached = stage.max(*reached);
            // Any stage before the config may be skipped, as when a kernel comes from elsewhere.
            if stage == until || (stage > until && until < Stage::Config) {
                return Ok(());
            }
        }
    }
}

fn stalled_after(stage: Stage) -> &'static str {
    match stage {
        Stage::Power => {
            "no request came from it; check its cable, its MAC and its boot order, and that DHCP reaches it"
        }
        Stage::Dhcp => {
            "it got an answer from DHCP and went no further; check that TFTP and HTTP are not filtered"
        }
        Stage::Loader => {
            "its loader never asked for a script; check Secure Boot, and that it can reach the HTTP port"
        }
        Stage::Script | Stage::Kernel | Stage::Initrd => {
            "it got its script and fetched no config; check the profile's kernel and arguments, and its console"
        }
        _ => "it fetched its config and has said nothing more; check its console",
    }
}
