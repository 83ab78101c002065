//! The `rackboot` variable of templates: which parts a template needs, and what they hold.

use serde_json::{Map, Value, json};

use super::{
    Renderer,
    context::{RenderContext, uses_agent},
};
use crate::{
    boot::{Boot, ConfigKind, Credentials, Plan, Result, Verdict, script},
    identity::AgentSettings,
    model::{DEFAULT_AGENT, NamedAgent},
    render::Template,
    snapshot::{ProfileEntry, Snapshot},
};

/// What needs no boot, and so no state.
const PLAIN_KEYS: [&str; 9] =
    ["disk", "disk_script", "url", "machine", "labels", "ip", "macs", "network", "subnet"];

#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// Without this, it is a plain matchbox template, and sees only matchbox's variables.
    pub variable: bool,
    pub boot: bool,
    pub token: bool,
    pub secrets: bool,
}

impl Needs {
    pub fn of_template(snapshot: &Snapshot, template: &Template) -> Self {
        Self::of_keys(template.rackboot_keys(snapshot))
    }

    fn of_keys<'a>(keys: impl IntoIterator<Item = &'a str>) -> Self {
        keys.into_iter().fold(Self::default(), |all, key| Self {
            variable: true,
            boot: all.boot || !PLAIN_KEYS.contains(&key),
            token: all.token || ["token", "agents", "*"].contains(&key),
            secrets: all.secrets || key == "secrets",
        })
    }

    /// The verdict on a config that holds a token, or else only the agent's enrolment.
    pub fn verdict(self, earned: Credentials) -> Verdict {
        if self.token { earned.token } else { earned.enrolment }
    }

    /// What any of the given parts of a profile needs.
    pub fn of_parts(snapshot: &Snapshot, profile: &ProfileEntry, parts: &[ConfigKind]) -> Self {
        let named = parts.iter().filter(|part| part.source(profile).is_some());
        let templates = named.filter_map(|part| part.template(snapshot, profile).ok()?);
        Self::of_keys(templates.flat_map(|template| template.rackboot_keys(snapshot)))
    }

    pub fn of_plan(snapshot: &Snapshot, plan: &Plan) -> Self {
        let mut needs = Self::of_parts(snapshot, &plan.profile, &ConfigKind::TEMPLATED);
        needs.boot |= plan.profile.profile.boot.as_ref().is_some_and(script::needs_ticket);
        needs.boot |= uses_agent(&plan.group, &plan.profile);
        needs
    }
}

/// What a rendering may hold.
#[derive(Clone, Copy)]
pub enum Grant<'a> {
    Nothing,
    /// Stand-ins of the same shape, for previews and error messages; and the secrets that exist, if
    /// that is known.
    Placeholders(Option<&'a [String]>),
    /// For a seed that is fetched by the MAC of a machine whose tokens belong to its key.
    Withheld,
    Boot {
        boot: &'a Boot,
        by_ticket: bool,
    },
}

impl Renderer {
    pub(super) fn rackboot_variable(
        &self,
        context: &RenderContext,
        template: &Template,
        machine_id: Option<i64>,
        grant: Grant<'_>,
    ) -> Result<Value> {
        let RenderContext { snapshot, subject, request, group, profile, .. } = context;
        let mut variable = json!({"url": request.base_url});
        let declared = subject.as_ref().and_then(|subject| subject.declared.as_deref());
        if let Some(subject) = subject {
            variable["machine"] = subject.name.as_str().into();
            variable["labels"] = json!(context.labels());
        }
        let token: &dyn Fn(&NamedAgent) -> Result<String> =
            match (grant, subject.as_ref().zip(machine_id)) {
                (Grant::Placeholders(known), _) => {
                    variable["boot_id"] = "BOOT-ID".into();
                    variable["boot_url"] = format!("{}/boot/TICKET", request.base_url).into();
                    let names = known.map_or_else(
                        || template.secret_names(&**snapshot),
                        |known| known.iter().map(String::as_str).collect(),
                    );
                    let stand_ins =
                        names.into_iter().map(|name| (name.into(), "PLACEHOLDER-SECRET".into()));
                    variable["secrets"] = Map::from_iter(stand_ins).into();
                    &|_| Ok("PLACEHOLDER-TOKEN".into())
                }
                (Grant::Withheld, _) => {
                    variable["boot_id"] = "withheld".into();
                    &|_| Ok("withheld".into())
                }
                (Grant::Boot { boot, by_ticket }, Some(machine @ (subject, _))) => {
                    variable["boot_id"] = boot.id.as_str().into();
                    // Knowing a MAC must lead neither to the ticket nor to a secret.
                    if by_ticket {
                        variable["boot_url"] =
                            self.keys.boot_url(&request.base_url, &boot.id)?.into();
                    }
                    if let Some(cleared) = boot.armed.as_ref().filter(|_| by_ticket) {
                        let secrets = match self.secrets.secrets_for(subject, cleared) {
                            Err(_) if !Needs::of_template(snapshot, template).secrets => Vec::new(),
                            secrets => secrets?,
                        };
                        let texts = secrets.into_iter().filter_map(|it| {
                            Some((it.name, String::from_utf8(it.value).ok()?.into()))
                        });
                        variable["secrets"] = Map::from_iter(texts).into();
                    }
                    &move |agent| Ok(self.identity.mint(machine, boot, agent)?.expose().to_owned())
                }
                _ => return Ok(variable),
            };
        for agent in AgentSettings::of(Some(profile), Some(group), declared).agents {
            variable["agents"][agent.name.as_str()] = json!({"token": token(&agent)?});
        }
        variable["token"] = variable["agents"][DEFAULT_AGENT]["token"].clone();
        Ok(variable)
    }
}
