//! Whether a machine is provisioned for a set of triggers, and the order that does it.
//!
//! The hash of the triggers is the provision's key. The server does not begin a provision again for a
//! key that it has, so neither an interrupted apply nor a lost state file reinstalls a machine.

use anyhow::{Result, bail, ensure};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::announce;
use crate::{
    api::{
        Call, success, target,
        v1::{MachineStatus, Proposal, ProvisionRequest, dry_run_request::Order},
    },
    generations,
    ledger::Fact,
    value::Read,
};

pub fn hash(value: &Value) -> String {
    hex::encode(digest(&SHA256, value.to_string().as_bytes()))
}

pub fn key(provision: &Value) -> String {
    hash(&json!(provision["triggers"].labels()))
}

pub fn request(call: &Call, machine: &str, provision: &Value) -> ProvisionRequest {
    ProvisionRequest {
        targets: target(machine),
        wait: true,
        until: provision["until"].text(),
        timeout_seconds: call.seconds(),
        key: key(provision),
        owner: provision["owner"].text(),
        force: provision["force"].is_true(),
        ..ProvisionRequest::default()
    }
}

/// Returns whether it was begun now, and not by an earlier call with the same key.
pub async fn order(call: &Call, request: ProvisionRequest) -> Result<bool> {
    Ok(success(call.fleet().provision(request).await?).await?.changed)
}

/// Where the server keeps the triggers that a machine is taken to have, though it may have been imported.
fn record_of(status: &MachineStatus) -> String {
    format!("triggers of {}", status.id)
}

fn note(provision: &Value) -> String {
    hash(&json!([key(provision), provision["owner"]]))
}

async fn is_recorded(call: &Call, status: &MachineStatus, provision: &Value) -> Result<bool> {
    Ok(generations::get(call, &record_of(status))
        .await?
        .is_some_and(|it| it.note == note(provision)))
}

pub async fn record(call: &Call, status: &MachineStatus, provision: &Value) -> Result<()> {
    if !status.id.is_empty() && !is_recorded(call, status, provision).await? {
        generations::take(call, &record_of(status), &note(provision)).await?;
    }
    Ok(())
}

pub async fn forget_record(call: &Call, status: &MachineStatus) -> Result<()> {
    generations::forget(call, &record_of(status), u64::MAX).await
}

pub enum Course {
    /// It has these triggers by an import or an earlier apply.
    Leave,
    /// It was provisioned with them, and is only waited for.
    Wait,
    Provision(Proposal),
}

/// `is_triggered` says that this block's machine is the same, and its triggers have changed.
pub async fn course(
    call: &Call,
    status: &MachineStatus,
    provision: &Value,
    is_triggered: bool,
) -> Result<Course> {
    let name = status.name();
    let proposal = call.dry_run(Order::Provision(request(call, name, provision))).await?;
    let is_new_owner = call.ledger().has(Fact::Allocated, &provision["owner"].text());
    let is_over = status.live_provision().is_none();
    let stands = status.unprovisioned.is_empty() && status.lifecycle != "installing" && is_over;
    if stands && !is_new_owner && !is_triggered && is_recorded(call, status, provision).await? {
        return Ok(Course::Leave);
    }
    if proposal.joins && !is_new_owner {
        return Ok(if is_over { Course::Wait } else { Course::Provision(proposal) });
    }
    if status.in_service && !(is_triggered || is_new_owner || provision["reinstall"].is_true()) {
        bail!(
            "{name} has a system that was not installed with these triggers, and a provision would wipe it. To keep it, import this resource with the id {name}, or add `moved` if you renamed the block. To wipe it, set reinstall = true"
        );
    }
    Ok(Course::Provision(proposal))
}

/// `is_locked` says that the server refuses it now for its lock.
pub fn check_lock(call: &Call, name: &str, is_locked: bool) -> Result<()> {
    let ledger = call.ledger();
    ensure!(
        !ledger.has(Fact::Locked, name) && (!is_locked || ledger.has(Fact::Unlocked, name)),
        "{name} is locked, or will be, so it cannot be provisioned; set locked = false, or run `rackboot machine unlock {name}`"
    );
    Ok(())
}

/// Refuses or announces the provision of a block's machine. Returns whether the apply may order one.
pub async fn plan(call: &Call, provision: &Value, is_triggered: bool) -> Result<bool> {
    let name = announce::named(&provision["machine"]);
    let status = match provision["machine"].is_unknown() {
        true => None,
        false => call.planned_machine(name).await?,
    };
    let is_known = ["triggers", "owner", "reinstall"].iter().all(|it| provision[it].is_known());
    let proposal = match &status {
        Some(status) if is_known => match course(call, status, provision, is_triggered).await? {
            Course::Provision(proposal) => Some(proposal),
            Course::Leave | Course::Wait => return Ok(false),
        },
        _ => None,
    };
    let is_refused = proposal.as_ref().is_some_and(|it| !it.ok);
    check_lock(call, name, is_refused && status.is_some_and(|it| it.locked))?;
    let detail = proposal.map(|proposal| match proposal {
        Proposal { joins: true, .. } => {
            "That provision is under way, and would be waited for.".into()
        }
        Proposal { ok: true, detail, .. } => format!("As things are now, the server {detail}."),
        Proposal { detail, .. } => format!("As things are now, the server would refuse: {detail}."),
    });
    call.explain(announce::may_wipe(name), detail.unwrap_or_default());
    Ok(true)
}
