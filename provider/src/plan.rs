//! Planning any resource's change.
//!
//! A plan either refuses a change, or says in words whatever it could wipe, stop or revoke. Terraform
//! plans each put again as it applies it, and a delete only where it follows its replacement.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    api::{self, Call},
    generations,
    private::Planned,
    replacements,
    resource::{Resource, all_fields},
    schema,
};

pub struct Plan {
    pub after: Value,
    pub replaces: Vec<&'static str>,
    pub planned: Planned,
}

impl Plan {
    fn new(after: Value, planned: Planned) -> Self {
        Self { after, replaces: Vec::new(), planned }
    }
}

/// Asks the server nothing.
pub fn outline(resource: &dyn Resource, before: &Value, proposed: Value) -> Plan {
    let state = (!resource.on_replace(before).is_null()).then(|| before.clone());
    let is_edited = proposed != *before && resource.is_edited(before, &proposed);
    let stay = Planned::Stay { id: resource.id(before), state, is_edited };
    if proposed == *before {
        return Plan::new(proposed, stay);
    }
    let mut after = schema::planned(&all_fields(resource), before.is_null(), proposed);
    after["id"] = resource.id(&after);
    if before.is_null() {
        let id = after["id"].clone();
        return Plan::new(after, Planned::Create { id });
    }
    after["on_replace"] = resource.on_replace(&after);
    Plan::new(after, stay)
}

/// `earlier` is what Terraform's first call planned, if this is its second for a replace.
pub async fn plan(
    call: &Call,
    resource: &dyn Resource,
    (before, proposed): (&Value, Value),
    earlier: Option<Planned>,
) -> Result<Plan> {
    if proposed.is_null() {
        let planned = delete(call, resource, before).await?;
        // A failed apply has left it deposed, and the next one plans its delete again.
        if matches!(planned, Planned::Delete) && call.last_note > 0 {
            replacements::announce(call, &resource.id(before), &Value::Null).await;
        }
        return Ok(Plan::new(proposed, planned));
    }
    let mut plan = outline(resource, before, proposed.clone());
    match earlier.filter(|_| before.is_null()) {
        Some(Planned::Stay { id, state, is_edited }) => {
            ensure!(
                id == plan.after["id"] && !is_edited,
                "{id} cannot be replaced by the apply that also changes it; apply that change with no -replace and no replace_triggered_by"
            );
            plan.planned = forced_replace(call, resource, state, &mut plan.after).await?;
        }
        Some(planned) => plan.planned = planned,
        None if before.is_null() => create(call, resource, &mut plan.after).await?,
        None if proposed == *before => stay(call, resource, before).await?,
        None => {
            plan.replaces = resource.replaces(before, &plan.after)?;
            if plan.replaces.is_empty() {
                update(call, resource, before, &mut plan.after).await?;
            } else {
                plan.planned = delete(call, resource, before).await?;
                create(call, resource, &mut outline(resource, &Value::Null, proposed).after)
                    .await?;
                if matches!(plan.planned, Planned::Delete) && resource.takes_away() {
                    replacements::announce(call, &resource.id(before), &plan.after["id"]).await;
                }
            }
        }
    }
    Ok(plan)
}

async fn stay(call: &Call, resource: &dyn Resource, value: &Value) -> Result<()> {
    resource.object(call, value).await?.map_or(Ok(()), |object| call.ledger().need(object))?;
    resource.plan_stay(call, value).await
}

async fn create(call: &Call, resource: &dyn Resource, after: &mut Value) -> Result<()> {
    let checked = async {
        stay(call, resource, after).await?;
        resource.plan_put(call, &Value::Null, after).await
    };
    match checked.await {
        // The same apply may be about to start the server.
        Err(error) if api::is_unreachable(&error) => {
            call.warn(format!(
                "Nothing new was checked, because the provider {}",
                api::describe(&error)
            ));
            resource.blind_warning(after).into_iter().for_each(|warning| call.warn(warning));
            Ok(())
        }
        checked => checked,
    }
}

/// Two blocks would race for one object, and the delete could come last.
fn remove(call: &Call, object: String) -> Result<()> {
    let refusal = format!(
        "this plan destroys {object} under one address, and keeps or creates it under another, so it could be lost. If you renamed a block or a key, add `moved {{ from = OLD, to = NEW }}`, or take the old address out of the state with `state rm`, which also clears a deposed object. If a list shifted under count, use for_each"
    );
    call.ledger().remove(object, refusal)
}

async fn update(
    call: &Call,
    resource: &dyn Resource,
    before: &Value,
    after: &mut Value,
) -> Result<()> {
    resource.plan_put(call, before, after).await?;
    stay(call, resource, after).await?;
    match (resource.object(call, before).await?, resource.object(call, after).await?) {
        (Some(old), Some(new)) if old != new && before["on_destroy"] != "keep" => remove(call, old),
        _ => Ok(()),
    }
}

async fn delete(call: &Call, resource: &dyn Resource, state: &Value) -> Result<Planned> {
    let (id, state) = (resource.id(state), &resource.after_renames(call, state));
    let object = resource.object(call, state).await?;
    if let Some(object) = &object {
        if generations::is_spared(call, object).await? {
            return Ok(Planned::Forget);
        }
        if resource.takes_away() && replacements::is_unannounced(call, &id).await? {
            call.warn(replacements::spared(object));
            return Ok(Planned::Forget);
        }
    }
    if !resource.plan_delete(call, state).await? {
        return Ok(Planned::Forget);
    }
    object.map_or(Ok(()), |object| remove(call, object)).map(|()| Planned::Delete)
}

/// By `-replace` or `replace_triggered_by`, of an object that could have stayed.
async fn forced_replace(
    call: &Call,
    resource: &dyn Resource,
    old: Option<Value>,
    after: &mut Value,
) -> Result<Planned> {
    if let Some(old) = old
        && resource.plan_delete(call, &old).await?
    {
        ensure!(
            old["on_replace"].is_string(),
            "the plan could not show what this replace does; plan again, with a refresh"
        );
        return resource.plan_recreate(call, after).await.map(|()| Planned::Delete);
    }
    resource.plan_takeover(call, after).await.map(|()| Planned::Forget)
}
