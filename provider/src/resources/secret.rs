//! `rackboot_secret`.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{name_field, owner_field};
use crate::{
    api::{
        Call,
        v1::{DeleteSecretRequest, ListSecretsRequest, PutSecretRequest, Scope},
    },
    resource::Resource,
    schema::{Field, Kind::*, Role::*},
    value::{Read, unknown, with},
};

pub struct Secret;

fn scope(secret: &Value) -> Option<Scope> {
    Some(Scope { machine: secret["machine"].text(), group: secret["group"].text() })
}

/// Whether its machine has gone to someone else, whose secret may have the same name.
async fn is_lost(call: &Call, secret: &Value) -> Result<bool> {
    Ok(!secret["owner"].is_null() && !call.holds(secret).await?)
}

#[tonic::async_trait]
impl Resource for Secret {
    fn fields(&self) -> Vec<Field> {
        vec![
            name_field(),
            Optional.field("machine", Text, "The machine that gets it.").identifying(),
            Optional.field("group", Text, "The group whose machines get it.").identifying(),
            owner_field(),
            Optional.field("value", Text, "Written to /run/rackboot/secrets/NAME.").sensitive(),
            Optional
                .field("value_base64", Text, "In place of value, for what is not text.")
                .sensitive(),
            Optional.field("restart", Text, "A systemd unit to restart when it changes."),
            Learnt.field("changed", Text, "When its value last changed."),
        ]
    }

    fn validate(&self, config: &Value) -> Result<()> {
        for [one, other] in [["machine", "group"], ["value", "value_base64"]] {
            let is_open = config[one].is_unknown() || config[other].is_unknown();
            ensure!(
                is_open || config[one].is_null() != config[other].is_null(),
                "set one of {one} and {other}"
            );
        }
        ensure!(
            !(config["owner"].is_string() && config["group"].is_string()),
            "only a machine has an owner; remove owner"
        );
        Ok(())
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
        if is_lost(call, state).await? {
            return Ok(None);
        }
        let all = call.secrets().list_secrets(ListSecretsRequest { scope: scope(state) }).await?;
        let found = all.into_inner().secrets.into_iter().find(|it| state["name"] == it.name);
        Ok(found.map(|it| {
            let mut fresh = json!({"changed": it.changed});
            if state["restart"].text() != it.restart {
                fresh["restart"] = Value::from(it.restart).or_null();
            }
            // No call returns a value, so its time is all that shows that another was put.
            if state["changed"] != it.changed {
                fresh = with(&fresh, json!({"value": null, "value_base64": null}));
            }
            with(state, fresh)
        }))
    }

    async fn put(&self, call: &Call, _: &Value, after: &Value) -> Result<Value> {
        call.must_hold(after).await?;
        let value = match after["value_base64"].as_str() {
            // The decoder's own message would quote the secret.
            Some(text) => STANDARD.decode(text).ok().context("value_base64 is not base64")?,
            None => after["value"].text().into(),
        };
        let (name, restart) = (after["name"].text(), Some(after["restart"].text()));

        let put = call
            .secrets()
            .put_secret(PutSecretRequest { scope: scope(after), name, value, restart })
            .await?;
        Ok(json!({"changed": put.into_inner().changed}))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        if !is_lost(call, state).await? {
            let request = DeleteSecretRequest { scope: scope(state), name: state["name"].text() };
            call.secrets().delete_secret(request).await?;
        }
        Ok(())
    }
}
