//! `rackboot_allocation`.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};

use super::{common::on_replace_field, install, release};
use crate::{
    api::{
        Call, describe, found, success, target,
        v1::{
            ClaimAllocationRequest, GetAllocationRequest, MachineStatus, ProvisionRequest,
            ReleaseRequest, TryEditRequest, try_edit_request::Edit,
        },
    },
    ledger::Fact,
    resource::{QUICK, Resource, SLOW},
    schema::{self, Field, Kind::*, Role::*, drift},
    value::{Read, unknown, with},
};

pub struct Allocation;

pub fn object(owner: &str) -> String {
    format!("the allocation of {owner:?}")
}

async fn find(call: &Call, allocation: &Value) -> Result<Option<MachineStatus>> {
    let request = GetAllocationRequest { owner: allocation["owner"].text() };
    found(call.allocations().get_allocation(request).await)
}

fn release_request(call: &Call, machine: &str, state: &Value) -> ReleaseRequest {
    ReleaseRequest {
        targets: target(machine),
        power_on: true,
        skip_hooks: state["skip_hooks"].is_true(),
        force: state["force"].is_true(),
        owner: state["owner"].text(),
        wipe: state["wipe"].is_true(),
        timeout_seconds: call.seconds(),
        ..ReleaseRequest::default()
    }
}

/// Gives an erased machine its system again.
async fn reinstall(call: &Call, machine: &str) -> Result<()> {
    let key = format!("wipe-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
    let until = |stage: &str| ProvisionRequest {
        key: key.clone(),
        ..install::request(call, machine, &json!({"until": stage}))
    };
    install::order(call, until("script")).await?;
    if call.existing_machine(machine).await?.operation.is_some_and(|live| live.install) {
        install::order(call, until("install")).await?;
    }
    Ok(())
}

/// The server finishes the erase of a destroy that was interrupted, but not the install after it.
async fn warn_if_empty(call: &Call, state: &Value) -> Result<()> {
    let Some(name) = state["machine"].as_str().filter(|_| state["wipe"].is_true()) else {
        return Ok(());
    };
    let status = call.machine(name).await?.filter(|it| it.allocation.is_none());
    if status.is_some_and(|it| !it.unprovisioned.is_empty()) {
        call.warn(format!(
            "{name} is released, and has no new system yet; once `rackboot machine show {name}` says that it was erased, run `rackboot machine provision {name}`"
        ));
    }
    Ok(())
}

#[tonic::async_trait]
impl Resource for Allocation {
    fn fields(&self) -> Vec<Field> {
        vec![
            Required
                .field("owner", Text, "Unique to this allocation: an owner has one machine.")
                .identifying(),
            Required.field("selector", Map, "Labels that the machine must have."),
            Optional.field(
                "wipe",
                Flag,
                "Destroying it also erases the machine, which frees it, and provisions it.",
            ),
            Optional.field("skip_hooks", Flag, "Destroying it runs no delete hook."),
            release::force_field(),
            on_replace_field(),
            Fixed.field("machine", Text, "The machine's name."),
        ]
    }

    fn replaces(&self, before: &Value, after: &Value) -> Result<Vec<&'static str>> {
        ensure!(
            !after["owner"].is_unknown(),
            "its owner is not known until apply, so {} would be released even if the owner stayed the same; first apply what the owner depends on, with -target",
            before["machine"].text()
        );
        Ok(schema::identifying(&self.fields(), before, after))
    }

    async fn object(&self, _: &Call, value: &Value) -> Result<Option<String>> {
        Ok(value["owner"].as_str().map(object))
    }

    /// An owner who has a machine gets it again, and the blocks that follow must plan for that one.
    async fn plan_put(&self, call: &Call, before: &Value, after: &mut Value) -> Result<()> {
        if before.is_null() && after["owner"].is_string() {
            let held = find(call, after).await?;
            call.ledger().set(Fact::Allocated, &after["owner"].text(), held.is_none());
            after["machine"] = held.map_or_else(unknown, |status| status.name().into());
        }
        let is_claim = ["owner", "selector"].iter().any(|it| before[it] != after[it]);
        if is_claim && after["owner"].is_known() && after["selector"].is_known() {
            let (owner, selector) = (after["owner"].text(), after["selector"].labels());
            let edit = Edit::ClaimAllocation(ClaimAllocationRequest { owner, selector });
            let request = TryEditRequest { edit: Some(edit), others: Vec::new() };
            let obstacle = call.plans().try_edit(request).await?.into_inner().obstacle;
            if !obstacle.is_empty() {
                call.explain(
                    format!("As things are now, {} would get no machine", after["owner"]),
                    format!("Unless this apply changes that first, it fails: {obstacle}"),
                );
            }
        }
        Ok(())
    }

    async fn plan_delete(&self, call: &Call, state: &Value) -> Result<bool> {
        let Some(status) = find(call, state).await? else { return Ok(false) };
        release::plan(call, &status, release_request(call, status.name(), state)).await
    }

    fn on_replace(&self, state: &Value) -> Value {
        match &state["wipe"] {
            open if open.is_unknown() => unknown(),
            Value::Bool(true) => {
                "a replace stops the machine, revokes its key, and wipes its disks".into()
            }
            _ => "a replace stops the machine, and revokes its key".into(),
        }
    }

    fn patience(&self) -> Duration {
        SLOW
    }

    fn slack(&self) -> Duration {
        QUICK
    }

    fn is_edited(&self, _: &Value, _: &Value) -> bool {
        false
    }

    fn id(&self, object: &Value) -> Value {
        object["owner"].clone()
    }

    fn import(&self, id: &str) -> Result<Value> {
        Ok(json!({"owner": id}))
    }

    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        let found = find(call, state).await?;
        if found.is_none() {
            warn_if_empty(call, state).await?;
        }
        Ok(found.map(|status| {
            let expected = json!({"selector": state["selector"].labels()});
            let found = json!({"selector": status.allocation.as_ref().map(|it| &it.selector)});
            with(&drift(state, &expected, &found), json!({"machine": status.name()}))
        }))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        let (owner, selector) = (after["owner"].text(), after["selector"].labels());
        let status = match before.is_null() {
            true => None,
            false => {
                let held = find(call, after).await?.filter(|it| before["machine"] == it.name());
                ensure!(
                    held.is_some(),
                    "{owner:?} no longer has {}; plan again",
                    before["machine"]
                );
                held.filter(|_| before["selector"] == after["selector"])
            }
        };
        let status = match status {
            Some(status) => status,
            None => call
                .allocations()
                .claim_allocation(ClaimAllocationRequest { owner, selector })
                .await?
                .into_inner(),
        };
        Ok(json!({"machine": status.name()}))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        let Some(status) = find(call, state).await? else { return Ok(()) };
        let name = status.name();
        let released =
            success(call.fleet().release(release_request(call, name, state)).await?).await;
        if released.is_err() && find(call, state).await?.is_none() {
            call.warn(format!("{name} is released, and goes to nobody until `rackboot machine erase {name}` has succeeded"));
        }
        released?;
        if state["wipe"].is_true() {
            reinstall(call, name).await.map_err(|error| {
                anyhow!("{name} is released and erased, but has no system: {}; run `rackboot machine provision {name}`", describe(&error))
            })?;
        }
        Ok(())
    }
}
