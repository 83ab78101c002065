//! `rackboot_group`.

use anyhow::{Context, Result, ensure};
use serde_json::{Map as Object, Value, json};

use super::{catalog, duties, name_field, refuse_other};
use crate::{
    api::Call,
    resource::Resource,
    schema::{Field, Kind::*, Role::*, drift},
    value::{Read, sparse, with},
};

pub struct Group;

fn metadata(group: &Value) -> Result<Object<String, Value>> {
    let mut all: Object<_, _> =
        serde_json::from_str(group["metadata_json"].as_str().unwrap_or("{}"))
            .context("metadata_json is not a JSON object; use jsonencode({...})")?;
    for (key, text) in group["metadata"].labels() {
        ensure!(
            !all.contains_key(&key),
            "{key:?} is in both metadata and metadata_json; remove one"
        );
        all.insert(key, text.into());
    }
    Ok(all)
}

fn document(group: &Value) -> Result<Value> {
    let options = json!({"auto_install": group["auto_install"], "agent": group["agent"]});
    let mut document = sparse(json!({
        "id": group["name"],
        "profile": group["profile"],
        "metadata": metadata(group)?,
        "rackboot": sparse(with(&options, duties::document(group))),
    }));
    // Even an empty one, or the server would take it for forgotten.
    document["selector"] = json!(group["selector"].labels());
    Ok(document)
}

fn attributes(document: &Value) -> Value {
    let metadata = document["metadata"].as_object().cloned().unwrap_or_default();
    let (texts, rest): (Object<_, _>, Object<_, _>) =
        metadata.into_iter().partition(|it| it.1.is_string());
    let options = &document["rackboot"];
    let own = json!({
        "profile": document["profile"],
        "selector": document["selector"],
        "metadata": texts,
        "metadata_json": (!rest.is_empty()).then(|| json!(rest).to_string()),
        "auto_install": options["auto_install"].is_true().then_some(true),
        "agent": options["agent"],
    });
    sparse(with(&own, duties::attributes(options)))
}

async fn find(call: &Call, group: &Value) -> Result<Option<Value>> {
    Ok(catalog::document(call, "groups", &group["name"].text()).await?.as_ref().map(attributes))
}

#[tonic::async_trait]
impl Resource for Group {
    fn fields(&self) -> Vec<Field> {
        let own = [
            name_field(),
            Required.field("profile", Text, "The name of the profile that its machines boot."),
            Optional.field(
                "selector",
                Map,
                "Labels that a machine must have. If unset, any machine.",
            ),
            Optional.field("metadata", Map, "Variables for templates."),
            Optional.field(
                "metadata_json",
                Text,
                "More variables, as a JSON object: lists, maps and numbers.",
            ),
            Optional.field("auto_install", Flag, "Installs a new machine with no provision."),
            Optional.field("agent", Flag, "Outranks the profile's."),
        ];
        own.into_iter().chain(duties::fields()).collect()
    }

    fn validate(&self, config: &Value) -> Result<()> {
        metadata(config).map(drop)
    }

    fn import(&self, id: &str) -> Result<Value> {
        Ok(json!({"name": id}))
    }

    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        let expected = attributes(&document(state)?);
        Ok(find(call, state).await?.map(|found| {
            let mut state = drift(state, &expected, &found);
            // The two share the keys between them, so they are kept or replaced together.
            let names = ["metadata", "metadata_json"];
            if names.iter().any(|name| expected[name] != found[name]) {
                names.iter().for_each(|name| state[name] = found[name].clone());
            }
            state
        }))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        let (name, document) = (&after["name"], document(after)?);
        if before.is_null() {
            refuse_other(name, find(call, after).await?, &attributes(&document))?;
        }
        catalog::put(call, catalog::entry("groups", &name.text(), format!("{document:#}\n")))
            .await?;
        Ok(json!({}))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        catalog::delete(call, "groups", &state["name"].text()).await
    }
}
