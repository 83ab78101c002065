//! `rackboot_secret`.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{
    announce,
    common::{has_version, name_field, owner_field, present_name},
};
use crate::{
    api::{
        Call,
        v1::{DeleteSecretRequest, ListSecretsRequest, PutSecretRequest, Scope, SecretInfo},
    },
    resource::Resource,
    schema::{Field, Kind::*, Role::*},
    value::{Read, unknown, with},
};

pub struct Secret;

const VALUES: [&str; 3] = ["value", "value_base64", "value_wo"];

fn value(secret: &Value) -> Result<Vec<u8>> {
    match secret["value_base64"].as_str() {
        // The decoder's own message would quote the secret.
        Some(text) => STANDARD.decode(text).ok().context("value_base64 is not base64"),
        None => Ok((secret["value"].text() + &secret["value_wo"].text()).into()),
    }
}

/// The machine or the group that has it, in words.
async fn holder(call: &Call, secret: &Value) -> Result<Option<String>> {
    if secret["group"].is_null() {
        return present_name(call, "machine", &secret["machine"]).await;
    }
    let group = present_name(call, "group", &secret["group"]).await?;
    Ok(group.map(|group| format!("the machines of group {group:?}")))
}

fn scope(secret: &Value) -> Option<Scope> {
    Some(Scope { machine: secret["machine"].text(), group: secret["group"].text() })
}

/// Whether its machine has gone to someone else, whose secret may have the same name.
async fn is_lost(call: &Call, secret: &Value) -> Result<bool> {
    Ok(!secret["owner"].is_null() && !call.holds(secret).await?)
}

async fn find(call: &Call, secret: &Value) -> Result<Option<SecretInfo>> {
    if is_lost(call, secret).await? {
        return Ok(None);
    }
    let all = call.secrets().list_secrets(ListSecretsRequest { scope: scope(secret) }).await?;
    Ok(all.into_inner().secrets.into_iter().find(|it| secret["name"] == it.name))
}

#[tonic::async_trait]
impl Resource for Secret {
    fn fields(&self) -> Vec<Field> {
        vec![
            name_field().identifying(),
            Optional.field("machine", Text, "The machine that gets it."),
            Optional.field("group", Text, "The group whose machines get it."),
            owner_field(),
            Optional.field("value", Text, "Written to /run/rackboot/secrets/NAME.").sensitive(),
            Optional
                .field("value_base64", Text, "In place of value, for what is not text.")
                .sensitive(),
            Optional
                .field("value_wo", Text, "In place of value, and in no plan or state.")
                .write_only(),
            Optional.field("value_wo_version", Number, "A change here stores value_wo."),
            Optional.field("restart", Text, "A systemd unit to restart when it changes."),
            Learnt.field("changed", Text, "When its value last changed."),
        ]
    }

    fn validate(&self, config: &Value) -> Result<()> {
        for names in [&["machine", "group"][..], &VALUES] {
            let is_open = names.iter().any(|name| config[name].is_unknown());
            let count = names.iter().filter(|name| !config[name].is_null()).count();
            ensure!(is_open || count == 1, "set one of {}", names.join(", "));
        }
        has_version(config, "value_wo")?;
        if VALUES.iter().all(|name| config[name].is_known()) {
            ensure!(!value(config)?.is_empty(), "its value is empty; give it one");
        }
        ensure!(
            !(config["owner"].is_string() && config["group"].is_string()),
            "only a machine has an owner; remove owner"
        );
        Ok(())
    }

    async fn object(&self, call: &Call, value: &Value) -> Result<Option<String>> {
        let known = holder(call, value).await?.zip(value["name"].as_str());
        Ok(known.map(|(holder, name)| format!("the secret {name:?} of {holder}")))
    }

    async fn plan_put(&self, call: &Call, before: &Value, after: &mut Value) -> Result<()> {
        if !before.is_null() && holder(call, before).await? != holder(call, after).await? {
            self.plan_delete(call, before).await?;
        }
        let is_known = ["name", "machine", "group", "owner"].iter().all(|it| after[it].is_known());
        if before.is_null() && is_known && find(call, after).await?.is_some() {
            let object = self.object(call, after).await?.unwrap_or_default();
            call.warn(format!(
                "The server has {object} already, and this plan stores its own value there"
            ));
        }
        Ok(())
    }

    async fn plan_delete(&self, call: &Call, state: &Value) -> Result<bool> {
        let is_there = find(call, state).await?.is_some();
        if let Some(holder) = holder(call, state).await?.filter(|_| is_there) {
            call.warn(announce::takes_secret(&state["name"].text(), &holder));
        }
        Ok(is_there)
    }

    fn after_renames(&self, call: &Call, state: &Value) -> Value {
        let kind = if state["group"].is_null() { "machine" } else { "group" };
        let new = call.ledger().new_name(kind, &state[kind].text());
        new.map_or_else(|| state.clone(), |new| with(state, json!({kind: new})))
    }

    fn is_edited(&self, _: &Value, _: &Value) -> bool {
        false
    }

    fn id(&self, object: &Value) -> Value {
        if ["machine", "group", "name"].iter().any(|it| object[it].is_unknown()) {
            return unknown();
        }
        let scope = if object["group"].is_null() { "machine" } else { "group" };
        format!("{scope}/{}/{}", object[scope].text(), object["name"].text()).into()
    }

    fn import(&self, id: &str) -> Result<Value> {
        match id.split('/').collect::<Vec<_>>()[..] {
            [scope @ ("machine" | "group"), holder, name] => {
                Ok(json!({scope: holder, "name": name}))
            }
            _ => bail!("write the id as machine/MACHINE/NAME or group/GROUP/NAME"),
        }
    }

    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        Ok(find(call, state).await?.map(|it| {
            let mut fresh = json!({"changed": it.changed});
            if state["restart"].text() != it.restart {
                fresh["restart"] = Value::from(it.restart).or_null();
            }
            // No call returns a value, so its time is all that shows that another was put.
            if state["changed"] != it.changed {
                fresh = with(
                    &fresh,
                    json!({"value": null, "value_base64": null, "value_wo_version": null}),
                );
            }
            with(state, fresh)
        }))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        call.must_hold(after).await?;
        let (name, restart) = (after["name"].text(), after["restart"].text());
        // A write-only value may be new at every apply, and only its version says that it is meant to be.
        let is_same =
            !after["value_wo"].is_null() && before["value_wo_version"] == after["value_wo_version"];
        let kept = if is_same { find(call, after).await? } else { None };
        let stored =
            match kept.filter(|it| before["changed"] == it.changed && it.restart == restart) {
                Some(kept) => kept,
                None => {
                    let (scope, value, restart) = (scope(after), value(after)?, Some(restart));
                    call.secrets()
                        .put_secret(PutSecretRequest { scope, name, value, restart })
                        .await?
                        .into_inner()
                }
            };
        // After a rename, the old name has nothing.
        if !before.is_null() && holder(call, before).await? != holder(call, after).await? {
            self.delete(call, before).await?;
        }
        Ok(json!({"changed": stored.changed}))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        if !is_lost(call, state).await? {
            let request = DeleteSecretRequest { scope: scope(state), name: state["name"].text() };
            call.secrets().delete_secret(request).await?;
        }
        Ok(())
    }
}
