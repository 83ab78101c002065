//! Configs that wait for an operator's approval.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Netboot, strangers::ways_to_place};
use crate::{
    boot::{self, Boot, Claim, ConfigKind, MachineEvent, MachineRecord, Refusal, Result, Verdict},
    configs::{Needs, RenderContext},
    model::{Timestamp, Trust},
    records::Locator,
};

/// Ignition gives its first config two minutes, and a config that replaces it all the time it needs.
const IGNITION_PATIENCE: Duration = Duration::from_secs(20);

impl Netboot {
    /// Why a ticket does not get this part yet.
    pub(super) fn obstacle(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        (record, boot): (&MachineRecord, &Boot),
    ) -> Option<Refusal> {
        let (subject, parts) = (context.subject.as_ref()?, part.served_together());
        let needs = Needs::of_parts(&context.snapshot, &context.profile, parts);
        let holds_token = needs.token || parts.iter().any(|part| context.takes_agent(*part));
        if !holds_token && !needs.secrets {
            return None;
        }
        let claimant = boot.claimant.map(|peer| self.records.placement(subject, record, peer));
        let trust = self.records.trust(Some(subject));
        let earned =
            boot::credentials(trust, Claim::of_ticket(record, boot, claimant.unwrap_or_default()));
        let lacks_secrets = needs.secrets && earned.secrets != Verdict::Granted;
        if !lacks_secrets && (!holds_token || needs.verdict(earned) == Verdict::Granted) {
            return None;
        }
        let (name, id) = (&subject.name, &boot.id);
        let from = boot.claimant.map(|peer| format!(" from {peer}")).unwrap_or_default();
        Some(Refusal::unavailable(match lacks_secrets || trust == Trust::Armed {
            true => format!(
                "nobody started boot {id}{from}, so its {part} waits; if it is this machine, run `rackboot machine approve {name}`"
            ),
            false => format!(
                "nobody started boot {id}{from}, and nothing shows that the machine is there, so its {part} waits; if it is, {}",
                ways_to_place(name)
            ),
        }))
    }

    /// Says once that a boot waits. Returns since when, if that was said before.
    pub(super) async fn hold(&self, boot: &Boot, why: &Refusal) -> Result<Option<Timestamp>> {
        if boot.waiting_since.is_none() {
            let event = MachineEvent::ConfigHeld { boot: boot.id.clone(), why: why.to_string() };
            self.records.apply(Locator::Boot(boot.id.clone()), event).await?;
        }
        Ok(boot.waiting_since)
    }

    /// For an Ignition that would soon give up: a config that only names `source`, for it to retry.
    pub(super) async fn forwarding_config(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        since: Option<Timestamp>,
        source: &str,
    ) -> Result<Option<Bytes>> {
        let is_due = since.is_some_and(|since| Timestamp::now().since(since) >= IGNITION_PATIENCE);
        if !is_due || part != ConfigKind::Ignition || !context.runs_ignition() {
            return Ok(None);
        }
        let render = || {
            let real = self.renderer.render_preview(context, part, None, None)?.body;
            serde_json::from_slice::<Value>(&real).map_err(Refusal::broken)
        };
        let real = self.renderer.turns.take(context.request.peer, render).await?;
        let ignition = json!({"version": real["ignition"]["version"], "config": {"replace": {"source": source}}});
        Ok(Some(json!({"ignition": ignition}).to_string().into()))
    }
}
