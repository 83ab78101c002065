//! Carrying out any resource's planned change.

use anyhow::{Result, bail};
use serde_json::Value;

use crate::{
    api::Call,
    generations,
    ledger::Fact,
    private::Planned,
    replacements,
    resource::{Resource, all_fields},
    value::Read,
};

/// Returns the new state, and its generation.
pub async fn put(
    call: &Call,
    resource: &dyn Resource,
    before: &Value,
    after: &Value,
) -> Result<(Value, Option<u64>)> {
    let old = match before.is_null() {
        true => None,
        false => resource.object(call, before).await?,
    };
    let mut state = resource.put(call, before, after).await?;
    state["on_replace"] = resource.on_replace(after);
    // What was planned as known must stay so, whatever spelling the server prefers.
    for field in all_fields(resource).iter().filter(|it| !after[it.name].is_unknown()) {
        state[field.name] = after[field.name].clone();
    }
    let Some(object) = resource.object(call, &state).await? else { return Ok((state, None)) };
    let has_moved = old.as_ref() != Some(&object);
    if !before.is_null() && call.generation.is_none_or(|own| own > 0 && !has_moved) {
        return Ok((state, call.generation));
    }
    // Last, so that a create which fails leaves the object to the block that has it.
    let generation = generations::take(call, &object, &call.session.client).await?;
    call.ledger().set(Fact::Created, &object, true);
    if before.is_null() && generation > 0 {
        call.ledger().set(Fact::CreatedId, &resource.id(&state).text(), true);
    }
    if let Some(old) = old.filter(|_| has_moved) {
        generations::forget(call, &old, call.generation.unwrap_or(0)).await?;
    }
    Ok((state, Some(generation)))
}

pub async fn delete(
    call: &Call,
    resource: &dyn Resource,
    state: &Value,
    planned: Option<Planned>,
) -> Result<()> {
    let (old_id, state) = (resource.id(state), &resource.after_renames(call, state));
    let Some(object) = resource.object(call, state).await? else { return Ok(()) };
    match planned {
        Some(Planned::Delete) if !generations::is_superseded(call, &object).await? => {
            resource.delete(call, state).await?;
            replacements::forget(call, &old_id).await?;
        }
        Some(Planned::Create { id }) if id != old_id => {
            call.warn(replacements::spared(&object));
        }
        Some(Planned::Delete | Planned::Forget | Planned::Create { .. }) => {}
        Some(Planned::Stay { .. }) | None => bail!(
            "its plan did not ask the provider what this would do; use OpenTofu, or Terraform 1.3 or later"
        ),
    }
    generations::forget(call, &object, call.generation.unwrap_or(0)).await
}
