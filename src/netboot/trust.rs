//! Who may have a config that holds a token or a secret, and the operator's say in that.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::Netboot;
use crate::{
    boot::{Boot, ConfigKind, Lifecycle, MachineEvent, MachineRecord, Refusal, Result},
    configs::{Needs, RenderContext},
    model::{Outcome, Stage, Timestamp, Trust},
    records::Locator,
    token::Purpose,
};

/// Ignition gives its first config two minutes, and a config that replaces it all the time it needs.
const IGNITION_PATIENCE: Duration = Duration::from_secs(20);

impl Netboot {
    fn trust(&self, context: &RenderContext) -> Trust {
        let own = context.subject.as_ref().and_then(|subject| subject.declared.as_ref()?.trust);
        own.unwrap_or(self.settings.trust)
    }

    /// Whether a ticket needs an operator's approval before it gets this part.
    pub(super) fn must_wait(&self, context: &RenderContext, part: ConfigKind, boot: &Boot) -> bool {
        let needs = Needs::of_parts(&context.snapshot, &context.profile, part.served_together());
        let holds_token =
            needs.token || part.served_together().iter().any(|it| context.takes_agent(*it));
        boot.armed.is_none()
            && (needs.secrets || (holds_token && self.trust(context) == Trust::Armed))
    }

    /// Keeps a client waiting, and says so once.
    pub(super) async fn hold(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        boot: &Boot,
        patient: bool,
    ) -> Result<Bytes> {
        let name = context.subject.as_ref().map_or("", |subject| &subject.name);
        let from = boot.claimant.map(|peer| format!(" from {peer}")).unwrap_or_default();
        let waits = Refusal::unavailable(format!(
            "nobody started boot {}{from}, so its {part} waits; if it is this machine, run `rackboot machine approve {name}`",
            boot.id
        ));
        let Some(since) = boot.waiting_since else {
            let event =
                MachineEvent::ConfigHeld { boot: boot.id.clone(), why: waits.message.clone() };
            self.records.apply(Locator::Boot(boot.id.clone()), event).await?;
            return Err(waits);
        };
        let is_ignition = part == ConfigKind::Ignition && context.runs_ignition();
        if patient || !is_ignition || Timestamp::now().since(since) < IGNITION_PATIENCE {
            return Err(waits);
        }
        let real = self.renderer.render_preview(context, part, None, None)?.body;
        let real: Value = serde_json::from_slice(&real).map_err(Refusal::broken)?;
        let source = format!("{}/approved/ignition", self.keys.boot_url(&boot.base_url, &boot.id)?);
        let ignition = json!({"version": real["ignition"]["version"], "config": {"replace": {"source": source}}});
        Ok(json!({"ignition": ignition}).to_string().into())
    }

    /// Refuses a request by MAC for what a MAC must not get. Otherwise says what an agent's credential
    /// in the answer may be good for.
    pub(super) fn admit_by_mac(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        record: &MachineRecord,
    ) -> Result<Option<Purpose>> {
        let needs = Needs::of_parts(&context.snapshot, &context.profile, part.served_together());
        let refuse = |why: &str| {
            Err(Refusal::denied(format!(
                "the {part} of profile {:?} was asked for by MAC, and {why}",
                context.profile.key
            )))
        };
        if needs.secrets {
            return refuse("holds a secret; fetch it through ${boot_url}");
        }
        // Refused its seed, cloud-init would take the machine for a new one, and replace its host keys.
        if record.is_keyed() && needs.boot && !part.is_seed() {
            return refuse(
                "only the machine's agent earns its tokens now; provision it to change that",
            );
        }
        let is_on_disk =
            matches!(record.machine().lifecycle, Lifecycle::Installing | Lifecycle::Installed);
        let purpose = match context.profile.profile.rackboot.install {
            _ if record.is_keyed() => return Ok(None),
            // Anyone can send os=installed, so it counts only during an install.
            _ if context.is_second_stage() => {
                let machine = record.machine();
                let is_installing =
                    machine.lifecycle == Lifecycle::Installing || machine.unconfirmed;
                if !is_installing && context.takes_agent(part) {
                    let cause = "no install is under way, so its agent will not enrol; serve with --track-installs";
                    let name =
                        context.subject.as_ref().map_or(&machine.name, |subject| &subject.name);
                    self.timeline.record_for(name, Stage::Config, Outcome::Warning, cause);
                }
                is_installing.then_some(Purpose::DiskByMac)
            }
            // The machine itself has a better way to ask.
            _ if context.uses_ticket() => None,
            true => is_on_disk.then_some(Purpose::DiskByMac),
            false => Some(Purpose::BootByMac),
        };
        let enrols =
            purpose.is_some() && part.served_together().iter().any(|it| context.takes_agent(*it));
        if (needs.token || enrols) && self.trust(context) == Trust::Armed {
            return refuse(
                "holds a token, which under armed trust goes only to a ticket; fetch it through ${boot_url}",
            );
        }
        Ok(purpose)
    }
}
