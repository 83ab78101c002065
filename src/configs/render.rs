//! Rendering a config, with real credentials or with stand-ins. It has no side effect.

use bytes::Bytes;
use serde_json::json;

use super::{
    Renderer,
    context::Scene,
    credentials::{Grant, Needs},
};
use crate::{
    boot::{self, MachineState, Part, Refusal, RefusalKind, Result},
    model::Timestamp,
    render::Rendered,
};

impl Renderer {
    /// What a part would be, with stand-ins for credentials. With no `secrets`, any is taken to exist.
    pub fn rehearse(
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
    pub fn render(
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
            return Ok(rendered?);
        }
        // A complaint may quote a value, so it is taken from a rendering that holds none.
        let rehearse = || {
            let secrets = match grant {
                Grant::Boot { boot, .. } => {
                    self.secrets.secret_names(scene.subject.as_ref(), boot.armed.clone())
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

/// YAML, with each value quoted as JSON so that it stays text.
fn meta_data(scene: &Scene, machine: Option<&MachineState>) -> Bytes {
    let Some(subject) = &scene.subject else { return Bytes::new() };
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
