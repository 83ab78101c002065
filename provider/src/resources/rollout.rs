//! `rackboot_rollout`.
//!
//! Only a change of its triggers starts one. So creating, renaming or losing the block wipes nothing.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    announce,
    common::owner_field,
    install::{check_lock, hash},
    release,
};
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

/// How the key of each try at one change of triggers starts.
fn change(before: &Value, after: &Value) -> String {
    prefix(before) + &hash(&json!([before["rollout"], after["triggers"].labels()]))[..16]
}

fn request(after: &Value, names: Vec<String>) -> StartRolloutRequest {
    StartRolloutRequest {
        targets: Some(Targets { names, ..Targets::default() }),
        only_changed: after["only_changed"].is_true(),
        max_unavailable: after["max_unavailable"].count(),
        max_failures: after["max_failures"].count(),
        until: after["until"].text(),
        timeout_seconds: after["machine_timeout_seconds"].count(),
        owner: after["owner"].text(),
        force: after["force"].is_true(),
        ..StartRolloutRequest::default()
    }
}

fn is_live(rollout: &v1::Rollout) -> bool {
    ["running", "paused"].contains(&&*rollout.state)
}

fn reference(rollout: &v1::Rollout) -> RolloutRef {
    RolloutRef { id: rollout.id.clone(), key: String::new() }
}

/// The block's rollouts, oldest first.
async fn list(call: &Call, state: &Value, live: bool) -> Result<Vec<v1::Rollout>> {
    let all = call.rollouts().list_rollouts(ListRolloutsRequest { live, limit: u32::MAX }).await?;
    Ok(all
        .into_inner()
        .rollouts
        .into_iter()
        .filter(|it| it.key.starts_with(&prefix(state)))
        .collect())
}

/// Takes up the last try at this change. If that has ended, or had other settings, it starts one for the
/// machines that no try has finished. `None` means that none is left.
async fn start(call: &Call, before: &Value, after: &Value) -> Result<Option<v1::Rollout>> {
    let mut names = Vec::new();
    // The server would take a pattern, or no name at all, for machines that the plan did not name.
    for name in after["machines"].texts() {
        names.push(call.existing_machine(&name).await?.name().to_owned());
    }
    let (change, all) = (change(before, after), list(call, before, false).await?);
    let settings = hash(&format!("{:?}", request(after, names.clone())).into());
    let key = |number: usize| format!("{change}-{number}-{}", &settings[..8]);
    let tries = Vec::from_iter(all.iter().filter(|it| it.key.starts_with(&change)));
    if let Some(last) = tries.last().filter(|it| is_live(it) && it.key == key(tries.len())) {
        if last.state == "paused" {
            let request = ResumeRolloutRequest { rollout: Some(reference(last)), retry: true };
            call.rollouts().resume_rollout(request).await?;
        }
        return Ok(Some((*last).clone()));
    }
    for earlier in all.iter().filter(|it| is_live(it)) {
        call.rollouts().abort_rollout(reference(earlier)).await?;
    }
    for earlier in &tries {
        for member in call.rollouts().get_rollout(reference(earlier)).await?.into_inner().machines {
            let name = member.machine;
            ensure!(
                member.state != "running",
                "{name} is still being reinstalled by rollout {}; apply again when it is done",
                earlier.id
            );
            names.retain(|it| *it != name || member.state != "done");
        }
    }
    if names.is_empty() {
        return Ok(None);
    }
    let request = StartRolloutRequest { key: key(tries.len() + 1), ..request(after, names) };
    Ok(call.rollouts().start_rollout(request).await?.into_inner().rollout)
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
        let (names, mut proposed) = (after["machines"].texts(), Vec::new());
        if schema::is_known(&self.fields(), after) && !names.is_empty() {
            // The same apply may change the others' profile, and may declare more of them.
            let request = StartRolloutRequest {
                dry_run: true,
                only_changed: false,
                ..request(after, names.clone())
            };
            match call.rollouts().start_rollout(request).await {
                Ok(reply) => proposed = reply.into_inner().rollout.unwrap_or_default().machines,
                Err(status) => call.warn(format!(
                    "As things are now, the server would refuse the rollout: {}",
                    status.message()
                )),
            }
        }
        for name in &names {
            let member = proposed.iter().find(|it| it.machine == *name);
            let is_locked = member.is_some_and(|it| it.state == "refused")
                && call.existing_machine(name).await?.locked;
            if !after["only_changed"].is_true() {
                check_lock(call, name, is_locked)?;
            }
            let detail = member.map(|it| format!("As things are now: {}.", it.detail));
            call.explain(announce::may_wipe(name), detail.unwrap_or_default());
        }
        after["rollout"] = unknown();
        Ok(())
    }

    async fn plan_delete(&self, _: &Call, _: &Value) -> Result<bool> {
        Ok(false)
    }

    fn is_edited(&self, _: &Value, _: &Value) -> bool {
        false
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
        for v1::Rollout { id, state, .. } in list(call, state, true).await? {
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
        let Some(mut rollout) = start(call, before, after).await? else {
            // Another value than before, so that the next change is not taken for this one.
            return Ok(
                json!({"rollout": format!("none-{}", &hash(&change(before, after).into())[..12])}),
            );
        };
        let mut changes = call.rollouts().watch_rollout(reference(&rollout)).await?.into_inner();
        while let Some(changed) = changes.message().await? {
            rollout = changed;
        }
        let v1::Rollout { id, state, reason, .. } = &rollout;
        ensure!(
            state == "succeeded",
            "the state of rollout {id} is {state}: {reason}. Apply again to go on with the machines that are not done"
        );
        Ok(json!({"rollout": id}))
    }

    async fn delete(&self, _: &Call, _: &Value) -> Result<()> {
        Ok(())
    }
}
