//! What would go wrong in one boot: missing assets, and templates that do not render.

use std::sync::Arc;

use serde_json::Value;

use super::Checker;
use crate::{
    boot::{self, Cause, Part, Refusal, Request, Result, Subject, script::files},
    configs::Scene,
    model::{Loader, MacAddr},
    render::MissingKey,
    snapshot::{Fault, GroupEntry, ProfileEntry, Severity, Snapshot},
};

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

impl Checker {
    pub fn first_error_ahead(&self, scene: &Scene) -> Result<()> {
        let mut ahead = self.faults_ahead(scene).into_iter();
        ahead
            .find(|trouble| trouble.severity == Severity::Error)
            .map_or(Ok(()), |first| Err(first.refusal))
    }

    /// Placeholders, missing assets, and templates that do not render.
    pub(super) fn faults_ahead(&self, scene: &Scene) -> Vec<Trouble> {
        let unset = boot::check_placeholders(&scene.group, &scene.profile).err();
        let mut faults =
            Vec::from_iter(unset.into_iter().chain(self.asset_faults(scene)).map(Trouble::error));
        let cleared =
            scene.subject.as_ref().and_then(|it| self.records.declared_role(it, false).cleared);
        faults.extend(self.template_faults(
            scene,
            self.secrets.secret_names(scene.subject.as_ref(), cleared).as_deref(),
        ));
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
        self.settings.boot_options(&scene.snapshot, scene.request.mac()).loader == Loader::IpxeShim
    }

    pub(super) fn asset_faults(&self, scene: &Scene) -> Vec<Refusal> {
        let files = scene.target().map(|target| files::expected(&target, &scene.request.base_url));
        let args = scene.target().unwrap_or_default().args;
        let named = args.iter().flat_map(|it| it.split_whitespace());
        let named = named.filter_map(|url| files::named_by(url, &scene.request.base_url));
        let causes = files.iter().flatten().filter_map(|file| self.assets.fault(file));
        let shim = scene.target().and_then(|target| target.shim).filter(|_| self.needs_shim(scene));
        let shim = shim.and_then(|url| files::local_path(&url, &scene.request.base_url));
        causes
            .chain(shim.and_then(|path| self.assets.file_fault("shim", &path)))
            .chain(named.filter_map(|path| self.assets.absence(&path)))
            .map(|cause| missing_asset(scene, cause))
            .collect()
    }

    /// The assets that its Ignition configs would fetch, and not find.
    pub(super) fn source_faults(&self, scene: &Scene) -> Vec<Refusal> {
        let configs = [Part::Ignition, Part::DiskIgnition]
            .map(|part| self.renderer.rehearse(scene, part, None, None));
        let configs = configs.into_iter().flatten().flat_map(|it| serde_json::from_slice(&it.body));
        let (mut pending, mut faults) = (Vec::<Value>::from_iter(configs), Vec::new());
        while let Some(value) = pending.pop() {
            let path = value["source"]
                .as_str()
                .and_then(|url| files::named_by(url, &scene.request.base_url));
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
            match self.renderer.rehearse(scene, part, None, secrets) {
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

    /// What would keep the agent from a machine that should have it.
    pub(super) fn agent_fault(&self, scene: &Scene) -> Option<Refusal> {
        let declared =
            scene.subject.as_ref().and_then(|it| it.declared.as_ref()?.labels.get("arch"));
        let arch = declared.or(scene.request.labels.get("arch")).map(String::as_str);
        let cause = scene.has_agent().then(|| self.binaries.find(arch).err())??;
        Some(Refusal::broken(format!("profile {:?}: {cause}", scene.profile.key)))
    }

    /// A request that the group matches, from a machine that reports what iPXE reports.
    pub(super) fn typical_scene(
        &self,
        snapshot: &Arc<Snapshot>,
        group: Arc<GroupEntry>,
        profile: Arc<ProfileEntry>,
    ) -> Scene {
        let mut request = Request::for_mac(MacAddr([2, 0, 0, 0, 0, 0]));
        request.base_url = self.settings.base_url(self.settings.http.address.ip());
        for key in ["uuid", "domain", "hostname", "serial", "arch"] {
            request.labels.insert(key.into(), key.into());
        }
        request.labels.extend(group.selector.clone());
        let member = snapshot.machines.iter().filter(|_| !group.selector.contains_key("mac")).find(
            |machine| {
                group.selector.iter().all(|(key, want)| machine.labels.get(key) == Some(want))
            },
        );
        let subject = member
            .map(Subject::of_machine)
            .or(request.mac().map(|mac| Subject::of_mac(snapshot, mac)));
        Scene::new(snapshot.clone(), subject, request, group, profile)
    }
}
