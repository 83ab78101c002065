//! Asking a BMC for its machine's power, health and log.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::{timeout, timeout_at};

use super::Power;
use crate::{
    bmc::{Health, LogEvent, Manner, Survey},
    boot::{MachineRef, Result},
    model::PowerState,
};

/// Someone is waiting for a diagnosis that is of use without the BMC's events.
const WAIT: Duration = Duration::from_secs(3);
const GIVE_UP: Duration = Duration::from_secs(60);
const LOOK_BACK: Duration = Duration::from_secs(86_400);

impl Power {
    /// A state that was read within `max_age` will do.
    pub async fn read_power(&self, subject: &MachineRef, max_age: Duration) -> Result<PowerState> {
        let config = &self.bmc_of(subject)?;
        if let Some((state, _)) =
            self.bmcs.last_power_state(config).filter(|(_, age)| *age < max_age)
        {
            return Ok(state);
        }
        let mut bmc = self.connect(subject, config, Manner::InTurn).await?;
        let state = bmc.power_state().await;
        bmc.close().await;
        Ok(state?)
    }

    pub async fn survey(&self, subject: &MachineRef) -> Result<Survey> {
        let mut bmc = self.connect(subject, &self.bmc_of(subject)?, Manner::Leisurely).await?;
        let survey = bmc.survey().await;
        bmc.close().await;
        Ok(survey?)
    }

    pub async fn health(&self, subject: &MachineRef, since: Duration) -> Result<Health> {
        let mut bmc = self.connect(subject, &self.bmc_of(subject)?, Manner::Leisurely).await?;
        let health = bmc.health(since).await;
        bmc.close().await;
        Ok(health?)
    }

    /// What its BMC logged in the last day, or nothing if that takes long to learn.
    pub async fn recent_events(self: &Arc<Self>, subject: &MachineRef) -> Vec<LogEvent> {
        let Some(machine) = subject.declared.as_ref().filter(|_| subject.has_bmc()) else {
            return Vec::new();
        };
        let (asked, reading) = self.recent_logs.reading(&self.records.snapshot(), machine, || {
            let read = tokio::spawn(timeout(GIVE_UP, self.clone().read_log(subject.clone())));
            read.map(|read| read.ok().and_then(|it| it.ok()).unwrap_or(Some(Vec::new()))).boxed()
        });
        timeout_at(asked + WAIT, reading).await.ok().flatten().unwrap_or_default()
    }

    /// `None` if the login was refused.
    async fn read_log(self: Arc<Self>, subject: MachineRef) -> Option<Vec<LogEvent>> {
        let Ok(config) = self.bmc_of(&subject) else { return Some(Vec::new()) };
        let mut bmc = match self.connect(&subject, &config, Manner::Leisurely).await {
            Ok(bmc) => bmc,
            Err(error) => return (!error.cause.is_lasting()).then(Vec::new),
        };
        let events = bmc.recent_events(LOOK_BACK).await;
        bmc.close().await;
        Some(events.unwrap_or_default())
    }
}
