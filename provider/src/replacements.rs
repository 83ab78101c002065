//! The server's record of the replaces that plans have announced.
//!
//! Under `create_before_destroy`, the old object's delete is planned during the apply. It looks the
//! same whether the plan announced it or not, and the plan of a tainted block cannot.

use anyhow::Result;
use serde_json::Value;

use crate::{api::Call, generations, ledger::Fact, value::Read};

fn prefix(old: &str) -> String {
    format!("the replacement of {old} by ")
}

/// A plan that may not write goes on. Its apply then spares the old object, and says so.
pub async fn announce(call: &Call, old: &str, new_id: &Value) {
    drop(generations::take(call, &(prefix(old) + &new_id.text()), "").await);
}

/// Whether this is an apply that has created something, and no plan said that it replaces `old`.
pub async fn is_unannounced(call: &Call, old: &str) -> Result<bool> {
    let (ledger, prefix) = (call.ledger(), prefix(old));
    if ledger.any(Fact::CreatedId).is_none() {
        return Ok(false);
    }
    let announced = generations::starting_with(call, &prefix).await?;
    let mut new_ids = announced.iter().filter_map(|it| it.object.strip_prefix(&prefix));
    // An empty one was not known to its plan.
    Ok(!new_ids.any(|id| id.is_empty() || ledger.has(Fact::CreatedId, id)))
}

pub async fn forget(call: &Call, old: &str) -> Result<()> {
    for it in generations::starting_with(call, &prefix(old)).await? {
        generations::forget(call, &it.object, it.number).await?;
    }
    Ok(())
}

pub fn spared(old: &str) -> String {
    format!(
        "{old} stays on the server, because no plan said what its destroy would do. Its block was tainted, or a read-only certificate made the plan. If it should go, import it and destroy that"
    )
}
