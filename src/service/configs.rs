//! Ignition, cloud-init and generic configs, by labels or by ticket.

use bytes::Bytes;
use serde_json::json;

use super::{
    Part, Result, Service,
    boots::{no_mac, outcome_of},
    credentials::{Grant, Needs},
    scene::Scene,
};
use crate::{
    boot::{
        self, Boot, History, Lifecycle, MachineState, Posting, Refusal, RefusalKind, Request,
        Subject,
    },
    model::{Mark, Outcome, Stage, Timestamp, Topic},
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

impl Service {
    /// `/metadata`: matchbox's variables, and nothing of ours.
    pub fn metadata(&self, request: &Request) -> Result<String> {
        let group = boot::select(&self.snapshot(), request, Timestamp::now())?;
        Ok(render::metadata(&boot::variables(&group, request)))
    }

    pub async fn config(&self, via: Via<'_>, part: Part) -> Result<Bytes> {
        self.catalog.catch_up();
        let snapshot = self.snapshot();
        let patient = matches!(via, Via::PatientTicket(_));
        let (subject, peer, scene, boot) = match via {
            Via::Labels(request) => {
                let subject = request.mac().map(|mac| Subject::of_mac(&snapshot, mac));
                (subject.clone(), request.peer, Scene::select(snapshot, subject, request), None)
            }
            Via::Ticket(ticket) | Via::PatientTicket(ticket) => {
                let (boot, history) = self.redeem(ticket)?;
                let subject = Subject::of_record(&snapshot, &history.machine);
                (Some(subject.clone()), None, Scene::of_boot(snapshot, subject, &boot), Some(boot))
            }
        };
        if let (Ok(scene), Some(boot)) = (&scene, &boot)
            && self.must_wait(scene, part, boot)
        {
            return self.hold(scene, part, boot, patient).await;
        }
        let who = (subject.as_ref(), peer);
        let source = scene.as_ref().ok().and_then(|scene| part.source(&scene.profile));
        let source = source.map(|(kind, name)| format!("{kind}/{name}"));
        let answer = async {
            let scene = scene?;
            let Rendered { body, warnings } = self.serve(&scene, part, boot).await?;
            warnings.iter().for_each(|warning| {
                self.record_request(who, Stage::Config, Outcome::Warning, warning)
            });
            // cloud-init asks for its network config first, and has no use for that alone.
            if let Some((kind, name)) =
                part.source(&scene.profile).filter(|_| part != Part::NetworkConfig)
            {
                self.record_request(
                    who,
                    Stage::Config,
                    Outcome::Done,
                    format!("{kind}/{name}, {} bytes", body.len()),
                );
            }
            Ok(body)
        };
        answer.await.inspect_err(|refusal: &Refusal| {
            let source = source.filter(|_| refusal.kind == RefusalKind::Broken);
            let mark = source.as_ref().map(|_| Mark::BadTemplate);
            let name = source
                .filter(|it| !refusal.message.starts_with(it))
                .map(|it| it + ": ")
                .unwrap_or_default();
            self.record_request(
                who,
                Topic(Stage::Config, mark),
                outcome_of(refusal),
                format_args!("{name}{refusal}"),
            )
        })
    }

    async fn serve(&self, scene: &Scene, part: Part, ticket: Option<Boot>) -> Result<Rendered> {
        part.template(&scene.snapshot, &scene.profile)?;
        if part == Part::AgentScript && !scene.has_agent() {
            let key = &scene.profile.key;
            return Err(Refusal::absent(format!(
                "profile {key:?} has no agent; set `rackboot.agent`"
            )));
        }
        let by_ticket = ticket.is_some();
        let (history, purpose) = match (&scene.subject, ticket) {
            (Some(subject), Some(boot)) => {
                let purpose = if boot.install { Purpose::Disk } else { Purpose::Boot };
                (Some(self.fetch_by_ticket(subject, part, boot).await?), Some(purpose))
            }
            _ => self.fetch_by_labels(scene, part).await?,
        };
        let boot = history.as_ref().and_then(|history| history.open_boot(Timestamp::now()));
        let grant = match boot {
            _ if !by_ticket && history.as_ref().is_some_and(History::is_keyed) => Grant::Withheld,
            Some(boot) => Grant::Boot { boot, by_ticket },
            None => Grant::Nothing,
        };
        let machine = history.as_ref().map(|history| &history.machine);
        let mut rendered = self.render(scene, part, machine, grant)?;
        let installer = match purpose {
            Some(Purpose::Disk) => true,
            _ => {
                scene.profile.profile.rackboot.install
                    && machine.is_none_or(|it| it.lifecycle != Lifecycle::Installed)
            }
        };
        if scene.takes_agent(part) {
            let files = self.agent_files(scene, history.as_ref().zip(purpose)).await?;
            rendered.body = scene.add_agent(part, &rendered.body, &files, installer)?;
        }

        let second_stage =
            !by_ticket && scene.request.labels.get("os").is_some_and(|os| os == "installed");
        let installing = machine.is_some_and(|machine| machine.lifecycle == Lifecycle::Installing);
        if let Some(subject) = scene.subject.as_ref().filter(|_| second_stage && installing) {
            let note = self.update(subject, |history, now| {
                history.second_stage_fetched(now);
                Ok(())
            });
            note.await?;
        }
        Ok(rendered)
    }

    async fn fetch_by_ticket(&self, subject: &Subject, part: Part, boot: Boot) -> Result<History> {
        let mut history = self.history(&self.snapshot(), subject)?;
        let mark = move |history: &mut History| {
            let current = history.boot.as_mut().filter(|latest| latest.id == boot.id);
            current
                .map(|boot| mark_fetched(boot, part))
                .ok_or_else(|| Refusal::absent("the ticket's boot is over"))
        };
        if !mark(&mut history)? {
            return Ok(history);
        }
        self.update(subject, move |history, _| mark(history).map(|_| history.clone())).await
    }

    /// Finds or begins the boot that a request by labels belongs to, if it needs one. Also says what
    /// the agent's credential may be good for.
    async fn fetch_by_labels(
        &self,
        scene: &Scene,
        part: Part,
    ) -> Result<(Option<History>, Option<Purpose>)> {
        let parts = if part == Part::MetaData { part.fellows() } else { &[part] };
        let needs_boot = Needs::of_parts(&scene.snapshot, &scene.profile, parts).boot;
        let takes_agent = parts.iter().any(|part| scene.takes_agent(*part));
        let Some(subject) = &scene.subject else {
            let needs_mac = needs_boot || takes_agent;
            return if needs_mac { Err(no_mac(&scene.profile.key)) } else { Ok((None, None)) };
        };
        if self.state.is_none() && !needs_boot {
            return Ok((None, None));
        }
        let now = Timestamp::now();
        let mut history = match (self.history(&scene.snapshot, subject), self.last_known()) {
            (Err(_), Some(copy)) if !needs_boot && !takes_agent => {
                copy.read(|tx| tx.history(&scene.snapshot, subject, now))?
            }
            (history, _) => history?,
        };
        let purpose = self.admit_by_mac(scene, part, &history)?.filter(|_| takes_agent);
        if history.is_keyed() {
            return Ok((Some(history), None));
        }
        let needs_boot = needs_boot || purpose == Some(Purpose::BootByMac);
        let invites = purpose == Some(Purpose::DiskByMac);

        // cloud-init asks for meta-data first, so asking again after user-data means a reboot. A
        // stranger's asking must not end the ticket of a boot that an operator started.
        let peer = scene.request.peer;
        let is_current = move |boot: &Boot, now| {
            let guarded = boot.armed.is_some() && !boot.ticket_spent && boot.claimant != peer;
            boot.is_open(now) && (guarded || !(part == Part::MetaData && boot.user_data_fetched))
        };
        let current = history.boot.as_mut().filter(|boot| is_current(boot, now));
        if !current.map_or(needs_boot, |boot| mark_fetched(boot, part)) && !invites {
            return Ok((Some(history), purpose));
        }
        if needs_boot {
            self.make_room(subject, &history, false)?;
        }
        let (group, profile) = (scene.group.key.clone(), scene.profile.key.clone());
        let (request, new) = (scene.request.clone(), self.new_boot()?);
        let written = self.update(subject, move |history, now| {
            let id = new.id.clone();
            let keyed = history.is_keyed();
            match history.boot.as_mut().filter(|boot| is_current(boot, now)) {
                Some(boot) => _ = mark_fetched(boot, part),
                None if needs_boot && !keyed => {
                    _ = mark_fetched(history.begin(&group, &profile, &request, new), part)
                }
                None => {}
            }
            if invites {
                history.invite_disk_by_mac(Posting { group, profile, cleared: None }, id, now);
            }
            Ok(history.clone())
        });
        match written.await {
            Err(_) if !needs_boot && !invites => Ok((Some(history), None)),
            // It was copied before its first save gave it a row.
            Ok(new) if new.machine.id == 0 => {
                Ok((Some(self.history(&scene.snapshot, subject)?), purpose))
            }
            written => Ok((Some(written?), purpose)),
        }
    }

    /// What a part would be, with stand-ins for credentials. With no `secrets`, any is taken to exist.
    pub(super) fn rehearse(
        &self,
        scene: &Scene,
        part: Part,
        machine: Option<&MachineState>,
        secrets: Option<&[String]>,
    ) -> Result<Rendered> {
        let mut rendered = self.render(scene, part, machine, Grant::Placeholders(secrets))?;
        if scene.takes_agent(part) {
            let installer = scene.profile.profile.rackboot.install;
            rendered.body =
                scene.add_agent(part, &rendered.body, &scene.placeholder_agent(), installer)?;
        }
        Ok(rendered)
    }

    /// Renders with no side effect. No error or warning holds a credential.
    fn render(
        &self,
        scene: &Scene,
        part: Part,
        machine: Option<&MachineState>,
        grant: Grant<'_>,
    ) -> Result<Rendered> {
        let Some(template) = part.template(&scene.snapshot, &scene.profile)? else {
            let body =
                if part == Part::MetaData { meta_data(scene, machine) } else { Bytes::new() };
            return Ok(Rendered { body, warnings: Vec::new() });
        };
        let needs = Needs::of_template(&scene.snapshot, template);
        let mut variables = boot::variables(&scene.group, &scene.request);
        if needs.variable {
            let grant = if needs.boot { grant } else { Grant::Nothing };
            variables.insert("rackboot".into(), self.rackboot_variable(scene, template, grant)?);
        }
        let rendered = match part {
            Part::NetworkConfig => template.expand(&variables, &*scene.snapshot),
            _ => template.render(&variables, &*scene.snapshot),
        };
        if !needs.boot || !matches!(grant, Grant::Boot { .. }) {
            return rendered.map_err(Refusal::broken);
        }
        // A complaint may quote a value, so it is taken from a rendering that holds none.
        let rehearse = || {
            let secrets = match grant {
                Grant::Boot { boot, .. } => {
                    self.secret_names(scene, boot.armed.as_ref().map(Into::into))
                }
                _ => None,
            };
            self.render(scene, part, machine, Grant::Placeholders(secrets.as_deref()))
        };
        match rendered {
            Ok(rendered) if rendered.warnings.is_empty() => Ok(rendered),
            Ok(rendered) => Ok(Rendered { warnings: rehearse().map(|it| it.warnings).unwrap_or_default(), ..rendered }),
            Err(_) => Err(rehearse().err().unwrap_or_else(|| {
                let message = format!(
                    "the {part} template of profile {:?} fails only with this boot's credentials; quote each \
                     of them, and fetch a config that uses rackboot.boot_url through ${{boot_url}}",
                    scene.profile.key
                );
                Refusal::new(RefusalKind::Broken, message)
            })),
        }
    }
}

/// Returns whether that is news.
fn mark_fetched(boot: &mut Boot, part: Part) -> bool {
    let before = (boot.config_fetched, boot.user_data_fetched);
    boot.config_fetched = true;
    boot.user_data_fetched |= part == Part::UserData;
    before != (boot.config_fetched, boot.user_data_fetched)
}

/// YAML, with each value quoted as JSON so that it stays text.
fn meta_data(scene: &Scene, machine: Option<&MachineState>) -> Bytes {
    let Some(subject) = &scene.subject else { return Bytes::new() };
    let instance = match machine {
        Some(machine) => machine.instance.clone(),
        None => MachineState::new(subject, Timestamp::default()).instance,
    };
    let mut text = format!("instance-id: {}\n", json!(instance));
    if subject.declared.is_some() {
        text += &format!("local-hostname: {}\n", json!(subject.name));
    }
    text.into()
}
