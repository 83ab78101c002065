//! The server's record of when each object was last created. It outlives a state file, and is the
//! only thing that the two halves of a `create_before_destroy` share.

use anyhow::Result;

use crate::{
    api::{
        Call,
        v1::{Generation, ListGenerationsRequest, TakeGenerationRequest},
    },
    ledger::Fact,
};

async fn list(call: &Call, object: &str, is_prefix: bool) -> Result<Vec<Generation>> {
    let request = ListGenerationsRequest { object: object.into(), is_prefix };
    Ok(call.plans().list_generations(request).await?.into_inner().generations)
}

pub async fn get(call: &Call, object: &str) -> Result<Option<Generation>> {
    Ok(list(call, object, false).await?.pop())
}

pub async fn starting_with(call: &Call, prefix: &str) -> Result<Vec<Generation>> {
    list(call, prefix, true).await
}

pub async fn take(call: &Call, object: &str, note: &str) -> Result<u64> {
    let request = TakeGenerationRequest { object: object.into(), note: note.into() };
    Ok(call.plans().take_generation(request).await?.into_inner().number)
}

/// A later one than `number` stays.
pub async fn forget(call: &Call, object: &str, number: u64) -> Result<()> {
    let generation = Generation { object: object.into(), number, note: String::new() };
    call.plans().drop_generation(generation).await?;
    Ok(())
}

/// Whether another block has created the object since the one that the call is about.
pub async fn is_superseded(call: &Call, object: &str) -> Result<bool> {
    // A server with no state has no generations.
    Ok(call.ledger().has(Fact::Created, object)
        || get(call, object).await?.is_some_and(|it| it.number > call.generation.unwrap_or(0)))
}

/// The same, for a plan, which says so.
pub async fn is_spared(call: &Call, object: &str) -> Result<bool> {
    let is_spared = is_superseded(call, object).await?;
    if is_spared {
        call.warn(format!(
            "{object} was created again after this copy of it, so it stays on the server"
        ));
    }
    Ok(is_spared)
}
