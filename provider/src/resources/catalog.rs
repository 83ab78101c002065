//! The files of the server's data directory.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tonic::Code;

use crate::{
    api::{
        Call, Withheld, found,
        v1::{DeleteEntryRequest, GetEntryRequest, GetEntryResponse, PutEntryRequest},
    },
    schema::{Field, Kind::Map, Role::Optional},
    value::Read,
};

pub fn disk_field() -> Field {
    Optional.field("disk", Map, "Selects the disk to install on, as by serial.")
}

/// As a group's or a profile's file has it. Terraform's maps hold only text.
pub fn disk_selector(attribute: &Value) -> Value {
    let typed = |(key, text): (String, String)| match text.parse::<bool>() {
        Ok(flag) if key == "rotational" => (key, Value::from(flag)),
        _ => (key, text.into()),
    };
    attribute.labels().into_iter().map(typed).collect()
}

pub fn disk_attribute(selector: &Value) -> Value {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    match selector {
        Value::String(path) => json!({"path": path}),
        _ => selector.as_object().into_iter().flatten().map(|(key, it)| (key, text(it))).collect(),
    }
}

pub async fn get(call: &Call, kind: &str, name: &str) -> Result<Option<GetEntryResponse>> {
    match call.catalog().get_entry(GetEntryRequest { kind: kind.into(), name: name.into() }).await {
        Ok(entry) if entry.get_ref().withheld => bail!(Withheld),
        // A template is read after its profile, so the certificate itself is good.
        Err(status)
            if status.code() == Code::PermissionDenied
                && !["groups", "profiles"].contains(&kind) =>
        {
            bail!(Withheld)
        }
        reply => found(reply),
    }
}

/// A group or a profile. One whose file does not load is empty, so that a plan puts it right.
pub async fn document(call: &Call, kind: &str, name: &str) -> Result<Option<Value>> {
    let entry = get(call, kind, name).await?;
    Ok(entry.map(|it| serde_json::from_str(&it.json).unwrap_or_else(|_| json!({}))))
}

pub fn entry(kind: &str, name: &str, contents: String) -> PutEntryRequest {
    PutEntryRequest { kind: kind.into(), name: name.into(), contents: contents.into(), yaml: false }
}

pub async fn put(call: &Call, entry: PutEntryRequest) -> Result<()> {
    let faults = call.catalog().put_entry(entry).await?.into_inner().faults;
    faults.into_iter().for_each(|fault| call.warn(fault.message));
    Ok(())
}

pub async fn delete(call: &Call, kind: &str, name: &str) -> Result<()> {
    call.catalog()
        .delete_entry(DeleteEntryRequest { kind: kind.into(), name: name.into() })
        .await?;
    Ok(())
}
