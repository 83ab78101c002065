//! What a machine would boot, and what would go wrong on the way. Nothing here begins a boot.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use super::{Part, Result, Service, assets, boots::Judgement, scene::Scene};
use crate::{
    boot::{
        self, Cause, Decision, History, Lifecycle, NearMiss, Refusal, Request, Subject,
        script::{self, Flavour, Target},
    },
    model::{Labels, Loader, Timestamp},
    render::{self, MissingKey},
    snapshot::{Fault, GroupEntry, Severity, Snapshot},
};

pub struct Explanation {
    pub machine: String,
    pub labels: Labels,
    pub decision: Decision,
    /// The group that matches, even if the machine will not boot its profile.
    pub group: Option<Arc<GroupEntry>>,
    pub near_misses: Vec<NearMiss>,
    pub lifecycle: Option<Lifecycle>,
    pub faults: Vec<Fault>,
}

/// Something that would go wrong in a boot.
pub struct Trouble {
    pub severity: Severity,
    pub refusal: Refusal,
}

impl Trouble {
    fn error(refusal: Refusal) -> Self {
        Self { severity: Severity::Error, refusal }
    }

    fn warning(refusal: Refusal) -> Self {
        Self { severity: Severity::Warning, refusal }
    }
}

impl From<Trouble> for Fault {
    fn from(Trouble { severity, refusal }: Trouble) -> Self {
        Self { severity, ..Self::error(refusal) }
    }
}

fn missing_asset(scene: &Scene, cause: String) -> Refusal {
    Refusal::broken(format!("profile {:?}: {cause}", scene.profile.key))
        .because(Cause::MissingAsset)
}

impl Service {
    /// The request that a machine is likely to make: its MAC, and what it said at its last boot.
    pub(super) fn likely_request(
        &self,
        snapshot: &Snapshot,
        subject: &Subject,
        extra: &Labels,
    ) -> Request {
        let history = self.history(snapshot, subject).ok();
        self.with_labels(boot::likely_request(subject, history.as_ref()), extra)
    }

    fn with_labels(&self, mut request: Request, extra: &Labels) -> Request {
        let mut query = url::form_urlencoded::Serializer::for_suffix(request.raw_query, 0);
        request.raw_query = query.extend_pairs(extra).finish();
        request.labels.extend(extra.clone());
        if request.base_url.is_empty() {
            request.base_url = self.settings.base_url(self.settings.http.address.ip());
        }
        request
    }

    /// `machine` is a name or a MAC, or empty for a request with only `extra` labels.
    fn imagine(
        &self,
        snapshot: &Snapshot,
        machine: &str,
        extra: &Labels,
    ) -> Result<(Option<Subject>, Request)> {
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(extra).finish();
        let said = Request::from_query(&query)?;
        let subject = match machine {
            "" => said.mac().map(|mac| Subject::of_mac(snapshot, mac)),
            name => Some(Subject::find(snapshot, name)?),
        };
        let request = match subject.as_ref().filter(|_| !machine.is_empty()) {
            Some(subject) => self.likely_request(snapshot, subject, &said.labels),
            None => self.with_labels(Request::default(), &said.labels),
        };
        Ok((subject, request))
    }

    pub fn explain(&self, machine: &str, extra: &Labels) -> Result<Explanation> {
        let snapshot = self.snapshot();
        let (subject, request) = self.imagine(&snapshot, machine, extra)?;
        let Judgement { decision, history } = self.judge(&snapshot, subject.as_ref(), &request);
        let lifecycle = history.and_then(|history| history.known_lifecycle());
        let group = boot::select(&snapshot, &request, Timestamp::now()).ok();
        let near_misses = boot::near_misses(&snapshot, &request, group.as_deref());
        let mut labels = request.labels.clone();
        labels.extend(subject.iter().flat_map(|it| &it.declared).flat_map(|it| it.labels.clone()));
        let machine = subject.as_ref().map(|subject| subject.name.clone()).unwrap_or_default();
        // What lies ahead of a machine that boots its disk is its next provision.
        let scene = Scene::select(snapshot, subject, request);
        let faults = scene.map(|scene| self.faults_ahead(&scene)).unwrap_or_default();
        let faults = faults.into_iter().map(Fault::from).collect();
        Ok(Explanation { machine, labels, decision, group, near_misses, lifecycle, faults })
    }

    /// What a route would answer, with stand-ins for credentials. `route` is a [`Part`]'s name,
    /// `ipxe`, `grub` or `metadata`; or empty for the profile's main config.
    pub fn preview(&self, machine: &str, extra: &Labels, route: &str) -> Result<render::Rendered> {
        let snapshot = self.snapshot();
        let (subject, request) = self.imagine(&snapshot, machine, extra)?;
        let plain =
            |text: String| Ok(render::Rendered { body: Bytes::from(text), warnings: Vec::new() });
        if route == "metadata" {
            let group = boot::select(&snapshot, &request, Timestamp::now())?;
            return plain(render::metadata(&boot::variables(&group, &request)));
        }
        let history = subject.as_ref().and_then(|subject| self.history(&snapshot, subject).ok());
        let scene = Scene::select(snapshot, subject, request)?;
        let part = match route {
            "ipxe" | "grub" => {
                let flavour =
                    if route == "ipxe" { Flavour::MatchboxIpxe } else { Flavour::MatchboxGrub };
                let target = scene.target().ok_or_else(|| {
                    Refusal::absent(format!("profile {:?} has no \"boot\"", scene.profile.key))
                })?;
                return plain(script::write(
                    flavour,
                    Some(&target),
                    &scene.request,
                    Default::default(),
                )?);
            }
            "" => {
                let mut main = [Part::Ignition, Part::UserData, Part::Generic].into_iter();
                main.find(|part| part.source(&scene.profile).is_some()).unwrap_or(Part::Ignition)
            }
            name => Part::from_name(name)
                .ok_or_else(|| Refusal::invalid(format!("there is no config called {name:?}")))?,
        };
        self.rehearse(&scene, part, history.as_ref().map(History::machine), None)
    }

    pub(super) fn first_error_ahead(&self, scene: &Scene) -> Result<()> {
        let mut ahead = self.faults_ahead(scene).into_iter();
        ahead
            .find(|trouble| trouble.severity == Severity::Error)
            .map_or(Ok(()), |first| Err(first.refusal))
    }

    /// Placeholders, missing assets, and templates that do not render.
    fn faults_ahead(&self, scene: &Scene) -> Vec<Trouble> {
        let unset = boot::check_placeholders(&scene.group, &scene.profile).err();
        let mut faults =
            Vec::from_iter(unset.into_iter().chain(self.asset_faults(scene)).map(Trouble::error));
        let cleared = scene.subject.as_ref().and_then(|it| self.declared_role(it, false).cleared);
        faults.extend(self.template_faults(scene, self.secret_names(scene, cleared).as_deref()));
        faults.extend(
            self.source_faults(scene)
                .into_iter()
                .chain(self.agent_fault(scene))
                .map(Trouble::error),
        );
        if self.needs_shim(scene) && scene.target().is_some_and(|target| target.shim.is_none()) {
            faults.push(Trouble::warning(Refusal::broken(format!(
                "profile {:?} names no shim, so under Secure Boot iPXE starts its kernel only if the firmware trusts that; set `rackboot.shim`",
                scene.profile.key
            ))));
        }
        faults
    }

    /// Whether the machine's loader is the iPXE for Secure Boot.
    fn needs_shim(&self, scene: &Scene) -> bool {
        self.boot_options(&scene.snapshot, scene.request.mac()).loader == Loader::IpxeShim
    }

    pub(super) fn asset_faults(&self, scene: &Scene) -> Vec<Refusal> {
        let files = scene.target().map(|target| assets::expected(&target, &scene.request.base_url));
        let args = scene.target().unwrap_or_default().args;
        let named = args.iter().flat_map(|it| it.split_whitespace());
        let named = named.filter_map(|url| assets::named_by(url, &scene.request.base_url));
        let causes = files.iter().flatten().filter_map(|file| self.assets.fault(file));
        let shim = scene.target().and_then(|target| target.shim).filter(|_| self.needs_shim(scene));
        let shim = shim.and_then(|url| assets::local_path(&url, &scene.request.base_url));
        causes
            .chain(shim.and_then(|path| self.assets.file_fault("shim", &path)))
            .chain(named.filter_map(|path| self.assets.absence(&path)))
            .map(|cause| missing_asset(scene, cause))
            .collect()
    }

    /// The assets that its Ignition configs would fetch, and not find.
    pub(super) fn source_faults(&self, scene: &Scene) -> Vec<Refusal> {
        let configs =
            [Part::Ignition, Part::DiskIgnition].map(|part| self.rehearse(scene, part, None, None));
        let configs = configs.into_iter().flatten().flat_map(|it| serde_json::from_slice(&it.body));
        let (mut pending, mut faults) = (Vec::<Value>::from_iter(configs), Vec::new());
        while let Some(value) = pending.pop() {
            let path = value["source"]
                .as_str()
                .and_then(|url| assets::named_by(url, &scene.request.base_url));
            let cause = path.and_then(|path| self.assets.absence(&path));
            faults.extend(cause.map(|cause| missing_asset(scene, cause)));
            match value {
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => pending.extend(fields.into_values()),
                _ => {}
            }
        }
        faults
    }

    /// With no `secrets`, any that a template names is taken to exist.
    pub(super) fn template_faults(
        &self,
        scene: &Scene,
        secrets: Option<&[String]>,
    ) -> Vec<Trouble> {
        let mut faults = Vec::new();
        for part in Part::TEMPLATED.into_iter().filter(|part| part.source(&scene.profile).is_some())
        {
            match self.rehearse(scene, part, None, secrets) {
                Ok(rendered) => faults
                    .extend(rendered.warnings.iter().map(Refusal::broken).map(Trouble::warning)),
                Err(refusal) => faults.push(match refusal.cause {
                    // What the machine will add to its query is not known yet.
                    Some(Cause::MissingKey(MissingKey::Query)) => Trouble::warning(refusal),
                    Some(Cause::MissingKey(MissingKey::Secrets)) if secrets.is_none() => {
                        Trouble::warning(refusal)
                    }
                    Some(_) => Trouble::error(refusal),
                    None => Trouble::error(refusal.because(Cause::BadTemplate)),
                }),
            }
        }
        faults
    }
}

impl Scene {
    pub(super) fn target(&self) -> Option<Target> {
        let base_url = &self.request.base_url;
        let boot = self.profile.profile.boot.as_ref()?;
        let target = Target::new(boot, base_url, &format!("{base_url}/boot/TICKET"));
        Some(target.with_shim(&self.profile.profile, base_url))
    }
}
