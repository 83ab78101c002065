//! Taking up a provision that was asked for before, without beginning it again.

use super::{
    Result, Wait,
    allocations::check_word,
    fleet::{Done, Job},
};
use crate::{
    boot::{Lifecycle, Refusal},
    model::{BootDevice, Outcome, PowerAction, PowerState, Stage},
};

/// On whose behalf a provision is asked for. Either may be empty.
#[derive(Clone, Default)]
pub struct Claim {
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
        let Some(first) = history.boot_of_provision(key) else { return Ok(None) };
        let until = wait.map_or(Stage::Power, |it| it.until.unwrap_or(last_stage));
        // Only what was fetched last is on record, and the timeline knows of the files before it.
        let fetched = matches!(until, Stage::Kernel | Stage::Initrd) && {
            let since = history.boot.as_ref().map(|it| it.started).unwrap_or_default();
            let past = service.events(&subject.name, 100).await?;
            past.iter().any(|it| (it.stage, it.outcome) == (until, Outcome::Done) && it.at >= since)
        };
        let Some(wait) = wait.filter(|_| !fetched && !history.has_reached(until, first)) else {
            let detail = "it was provisioned with this key before".into();
            return Ok(Some(Done { power: None, changed: false, detail }));
        };
        if self.power_state().await? == Some(PowerState::Off) {
            if history.machine.lifecycle != Lifecycle::Installed {
                return Ok(None);
            }
            self.power(PowerAction::On, Some(BootDevice::Disk), None).await?;
        }
        self.note(Outcome::Done, "this provision began earlier, so it is only waited for");
        let wait = Wait { until: Some(until), from: Stage::Script, ..wait };
        let done = self.wait(events, wait).await.map_err(|refusal| {
            let advice = "If it is stuck, switch it off and ask again";
            Refusal::new(refusal.kind, format!("{refusal}. {advice}"))
        })?;
        Ok(Some(Done { changed: false, ..done }))
    }
}
