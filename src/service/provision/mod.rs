//! Taking a machine from any power state into a network boot that an operator asked for.

mod preflight;
mod resume;
mod watch;

use tokio::sync::broadcast;

pub use resume::Behalf;
pub use watch::Wait;

use super::{
    Result, Service,
    fleet::{Done, Job},
    power::FIRST_REQUEST,
};
use crate::{
    bmc::Bmc,
    boot::{KeyedProvision, Refusal, Subject},
    model::{BootDevice, Event, Mark, Outcome, PowerState, Stage, Timestamp, Topic},
};

/// The start of the name of a setting that is there while a provision changes the power.
const UNDER_WAY: &str = "provisioning/";

impl Job {
    pub async fn provision(&self, wait: Option<Wait>, behalf: &Behalf) -> Result<Done> {
        let wait = wait.filter(|wait| wait.without_bmc || self.has_bmc());
        let Self { service, subject, .. } = self;
        service.check_owner(subject, &behalf.owner).map_err(|refusal| self.cannot(refusal))?;
        let last_stage = service.preflight(subject).await.map_err(|refusal| {
            let topic = Topic(Stage::Power, Some(service.kind_of_refusal(subject, &refusal)));
            service.record_for(&subject.name, topic, Outcome::Failed, &refusal);
            self.cannot(refusal)
        })?;
        if let Some(done) = self.resume(&behalf.key, wait, last_stage).await? {
            return Ok(done);
        }
        let events = self.start(behalf).await.map_err(|refusal| self.failed(refusal))?;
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
        Ok(Done::new(power, true, detail))
    }

    /// Returns the events of the boot that it began.
    async fn start(&self, behalf: &Behalf) -> Result<broadcast::Receiver<Event>> {
        let Self { service, subject, .. } = self;
        if !self.has_bmc() {
            let events = service.follow(&subject.name);
            service.arm(subject, behalf).await?;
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
            let (store, mark) = (service.store()?, self.mark());
            let under_way = store.try_lock(mark.clone()).await?;
            if under_way.is_none() || self.was_overtaken(&behalf.key, &mut bmc).await? {
                let cause = "another provision of it is under way; wait for that";
                return Err(Refusal::unavailable(cause));
            }
            let done = mark.clone();
            store.write(move |tx| tx.put_setting(&mark, b"")).await?;
            let events = self.restart_from_network(&mut bmc, behalf).await;
            let is_cancelled = store.write(move |tx| tx.delete_setting(&done)).await.map(|it| !it);
            let events = events?;
            let cause = match is_cancelled {
                Ok(false) => return Ok(events),
                Ok(true) => "the database was away".into(),
                Err(error) => error.to_string(),
            };
            Err(Refusal::unavailable(format!(
                "it is switched on, but that was not recorded ({cause}). It is cancelled unless its boot has begun, so see its timeline before you try again"
            )))
        };
        let events = restart.await;
        bmc.close().await;
        if events.is_ok() && config.record_console != Some(false) {
            service.record_console(&subject.name);
        }
        events
    }

    fn mark(&self) -> String {
        format!("{UNDER_WAY}{}", self.subject.name)
    }

    /// Off, set, on. A BMC forgets its boot flags after a minute, and a cycle of a machine that is
    /// off fails or does nothing, so no shorter sequence is safe.
    async fn restart_from_network(
        &self,
        bmc: &mut Bmc,
        behalf: &Behalf,
    ) -> Result<broadcast::Receiver<Event>> {
        self.switch_off(bmc).await?;
        // Only now, so that the system that was running cannot spend the arming.
        self.service.arm(&self.subject, behalf).await?;
        let events = self.switch_on(bmc, Some(BootDevice::Network)).await;
        if events.is_err() {
            // The operator is told that it failed, so no later boot may install on its strength.
            self.disarm().await?;
        }
        events
    }
}

impl Service {
    /// After a crash, here or on another replica. The last command to the BMC may or may not have
    /// run, so none is repeated.
    pub async fn fail_interrupted_provisions(&self) {
        let Ok(store) = self.store() else { return };
        for name in store.read(|tx| tx.settings_under(UNDER_WAY)).unwrap_or_default() {
            let (snapshot, machine, mark) =
                (self.snapshot(), name.clone(), format!("{UNDER_WAY}{name}"));
            let Ok(Some(_abandoned)) = store.try_lock(mark.clone()).await else { continue };
            let cancelled = store.write(move |tx| -> Result<_> {
                let is_unfinished = tx.delete_setting(&mark)?;
                if is_unfinished && let Ok(subject) = Subject::find(&snapshot, &machine) {
                    let mut history = tx.history(&snapshot, &subject, Timestamp::now())?;
                    history.machine.arming = None;
                    tx.save(&mut history)?;
                }
                Ok(is_unfinished)
            });
            if cancelled.await == Ok(true) {
                let cause = "the server stopped in the middle of its provision, which is cancelled unless its boot had begun; it may be on or off";
                self.record_for(&name, Stage::Power, Outcome::Failed, cause);
            }
        }
    }

    async fn arm(&self, subject: &Subject, behalf: &Behalf) -> Result<()> {
        let Behalf { key, owner } = behalf.clone();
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
}
