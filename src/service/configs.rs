//! Ignition, cloud-init and generic configs, by labels or by ticket.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use serde_json::json;

use super::{
    Result, Service,
    boots::{no_mac, outcome_of},
    credentials::{Grant, Needs},
};
use crate::{
    boot::{self, Boot, History, Lifecycle, MachineState, Refusal, RefusalKind, Request, Subject},
    model::{Outcome, Stage, TemplateKind, Timestamp},
    render::{self, Files, Rendered, Template},
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

/// How a client asks.
pub enum Via<'a> {
    Labels(Request),
    Ticket(&'a str),
}

/// What a client asks for. The last four make up a NoCloud seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Ignition,
    Generic,
    Cloud,
    MetaData,
    UserData,
    VendorData,
    NetworkConfig,
}

impl Part {
    const ALL: [Self; 7] = [
        Self::Ignition,
        Self::Generic,
        Self::Cloud,
        Self::MetaData,
        Self::UserData,
        Self::VendorData,
        Self::NetworkConfig,
    ];
    /// One for each template that a profile can name.
    pub const TEMPLATED: [Self; 5] =
        [Self::Ignition, Self::Generic, Self::UserData, Self::VendorData, Self::NetworkConfig];
    const SEED: [Self; 4] = [Self::MetaData, Self::UserData, Self::VendorData, Self::NetworkConfig];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ignition => "ignition",
            Self::Generic => "generic",
            Self::Cloud => "cloud",
            Self::MetaData => "meta-data",
            Self::UserData => "user-data",
            Self::VendorData => "vendor-data",
            Self::NetworkConfig => "network-config",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|part| part.name() == name)
    }

    pub fn is_seed(self) -> bool {
        Self::SEED.contains(&self)
    }

    /// cloud-init asks for the others whether they exist or not, and stalls on a 404.
    fn is_main(self) -> bool {
        self == Self::UserData || !self.is_seed()
    }

    /// The kind and name of the template that a profile gives this part.
    pub fn source(self, entry: &ProfileEntry) -> Option<(TemplateKind, &str)> {
        let profile = &entry.profile;
        let (kind, name) = match self {
            Self::Ignition => (TemplateKind::Ignition, &profile.ignition_id),
            Self::Generic => (TemplateKind::Generic, &profile.generic_id),
            Self::Cloud | Self::UserData => (TemplateKind::Cloud, &profile.cloud_id),
            Self::VendorData => (TemplateKind::Cloud, &profile.rackboot.vendor_data_id),
            Self::NetworkConfig => (TemplateKind::Cloud, &profile.rackboot.network_config_id),
            Self::MetaData => return None,
        };
        (!name.is_empty()).then_some((kind, name))
    }

    pub(super) fn template<'a>(
        self,
        snapshot: &'a Snapshot,
        profile: &ProfileEntry,
    ) -> Result<Option<&'a Template>> {
        let key = &profile.key;
        let Some((kind, name)) = self.source(profile) else {
            let absent = || {
                Refusal::absent(format!("profile {key:?} names no {self} template; give it one"))
            };
            return if self.is_main() { Err(absent()) } else { Ok(None) };
        };
        let found = snapshot.template(kind, name).ok_or_else(|| {
            Refusal::absent(format!(
                "profile {key:?} names {kind}/{name}, which does not exist; create it or change the profile"
            ))
        })?;
        found.map(Some).map_err(Refusal::broken)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Everything that a rendering depends on, but its credentials.
pub struct Scene {
    pub snapshot: Arc<Snapshot>,
    pub subject: Option<Subject>,
    pub request: Request,
    pub group: Arc<GroupEntry>,
    pub profile: Arc<ProfileEntry>,
}

impl Scene {
    pub fn select(
        snapshot: Arc<Snapshot>,
        subject: Option<Subject>,
        request: Request,
    ) -> Result<Self> {
        let group = boot::select(&snapshot, &request, Timestamp::now())?;
        let profile = boot::profile_of(&snapshot, &group)?;
        Ok(Self { snapshot, subject, request, group, profile })
    }

    /// A ticket's configs come from the group and profile that its script came from.
    fn of_boot(snapshot: Arc<Snapshot>, subject: Subject, boot: &Boot) -> Result<Self> {
        let gone = |kind: &str, name: &str| {
            Refusal::unavailable(format!(
                "this boot's {kind} {name:?} no longer exists; restore it, or boot again"
            ))
        };
        let group =
            snapshot.groups.get(&boot.group).ok_or_else(|| gone("group", &boot.group))?.clone();
        let profile = snapshot
            .profiles
            .get(&boot.profile)
            .ok_or_else(|| gone("profile", &boot.profile))?
            .clone();
        Ok(Self { snapshot, subject: Some(subject), request: boot.request(), group, profile })
    }
}

impl Service {
    /// `/metadata`: matchbox's variables, and nothing of ours.
    pub fn metadata(&self, request: &Request) -> Result<String> {
        let group = boot::select(&self.snapshot(), request, Timestamp::now())?;
        Ok(render::metadata(&boot::variables(&group, request)))
    }

    pub async fn config(&self, via: Via<'_>, part: Part) -> Result<Bytes> {
        let snapshot = self.snapshot();
        let (subject, peer, scene, boot) = match via {
            Via::Labels(request) => {
                let subject = request.mac().map(|mac| Subject::of_mac(&snapshot, mac));
                (subject.clone(), request.peer, Scene::select(snapshot, subject, request), None)
            }
            Via::Ticket(ticket) => {
                let (boot, history) = self.redeem(ticket)?;
                let subject = Subject::of_record(&snapshot, &history.machine);
                (Some(subject.clone()), None, Scene::of_boot(snapshot, subject, &boot), Some(boot))
            }
        };
        let who = (subject.as_ref(), peer);
        let answer = async {
            let scene = scene?;
            let Rendered { body, warnings } = self.serve(&scene, part, boot).await?;
            warnings.iter().for_each(|warning| {
                self.record_request(who, Stage::Config, Outcome::Warning, warning)
            });
            if let Some((kind, name)) = part.source(&scene.profile).filter(|_| part.is_main()) {
                self.record_request(
                    who,
                    Stage::Config,
                    Outcome::Done,
                    format!("{kind}/{name}, {} bytes", body.len()),
                );
            }
            Ok(body)
        };
        answer.await.inspect_err(|refusal| {
            self.record_request(who, Stage::Config, outcome_of(refusal), refusal)
        })
    }

    async fn serve(&self, scene: &Scene, part: Part, ticket: Option<Boot>) -> Result<Rendered> {
        part.template(&scene.snapshot, &scene.profile)?;
        let by_ticket = ticket.is_some();
        let history = match (&scene.subject, ticket) {
            (Some(subject), Some(boot)) => Some(self.fetch_by_ticket(subject, part, boot).await?),
            _ => self.fetch_by_labels(scene, part).await?,
        };
        let boot = history.as_ref().and_then(|history| history.open_boot(Timestamp::now()));
        let grant = boot.map_or(Grant::Nothing, |boot| Grant::Boot { boot, by_ticket });
        let machine = history.as_ref().map(|history| &history.machine);
        let rendered = self.render(scene, part, machine, grant)?;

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

    /// Finds or begins the boot that a request by labels belongs to, if it needs one.
    async fn fetch_by_labels(&self, scene: &Scene, part: Part) -> Result<Option<History>> {
        let parts: &[Part] = if part == Part::MetaData { &Part::SEED } else { &[part] };
        let needs_boot = Needs::of_parts(&scene.snapshot, &scene.profile, parts).boot;
        let Some(subject) = &scene.subject else {
            return if needs_boot { Err(no_mac(&scene.profile.key)) } else { Ok(None) };
        };
        if self.state.is_none() && !needs_boot {
            return Ok(None);
        }
        let (group, profile, request) =
            (scene.group.key.clone(), scene.profile.key.clone(), scene.request.clone());
        let (mut history, now) = (self.history(&scene.snapshot, subject)?, Timestamp::now());

        // cloud-init asks for meta-data first, so asking again after user-data means a reboot.
        let is_current = move |boot: &Boot, now| {
            boot.is_open(now) && !(part == Part::MetaData && boot.user_data_fetched)
        };
        let current = history.boot.as_mut().filter(|boot| is_current(boot, now));
        if !current.map_or(needs_boot, |boot| mark_fetched(boot, part)) {
            return Ok(Some(history));
        }
        let new = self.new_boot()?;
        let written = self.update(subject, move |history, now| {
            match history.boot.as_mut().filter(|boot| is_current(boot, now)) {
                Some(boot) => _ = mark_fetched(boot, part),
                None if needs_boot => {
                    _ = mark_fetched(history.begin(&group, &profile, &request, new), part)
                }
                None => {}
            }
            Ok(history.clone())
        });
        match written.await {
            Err(_) if !needs_boot => Ok(Some(history)),
            written => written.map(Some),
        }
    }

    /// Renders with no side effect. No error or warning holds a credential.
    pub(super) fn render(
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
            variables.insert(
                "rackboot".into(),
                self.rackboot_variable(scene.subject.as_ref(), &scene.request, grant)?,
            );
        }
        let rendered = match part {
            Part::NetworkConfig => template
                .expand(&variables, &*scene.snapshot)
                .map(|text| Rendered { body: text.into(), warnings: Vec::new() }),
            _ => template.render(&variables, &*scene.snapshot),
        };
        if !needs.boot || !matches!(grant, Grant::Boot { .. }) {
            return rendered.map_err(Refusal::broken);
        }
        // A complaint may quote a value, so it is taken from a rendering that holds none.
        let rehearse = || self.render(scene, part, machine, Grant::Placeholders);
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
