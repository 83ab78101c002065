//! `rackboot_provision`.
//!
//! The hash of `triggers` is the provision's key. The server does not begin a provision again for a
//! key that it has, so neither an interrupted apply nor a lost state file reinstalls a machine.

use std::time::Duration;

use anyhow::{Result, ensure};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{machine_field, owner_field};
use crate::{
    api::{
        Call, success, target,
        v1::{MachineStatus, ProvisionRequest, ReleaseRequest},
    },
    data::{fact_fields, facts},
    resource::{QUICK, Resource, SLOW},
    schema::{Field, Kind::*, Role::*},
    value::{Read, with},
};

pub struct Provision;

const STAGES: [&str; 11] = [
    "power", "dhcp", "loader", "script", "kernel", "initrd", "config", "token", "install", "agent",
    "ready",
];
/// sshd makes its keys while the agent starts. A machine with no sshd never has any.
const HOST_KEY_TIME: Duration = Duration::from_secs(30);

fn key(provision: &Value) -> String {
    let triggers = json!(provision["triggers"].labels()).to_string();
    hex::encode(digest(&SHA256, triggers.as_bytes()))
}

/// Returns whether it was begun now, and not by an earlier call with the same key.
pub async fn provision(
    call: &Call,
    machine: &str,
    key: &str,
    owner: &str,
    until: &str,
) -> Result<bool> {
    let request = ProvisionRequest {
        targets: target(machine),
        wait: true,
        until: until.into(),
        timeout_seconds: call.seconds(),
        key: key.into(),
        owner: owner.into(),
        ..ProvisionRequest::default()
    };
    Ok(success(call.fleet().provision(request).await?).await?.changed)
}

/// Either may be a name or a MAC.
async fn is_same(call: &Call, old: &str, new: &str) -> Result<bool> {
    let new = call.existing_machine(new).await?;
    Ok(call.machine(old).await?.is_some_and(|it| it.name() == new.name()))
}

/// A rename, or a list that shifts under `count`, looks just like a move.
fn unasked_move(before: &Value, after: &Value) -> String {
    let [old, new] = [before, after].map(|it| it["machine"].text());
    format!(
        "its machine would change from {old} to {new}; to install {new} and release {old}, change triggers too. If {old} was only renamed, remove this from the state and import it. If a list shifted under count, use for_each"
    )
}

async fn with_host_keys(call: &Call, machine: &str) -> Result<MachineStatus> {
    let deadline = Instant::now() + HOST_KEY_TIME;
    loop {
        let status = call.existing_machine(machine).await?;
        let has_keys = !facts(&status)["host_keys"].items().is_empty();
        if has_keys || status.agent.is_none() || Instant::now() > deadline {
            return Ok(status);
        }
        sleep(Duration::from_millis(500)).await;
    }
}

#[tonic::async_trait]
impl Resource for Provision {
    fn fields(&self) -> Vec<Field> {
        let own = [
            // Terraform would replace it for a name that is not known yet, and turns out the same.
            machine_field(),
            owner_field(),
            Optional.field("until", Choice(&STAGES), "The stage to wait for. config unless set."),
            Optional.field(
                "triggers",
                Map,
                "A change here, and nothing else, provisions it again.",
            ),
            Optional.field("on_destroy", Choice(&["release", "keep"]), "release unless set."),
            Learnt.field("key", Text, "The hash of the triggers. It is null after an import."),
        ];
        own.into_iter().chain(fact_fields()).collect()
    }

    fn caution(&self, before: &Value, after: &Value) -> Result<Option<String>> {
        let name = before["machine"].text();
        let changed = before["triggers"].clone().or_null() != after["triggers"].clone().or_null();
        // An import may have named it by its MAC, which only the server can tell.
        if before["key"].is_null() {
            return Ok(None);
        }
        if before["machine"] == after["machine"] {
            return Ok(changed.then(|| {
                format!("A change of triggers provisions {name} again, which may wipe its disk")
            }));
        }
        ensure!(changed || after["machine"].is_unknown(), unasked_move(before, after));
        Ok(changed.then(|| {
            format!("A change of triggers provisions {name}, or the machine that takes its place, which may wipe its disk")
        }))
    }

    fn patience(&self) -> Duration {
        SLOW
    }

    fn slack(&self) -> Duration {
        QUICK
    }

    fn id(&self, object: &Value) -> Value {
        object["machine"].clone()
    }

    fn import(&self, id: &str) -> Result<Value> {
        Ok(json!({"machine": id}))
    }

    /// Whatever has become of the machine, it stays in the state, since creating it would wipe a disk.
    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        let name = state["machine"].text();
        let status = call.machine(&name).await?;
        let trouble = match &status {
            None if state["status"].is_null() => return Ok(None),
            None => Some("is not on the server".into()),
            Some(machine) if machine.unprovisioned.is_empty() => None,
            Some(machine) => {
                Some(format!("{}, and its status is {:?}", machine.unprovisioned, machine.status))
            }
        };
        if let Some(trouble) = trouble {
            call.warn(format!("{name} {trouble}; to provision it again, change its triggers"));
        }
        Ok(Some(with(state, facts(&status.unwrap_or_default()))))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        let (machine, key) = (after["machine"].text(), key(after));
        let moved =
            !before.is_null() && !is_same(call, &before["machine"].text(), &machine).await?;
        // An imported machine is taken to be as its triggers say.
        let triggered = before["key"].as_str().is_some_and(|it| it != key);
        ensure!(triggered || !moved, unasked_move(before, after));
        let status = if before.is_null() || triggered {
            let [owner, until] = ["owner", "until"].map(|name| after[name].text());
            if !provision(call, &machine, &key, &owner, &until).await? {
                call.warn(format!("{machine} had begun a provision with these triggers, so it was not provisioned again"));
            }
            with_host_keys(call, &machine).await?
        } else {
            call.existing_machine(&machine).await?
        };
        // Last, so that the old one still runs if the new one fails.
        if moved {
            self.delete(call, before).await?;
        }
        Ok(with(&facts(&status), json!({"key": key})))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        let machine = state["machine"].text();
        let status = call.machine(&machine).await?;
        // An allocated machine is its allocation's to release.
        let is_ours = state["owner"].is_null() && status.is_some_and(|it| it.allocation.is_none());
        if state["on_destroy"] == "keep" || !is_ours {
            return Ok(());
        }
        // Each secret is a resource of its own, and may outlive this one.
        let request = ReleaseRequest {
            targets: target(&machine),
            power_on: true,
            keep_secrets: true,
            ..ReleaseRequest::default()
        };
        success(call.fleet().release(request).await?).await.map(drop)
    }
}
