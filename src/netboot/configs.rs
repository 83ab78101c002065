//! Ignition, cloud-init and generic configs, by labels or by ticket.

use std::{fmt::Display, net::IpAddr};

use bytes::Bytes;

use super::{Netboot, by_mac::Admission, scripts::outcome_of};
use crate::{
    boot::{
        self, Boot, Cause, ConfigKind, Lifecycle, MachineEvent, MachineRecord, MachineRef,
        Placement, Reach, Refusal, RefusalKind, Request, Result,
    },
    configs::{Grant, RenderContext},
    model::{EventKind, Outcome, Stage, Timestamp, Topic},
    records::Locator,
    render::{self, Rendered},
    snapshot::Snapshot,
    token::Purpose,
};

/// How a client asks.
pub enum Via<'a> {
    Labels(Request),
    Ticket(&'a str),
}

struct Asked {
    subject: Option<MachineRef>,
    /// `None` for a ticket.
    request: Option<Request>,
    context: Result<RenderContext>,
    record: Option<MachineRecord>,
    /// The boot whose ticket was shown.
    ticket: Option<Boot>,
    /// Why the history is only this replica's copy.
    outage: Option<Refusal>,
}

impl Asked {
    /// Whether it is the first config of an installer that had no script, and surely the machine's.
    fn is_own_disc(&self) -> bool {
        let (Ok(context), Some(record)) = (&self.context, &self.record) else { return false };
        context.disc.is_some()
            && record.place(&context.request) == Placement::Confirmed
            && record.machine().operation.as_ref().is_some_and(|live| !live.config_served)
    }

    /// Whether a refusal says nothing of how the machine's boot is going, since anyone could have
    /// caused it: with an old ticket, for a config that this boot has no use for, or from elsewhere.
    fn is_astray(&self, refusal: &Refusal, has_template: bool) -> bool {
        let is_denied = self.context.is_err() && refusal.kind == RefusalKind::Denied;
        let (Some(request), Some(record)) = (&self.request, &self.record) else {
            let is_over = self.context.is_err() && refusal.kind == RefusalKind::Absent;
            return is_denied || (self.ticket.is_some() && is_over);
        };
        let ordered = record.boot().filter(|boot| boot.approved.is_some());
        is_denied
            || ordered.is_some_and(|boot| {
                let is_own =
                    boot.claimant == request.peer || record.place(request) == Placement::Confirmed;
                !is_own || (self.context.is_ok() && !has_template)
            })
    }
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
        let Asked { context, record, .. } =
            self.locate(Via::Labels(request.clone()), ConfigKind::Generic)?;
        let mut variables = match &context {
            Ok(context) if context.fixed_labels.is_some() => {
                boot::variables(&context.group, &context.metadata, request)
            }
            _ => boot::declared_variables(&self.records.snapshot(), request, Timestamp::now())?,
        };
        if let Ok(RenderContext { disk, .. }) = &context {
            let hardware = record.as_ref().and_then(|record| record.machine().hardware());
            disk.correct(&mut variables, disk.path(hardware));
        }
        Ok(render::metadata(&variables))
    }

    /// Finds the machine, and the group and profile that answer it. It changes nothing.
    fn locate(&self, via: Via<'_>, part: ConfigKind) -> Result<Asked> {
        self.catalog.catch_up();
        let (snapshot, now) = (self.records.snapshot(), Timestamp::now());
        let request = match via {
            Via::Labels(request) => request,
            Via::Ticket(ticket) => {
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
                    request: None,
                    context,
                    record,
                    ticket,
                    outage: None,
                });
            }
        };
        let subject = request.mac().map(|mac| MachineRef::of_mac(&snapshot, mac));
        let request = self.records.with_whereabouts(&snapshot, subject.as_ref(), request);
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
        let plan = plan.and_then(|plan| {
            if !plan.install || subject.is_some() || !self.records.has_state() {
                return Ok(plan);
            }
            let booting = self.record_at(&snapshot, request.peer)?;
            let plan =
                boot::plan_for_nameless_config(&snapshot, plan, part, booting.as_ref(), now)?;
            record = booting.filter(|_| plan.approved.is_some());
            Ok(plan)
        });
        let context = plan
            .map(|plan| RenderContext::of_plan(snapshot, subject.clone(), request.clone(), plan));
        Ok(Asked { subject, request: Some(request), context, record, ticket: None, outage })
    }

    /// The machine that last took this address, or asked for its script from it.
    fn record_at(
        &self,
        snapshot: &Snapshot,
        peer: Option<IpAddr>,
    ) -> Result<Option<MachineRecord>> {
        let Some(mac) = peer.and_then(|peer| self.timeline.mac_at(peer)) else { return Ok(None) };
        self.records.record_of(snapshot, &MachineRef::of_mac(snapshot, mac)).map(Some)
    }

    /// What a request would get, with stand-ins for credentials. It changes nothing.
    pub async fn probe_config(&self, via: Via<'_>, part: ConfigKind) -> Result<Bytes> {
        let Asked { context, record, .. } = self.locate(via, part)?;
        let (context, machine) = (context?, record.as_ref().map(MachineRecord::machine));
        let render = || self.renderer.render_preview(&context, part, machine, None);
        Ok(self.renderer.turns.take(context.request.peer, render).await?.body)
    }

    /// A client that `is_patient` will wait for an approval however long it takes.
    pub async fn config(&self, via: Via<'_>, part: ConfigKind, is_patient: bool) -> Result<Bytes> {
        let asked = self.locate(via, part)?;
        let Asked { subject, request, context, record, ticket, .. } = &asked;
        if let (Ok(context), Some(known)) = (context, record.as_ref().zip(ticket.as_ref()))
            && let Some(waits) = self.obstacle(context, part, known)
        {
            let (_, boot) = known;
            let since = self.hold(boot, &waits).await?.filter(|_| !is_patient);
            let source = self.keys.boot_url(&boot.base_url, &boot.id)? + "/approved/ignition";
            return self.forwarding_config(context, part, since, &source).await?.ok_or(waits);
        }
        let admission = context.as_ref().map_err(Refusal::clone).and_then(|context| {
            check_exists(context, part)?;
            let by_mac = record.as_ref().filter(|_| ticket.is_none());
            by_mac
                .map_or(Ok(Admission::Whole(None)), |known| self.admit_by_mac(context, part, known))
        });
        let (Some(subject), Some(record), Some(request)) = (subject, record, request) else {
            return self.serve_and_note(&asked, part, admission).await;
        };

        let cause = admission.as_ref().err().and_then(|refusal| refusal.cause);
        let waits = cause == Some(Cause::UnknownAddress);
        let is_stranger = cause == Some(Cause::OtherAddress)
            || Reach::of_config(record, request) == Reach::Nothing;
        if is_stranger || waits || admission == Ok(Admission::Unplaced) {
            self.record_stranger((subject, record), request, part.name(), !is_stranger).await;
        }
        match (context, admission) {
            (Ok(context), Err(refusal)) if waits => {
                let mut waiting = record.machine().addresses.waiting(Timestamp::now());
                let own = waiting.find(|own| Some(own.address) == request.peer && !is_patient);
                let source =
                    format!("{}/approved/ignition?{}", request.base_url, request.raw_query);
                self.forwarding_config(context, part, own.map(|own| own.since), &source)
                    .await?
                    .ok_or(refusal)
            }
            (_, admission) if is_stranger => Ok(self.serve(&asked, part, admission?).await?.body),
            (_, admission) => self.serve_and_note(&asked, part, admission).await,
        }
    }

    async fn serve_and_note(
        &self,
        asked: &Asked,
        part: ConfigKind,
        admission: Result<Admission>,
    ) -> Result<Bytes> {
        let Asked { subject, request, context, .. } = asked;
        let peer = request.as_ref().and_then(|request| request.peer);
        let source = context.as_ref().ok().and_then(|context| part.source(&context.profile));
        let source = source.map(|(kind, name)| format!("{kind}/{name}"));
        let note = |topic: Topic, outcome, detail: &dyn Display| match subject {
            Some(subject) => {
                self.timeline.record_about(&subject.name, source.clone(), topic, outcome, detail)
            }
            None => self.timeline.record_request((None, peer), topic, outcome, detail),
        };
        let answer = async {
            let Rendered { body, warnings } = self.serve(asked, part, admission?).await?;
            warnings
                .iter()
                .for_each(|warning| note(Stage::Config.into(), Outcome::Warning, warning));
            if part.is_main() && asked.is_own_disc() {
                let detail = "its installer has no script, as when it comes from a disc";
                note(Stage::Script.into(), Outcome::Done, &detail);
            }
            // cloud-init asks for its network config first, and has no use for that alone.
            if let Some(source) = source.as_ref().filter(|_| part != ConfigKind::NetworkConfig) {
                let to = peer.filter(|_| subject.is_some()).map(|peer| format!(", to {peer}"));
                let detail = match context.as_ref().is_ok_and(|context| context.is_inert) {
                    true => format!("{source} is its installer's, so it was served empty"),
                    false => format!("{source}, {} bytes", body.len()),
                };
                note(Stage::Config.into(), Outcome::Done, &(detail + &to.unwrap_or_default()));
            }
            Ok(body)
        };
        answer.await.inspect_err(|refusal: &Refusal| {
            let is_astray = asked.is_astray(refusal, source.is_some());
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
        asked: &Asked,
        part: ConfigKind,
        admission: Admission,
    ) -> Result<Rendered> {
        let Asked { request, context, record: planned, ticket, outage, .. } = asked;
        let (context, by_ticket) = (context.as_ref().map_err(Refusal::clone)?, ticket.is_some());
        let (record, purpose) = match (planned.clone(), ticket, admission) {
            (Some(record), Some(boot), _) => {
                let purpose = if boot.install { Purpose::Disk } else { Purpose::Boot };
                let event = MachineEvent::ConfigByTicket { boot: boot.id.clone(), part };
                (Some(self.apply_if_news(record, event).await?), Some(purpose))
            }
            (record, _, Admission::Whole(purpose)) => {
                self.join_boot(context, part, (record, outage.clone()), purpose).await?
            }
            (record, ..) => (record, None),
        };
        let boot = record.as_ref().and_then(|record| record.open_boot(Timestamp::now()));
        let is_keyed = record.as_ref().is_some_and(MachineRecord::is_keyed);
        let grant = match boot {
            _ if !matches!(admission, Admission::Whole(_)) => Grant::Withheld,
            // A key may have been enrolled since the request was admitted.
            Some(boot) if !by_ticket && is_keyed && !boot.is_from_disc() => Grant::Withheld,
            Some(boot) => Grant::Boot { boot, by_ticket },
            None => Grant::Nothing,
        };
        let machine = record.as_ref().map(MachineRecord::machine);
        let (turns, peer) = (&self.renderer.turns, context.request.peer);
        let render = || self.renderer.render(context, part, machine, grant);
        let installer = match purpose {
            Some(Purpose::Disk) => true,
            _ => {
                context.profile.profile.rackboot.install
                    && (context.disc.is_some()
                        || machine.is_none_or(|it| it.lifecycle != Lifecycle::Installed))
            }
        };
        let enrols = record.as_ref().zip(purpose);
        let files = match context.takes_agent(part) {
            true => Some(self.identity.agent_files(&context.request.base_url, enrols).await?),
            false => None,
        };
        let render_with_agent = || {
            let mut rendered = render()?;
            if let Some(files) = &files {
                rendered.body = context.add_agent(part, &rendered.body, files, installer)?;
            }
            Result::Ok(rendered)
        };
        let rendered = turns.take(peer, render_with_agent).await?;

        if let (Some(planned), Some(record)) = (planned, &record) {
            let asked = request.as_ref();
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
}

fn check_exists(context: &RenderContext, part: ConfigKind) -> Result<()> {
    part.template(&context.snapshot, &context.profile)?;
    if part == ConfigKind::AgentScript && !context.has_agent() {
        let key = &context.profile.key;
        return Err(Refusal::absent(format!("profile {key:?} has no agent; set `rackboot.agent`")));
    }
    Ok(())
}
