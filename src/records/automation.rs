//! The switch for automatic installs and new allocations.

use super::Records;
use crate::{boot::Result, model::Timestamp, state::Automation};

impl Records {
    pub fn automation(&self) -> Result<Automation> {
        Ok(self.store()?.read(|tx| tx.automation())?)
    }

    pub async fn set_automation(&self, paused: bool, caller: &str) -> Result<Automation> {
        let reason = format!("{caller} {} it", if paused { "paused" } else { "resumed" });
        let set = self.store()?.write(move |tx| {
            if tx.automation()?.paused != paused {
                tx.set_automation(paused, &reason, Timestamp::now())?;
                tracing::info!("automation: {reason}");
            }
            tx.automation()
        });
        Ok(set.await?)
    }

    /// Says what waits for `automation resume`, if anything in the catalog could.
    pub fn automation_advice(&self) -> Option<String> {
        let Automation { reason, .. } =
            self.automation().ok().filter(|automation| automation.paused)?;
        let is_automatic = self.settings.policy.track_installs
            || self.snapshot().groups.list().iter().any(|entry| entry.group.rackboot.auto_install);
        is_automatic.then(|| format!(
            "automation is paused ({reason}), so nothing installs by itself; if no machine that it would install holds data, run `rackboot automation resume`"
        ))
    }
}
