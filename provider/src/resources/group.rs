//! `rackboot_group`.

use anyhow::{Context, Result, ensure};
use serde_json::{Map as Object, Value, json};

use super::{
    announce, catalog,
    common::{name_field, present_name, refuse_other},
    duties,
};
use crate::{
    api::{
        Call, found,
        v1::{
            ListEntriesRequest, OtherEdit, PutEntryRequest, RenameGroupRequest, Scope,
            try_edit_request::Edit,
        },
    },
    ledger::Fact,
    resource::Resource,
    schema::{self, Field, Kind::*, Role::*, drift},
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
    let options = json!({
        "auto_install": group["auto_install"],
        "agent": group["agent"],
        "disk": catalog::disk_selector(&group["disk"]),
        "dns_names": group["dns_names"].texts(),
    });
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
        "disk": catalog::disk_attribute(&options["disk"]),
        "dns_names": options["dns_names"],
    });
    sparse(with(&own, duties::attributes(options)))
}

async fn find(call: &Call, group: &Value) -> Result<Option<Value>> {
    Ok(catalog::document(call, "groups", &group["name"].text()).await?.as_ref().map(attributes))
}

fn entry(name: &str, document: &Value) -> PutEntryRequest {
    catalog::entry("groups", name, format!("{document:#}\n"))
}

/// What a group that takes another's place under a new name has in common with it.
fn machines_of(group: &Value) -> String {
    format!("the machines that have {}", json!(group["selector"].labels()))
}

async fn check_name(call: &Call, before: &Value, after: &Value) -> Result<()> {
    if before.is_null() {
        let expected = attributes(&document(after)?);
        return refuse_other(&after["name"], find(call, after).await?, &expected);
    }
    let is_taken = before["name"] != after["name"] && find(call, after).await?.is_some();
    ensure!(!is_taken, "the server has another group named {}; choose another name", after["name"]);
    Ok(())
}

/// A new group with the selector of one that has secrets is that one renamed, by a block that was
/// tainted or lost its state. The machines would fall to either.
async fn refuse_twin(call: &Call, group: &Value) -> Result<()> {
    if !announce::has_group_secrets(call).await? {
        return Ok(());
    }
    let request = ListEntriesRequest { kinds: vec!["groups".into()] };
    let all = call.catalog().list_entries(request).await?.into_inner().entries;
    let selector = group["selector"].labels();
    for twin in all.iter().filter(|it| it.selector == selector && group["name"] != it.name) {
        let scope = Scope { group: twin.name.clone(), machine: String::new() };
        ensure!(
            announce::secret_names(call, Some(scope)).await?.is_empty(),
            "group {:?} has the same selector, and its machines would lose its secrets. To rename it in place, untaint its block, add `moved` for one that you renamed, or import it. Otherwise destroy it first",
            twin.name
        );
    }
    Ok(())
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
            catalog::disk_field(),
            Optional.field(
                "dns_names",
                List,
                "Names in the server's DNS domain that list its machines.",
            ),
        ];
        own.into_iter().chain(duties::fields()).collect()
    }

    fn validate(&self, config: &Value) -> Result<()> {
        metadata(config).map(drop)
    }

    async fn object(&self, call: &Call, value: &Value) -> Result<Option<String>> {
        Ok(present_name(call, "group", &value["name"]).await?.map(|name| format!("group {name}")))
    }

    async fn plan_put(&self, call: &Call, before: &Value, after: &mut Value) -> Result<()> {
        let is_known = schema::is_known(&self.fields(), after);
        if is_known || (!before.is_null() && after["name"].is_known()) {
            check_name(call, before, after).await?;
        }
        let is_wider =
            ["auto_install", "selector", "profile"].iter().any(|it| before[it] != after[it]);
        if is_wider && (after["auto_install"].is_true() || after["auto_install"].is_unknown()) {
            call.ledger().set(Fact::GroupInstalls, &after["name"].text(), true);
            let machines = format!("each machine of group {} that is not installed", after["name"]);
            call.warn(announce::installs_itself(&machines));
        }
        let old = before["name"].as_str();
        if let Some((old, new)) = old.zip(after["name"].as_str()).filter(|(old, new)| old != new) {
            call.ledger().set_present_name("group", new, Some(old.into()));
        }
        let Some(name) = old.or(after["name"].as_str()).filter(|_| after["selector"].is_known())
        else {
            return announce::may_regroup(call, "machines").await;
        };
        if before.is_null() {
            call.ledger().need(machines_of(after))?;
            refuse_twin(call, after).await?;
        }
        let known = if is_known { &*after } else { &json!({"selector": after["selector"]}) };
        let (edit, labels) =
            (Edit::PutGroup(entry(name, &document(known)?)), after["selector"].labels());
        let is_new = before["selector"].labels() != labels || before.is_null();
        let regrouping =
            is_new.then(|| OtherEdit { name: name.into(), labels, ..OtherEdit::default() });
        announce::try_edit(call, edit, regrouping).await
    }

    async fn plan_delete(&self, call: &Call, state: &Value) -> Result<bool> {
        let name = state["name"].text();
        let scope = Scope { group: name.clone(), machine: String::new() };
        if !announce::secret_names(call, Some(scope)).await?.is_empty() {
            let refusal = format!(
                "this plan destroys group {name:?}, and creates another with its selector, so its machines would lose its secrets. If you renamed a block or a key, add `moved {{ from = OLD, to = NEW }}`, and the group is renamed in place. Otherwise destroy it first"
            );
            call.ledger().remove(machines_of(state), refusal)?;
        }
        let regrouping = OtherEdit { name: name.clone(), is_deleted: true, ..OtherEdit::default() };
        announce::try_edit(call, Edit::DeleteGroup(name), Some(regrouping)).await?;
        Ok(true)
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
        let new_name = after["name"].text();
        check_name(call, before, after).await?;
        if let Some(name) = before["name"].as_str().filter(|old| *old != new_name) {
            let request = RenameGroupRequest { name: name.into(), new_name: new_name.clone() };
            found(call.catalog().rename_group(request).await)?;
            call.ledger().set_new_name("group", name, &new_name);
        }
        call.ledger().set_present_name("group", &new_name, None);
        catalog::put(call, entry(&new_name, &document(after)?)).await?;
        Ok(json!({}))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        catalog::delete(call, "groups", &state["name"].text()).await
    }
}
