//! `rackboot_power`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{machine_field, owner_field};
use crate::{
    api::{Call, result, success, target, v1::PowerRequest},
    resource::{Resource, SLOW},
    schema::{Field, Kind::*, Role::*},
    value::{Read, with},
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
    let grace = power["grace_seconds"].as_u64().and_then(|it| it.try_into().ok());
    let request = PowerRequest { timeout_seconds: grace.unwrap_or(0), ..request(power, "soft") };
    let stopped = success(call.fleet().power(request).await?).await?;
    if stopped.unclean {
        call.warn(format!("{} did not stop cleanly: {}", stopped.machine, stopped.detail));
    }
    Ok(())
}

#[tonic::async_trait]
impl Resource for Power {
    fn fields(&self) -> Vec<Field> {
        vec![
            machine_field().identifying(),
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
        ]
    }

    fn caution(&self, before: &Value, after: &Value) -> Result<Option<String>> {
        let is_stopped = before["state"] == "on" && before["on_destroy"] != "keep";
        Ok((is_stopped && after["machine"].is_unknown()).then(|| {
            format!(
                "Its machine is not known until apply, so {} is stopped even if it stays the same",
                before["machine"].text()
            )
        }))
    }

    fn patience(&self) -> Duration {
        SLOW
    }

    /// For one more look at the agent, so that the error can say what is missing.
    fn slack(&self) -> Duration {
        Duration::from_secs(10)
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
        let status = result(call.fleet().power(request(state, "status")).await?).await?;
        if !status.ok {
            // One dead BMC must not stop the plan of a whole rack.
            call.warn(status.detail);
            return Ok(Some(state.clone()));
        }
        Ok(Some(with(state, json!({"state": status.power}))))
    }

    async fn put(&self, call: &Call, _: &Value, after: &Value) -> Result<Value> {
        call.must_hold(after).await?;
        if after["state"] == "on" {
            start(call, after).await?
        } else {
            stop(call, after).await?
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
