//! Taking up a provision that was asked for before, without beginning it again.

use tokio::sync::broadcast;

use crate::service::{
    Result, Wait,
    allocations::check_word,
    fleet::{Done, Job},
    power::FIRST_REQUEST,
};
use crate::{
    bmc::Bmc,
    boot::{History, Lifecycle, Refusal},
    model::{BootDevice, Event, Outcome, PowerAction, PowerState, Stage, Timestamp},
};

/// On whose behalf a provision is asked for. Either may be empty.
#[derive(Clone, Default)]
pub struct Behalf {
    /// Names the provision, so that asking again does not repeat it.
    pub key: String,
    pub owner: String,
}

impl Job {
    /// `None` if there is nothing to take up, so that the provision must begin.
    pub async fn resume(
        &self,
        key: &str,
        wait: Option<Wait>,
        last_stage: Stage,
    ) -> Result<Option<Done>> {
        let Self { service, subject, .. } = self;
        if key.is_empty() {
            return Ok(None);
        }
        check_word("key", key)?;
        // Before the record is read, so that no stage falls between the two.
        let events = service.follow(&subject.name);
        let history = service.history(&service.snapshot(), subject)?;
        let until = wait.map_or(Stage::Power, |it| it.until.unwrap_or(last_stage));
        let Some(first) = history.boot_of_provision(key) else {
            if !self.is_starting(&history, key).await?
                || self.power_state().await? != Some(PowerState::On)
            {
                return Ok(None);
            }
            let Some(wait) = wait else { return Ok(Some(begun_before())) };
            return self.wait_again(events, Wait { until: Some(until), ..wait }).await.map(Some);
        };
        // Only what was fetched last is on record, and the timeline knows of the files before it.
        let fetched = matches!(until, Stage::Kernel | Stage::Initrd) && {
            let since = history.boot.as_ref().map(|it| it.started).unwrap_or_default();
            let past = service.events(&subject.name, 100).await?;
            past.iter().any(|it| (it.stage, it.outcome) == (until, Outcome::Done) && it.at >= since)
        };
        let Some(wait) = wait.filter(|_| !fetched && !history.has_reached(until, first)) else {
            return Ok(Some(begun_before()));
        };
        if self.power_state().await? == Some(PowerState::Off) {
            if history.machine.lifecycle != Lifecycle::Installed {
                return Ok(None);
            }
            self.power(PowerAction::On, Some(BootDevice::Disk), None).await?;
        }
        let wait = Wait { until: Some(until), from: Stage::Script, ..wait };
        self.wait_again(events, wait).await.map(Some)
    }

    /// Whether the provision with this key has switched the machine on, so lately that it may still
    /// be in its self-test, and nothing has been refused it since.
    async fn is_starting(&self, history: &History, key: &str) -> Result<bool> {
        let (service, now) = (&self.service, Timestamp::now());
        let armed = history.armed_for(key, now).filter(|it| now < *it + FIRST_REQUEST.timeout);
        let Some(armed) = armed else { return Ok(false) };
        let failed = |it: &Event| {
            it.at >= armed && it.stage != Stage::Power && it.outcome == Outcome::Failed
        };
        Ok(!service.events(&self.subject.name, 100).await?.iter().any(failed)
            && service.store()?.read(|tx| tx.setting(&self.mark()))?.is_none())
    }

    /// Whether another call with this key began the provision while this one waited for the BMC.
    pub(super) async fn was_overtaken(&self, key: &str, bmc: &mut Bmc) -> Result<bool> {
        let history = self.service.history(&self.service.snapshot(), &self.subject)?;
        let has_begun =
            history.boot_of_provision(key).is_some() || self.is_starting(&history, key).await?;
        Ok(has_begun && bmc.power_state().await? == PowerState::On)
    }

    async fn wait_again(&self, events: broadcast::Receiver<Event>, wait: Wait) -> Result<Done> {
        self.note(Outcome::Done, "this provision began earlier, so it is only waited for");
        let done = self.wait(events, wait).await.map_err(|refusal| {
            let advice = "If it is stuck, switch it off and ask again";
            Refusal::new(refusal.kind, format!("{refusal}. {advice}"))
        })?;
        Ok(Done { changed: false, ..done })
    }
}

fn begun_before() -> Done {
    Done::new(None, false, "it was provisioned with this key before")
}
