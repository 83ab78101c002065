//! `rackboot_allocation`.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};

use super::provision::provision;
use crate::{
    api::{
        Call, describe, found, success, target,
        v1::{
            ClaimAllocationRequest, EraseRequest, GetAllocationRequest, MachineStatus,
            ProvisionRequest, ReleaseRequest,
        },
    },
    resource::{QUICK, Resource, SLOW},
    schema::{Field, Kind::*, Role::*, drift},
    value::{Read, with},
};

pub struct Allocation;

async fn find(call: &Call, allocation: &Value) -> Result<Option<MachineStatus>> {
    let request = GetAllocationRequest { owner: allocation["owner"].text() };
    found(call.allocations().get_allocation(request).await)
}

/// Erases every fixed disk of a released machine, which frees it.
async fn erase(call: &Call, machine: &str) -> Result<()> {
    let (targets, timeout_seconds) = (target(machine), call.seconds());
    let start = ProvisionRequest { targets, wait: true, timeout_seconds, ..Default::default() };
    let request = EraseRequest { start: Some(start), ..EraseRequest::default() };
    success(call.fleet().erase(request).await?).await.map(drop)
}

/// Gives an erased machine its system again.
async fn reinstall(call: &Call, machine: &str) -> Result<()> {
    let key = format!("wipe-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
    provision(call, machine, &key, "", "script").await?;
    if call.existing_machine(machine).await?.operation.is_some_and(|live| live.install) {
        provision(call, machine, &key, "", "install").await?;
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
            Fixed.field("machine", Text, "The machine's name."),
        ]
    }

    fn caution(&self, before: &Value, after: &Value) -> Result<Option<String>> {
        ensure!(
            !after["owner"].is_unknown(),
            "its owner is not known until apply, so {} would be released even if the owner stayed the same; first apply what the owner depends on, with -target",
            before["machine"].text()
        );
        Ok(None)
    }

    fn patience(&self) -> Duration {
        SLOW
    }

    fn slack(&self) -> Duration {
        QUICK
    }

    fn id(&self, object: &Value) -> Value {
        object["owner"].clone()
    }

    fn import(&self, id: &str) -> Result<Value> {
        Ok(json!({"owner": id}))
    }

    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        Ok(find(call, state).await?.map(|status| {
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
        let request = ReleaseRequest {
            targets: target(status.name()),
            power_on: true,
            skip_hooks: state["skip_hooks"].is_true(),
            owner: state["owner"].text(),
            ..ReleaseRequest::default()
        };
        success(call.fleet().release(request).await?).await?;
        if state["wipe"].is_true() {
            let name = status.name();
            erase(call, name).await.map_err(|error| {
                anyhow!("{name} is released but not wiped: {}. Another destroy will not wipe it; run `rackboot machine erase {name}`", describe(&error))
            })?;
            reinstall(call, name).await.map_err(|error| {
                anyhow!("{name} is released and erased, but has no system: {}; run `rackboot machine provision {name}`", describe(&error))
            })?;
        }
        Ok(())
    }
}
