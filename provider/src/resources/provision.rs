//! `rackboot_provision`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    announce,
    common::{machine_field, on_replace_field, owner_field, present_name},
    install::{self, Course, key},
    release,
};
use crate::{
    api::{
        Call, success, target,
        v1::{MachineStatus, ProvisionRequest, ReleaseRequest, dry_run_request::Order},
    },
    data::{fact_fields, facts},
    generations,
    resource::{QUICK, Resource, SLOW},
    schema::{Field, Kind::*, Role::*},
    turns::{self, Turn},
    value::{Read, unknown, with},
};

pub struct Provision;

const STAGES: [&str; 11] = [
    "power", "dhcp", "loader", "script", "kernel", "initrd", "config", "token", "install", "agent",
    "ready",
];
/// sshd makes its keys while the agent starts. A machine with no sshd never has any.
const HOST_KEY_TIME: Duration = Duration::from_secs(30);

pub fn object(machine: &str) -> String {
    format!("the provision of {machine}")
}

/// What a machine that goes on running must not lose.
pub fn key_of(machine: &str) -> String {
    format!("the key of {machine}")
}

/// The hardware that was provisioned, whatever it is called now, unless it is no longer declared.
async fn own_machine(call: &Call, state: &Value) -> Result<Option<MachineStatus>> {
    let named = call.machine(&state["machine"].text()).await?;
    match state["machine_id"].as_str() {
        Some(id) if named.as_ref().is_none_or(|it| it.id != id) => {
            Ok(call.machine_with_id(id).await?.filter(|it| it.declared))
        }
        _ => Ok(named),
    }
}

/// Whether the block names another machine, and not the same one by another name.
async fn has_moved(call: &Call, before: &Value, after: &Value) -> Result<bool> {
    if before["machine"] == after["machine"] {
        return Ok(false);
    }
    let new = call.planned_machine(&after["machine"].text()).await?;
    Ok(own_machine(call, before).await?.zip(new).is_none_or(|(old, new)| old.name() != new.name()))
}

/// An imported machine is taken to be as its triggers say.
fn is_triggered(before: &Value, after: &Value) -> bool {
    let is_same = |old: &str| after["triggers"].is_known() && old == key(after);
    before["key"].as_str().is_some_and(|old| !is_same(old))
}

/// A list that shifts under `count` looks just like a move.
fn unasked_move(before: &Value, after: &Value) -> String {
    let [old, new] = [before, after].map(|it| it["machine"].text());
    format!(
        "its machine would change from {old} to {new}; to install {new} and release {old}, change triggers too. If a list shifted under count, use for_each"
    )
}

fn is_kept(state: &Value) -> bool {
    state["on_destroy"] == "keep" || !state["owner"].is_null()
}

/// The machine that a destroy releases, and how. An allocated one is its allocation's to release.
async fn release_of(call: &Call, state: &Value) -> Result<Option<(MachineStatus, ReleaseRequest)>> {
    let own =
        own_machine(call, state).await?.filter(|it| it.allocation.is_none() && !is_kept(state));
    Ok(own.map(|status| {
        let request = ReleaseRequest {
            targets: target(status.name()),
            power_on: true,
            // Each secret is a resource of its own, and may outlive this one.
            keep_secrets: true,
            force: state["force"].is_true(),
            ..ReleaseRequest::default()
        };
        (status, request)
    }))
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

/// Returns whether a provision began.
async fn start(call: &Call, after: &Value, is_triggered: bool) -> Result<bool> {
    let status = call.existing_machine(&after["machine"].text()).await?;
    let name = status.name();
    let course = install::course(call, &status, after, is_triggered).await?;
    ensure!(
        after["provisioned"].is_unknown() || !matches!(course, Course::Provision(_)),
        "{name} has changed since the plan, which did not say that it would be provisioned; plan again"
    );
    let began = match course {
        Course::Leave => false,
        _ => install::order(call, install::request(call, name, after)).await?,
    };
    if !began {
        call.warn(format!("{name} has these triggers already, so it was not provisioned again"));
    }
    Ok(began)
}

fn trouble(
    state: &Value,
    named: Option<&MachineStatus>,
    own: Option<&MachineStatus>,
) -> Option<String> {
    let name = state["machine"].text();
    let words = match (own, named) {
        (None, None) => "is not on the server".into(),
        (None, Some(_)) => "is other hardware than was provisioned".into(),
        (Some(own), _) => match own.live_provision().filter(|live| state["key"] != live.key) {
            Some(live) => {
                return Some(format!(
                    "{name} has a provision under way that these triggers did not ask for, ordered by {}. It may still overwrite the disk; to call it off, run `rackboot machine cancel {name}`",
                    live.ordered_by
                ));
            }
            None if own.unprovisioned.is_empty() => return None,
            None => format!("{}, and its status is {:?}", own.unprovisioned, own.status),
        },
    };
    Some(format!("{name} {words}; to provision it again, change its triggers"))
}

fn id_of(status: &MachineStatus) -> Value {
    Value::from(&*status.id).or_null()
}

#[tonic::async_trait]
impl Resource for Provision {
    fn fields(&self) -> Vec<Field> {
        let own = [
            machine_field(),
            owner_field(),
            Optional.field("until", Choice(&STAGES), "The stage to wait for. config unless set."),
            Optional.field(
                "triggers",
                Map,
                "A change here, and nothing else, provisions it again.",
            ),
            Optional.field(
                "reinstall",
                Flag,
                "Creating it may wipe a system that has other triggers, or none.",
            ),
            Optional.field("on_destroy", Choice(&["release", "keep"]), "release unless set."),
            release::force_field(),
            on_replace_field(),
            Learnt.field("key", Text, "The hash of the triggers. It is null after an import."),
            Learnt.field("machine_id", Text, "The id of the hardware, which a rename keeps."),
            Fixed.field("provisioned", Flag, "False if it took over a machine as it was."),
        ];
        own.into_iter().chain(fact_fields()).collect()
    }

    async fn object(&self, call: &Call, value: &Value) -> Result<Option<String>> {
        Ok(present_name(call, "machine", &value["machine"]).await?.as_deref().map(object))
    }

    async fn plan_put(&self, call: &Call, before: &Value, after: &mut Value) -> Result<()> {
        let is_open = after["machine"].is_unknown() && !before.is_null();
        let moved = !before.is_null() && !is_open && has_moved(call, before, after).await?;
        let triggered = is_triggered(before, after);
        ensure!(triggered || !moved, unasked_move(before, after));
        if before.is_null() || triggered {
            let may_provision = install::plan(call, after, triggered && !moved).await?;
            after["provisioned"] = if may_provision { unknown() } else { false.into() };
        }
        if moved {
            self.plan_delete(call, before).await?;
        } else if triggered && is_open {
            let old = before["machine"].text();
            call.explain(
                announce::may_wipe(&old),
                "It does so if its machine stays the same.".into(),
            );
            for words in [announce::stops, announce::revokes].iter().filter(|_| !is_kept(before)) {
                call.explain(words(&old), announce::IF_MOVED.into());
            }
        }
        Ok(())
    }

    fn blind_warning(&self, after: &Value) -> Option<String> {
        Some(announce::may_wipe(announce::named(&after["machine"])))
    }

    async fn plan_delete(&self, call: &Call, state: &Value) -> Result<bool> {
        match release_of(call, state).await? {
            // After a rename, a later block has the same hardware under its new name.
            Some((status, _))
                if state["machine"] != status.name()
                    && generations::is_spared(call, &object(status.name())).await? =>
            {
                Ok(false)
            }
            Some((status, request)) => release::plan(call, &status, request).await,
            None if is_kept(state) => self.plan_stay(call, state).await.map(|()| false),
            None => Ok(false),
        }
    }

    async fn plan_stay(&self, call: &Call, value: &Value) -> Result<()> {
        let name = present_name(call, "machine", &value["machine"]).await?;
        name.map_or(Ok(()), |name| call.ledger().need(key_of(&name)))
    }

    fn on_replace(&self, state: &Value) -> Value {
        match state["on_destroy"].is_unknown() || state["owner"].is_unknown() {
            true => unknown(),
            false if is_kept(state) => Value::Null,
            false => "a replace stops the machine, revokes its key, and wipes its disk".into(),
        }
    }

    fn is_edited(&self, before: &Value, after: &Value) -> bool {
        is_triggered(before, after)
    }

    async fn plan_recreate(&self, call: &Call, after: &Value) -> Result<()> {
        let request = install::request(call, &after["machine"].text(), after);
        let request = ProvisionRequest { key: String::new(), ..request };
        let proposal = call.dry_run(Order::Provision(request)).await?;
        ensure!(proposal.ok, "{}", proposal.detail);
        Ok(())
    }

    async fn plan_takeover(&self, call: &Call, after: &mut Value) -> Result<()> {
        self.plan_put(call, &Value::Null, after).await?;
        ensure!(
            after["provisioned"] == false,
            "this replace would provision {}, which its plan cannot show; change its triggers instead",
            after["machine"].text()
        );
        Ok(())
    }

    async fn wait_for_turn(
        &self,
        call: &Call,
        before: &Value,
        after: &Value,
    ) -> Result<Option<Turn>> {
        if !after["provisioned"].is_unknown() {
            return Ok(None);
        }
        let status = call.existing_machine(&after["machine"].text()).await?;
        turns::take(call, &status, !before.is_null()).await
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
        let named = call.machine(&state["machine"].text()).await?;
        if named.is_none() && state["status"].is_null() {
            return Ok(None);
        }
        let own = own_machine(call, state).await?;
        trouble(state, named.as_ref(), own.as_ref()).into_iter().for_each(|it| call.warn(it));
        let id = own.as_ref().map_or_else(|| state["machine_id"].clone(), id_of);
        let facts = facts(&own.or(named).unwrap_or_default());
        Ok(Some(with(&with(state, facts), json!({"machine_id": id}))))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        let (machine, triggered) = (after["machine"].text(), is_triggered(before, after));
        let moved = !before.is_null() && has_moved(call, before, after).await?;
        ensure!(triggered || !moved, unasked_move(before, after));
        let (mut began, mut id) = (false, before["machine_id"].clone());
        let status = if before.is_null() || triggered {
            began = start(call, after, triggered && !moved).await?;
            id.take();
            with_host_keys(call, &machine).await?
        } else {
            call.existing_machine(&machine).await?
        };
        let id = if id.is_null() { id_of(&status) } else { id };
        if id == status.id {
            install::record(call, &status, after).await?;
        }
        // Last, so that the old one still runs if the new one fails.
        if moved {
            self.delete(call, before).await?;
        }
        let own = json!({"key": key(after), "machine_id": id, "provisioned": began});
        Ok(with(&facts(&status), own))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        let Some((status, request)) = release_of(call, state).await? else { return Ok(()) };
        success(call.fleet().release(request).await?).await?;
        install::forget_record(call, &status).await
    }
}
