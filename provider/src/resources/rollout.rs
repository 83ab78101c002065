//! `rackboot_rollout`.
//!
//! Only a change of its triggers starts one. So creating, renaming or losing the block wipes nothing.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{announce, common::owner_field, install::hash, release};
use crate::{
    api::{
        Call,
        v1::{
            self, ListRolloutsRequest, ResumeRolloutRequest, RolloutRef, StartRolloutRequest,
            Targets,
        },
    },
    resource::{QUICK, Resource},
    schema::{self, Field, Kind::*, Role::*},
    value::{Read, unknown},
};

pub struct Rollout;

const PATIENCE: Duration = Duration::from_secs(12 * 3600);

fn is_triggered(before: &Value, after: &Value) -> bool {
    let is_same =
        after["triggers"].is_known() && before["triggers"].labels() == after["triggers"].labels();
    !before.is_null() && !is_same
}

/// How the key of each of a block's rollouts starts.
fn prefix(state: &Value) -> String {
    format!("terraform-{}-", state["series"].text())
}

/// An apply that is run again has the same key, and takes up the same rollout.
fn request(before: &Value, after: &Value) -> StartRolloutRequest {
    let change = json!([before["rollout"], after["triggers"].labels(), after["machines"]]);
    StartRolloutRequest {
        targets: Some(Targets { names: after["machines"].texts(), ..Targets::default() }),
        only_changed: after["only_changed"].is_true(),
        max_unavailable: after["max_unavailable"].count(),
        max_failures: after["max_failures"].count(),
        until: after["until"].text(),
        timeout_seconds: after["machine_timeout_seconds"].count(),
        key: prefix(before) + &hash(&change)[..16],
        owner: after["owner"].text(),
        force: after["force"].is_true(),
        ..StartRolloutRequest::default()
    }
}

fn reference(rollout: &v1::Rollout) -> RolloutRef {
    RolloutRef { id: rollout.id.clone(), key: String::new() }
}

/// The block's rollouts that are running or paused.
async fn live(call: &Call, state: &Value) -> Result<Vec<v1::Rollout>> {
    let all =
        call.rollouts().list_rollouts(ListRolloutsRequest { live: true, limit: u32::MAX }).await?;
    Ok(all
        .into_inner()
        .rollouts
        .into_iter()
        .filter(|it| it.key.starts_with(&prefix(state)))
        .collect())
}

#[tonic::async_trait]
impl Resource for Rollout {
    fn fields(&self) -> Vec<Field> {
        vec![
            Required.field("machines", List, "Their names, in the order of their turns."),
            Required.field("triggers", Map, "A change here, and nothing else, starts a rollout."),
            Optional.field(
                "only_changed",
                Flag,
                "Leaves out those whose profile, templates and metadata are as installed.",
            ),
            Optional.field("max_unavailable", Count, "1 unless set."),
            Optional.field("max_failures", Number, "0 unless set."),
            Optional.field(
                "until",
                Choice(&["config", "install", "agent", "ready"]),
                "ready unless set.",
            ),
            Optional.field("machine_timeout_seconds", Count, "An hour unless set."),
            owner_field(),
            release::force_field(),
            Fixed.field("series", Text, "Tells this block's rollouts from others."),
            Fixed.field("rollout", Text, "The id of the last one that succeeded."),
        ]
    }

    /// It stands for nothing that another block could have too.
    async fn object(&self, _: &Call, _: &Value) -> Result<Option<String>> {
        Ok(None)
    }

    async fn plan_put(&self, call: &Call, before: &Value, after: &mut Value) -> Result<()> {
        if !is_triggered(before, after) {
            return Ok(());
        }
        ensure!(
            after["machines"].is_known(),
            "its machines are not known until apply, so the plan cannot say which disks it would wipe; first apply what they depend on, with -target"
        );
        let mut proposed = Vec::new();
        if schema::is_known(&self.fields(), after) {
            // The same apply may change the others' profile, and may declare more of them.
            let request = StartRolloutRequest {
                dry_run: true,
                only_changed: false,
                ..request(before, after)
            };
            match call.rollouts().start_rollout(request).await {
                Ok(reply) => proposed = reply.into_inner().rollout.unwrap_or_default().machines,
                Err(status) => call.warn(format!(
                    "As things are now, the server would refuse the rollout: {}",
                    status.message()
                )),
            }
        }
        for machine in proposed.iter().filter(|it| it.state != "done") {
            call.explain(
                announce::may_wipe(&machine.machine),
                format!("As things are now: {}.", machine.detail),
            );
        }
        if proposed.is_empty() {
            after["machines"].texts().iter().for_each(|name| call.warn(announce::may_wipe(name)));
        }
        after["rollout"] = unknown();
        Ok(())
    }

    async fn plan_delete(&self, _: &Call, _: &Value) -> Result<bool> {
        Ok(false)
    }

    fn id(&self, _: &Value) -> Value {
        "rollout".into()
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }

    fn slack(&self) -> Duration {
        QUICK
    }

    fn import(&self, _: &str) -> Result<Value> {
        bail!("it needs no import, since creating it starts nothing")
    }

    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        for v1::Rollout { id, state, .. } in live(call, state).await? {
            call.warn(format!(
                "The rollout {id}, which an earlier apply started, is {state} and may still reinstall machines; to end it, run `rackboot rollout abort {id}`"
            ));
        }
        Ok(Some(state.clone()))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        if before.is_null() {
            let now = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().to_string();
            return Ok(json!({"series": hash(&json!([now, after["machines"]]))[..12]}));
        }
        if !is_triggered(before, after) {
            return Ok(json!({"rollout": before["rollout"]}));
        }
        let request = request(before, after);
        for earlier in live(call, before).await?.iter().filter(|it| it.key != request.key) {
            call.rollouts().abort_rollout(reference(earlier)).await?;
        }
        let started = call.rollouts().start_rollout(request).await?.into_inner();
        let mut rollout = started.rollout.unwrap_or_default();
        if started.existed && rollout.state == "paused" {
            let request = ResumeRolloutRequest { rollout: Some(reference(&rollout)), retry: true };
            call.rollouts().resume_rollout(request).await?;
        }
        let mut changes = call.rollouts().watch_rollout(reference(&rollout)).await?.into_inner();
        while let Some(changed) = changes.message().await? {
            rollout = changed;
        }
        let v1::Rollout { id, state, reason, .. } = &rollout;
        let next = if state == "paused" {
            "Apply again to resume it"
        } else {
            "To start another, change the triggers"
        };
        ensure!(state == "succeeded", "the state of rollout {id} is {state}: {reason}. {next}");
        Ok(json!({"rollout": id}))
    }

    async fn delete(&self, _: &Call, _: &Value) -> Result<()> {
        Ok(())
    }
}
