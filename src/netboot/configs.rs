//! Ignition, cloud-init and generic configs, by labels or by ticket.

use std::{fmt::Display, net::IpAddr};

use bytes::Bytes;

use super::{
    Netboot,
    scripts::{no_mac, outcome_of},
};
use crate::{
    boot::{
        self, Boot, ConfigByMac, ConfigKind, Lifecycle, MachineEvent, MachineRecord, MachineRef,
        Refusal, RefusalKind, Request, Result,
    },
    configs::{Grant, Needs, RenderContext},
    model::{EventKind, Outcome, Stage, Timestamp, Topic},
    records::Locator,
    render::{self, Rendered},
    token::Purpose,
};

/// How a client asks.
pub enum Via<'a> {
    Labels(Request),
    Ticket(&'a str),
    /// From a client that will wait for an approval however long it takes.
    PatientTicket(&'a str),
}

struct Asked {
    subject: Option<MachineRef>,
    peer: Option<IpAddr>,
    context: Result<RenderContext>,
    record: Option<MachineRecord>,
    /// The boot whose ticket was shown.
    ticket: Option<Boot>,
    /// Why the history is only this replica's copy.
    outage: Option<Refusal>,
}

fn check_ticket(boot: &Boot, record: &MachineRecord, now: Timestamp) -> Result<()> {
    if record.is_current(boot) && boot.is_open(now) && !boot.ticket_spent {
        return Ok(());
    }
    let end = if boot.ticket_spent { "its agent checked in" } else { "that boot ended" };
    Err(Refusal::absent(format!("the ticket of boot {} was used after {end}", boot.id)))
}

impl Netboot {
    /// `/metadata`: matchbox's variables, and nothing of ours.
    pub fn metadata(&self, request: &Request) -> Result<String> {
        // Installers read their disk here, so it must be the one that was approved.
        let group = match self.locate(Via::Labels(request.clone()), ConfigKind::Generic)?.context {
            Ok(context) if context.fixed_labels.is_some() => context.group,
            _ => boot::select(&self.records.snapshot(), request, Timestamp::now())?,
        };
        Ok(render::metadata(&boot::variables(&group, request)))
    }

    /// Finds the machine, and the group and profile that answer it. It changes nothing.
    fn locate(&self, via: Via<'_>, part: ConfigKind) -> Result<Asked> {
        self.catalog.catch_up();
        let (snapshot, now) = (self.records.snapshot(), Timestamp::now());
        let request = match via {
            Via::Labels(request) => request,
            Via::Ticket(ticket) | Via::PatientTicket(ticket) => {
                let (boot, record) = self.identity.boot_of(Purpose::Config, ticket)?;
                let subject = MachineRef::of_record(&snapshot, record.machine());
                let context = check_ticket(&boot, &record, now)
                    .and_then(|()| boot::plan_for_ticket_config(&snapshot, &record, &boot, now))
                    .map(|plan| {
                        RenderContext::of_plan(
                            snapshot,
                            Some(subject.clone()),
                            boot.request(),
                            plan,
                        )
                    });
                let (record, ticket) = (Some(record), Some(boot));
                return Ok(Asked {
                    subject: Some(subject),
                    peer: None,
                    context,
                    record,
                    ticket,
                    outage: None,
                });
            }
        };
        let subject = request.mac().map(|mac| MachineRef::of_mac(&snapshot, mac));
        let (mut record, mut outage) = (None, None);
        if let Some(subject) = subject.as_ref().filter(|_| self.records.has_state()) {
            record = Some(self.records.record_of(&snapshot, subject).or_else(|cause| {
                let copy = self.records.last_known().ok_or(cause.clone())?;
                outage = Some(cause);
                Result::Ok(copy.read(|tx| tx.record_of(&snapshot, subject, now))?)
            })?);
        }
        let plan = boot::plan_for_config(
            &snapshot,
            self.settings.policy,
            record.as_ref(),
            part,
            &request,
            now,
        );
        let peer = request.peer;
        let context =
            plan.map(|plan| RenderContext::of_plan(snapshot, subject.clone(), request, plan));
        Ok(Asked { subject, peer, context, record, ticket: None, outage })
    }

    /// What a request would get, with stand-ins for credentials. It changes nothing.
    pub fn probe_config(&self, via: Via<'_>, part: ConfigKind) -> Result<Bytes> {
        let Asked { context, record, .. } = self.locate(via, part)?;
        Ok(self
            .renderer
            .render_preview(&context?, part, record.as_ref().map(MachineRecord::machine), None)?
            .body)
    }

    pub async fn config(&self, via: Via<'_>, part: ConfigKind) -> Result<Bytes> {
        let patient = matches!(via, Via::PatientTicket(_));
        let Asked { subject, peer, context, record, ticket, outage } = self.locate(via, part)?;
        if let (Ok(context), Some(boot)) = (&context, &ticket)
            && self.must_wait(context, part, boot)
        {
            return self.hold(context, part, boot, patient).await;
        }
        let source = context.as_ref().ok().and_then(|context| part.source(&context.profile));
        let source = source.map(|(kind, name)| format!("{kind}/{name}"));
        let note = |topic: Topic, outcome, detail: &dyn Display| match &subject {
            Some(subject) => {
                self.timeline.record_about(&subject.name, source.clone(), topic, outcome, detail)
            }
            None => self.timeline.record_request((None, peer), topic, outcome, detail),
        };
        // Anyone can ask with an old ticket, or for a config that this boot has no use for.
        let is_astray = match &context {
            Ok(_) => {
                source.is_none()
                    && record.as_ref().is_some_and(|record| {
                        record.boot().is_some_and(|boot| boot.approved.is_some())
                    })
                    && ticket.is_none()
            }
            Err(refusal) => {
                (ticket.is_some() && refusal.kind == RefusalKind::Absent)
                    || refusal.kind == RefusalKind::Denied
            }
        };
        let answer = async {
            let Rendered { body, warnings } =
                self.serve(&context?, part, (record, outage), ticket).await?;
            warnings
                .iter()
                .for_each(|warning| note(Stage::Config.into(), Outcome::Warning, warning));
            // cloud-init asks for its network config first, and has no use for that alone.
            if let Some(source) = source.as_ref().filter(|_| part != ConfigKind::NetworkConfig) {
                note(
                    Stage::Config.into(),
                    Outcome::Done,
                    &format_args!("{source}, {} bytes", body.len()),
                );
            }
            Ok(body)
        };
        answer.await.inspect_err(|refusal: &Refusal| {
            let source = source.as_ref().filter(|_| refusal.kind == RefusalKind::Broken);
            let topic = Topic(Stage::Config, source.map(|_| EventKind::BadTemplate));
            let outcome = if is_astray { Outcome::Warning } else { outcome_of(refusal) };
            // An error in a template names its own file and line.
            match source.filter(|_| refusal.cause.is_none()) {
                Some(source) => note(topic, outcome, &format_args!("{source}: {refusal}")),
                None => note(topic, outcome, refusal),
            }
        })
    }

    async fn serve(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        (record, outage): (Option<MachineRecord>, Option<Refusal>),
        ticket: Option<Boot>,
    ) -> Result<Rendered> {
        part.template(&context.snapshot, &context.profile)?;
        if part == ConfigKind::AgentScript && !context.has_agent() {
            let key = &context.profile.key;
            return Err(Refusal::absent(format!(
                "profile {key:?} has no agent; set `rackboot.agent`"
            )));
        }
        let (by_ticket, planned) = (ticket.is_some(), record.clone());
        let (record, purpose) = match (record, ticket) {
            (Some(record), Some(boot)) => {
                let purpose = if boot.install { Purpose::Disk } else { Purpose::Boot };
                let event = MachineEvent::ConfigByTicket { boot: boot.id, part };
                (Some(self.apply_if_news(record, event).await?), Some(purpose))
            }
            (record, _) => self.fetch_by_labels(context, part, record, outage).await?,
        };
        let boot = record.as_ref().and_then(|record| record.open_boot(Timestamp::now()));
        let grant = match boot {
            _ if !by_ticket && record.as_ref().is_some_and(MachineRecord::is_keyed) => {
                Grant::Withheld
            }
            Some(boot) => Grant::Boot { boot, by_ticket },
            None => Grant::Nothing,
        };
        let machine = record.as_ref().map(MachineRecord::machine);
        let mut rendered = self.renderer.render(context, part, machine, grant)?;
        let installer = match purpose {
            Some(Purpose::Disk) => true,
            _ => {
                context.profile.profile.rackboot.install
                    && machine.is_none_or(|it| it.lifecycle != Lifecycle::Installed)
            }
        };
        if context.takes_agent(part) {
            let files = self
                .identity
                .agent_files(&context.request.base_url, record.as_ref().zip(purpose))
                .await?;
            rendered.body = context.add_agent(part, &rendered.body, &files, installer)?;
        }

        if let (Some(planned), Some(record)) = (&planned, &record) {
            let asked = (!by_ticket).then_some(&context.request);
            let plan =
                context.fixed_labels.as_ref().map(|_| (&*context.snapshot, &*context.profile));
            if let Some(event) = boot::last_check(planned, record, part, asked, plan)? {
                self.records.apply_if_needed(Locator::Id(record.id()), event).await?;
            }
        }
        Ok(rendered)
    }

    /// Applies an event, unless the record that was just read shows that it changes nothing.
    async fn apply_if_news(
        &self,
        record: MachineRecord,
        event: MachineEvent,
    ) -> Result<MachineRecord> {
        if !boot::apply(&record, event.clone(), Timestamp::now())?.changed {
            return Ok(record);
        }
        Ok(self.records.apply(Locator::Id(record.id()), event).await?.record)
    }

    /// Finds or begins the boot that a request by labels belongs to, if it needs one. Also says what
    /// the agent's credential may be good for.
    async fn fetch_by_labels(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        record: Option<MachineRecord>,
        outage: Option<Refusal>,
    ) -> Result<(Option<MachineRecord>, Option<Purpose>)> {
        let parts = if part == ConfigKind::MetaData { part.served_together() } else { &[part] };
        let needs_boot = Needs::of_parts(&context.snapshot, &context.profile, parts).boot;
        let takes_agent = parts.iter().any(|part| context.takes_agent(*part));
        let Some(subject) = &context.subject else {
            let needs_mac = needs_boot || takes_agent;
            return if needs_mac { Err(no_mac(&context.profile.key)) } else { Ok((None, None)) };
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
        let purpose = self.admit_by_mac(context, part, &record)?.filter(|_| takes_agent);
        if record.is_keyed() {
            return Ok((Some(record), None));
        }
        let needs_boot = needs_boot || purpose == Some(Purpose::BootByMac);
        let invites = purpose == Some(Purpose::DiskByMac);
        if !needs_boot && !invites && record.open_boot(Timestamp::now()).is_none() {
            return Ok((Some(record), purpose));
        }

        let (group, profile) = (context.group.key.clone(), context.profile.key.clone());
        let (request, new) = (context.request.clone(), self.keys.new_boot()?);
        let config = ConfigByMac { part, request, group, profile, needs_boot, invites, new };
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
