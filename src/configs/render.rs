//! Rendering a config, with real credentials or with stand-ins. It has no side effect.

use bytes::Bytes;
use serde_json::json;

use super::{
    Renderer,
    context::RenderContext,
    credentials::{Grant, Needs},
};
use crate::{
    boot::{self, ConfigKind, MachineState, Refusal, RefusalKind, Result},
    model::Timestamp,
    render::Rendered,
};

const PLACEHOLDER_DISK: &str = "/dev/disk/by-id/PLACEHOLDER-DISK";

impl Renderer {
    /// Refuses an install whose configs would be the same for any disk, though a selector names one.
    pub fn check_disk_is_read(&self, context: &RenderContext) -> Result<()> {
        let RenderContext { snapshot, subject, request, group, profile, disk, .. } = context;
        let Some(selector) = disk.selector.as_ref().filter(|_| disk.outranks_metadata) else {
            return Ok(());
        };
        let configs_for = |path: &str| {
            let (subject, group, profile) = (subject.clone(), group.clone(), profile.clone());
            let mut trial =
                RenderContext::new(snapshot.clone(), subject, request.clone(), group, profile);
            trial.disk = boot::DiskChoice::by(path.parse().ok());
            ConfigKind::TEMPLATED
                .map(|part| self.render_preview(&trial, part, None, None).ok().map(|own| own.body))
        };
        if boot::chooses_disk_at_boot(snapshot, profile)
            || configs_for("/dev/a") != configs_for("/dev/b")
        {
            return Ok(());
        }
        Err(Refusal::invalid(format!(
            "its disk is to be {selector}, and profile {:?} does not read that; use rackboot.disk in its template, or remove the selector",
            profile.key
        )))
    }

    /// What a part would be, with stand-ins for credentials. With no `secrets`, any is taken to exist.
    pub fn render_preview(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        machine: Option<&MachineState>,
        secrets: Option<&[String]>,
    ) -> Result<Rendered> {
        let mut rendered = self.render(context, part, machine, Grant::Placeholders(secrets))?;
        if context.takes_agent(part) {
            let installer = context.profile.profile.rackboot.install;
            rendered.body =
                context.add_agent(part, &rendered.body, &context.placeholder_agent(), installer)?;
        }
        Ok(rendered)
    }

    /// Renders with no side effect. No error or warning holds a credential.
    pub fn render(
        &self,
        context: &RenderContext,
        part: ConfigKind,
        machine: Option<&MachineState>,
        grant: Grant<'_>,
    ) -> Result<Rendered> {
        if context.is_inert && matches!(part, ConfigKind::UserData | ConfigKind::VendorData) {
            return Ok(Rendered { body: "#cloud-config\n{}\n".into(), warnings: Vec::new() });
        }
        if let Some(body) = context.network_part(part) {
            return Ok(Rendered { body, warnings: Vec::new() });
        }
        let Some(template) = part.template(&context.snapshot, &context.profile)? else {
            let body = if part == ConfigKind::MetaData {
                meta_data(context, machine)
            } else {
                Bytes::new()
            };
            return Ok(Rendered { body, warnings: Vec::new() });
        };
        let needs = Needs::of_template(&context.snapshot, template);
        let mut variables = boot::variables(&context.group, &context.metadata, &context.request);
        let stand_in = matches!(grant, Grant::Placeholders(_)).then(|| PLACEHOLDER_DISK.into());
        let disk =
            || context.disk.path(machine.and_then(MachineState::hardware)).or(stand_in.clone());
        if context.disk.outranks_metadata {
            context.disk.correct(&mut variables, disk());
        }
        if needs.variable {
            let is_preview = matches!(grant, Grant::Placeholders(_));
            let grant = if needs.boot { grant } else { Grant::Nothing };
            let id = machine.map(|machine| machine.id);
            let mut variable = self.rackboot_variable(context, template, id, grant)?;
            context.add_address_variables(&mut variable, &self.identity.settings, is_preview);
            let keys = template.rackboot_keys(&*context.snapshot);
            if let Some(path) = disk() {
                variable["disk"] = path.into();
            }
            if keys.contains("disk_script") {
                variable["disk_script"] = crate::disks::listing::script().into();
            }
            variables.insert("rackboot".into(), variable);
        }
        let rendered = match part {
            ConfigKind::NetworkConfig => template.expand(&variables, &*context.snapshot),
            _ => template.render(&variables, &*context.snapshot),
        };
        let rendered = rendered.map_err(Refusal::from).and_then(|Rendered { body, warnings }| {
            Ok(Rendered { body: context.add_network(part, body)?, warnings })
        });
        if !needs.boot || !matches!(grant, Grant::Boot { .. }) {
            return rendered;
        }
        // A complaint may quote a value, so it is taken from a rendering that holds none.
        let render_preview = || {
            let secrets = match grant {
                Grant::Boot { boot, .. } => {
                    self.secrets.secret_names(context.subject.as_ref(), boot.armed.clone())
                }
                _ => None,
            };
            self.render(context, part, machine, Grant::Placeholders(secrets.as_deref()))
        };
        match rendered {
            Ok(rendered) if rendered.warnings.is_empty() => Ok(rendered),
            Ok(rendered) => Ok(Rendered { warnings: render_preview().map(|it| it.warnings).unwrap_or_default(), ..rendered }),
            Err(_) => Err(render_preview().err().unwrap_or_else(|| {
                let message = format!(
                    "the {part} template of profile {:?} fails only with this boot's credentials; quote each \
                     of them, and fetch a config that uses rackboot.boot_url through ${{boot_url}}",
                    context.profile.key
                );
                Refusal::new(RefusalKind::Broken, message)
            })),
        }
    }
}

/// YAML, with each value quoted as JSON so that it stays text.
fn meta_data(context: &RenderContext, machine: Option<&MachineState>) -> Bytes {
    let Some(subject) = &context.subject else { return Bytes::new() };
    let instance = match machine {
        Some(machine) => machine.instance.clone(),
        None => MachineState::new(&subject.name, &subject.macs, Timestamp::default()).instance,
    };
    let mut text = format!("instance-id: {}\n", json!(instance));
    if subject.declared.is_some() {
        text += &format!("local-hostname: {}\n", json!(subject.name));
    }
    text.into()
}
