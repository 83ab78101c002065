//! The notes that plans leave on the server, of the replaces that they have announced.
//!
//! Under `create_before_destroy`, the old object's delete is planned during the apply. It looks the
//! same whether the plan announced it or not, and the plan of a tainted block cannot.

use anyhow::Result;
use serde_json::Value;

use crate::{api::Call, generations, ledger::Fact, value::Read};

const START: &str = "the replacement of ";

/// The new object's id follows it, or nothing if that is not known.
fn prefix(call: &Call, old_id: &Value) -> String {
    format!("{START}{} {} by ", call.type_name, old_id.text())
}

/// The number of an object's last note, for its refresh to keep. That note is of an earlier plan.
pub async fn last_note(call: &Call, id: &Value) -> Result<u64> {
    let all =
        call.session.notes.get_or_try_init(|| generations::starting_with(call, START)).await?;
    let prefix = prefix(call, id);
    Ok(all
        .iter()
        .filter(|it| it.object.starts_with(&prefix))
        .map(|it| it.number)
        .max()
        .unwrap_or(0))
}

/// A plan that may not write goes on. Its apply then spares the old object, and says so.
pub async fn announce(call: &Call, old_id: &Value, new_id: &Value) {
    drop(generations::take(call, &(prefix(call, old_id) + &new_id.text()), "").await);
}

/// Whether this is an apply that has created something, and its plan left no note of the old object.
pub async fn is_unannounced(call: &Call, old_id: &Value) -> Result<bool> {
    let (ledger, prefix) = (call.ledger(), prefix(call, old_id));
    if ledger.any(Fact::CreatedId).is_none() {
        return Ok(false);
    }
    let notes = generations::starting_with(call, &prefix).await?;
    let own = notes.iter().filter(|note| note.number > call.last_note);
    // With no refresh, only the new id tells this plan's note from an earlier one's.
    let mut new_ids = own.filter_map(|note| note.object.strip_prefix(&prefix));
    Ok(!new_ids.any(|id| id.is_empty() || ledger.has(Fact::CreatedId, id)))
}

pub async fn forget(call: &Call, old_id: &Value) -> Result<()> {
    for note in generations::starting_with(call, &prefix(call, old_id)).await? {
        generations::forget(call, &note.object, note.number).await?;
    }
    Ok(())
}

pub fn spared(old: &str) -> String {
    format!(
        "{old} stays on the server, because no plan said what its destroy would do. Its block was tainted, or a read-only certificate made the plan. If it should go, import it and destroy that"
    )
}
