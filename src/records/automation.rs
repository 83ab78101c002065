//! The switch for automatic installs and new allocations.

use super::Records;
use crate::{boot::Result, model::Timestamp, state::Automation};

impl Records {
    pub fn automation(&self) -> Result<Automation> {
        Ok(self.store()?.read(|tx| tx.automation())?)
    }

    /// A pause also pauses every rollout, and each is then resumed by itself.
    pub async fn set_automation(&self, paused: bool, caller: &str) -> Result<Automation> {
        let cause = format!("{caller} paused automation");
        let reason = format!("{caller} {} it", if paused { "paused" } else { "resumed" });
        let set = self.store()?.write(move |tx| {
            if tx.automation()?.paused != paused {
                tx.set_automation(paused, &reason, Timestamp::now())?;
                tracing::info!("automation: {reason}");
            }
            for mut rollout in if paused { tx.live_rollouts()? } else { Vec::new() } {
                rollout.pause_until_resumed(&cause);
                tx.put_rollout(&rollout)?;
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
