//! Ignition, cloud-init and generic configs, by labels or by ticket.

use std::{fmt::Display, net::IpAddr};

use bytes::Bytes;

use super::{
    Netboot,
    scripts::{no_mac, outcome_of},
};
use crate::{
    boot::{
        self, Boot, ConfigByMac, History, Lifecycle, MachineEvent, Part, Refusal, RefusalKind,
        Request, Result, Subject,
    },
    configs::{Grant, Needs, Scene},
    model::{Mark, Outcome, Stage, Timestamp, Topic},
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
    subject: Option<Subject>,
    peer: Option<IpAddr>,
    scene: Result<Scene>,
    history: Option<History>,
    /// The boot whose ticket was shown.
    ticket: Option<Boot>,
    /// Why the history is only this replica's copy.
    outage: Option<Refusal>,
}

fn check_ticket(boot: &Boot, history: &History, now: Timestamp) -> Result<()> {
    if history.is_current(boot) && boot.is_open(now) && !boot.ticket_spent {
        return Ok(());
    }
    let end = if boot.ticket_spent { "its agent checked in" } else { "that boot ended" };
    Err(Refusal::absent(format!("the ticket of boot {} was used after {end}", boot.id)))
}

impl Netboot {
    /// `/metadata`: matchbox's variables, and nothing of ours.
    pub fn metadata(&self, request: &Request) -> Result<String> {
        // Installers read their disk here, so it must be the one that was approved.
        let group = match self.locate(Via::Labels(request.clone()), Part::Generic)?.scene {
            Ok(scene) if scene.fixed_labels.is_some() => scene.group,
            _ => boot::select(&self.records.snapshot(), request, Timestamp::now())?,
        };
        Ok(render::metadata(&boot::variables(&group, request)))
    }

    /// Finds the machine, and the group and profile that answer it. It changes nothing.
    fn locate(&self, via: Via<'_>, part: Part) -> Result<Asked> {
        self.catalog.catch_up();
        let (snapshot, now) = (self.records.snapshot(), Timestamp::now());
        let request = match via {
            Via::Labels(request) => request,
            Via::Ticket(ticket) | Via::PatientTicket(ticket) => {
                let (boot, history) = self.identity.boot_of(Purpose::Config, ticket)?;
                let subject = Subject::of_record(&snapshot, history.machine());
                let scene = check_ticket(&boot, &history, now)
                    .and_then(|()| Scene::of_boot(snapshot, subject.clone(), &boot));
                let (history, ticket) = (Some(history), Some(boot));
                return Ok(Asked {
                    subject: Some(subject),
                    peer: None,
                    scene,
                    history,
                    ticket,
                    outage: None,
                });
            }
        };
        let subject = request.mac().map(|mac| Subject::of_mac(&snapshot, mac));
        let (mut history, mut outage) = (None, None);
        if let Some(subject) = subject.as_ref().filter(|_| self.records.has_state()) {
            history = Some(self.records.history(&snapshot, subject).or_else(|cause| {
                let copy = self.records.last_known().ok_or(cause.clone())?;
                outage = Some(cause);
                Result::Ok(copy.read(|tx| tx.history(&snapshot, subject, now))?)
            })?);
        }
        let plan = boot::plan_for_config(
            &snapshot,
            self.settings.policy,
            history.as_ref(),
            part,
            &request,
            now,
        );
        let peer = request.peer;
        let scene = plan.map(|plan| Scene::of_plan(snapshot, subject.clone(), request, plan));
        Ok(Asked { subject, peer, scene, history, ticket: None, outage })
    }

    /// What a request would get, with stand-ins for credentials. It changes nothing.
    pub fn probe_config(&self, via: Via<'_>, part: Part) -> Result<Bytes> {
        let Asked { scene, history, .. } = self.locate(via, part)?;
        Ok(self
            .renderer
            .rehearse(&scene?, part, history.as_ref().map(History::machine), None)?
            .body)
    }

    pub async fn config(&self, via: Via<'_>, part: Part) -> Result<Bytes> {
        let patient = matches!(via, Via::PatientTicket(_));
        let Asked { subject, peer, scene, history, ticket, outage } = self.locate(via, part)?;
        if let (Ok(scene), Some(boot)) = (&scene, &ticket)
            && self.must_wait(scene, part, boot)
        {
            return self.hold(scene, part, boot, patient).await;
        }
        let source = scene.as_ref().ok().and_then(|scene| part.source(&scene.profile));
        let source = source.map(|(kind, name)| format!("{kind}/{name}"));
        let record = |topic: Topic, outcome, detail: &dyn Display| match &subject {
            Some(subject) => {
                self.timeline.record_about(&subject.name, source.clone(), topic, outcome, detail)
            }
            None => self.timeline.record_request((None, peer), topic, outcome, detail),
        };
        // Anyone can ask with an old ticket, or for a config that this boot has no use for.
        let is_astray = match &scene {
            Ok(_) => {
                source.is_none()
                    && history.as_ref().is_some_and(|history| {
                        history.boot().is_some_and(|boot| boot.approved.is_some())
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
                self.serve(&scene?, part, (history, outage), ticket).await?;
            warnings
                .iter()
                .for_each(|warning| record(Stage::Config.into(), Outcome::Warning, warning));
            // cloud-init asks for its network config first, and has no use for that alone.
            if let Some(source) = source.as_ref().filter(|_| part != Part::NetworkConfig) {
                record(
                    Stage::Config.into(),
                    Outcome::Done,
                    &format_args!("{source}, {} bytes", body.len()),
                );
            }
            Ok(body)
        };
        answer.await.inspect_err(|refusal: &Refusal| {
            let source = source.as_ref().filter(|_| refusal.kind == RefusalKind::Broken);
            let topic = Topic(Stage::Config, source.map(|_| Mark::BadTemplate));
            let outcome = if is_astray { Outcome::Warning } else { outcome_of(refusal) };
            // An error in a template names its own file and line.
            match source.filter(|_| refusal.cause.is_none()) {
                Some(source) => record(topic, outcome, &format_args!("{source}: {refusal}")),
                None => record(topic, outcome, refusal),
            }
        })
    }

    async fn serve(
        &self,
        scene: &Scene,
        part: Part,
        (history, outage): (Option<History>, Option<Refusal>),
        ticket: Option<Boot>,
    ) -> Result<Rendered> {
        part.template(&scene.snapshot, &scene.profile)?;
        if part == Part::AgentScript && !scene.has_agent() {
            let key = &scene.profile.key;
            return Err(Refusal::absent(format!(
                "profile {key:?} has no agent; set `rackboot.agent`"
            )));
        }
        let by_ticket = ticket.is_some();
        let (history, purpose) = match (history, ticket) {
            (Some(history), Some(boot)) => {
                let purpose = if boot.install { Purpose::Disk } else { Purpose::Boot };
                let event = MachineEvent::ConfigByTicket { boot: boot.id, part };
                (Some(self.apply_if_news(history, event).await?), Some(purpose))
            }
            (history, _) => self.fetch_by_labels(scene, part, history, outage).await?,
        };
        let boot = history.as_ref().and_then(|history| history.open_boot(Timestamp::now()));
        let grant = match boot {
            _ if !by_ticket && history.as_ref().is_some_and(History::is_keyed) => Grant::Withheld,
            Some(boot) => Grant::Boot { boot, by_ticket },
            None => Grant::Nothing,
        };
        let machine = history.as_ref().map(History::machine);
        let mut rendered = self.renderer.render(scene, part, machine, grant)?;
        let installer = match purpose {
            Some(Purpose::Disk) => true,
            _ => {
                scene.profile.profile.rackboot.install
                    && machine.is_none_or(|it| it.lifecycle != Lifecycle::Installed)
            }
        };
        if scene.takes_agent(part) {
            let files = self
                .identity
                .agent_files(&scene.request.base_url, history.as_ref().zip(purpose))
                .await?;
            rendered.body = scene.add_agent(part, &rendered.body, &files, installer)?;
        }

        let second_stage =
            !by_ticket && scene.request.labels.get("os").is_some_and(|os| os == "installed");
        if let Some(history) = &history {
            let ordered = history.boot().filter(|_| scene.fixed_labels.is_some() && part.is_main());
            let is_installing = history.machine().lifecycle == Lifecycle::Installing;
            let event = match ordered.filter(|boot| boot.approved.is_some() && !boot.called_off) {
                _ if second_stage && is_installing => Some(MachineEvent::SecondStageServed),
                Some(boot) => {
                    let templates = boot::templates_hash(&scene.snapshot, &scene.profile);
                    Some(MachineEvent::ConfigServed { boot: boot.id.clone(), templates })
                }
                None => None,
            };
            if let Some(event) = event {
                self.records.apply_if_needed(Locator::Id(history.id()), event).await?;
            }
        }
        Ok(rendered)
    }

    /// Applies an event, unless the record that was just read shows that it changes nothing.
    async fn apply_if_news(&self, history: History, event: MachineEvent) -> Result<History> {
        if !boot::apply(&history, event.clone(), Timestamp::now())?.changed {
            return Ok(history);
        }
        Ok(self.records.apply(Locator::Id(history.id()), event).await?.history)
    }

    /// Finds or begins the boot that a request by labels belongs to, if it needs one. Also says what
    /// the agent's credential may be good for.
    async fn fetch_by_labels(
        &self,
        scene: &Scene,
        part: Part,
        history: Option<History>,
        outage: Option<Refusal>,
    ) -> Result<(Option<History>, Option<Purpose>)> {
        let parts = if part == Part::MetaData { part.fellows() } else { &[part] };
        let needs_boot = Needs::of_parts(&scene.snapshot, &scene.profile, parts).boot;
        let takes_agent = parts.iter().any(|part| scene.takes_agent(*part));
        let Some(subject) = &scene.subject else {
            let needs_mac = needs_boot || takes_agent;
            return if needs_mac { Err(no_mac(&scene.profile.key)) } else { Ok((None, None)) };
        };
        let Some(history) = history else {
            return if needs_boot {
                self.records.store().map(|_| (None, None))
            } else {
                Ok((None, None))
            };
        };
        if let Some(outage) = outage.filter(|_| needs_boot || takes_agent) {
            return Err(outage);
        }
        let purpose = self.admit_by_mac(scene, part, &history)?.filter(|_| takes_agent);
        if history.is_keyed() {
            return Ok((Some(history), None));
        }
        let needs_boot = needs_boot || purpose == Some(Purpose::BootByMac);
        let invites = purpose == Some(Purpose::DiskByMac);
        if !needs_boot && !invites && history.open_boot(Timestamp::now()).is_none() {
            return Ok((Some(history), purpose));
        }

        let (group, profile) = (scene.group.key.clone(), scene.profile.key.clone());
        let (request, new) = (scene.request.clone(), self.keys.new_boot()?);
        let config = ConfigByMac { part, request, group, profile, needs_boot, invites, new };
        let event = MachineEvent::ConfigByMac(config.into());
        if !boot::apply(&history, event.clone(), Timestamp::now())?.changed {
            return Ok((Some(history), purpose));
        }
        if needs_boot {
            self.records.make_room(subject, &history, false)?;
        }
        match self.records.apply(subject.into(), event).await {
            Err(_) if !needs_boot && !invites => Ok((Some(history), None)),
            applied => Ok((Some(applied?.history), purpose)),
        }
    }
}
