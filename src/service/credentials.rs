//! The `rackboot` variable of templates: which parts a template needs, and what they hold.

use serde_json::{Value, json};

use super::{Part, Result, Service};
use crate::{
    boot::{Boot, Plan, Request, Subject, script},
    render::Template,
    snapshot::Snapshot,
};

/// The agent that `rackboot.token` is for.
pub const DEFAULT_AGENT: &str = "default";
/// What needs no boot, and so no state.
const PLAIN_KEYS: [&str; 3] = ["url", "machine", "labels"];

#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// Without this, it is a plain matchbox template, and sees only matchbox's variables.
    pub variable: bool,
    pub boot: bool,
}

impl Needs {
    pub fn of_template(snapshot: &Snapshot, template: &Template) -> Self {
        let keys = template.rackboot_keys(snapshot);
        Self {
            variable: !keys.is_empty(),
            boot: keys.iter().any(|key| !PLAIN_KEYS.contains(&key.as_str())),
        }
    }

    /// What any of the given parts of a profile needs.
    pub fn of_parts(
        snapshot: &Snapshot,
        plan_profile: &crate::snapshot::ProfileEntry,
        parts: &[Part],
    ) -> Self {
        let templates =
            parts.iter().filter_map(|part| part.template(snapshot, plan_profile).ok().flatten());
        let needs = templates.map(|template| Self::of_template(snapshot, template));
        needs.fold(Self::default(), |all, one| Self {
            variable: all.variable || one.variable,
            boot: all.boot || one.boot,
        })
    }

    pub fn of_plan(snapshot: &Snapshot, plan: &Plan) -> Self {
        let mut needs = Self::of_parts(snapshot, &plan.profile, &Part::TEMPLATED);
        needs.boot |= plan.profile.profile.boot.as_ref().is_some_and(script::needs_ticket);
        needs
    }
}

/// What a rendering may hold.
#[derive(Clone, Copy)]
pub enum Grant<'a> {
    Nothing,
    /// Stand-ins of the same shape, for previews and error messages.
    Placeholders,
    Boot {
        boot: &'a Boot,
        by_ticket: bool,
    },
}

impl Service {
    pub(super) fn rackboot_variable(
        &self,
        subject: Option<&Subject>,
        request: &Request,
        grant: Grant<'_>,
    ) -> Result<Value> {
        let mut variable = json!({"url": request.base_url});
        if let Some(subject) = subject {
            variable["machine"] = subject.name.as_str().into();
            variable["labels"] =
                json!(subject.declared.as_ref().map(|it| it.labels.clone()).unwrap_or_default());
        }
        match (grant, subject) {
            (Grant::Placeholders, _) => {
                variable["boot_id"] = "BOOT-ID".into();
                variable["boot_url"] = format!("{}/boot/TICKET", request.base_url).into();
                variable["token"] = "PLACEHOLDER-TOKEN".into();
            }
            (Grant::Boot { boot, by_ticket }, Some(subject)) => {
                variable["boot_id"] = boot.id.as_str().into();
                variable["token"] = self.mint(subject, boot, DEFAULT_AGENT)?.expose().into();
                // Knowing a MAC must not lead to the ticket.
                if by_ticket {
                    variable["boot_url"] = self.boot_url(&request.base_url, &boot.id)?.into();
                }
            }
            _ => {}
        }
        Ok(variable)
    }
}
