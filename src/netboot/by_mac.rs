//! What a request by MAC may have of a config, and the boot that it belongs to.

use super::{Netboot, scripts::no_mac};
use crate::{
    boot::{
        self, Cause, Claim, ConfigByMac, ConfigKind, Lifecycle, MachineEvent, MachineRecord,
        Placement, Reach, Refusal, Result, Verdict,
    },
    configs::{Needs, RenderContext},
    model::{Outcome, Stage, Timestamp, Trust},
    token::Purpose,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Admission {
    /// With what the agent's credential in the answer may be good for.
    Whole(Option<Purpose>),
    /// With no credential, and no part in any boot.
    Withheld,
    /// The same, and only for want of evidence on its address.
    Unplaced,
}

impl Netboot {
    /// Refuses a request by MAC for what it must not get.
    pub(super) fn admit_by_mac(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        record: &MachineRecord,
    ) -> Result<Admission> {
        if context.is_inert {
            return Ok(Admission::Withheld);
        }
        let needs = Needs::of_parts(&context.snapshot, &context.profile, part.served_together());
        let refuse = |why: &str| {
            Refusal::denied(format!(
                "the {part} of profile {:?} was asked for by MAC, and {why}",
                context.profile.key
            ))
        };
        if needs.secrets {
            return Err(refuse("holds a secret; fetch it through ${boot_url}"));
        }
        let (request, from_disc) = (&context.request, context.disc.is_some());
        if record.is_keyed() && !from_disc {
            // Refused its seed, cloud-init would take the machine for a new one, and replace its host keys.
            return match needs.boot && !part.is_seed() {
                true => Err(refuse(
                    "only the machine's agent earns its tokens now; provision it to change that",
                )),
                false => Ok(Admission::Withheld),
            };
        }
        let takes_agent = part.served_together().iter().any(|part| context.takes_agent(*part));
        let purpose = enrolment(context, record).filter(|_| takes_agent);
        let is_believed = Reach::of_config(record, request) == Reach::Everything;
        if is_believed
            && context.is_second_stage()
            && purpose.is_none()
            && context.takes_agent(part)
        {
            let cause =
                "no install is under way, so its agent will not enrol; serve with --track-installs";
            let name = context.subject.as_ref().map_or(&record.machine().name, |own| &own.name);
            self.timeline.record_for(name, Stage::Config, Outcome::Warning, cause);
        }
        if !needs.token && purpose.is_none() {
            return Ok(if is_believed { Admission::Whole(None) } else { Admission::Withheld });
        }

        let claim = Claim::of_request(
            record,
            request,
            (context.uses_ticket(), from_disc),
            Timestamp::now(),
        );
        let is_disks_seed = part.is_seed()
            && record.machine().lifecycle == Lifecycle::Installed
            && context.fixed_labels.is_none();
        let trust = self.records.trust(context.subject.as_ref());
        let approved = &record.machine().addresses.approved;
        let may_be_its_own = (request.whereabouts.as_ref().zip(request.peer))
            .is_some_and(|(known, peer)| known.is_only_of_other_family(approved, peer));
        let verdict = match needs.verdict(boot::credentials(trust, claim)) {
            Verdict::Refused if may_be_its_own && trust == Trust::Network => Verdict::Waits,
            verdict => verdict,
        };
        match verdict {
            Verdict::Granted => Ok(Admission::Whole(purpose)),
            Verdict::Waits if is_disks_seed => Ok(Admission::Unplaced),
            Verdict::Refused if is_disks_seed => Ok(Admission::Withheld),
            Verdict::Waits => Err(Refusal::unavailable(format!("its {part} awaits approval"))
                .because(Cause::UnknownAddress)),
            Verdict::Refused if record.place(request) == Placement::Contradicted => {
                Err(refuse("from another address").because(Cause::OtherAddress))
            }
            Verdict::Refused => Err(refuse(
                "holds a token, which under armed trust goes only to a ticket; fetch it through ${boot_url}",
            )),
        }
    }

    /// Finds or begins the boot that a request by labels belongs to, if it needs one. Also says what
    /// the agent's credential may be good for.
    pub(super) async fn join_boot(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        (record, outage): (Option<MachineRecord>, Option<Refusal>),
        purpose: Option<Purpose>,
    ) -> Result<(Option<MachineRecord>, Option<Purpose>)> {
        let parts = if part == ConfigKind::MetaData { part.served_together() } else { &[part] };
        let needs = Needs::of_parts(&context.snapshot, &context.profile, parts);
        let needs_boot = needs.boot;
        let takes_agent = parts.iter().any(|part| context.takes_agent(*part));
        let Some(subject) = &context.subject else {
            let needs_mac = needs_boot || takes_agent;
            return if needs_mac { Err(no_mac(&context.profile.key)) } else { Ok((record, None)) };
        };
        let Some(record) = record else {
            return if needs_boot {
                self.records.store().map(|_| (None, None))
            } else {
                Ok((None, None))
            };
        };
        if let Some(outage) = outage.filter(|_| needs_boot || takes_agent) {
            return Err(outage);
        }
        let purpose = purpose.filter(|_| takes_agent);
        let invites = purpose == Some(Purpose::DiskByMac);
        let needs_boot = needs_boot
            || purpose == Some(Purpose::BootByMac)
            || (invites && context.disc.is_some());
        if !needs_boot && !invites && record.open_boot(Timestamp::now()).is_none() {
            return Ok((Some(record), purpose));
        }

        let (group, profile) = (context.group.key.clone(), context.profile.key.clone());
        let (request, new, disc) =
            (context.request.clone(), self.keys.new_boot()?, context.disc.clone());
        let has_credential = needs.token || purpose.is_some();
        let config = ConfigByMac {
            part,
            request,
            group,
            profile,
            needs_boot,
            has_credential,
            invites,
            disc,
            new,
        };
        let event = MachineEvent::ConfigByMac(config.into());
        if !boot::apply(&record, event.clone(), Timestamp::now())?.changed {
            return Ok((Some(record), purpose));
        }
        if needs_boot {
            self.records.check_capacity(subject, &record, false)?;
        }
        match self.records.apply(subject.into(), event).await {
            Err(_) if !needs_boot && !invites => Ok((Some(record), None)),
            applied => Ok((Some(applied?.record), purpose)),
        }
    }
}

/// What an agent that came by MAC could enrol for.
fn enrolment(context: &RenderContext, record: &MachineRecord) -> Option<Purpose> {
    let machine = record.machine();
    let is_installing = machine.lifecycle == Lifecycle::Installing;
    match context.profile.profile.rackboot.install {
        _ if context.disc.is_some() => Some(Purpose::DiskByMac),
        // Anyone can send os=installed, so it counts only during an install.
        _ if context.is_second_stage() => {
            (is_installing || machine.unconfirmed).then_some(Purpose::DiskByMac)
        }
        // The machine itself has a better way to ask.
        _ if context.uses_ticket() => None,
        true => (is_installing || machine.lifecycle == Lifecycle::Installed)
            .then_some(Purpose::DiskByMac),
        false => Some(Purpose::BootByMac),
    }
}
