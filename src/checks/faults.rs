//! What would go wrong in one boot: missing assets, and templates that do not render.

use std::sync::Arc;

use serde_json::Value;

use super::Checker;
use crate::{
    boot::{self, Cause, ConfigKind, MachineRef, Refusal, Request, Result, script::files},
    configs::RenderContext,
    model::{Loader, MacAddr, ramdisk},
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

fn missing_asset(context: &RenderContext, cause: String) -> Refusal {
    Refusal::broken(format!("profile {:?}: {cause}", context.profile.key))
        .because(Cause::MissingAsset)
}

impl Checker {
    pub fn first_error_ahead(&self, context: &RenderContext) -> Result<()> {
        let mut ahead = self.faults_ahead(context).into_iter();
        ahead
            .find(|trouble| trouble.severity == Severity::Error)
            .map_or(Ok(()), |first| Err(first.refusal))
    }

    /// Placeholders, missing assets, and templates that do not render.
    pub(super) fn faults_ahead(&self, context: &RenderContext) -> Vec<Trouble> {
        let unset =
            boot::check_placeholders(&context.group, &context.metadata, &context.profile).err();
        let mut faults =
            Vec::from_iter(unset.into_iter().chain(self.asset_faults(context)).map(Trouble::error));
        let cleared =
            context.subject.as_ref().and_then(|it| self.records.declared_role(it, false).cleared);
        let secrets = self.secrets.secret_names(context.subject.as_ref(), cleared);
        let (in_templates, missing) = self.config_faults(context, secrets.as_deref());
        faults.extend(in_templates);
        faults.extend(missing.into_iter().chain(self.agent_fault(context)).map(Trouble::error));
        if self.needs_shim(context) && context.target().is_some_and(|target| target.shim.is_none())
        {
            faults.push(Trouble::warning(Refusal::broken(format!(
                "profile {:?} names no shim, so under Secure Boot iPXE starts its kernel only if the firmware trusts that; set `rackboot.shim`",
                context.profile.key
            ))));
        }
        faults
    }

    /// Whether the machine's loader is the iPXE for Secure Boot.
    fn needs_shim(&self, context: &RenderContext) -> bool {
        self.settings.boot_options(&context.snapshot, context.request.mac()).loader
            == Loader::IpxeShim
    }

    pub(super) fn asset_faults(&self, context: &RenderContext) -> Vec<Refusal> {
        let files =
            context.target().map(|target| files::expected(&target, &context.request.base_url));
        let args = context.target().unwrap_or_default().args;
        let named = args.iter().flat_map(|it| it.split_whitespace());
        let named = named.filter_map(|url| files::named_by(url, &context.request.base_url));
        let causes = files.iter().flatten().filter_map(|file| self.assets.fault(file));
        let shim =
            context.target().and_then(|target| target.shim).filter(|_| self.needs_shim(context));
        let shim = shim.and_then(|url| files::local_path(&url, &context.request.base_url));
        let image = context.profile.profile.rackboot.image.as_ref();
        let program = files.iter().flatten().find_map(|file| ramdisk::asset(&file.path));
        causes
            .chain(shim.and_then(|path| self.assets.file_fault("shim", &path)))
            .chain(named.filter_map(|path| self.assets.absence(&path)))
            .chain(image.and_then(|image| self.assets.file_fault("image", image.asset())))
            .chain(program.and_then(|(arch, _)| self.binaries.fault(Some(arch.name()))))
            .map(|cause| missing_asset(context, cause))
            .collect()
    }

    /// The assets that an Ignition config would fetch, and not find.
    fn source_faults(&self, context: &RenderContext, config: &[u8]) -> Vec<Refusal> {
        let (mut pending, mut faults) =
            (Vec::<Value>::from_iter(serde_json::from_slice(config)), Vec::new());
        while let Some(value) = pending.pop() {
            let path = value["source"]
                .as_str()
                .and_then(|url| files::named_by(url, &context.request.base_url));
            let cause = path.and_then(|path| self.assets.absence(&path));
            faults.extend(cause.map(|cause| missing_asset(context, cause)));
            match value {
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => pending.extend(fields.into_values()),
                _ => {}
            }
        }
        faults
    }

    /// The faults of its templates, and the assets that its configs lack. With no `secrets`, any that a
    /// template names is taken to exist.
    pub(super) fn config_faults(
        &self,
        context: &RenderContext,
        secrets: Option<&[String]>,
    ) -> (Vec<Trouble>, Vec<Refusal>) {
        let (mut faults, mut missing) = (Vec::new(), Vec::new());
        for part in
            ConfigKind::TEMPLATED.into_iter().filter(|part| part.source(&context.profile).is_some())
        {
            match self.renderer.render_preview(context, part, None, secrets) {
                Ok(rendered) => {
                    faults.extend(
                        rendered.warnings.iter().map(Refusal::broken).map(Trouble::warning),
                    );
                    if matches!(part, ConfigKind::Ignition | ConfigKind::DiskIgnition) {
                        missing.extend(self.source_faults(context, &rendered.body));
                    }
                }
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
        (faults, missing)
    }

    /// What would keep the agent from a machine that should have it.
    pub(super) fn agent_fault(&self, context: &RenderContext) -> Option<Refusal> {
        let declared =
            context.subject.as_ref().and_then(|it| it.declared.as_ref()?.labels.get("arch"));
        let arch = declared.or(context.request.labels.get("arch")).map(String::as_str);
        let cause = context.has_agent().then(|| self.binaries.fault(arch))??;
        Some(Refusal::broken(format!("profile {:?}: {cause}", context.profile.key)))
    }

    /// A request that the group matches, from a machine that reports what iPXE reports.
    pub(super) fn typical_scene(
        &self,
        snapshot: &Arc<Snapshot>,
        group: Arc<GroupEntry>,
        profile: Arc<ProfileEntry>,
    ) -> RenderContext {
        let mut request = Request::for_mac(MacAddr([2, 0, 0, 0, 0, 0]));
        request.base_url = self.settings.base_url(self.settings.http.address.ip());
        for key in ["uuid", "domain", "hostname", "serial", "arch"] {
            request.labels.insert(key.into(), key.into());
        }
        request.labels.extend(group.selector.clone());
        let member = (!group.selector.contains_key("mac"))
            .then(|| snapshot.machines.first_with(&group.selector))
            .flatten();
        let subject = member
            .map(MachineRef::of_machine)
            .or(request.mac().map(|mac| MachineRef::of_mac(snapshot, mac)));
        RenderContext::new(snapshot.clone(), subject, request, group, profile)
    }
}
