//! `rackboot_power`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    announce,
    common::{machine_field, on_replace_field, owner_field, present_name},
    release,
};
use crate::{
    api::{
        Call, success, target,
        v1::{PowerRequest, dry_run_request::Order},
    },
    ledger::Fact,
    resource::{Resource, SLOW},
    schema::{Field, Kind::*, Role::*},
    value::{Labels, Read, unknown, with},
};

pub struct Power;

fn request(power: &Value, action: &str) -> PowerRequest {
    PowerRequest {
        targets: target(&power["machine"].text()),
        action: action.into(),
        ..PowerRequest::default()
    }
}

async fn start(call: &Call, power: &Value) -> Result<()> {
    let deadline = Instant::now() + call.limit;
    if success(call.fleet().power(request(power, "status")).await?).await?.power != "on" {
        let boot_device = if power["boot"] == "firmware" { "" } else { "disk" }.into();
        success(call.fleet().power(PowerRequest { boot_device, ..request(power, "on") }).await?)
            .await?;
    }
    if power["wait_for_ready"].is_true() {
        until_ready(call, &power["machine"].text(), deadline).await?;
    }
    Ok(())
}

async fn until_ready(call: &Call, machine: &str, deadline: Instant) -> Result<()> {
    loop {
        let cause = match call.existing_machine(machine).await?.agent {
            Some(agent) if agent.ready => return Ok(()),
            Some(agent) if agent.online => "its start hooks have failed or are still running",
            Some(_) => "its agent is not online",
            None => "no agent has enrolled",
        };
        ensure!(
            Instant::now() < deadline,
            "{machine} is on, but not ready after {} s: {cause}; see `rackboot machine timeline {machine}`",
            call.seconds()
        );
        sleep(Duration::from_secs(1)).await;
    }
}

async fn stop(call: &Call, power: &Value) -> Result<()> {
    let timeout_seconds = power["grace_seconds"].count();
    let request = PowerRequest { timeout_seconds, ..request(power, "soft") };
    let stopped = success(call.fleet().power(request).await?).await?;
    if stopped.unclean {
        call.warn(format!("{} did not stop cleanly: {}", stopped.machine, stopped.detail));
    }
    Ok(())
}

/// Whether the block names another machine, and not the same one by another name.
async fn has_moved(call: &Call, before: &Value, after: &Value) -> Result<bool> {
    let [old, new] = [before, after].map(|it| present_name(call, "machine", &it["machine"]));
    Ok(!before.is_null() && old.await? != new.await?)
}

async fn may_install_itself(call: &Call, name: &str) -> Result<bool> {
    let (ledger, status) = (call.ledger(), call.planned_machine(name).await?);
    let Some(status) = status else {
        return Ok(
            ledger.has(Fact::MachineInstalls, name) || ledger.any(Fact::GroupInstalls).is_some()
        );
    };
    Ok((!status.in_service && ledger.any(Fact::GroupInstalls).is_some())
        || (status.operation.is_none()
            && announce::would_install(call, status.name(), Labels::new()).await?))
}

#[tonic::async_trait]
impl Resource for Power {
    fn fields(&self) -> Vec<Field> {
        vec![
            machine_field(),
            owner_field(),
            Required.field("state", Choice(&["on", "off"]), "on or off."),
            Optional.field(
                "boot",
                Choice(&["disk", "firmware"]),
                "firmware leaves the boot order alone.",
            ),
            Optional.field("wait_for_ready", Flag, "A start waits for the agent's start hooks."),
            Optional.field(
                "grace_seconds",
                Count,
                "From the end of the stop hooks to the forcing of the power.",
            ),
            Optional.field("on_destroy", Choice(&["off", "keep"]), "off unless set."),
            on_replace_field(),
        ]
    }

    async fn object(&self, call: &Call, value: &Value) -> Result<Option<String>> {
        let name = present_name(call, "machine", &value["machine"]).await?;
        Ok(name.map(|name| format!("the power of {name}")))
    }

    async fn plan_put(&self, call: &Call, before: &Value, after: &mut Value) -> Result<()> {
        let moved = has_moved(call, before, after).await?;
        if before["state"] != "off" || before["owner"] != after["owner"] || moved {
            self.blind_warning(after).into_iter().for_each(|warning| call.warn(warning));
        }
        if let Some(name) = after["machine"].as_str()
            && after["state"] != "off"
            && (before["state"] != "on" || moved)
            && may_install_itself(call, name).await?
        {
            call.warn(announce::installs_itself(name));
        }
        if moved && after["machine"].is_unknown() && before["on_destroy"] != "keep" {
            call.explain(announce::stops(&before["machine"].text()), announce::IF_MOVED.into());
        } else if moved {
            self.plan_delete(call, before).await?;
        }
        Ok(())
    }

    fn blind_warning(&self, after: &Value) -> Option<String> {
        (after["state"] != "on").then(|| announce::stops(announce::named(&after["machine"])))
    }

    async fn plan_delete(&self, call: &Call, state: &Value) -> Result<bool> {
        if state["on_destroy"] == "keep" || !call.holds(state).await? {
            return Ok(false);
        }
        let status = call.existing_machine(&state["machine"].text()).await?;
        match release::bmc_fault(call, &status).await? {
            Some(_) if status.is_released() => return Ok(false),
            Some(fault) => bail!(
                "{fault}. If {} is dead, set on_destroy = \"keep\" and apply that first",
                status.name()
            ),
            None => {}
        }
        let proposal = call.dry_run(Order::Power(request(state, "soft"))).await?;
        ensure!(proposal.ok, "{}", proposal.detail);
        call.explain(announce::stops(status.name()), format!("The server {}.", proposal.detail));
        Ok(true)
    }

    fn on_replace(&self, state: &Value) -> Value {
        match &state["on_destroy"] {
            open if open.is_unknown() => unknown(),
            kept if kept == "keep" => Value::Null,
            _ => "a replace stops the machine".into(),
        }
    }

    fn patience(&self) -> Duration {
        SLOW
    }

    /// For one more look at the agent, so that the error can say what is missing.
    fn slack(&self) -> Duration {
        Duration::from_secs(10)
    }

    fn is_edited(&self, _: &Value, _: &Value) -> bool {
        false
    }

    fn id(&self, object: &Value) -> Value {
        object["machine"].clone()
    }

    fn import(&self, id: &str) -> Result<Value> {
        Ok(json!({"machine": id}))
    }

    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        if !call.holds(state).await? {
            return Ok(None);
        }
        let status = call.power_status(&state["machine"].text()).await?;
        if !status.ok {
            // One dead BMC must not stop the plan of a whole rack.
            call.warn(status.detail);
            return Ok(Some(state.clone()));
        }
        Ok(Some(with(state, json!({"state": status.power}))))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        // A renamed machine's old name leads nowhere, and a dead one's settings can still be changed.
        let moved = has_moved(call, before, after).await?
            && call.machine(&before["machine"].text()).await?.is_some();
        let waits = after["state"] == "on"
            && after["wait_for_ready"].is_true()
            && !before["wait_for_ready"].is_true();
        if before["state"] == after["state"]
            && before["owner"] == after["owner"]
            && !moved
            && !waits
        {
            return Ok(json!({}));
        }
        call.must_hold(after).await?;
        // An order would take a range or a pattern for machines that the plan did not name.
        call.existing_machine(&after["machine"].text()).await?;
        if after["state"] == "on" {
            start(call, after).await?
        } else {
            stop(call, after).await?
        }
        if moved {
            self.delete(call, before).await?;
        }
        Ok(json!({}))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        if state["on_destroy"] != "keep" && call.holds(state).await? {
            stop(call, state).await?;
        }
        Ok(())
    }
}
