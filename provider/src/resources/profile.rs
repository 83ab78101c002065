//! `rackboot_profile`.
//!
//! Each template is stored under a name that holds its hash. New ones are put beside the old, and
//! then one write of the profile switches them all, so no machine meets a gap or a mixture.

use anyhow::{Result, ensure};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::{
    catalog,
    common::{at_most_one, name_field, refuse_other},
    duties,
};
use crate::{
    api::{
        Call,
        v1::{ListEntriesRequest, PutEntryRequest, TryProfileRequest},
    },
    resource::Resource,
    schema::{self, Field, Kind::*, Role::*, drift},
    value::{Read, sparse, with},
};

pub struct Profile;

const KINDS: [&str; 3] = ["ignition", "cloud", "generic"];
const HASH_BYTES: usize = 6;
const HANDLEBARS: &str = ".hbs";

/// A template's place in a profile.
struct Slot {
    attribute: &'static str,
    description: &'static str,
    kind: &'static str,
    /// The key that names it.
    key: &'static str,
    /// It tells the server, and a later read, what the file holds.
    ending: &'static str,
}

const fn slot(
    attribute: &'static str,
    [kind, key, ending]: [&'static str; 3],
    description: &'static str,
) -> Slot {
    Slot { attribute, description, kind, key, ending }
}

const RAW: &str = ".ign";
/// Of those with one key, the first also takes a file whose ending fits none.
#[rustfmt::skip]
const SLOTS: [Slot; 9] = [
    slot("butane", ["ignition", "ignition_id", ".bu"], "A template of a Butane config."),
    slot("container_linux_config", ["ignition", "ignition_id", ".yaml.tmpl"], "As in matchbox."),
    slot("raw_ignition", ["ignition", "ignition_id", RAW], "An Ignition config, served as it is."),
    slot("disk_butane", ["ignition", "disk_ignition_id", ".disk.bu"], "For the installer to write to the disk."),
    slot("disk_raw_ignition", ["ignition", "disk_ignition_id", RAW], "The same, as Ignition."),
    slot("generic_config", ["generic", "generic_id", ".txt"], "A template of any text."),
    slot("user_data", ["cloud", "cloud_id", ".user-data"], "A template of cloud-init's user-data."),
    slot("vendor_data", ["cloud", "vendor_data_id", ".vendor-data"], "The same, of its vendor-data."),
    slot("network_config", ["cloud", "network_config_id", ".network"], "The same, of its network-config."),
];

impl Slot {
    fn is_matchboxs(&self) -> bool {
        ["ignition_id", "generic_id", "cloud_id"].contains(&self.key)
    }

    /// The file that a profile names here, if this is the slot for it.
    fn file(&self, document: &Value) -> Option<String> {
        let section = if self.is_matchboxs() { document } else { &document["rackboot"] };
        let name = section[self.key].as_str()?;
        let stem = name.trim_end_matches(HANDLEBARS).replace(".ignition", RAW);
        let mut rivals = SLOTS.iter().filter(|it| it.key == self.key);
        let best = rivals.clone().find(|it| stem.ends_with(it.ending)).or(rivals.next())?;
        (best.attribute == self.attribute).then(|| name.into())
    }
}

fn prefix(profile: &str) -> String {
    format!("terraform.{profile}.")
}

/// Whether this provider stored a template for this profile, and not for `PROFILE.other`.
fn is_own(profile: &str, template: &str) -> bool {
    let rest =
        template.strip_prefix(&prefix(profile)).and_then(|it| it.split_at_checked(2 * HASH_BYTES));
    rest.is_some_and(|(hash, ending)| {
        hex::decode(hash).is_ok()
            && SLOTS.iter().any(|it| it.ending == ending.trim_end_matches(HANDLEBARS))
    })
}

/// Text that is not JSON stays text, which the server refuses.
fn placeholders(profile: &Value) -> Value {
    let text = profile["placeholders_json"].as_str().unwrap_or("{}");
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

/// The profile's document, and its templates.
fn files(profile: &Value) -> (Value, Vec<PutEntryRequest>) {
    let boot = json!({"kernel": profile["kernel"], "initrd": profile["initrd"].texts(), "args": profile["args"].texts()});
    let mut document = json!({"id": profile["name"], "boot": sparse(boot)});
    let own =
        ["install", "max_attempts", "shim", "agent"].map(|name| (name, profile[name].clone()));
    let own = own.into_iter().chain([
        ("placeholders", placeholders(profile)),
        ("disk", catalog::disk_selector(&profile["disk"])),
        ("image", sparse(profile["image"].clone())),
    ]);
    let mut options = sparse(with(&Value::from_iter(own), duties::document(profile)));
    let mut templates = Vec::new();
    for slot @ Slot { attribute, kind, key, ending, .. } in &SLOTS {
        let text = profile[attribute].text();
        if text.is_empty() {
            continue;
        }
        let hash = hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..HASH_BYTES]);
        let engine =
            if profile["engine"] == "handlebars" && *ending != RAW { HANDLEBARS } else { "" };
        let name = format!("{}{hash}{ending}{engine}", prefix(&profile["name"].text()));
        templates.push(catalog::entry(kind, &name, text));
        (if slot.is_matchboxs() { &mut document } else { &mut options })[key] = name.into();
    }
    document["rackboot"] = options;
    (document, templates)
}

/// The server spells out the default.
fn image(mut source: Value) -> Value {
    if source["arch"] == "amd64" {
        source["arch"].take();
    }
    sparse(source)
}

fn attributes(document: &Value, templates: &[PutEntryRequest]) -> Value {
    let (boot, options) = (&document["boot"], &document["rackboot"]);
    let cmdline = boot["cmdline"].labels().into_iter();
    let cmdline = cmdline.map(|(key, it)| if it.is_empty() { key } else { format!("{key}={it}") });
    let mut all = json!({
        "kernel": boot["kernel"],
        "initrd": boot["initrd"],
        "args": Value::from_iter(boot["args"].texts().into_iter().chain(cmdline)),
        "install": (options["install"].is_true() && options["image"].is_null()).then_some(true),
        "image": image(options["image"].clone()),
        "disk": catalog::disk_attribute(&options["disk"]),
        "max_attempts": options["max_attempts"],
        "placeholders_json": options["placeholders"].clone().or_null().as_object().map(|map| json!(map).to_string()),
        "shim": options["shim"],
        "agent": options["agent"].is_true().then_some(true),
        "engine": templates.iter().any(|it| it.name.ends_with(HANDLEBARS)).then_some("handlebars"),
    });
    for slot in &SLOTS {
        let name = slot.file(document);
        let file =
            templates.iter().find(|it| it.kind == slot.kind && Some(&it.name) == name.as_ref());
        all[slot.attribute] = json!(file.map(|it| String::from_utf8_lossy(&it.contents)));
    }
    sparse(with(&all, duties::attributes(options)))
}

async fn find(call: &Call, name: &str) -> Result<Option<Value>> {
    let Some(document) = catalog::document(call, "profiles", name).await? else { return Ok(None) };
    let mut templates = Vec::new();
    for slot in &SLOTS {
        if let Some(name) = slot.file(&document)
            && let Some(file) = catalog::get(call, slot.kind, &name).await?
        {
            templates.push(PutEntryRequest {
                contents: file.contents,
                ..catalog::entry(slot.kind, &name, String::new())
            });
        }
    }
    Ok(Some(attributes(&document, &templates)))
}

/// Deletes the templates of a profile's earlier versions, and any that an interrupted apply left.
async fn sweep(call: &Call, profile: &str) -> Result<()> {
    let kinds = KINDS.into_iter().chain(["profiles"]).map(String::from).collect();
    let all = call.catalog().list_entries(ListEntriesRequest { kinds }).await?.into_inner().entries;
    for file in all.iter().filter(|it| it.kind != "profiles" && is_own(profile, &it.name)) {
        let path = format!("{}/{}", file.kind, file.name);
        if all.iter().all(|it| !it.templates.contains(&path)) {
            catalog::delete(call, &file.kind, &file.name).await?;
        }
    }
    Ok(())
}

fn entry(name: &str, document: &Value) -> PutEntryRequest {
    catalog::entry("profiles", name, format!("{document:#}\n"))
}

/// Has the server render each template, and returns its warnings.
async fn check(call: &Call, before: &Value, after: &Value) -> Result<Vec<String>> {
    let (name, (document, templates)) = (after["name"].text(), files(after));
    if before.is_null() {
        let expected = attributes(&document, &templates);
        refuse_other(&after["name"], find(call, &name).await?, &expected)?;
    }
    let contents = entry(&name, &document).contents;
    let trial = TryProfileRequest { name, contents, yaml: false, templates };
    let (mut errors, mut warnings) = (Vec::new(), Vec::new());
    for fault in call.catalog().try_profile(trial).await?.into_inner().faults {
        // The operator knows a template by its attribute.
        let message =
            SLOTS.iter().fold(fault.message, |message, slot| match slot.file(&document) {
                Some(file) => message.replace(&format!("{}/{file}", slot.kind), slot.attribute),
                None => message,
            });
        (if fault.severity == "error" { &mut errors } else { &mut warnings }).push(message);
    }
    ensure!(errors.is_empty(), "{}\n\nNothing was stored.", errors.join("\n"));
    Ok(warnings)
}

#[tonic::async_trait]
impl Resource for Profile {
    fn fields(&self) -> Vec<Field> {
        let image = vec![
            Required.field("path", Text, "Under the server's assets directory."),
            Required.field(
                "format",
                Choice(&["raw", "qcow2"]),
                "Of what is inside any compression.",
            ),
            Required.field("sha256", Text, "Of the file as it is."),
            Optional.field("arch", Choice(&["amd64", "arm64"]), "amd64 unless set."),
        ];
        let own = [
            name_field().identifying(),
            Optional.field("kernel", Text, "A URL, or a path under /assets."),
            Optional.field("initrd", List, "Each a URL or a path, after any options of iPXE's."),
            Optional.field("args", List, "The kernel's arguments."),
            Optional.field(
                "install",
                Flag,
                "It writes to disk, so it boots only when provisioned.",
            ),
            Optional.field("image", Block(image), ""),
            catalog::disk_field(),
            Optional.field("max_attempts", Count, "How often an install may start. 3 unless set."),
            Optional.field(
                "placeholders_json",
                Text,
                "A JSON object of the metadata that each group must set, with the example's values.",
            ),
            Optional.field("shim", Text, "The distribution's shim, for iPXE under Secure Boot."),
            Optional.field("agent", Flag, "Adds rackboot's agent to the machine."),
            Optional.field(
                "engine",
                Choice(&["go", "handlebars"]),
                "Of its templates. go unless set.",
            ),
        ];
        let templates = SLOTS.iter().map(|it| Optional.field(it.attribute, Text, it.description));
        own.into_iter().chain(templates).chain(duties::fields()).collect()
    }

    fn validate(&self, config: &Value) -> Result<()> {
        ensure!(
            placeholders(config).is_object(),
            "placeholders_json is not a JSON object; use jsonencode({{...}})"
        );
        at_most_one(config, &["butane", "container_linux_config", "raw_ignition"])?;
        at_most_one(config, &["disk_butane", "disk_raw_ignition"])
    }

    async fn object(&self, _: &Call, value: &Value) -> Result<Option<String>> {
        Ok(value["name"].as_str().map(|name| format!("profile {name}")))
    }

    async fn plan_put(&self, call: &Call, before: &Value, after: &mut Value) -> Result<()> {
        if !schema::is_known(&self.fields(), after) {
            return Ok(());
        }
        match check(call, before, after).await {
            // A plan may be made with a lesser role than its apply.
            Err(error)
                if error
                    .downcast_ref::<Status>()
                    .is_some_and(|it| it.code() == Code::PermissionDenied) =>
            {
                call.warn(format!("The templates of profile {} are not checked until the apply, since that takes an admin", after["name"]));
                Ok(())
            }
            checked => checked.map(drop),
        }
    }

    async fn plan_delete(&self, _: &Call, _: &Value) -> Result<bool> {
        Ok(true)
    }

    fn takes_away(&self) -> bool {
        false
    }

    fn import(&self, id: &str) -> Result<Value> {
        Ok(json!({"name": id}))
    }

    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        let (document, templates) = files(state);
        let found = find(call, &state["name"].text()).await?;
        Ok(found.map(|found| drift(state, &attributes(&document, &templates), &found)))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        let (name, (document, templates)) = (after["name"].text(), files(after));
        check(call, before, after).await?.into_iter().for_each(|warning| call.warn(warning));
        for file in templates.into_iter().chain([entry(&name, &document)]) {
            catalog::put(call, file).await?;
        }
        sweep(call, &name).await?;
        Ok(json!({}))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        let name = state["name"].text();
        catalog::delete(call, "profiles", &name).await?;
        sweep(call, &name).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_and_the_shim_are_stored_and_differ_only_when_they_change() {
        let spelt = r#"{ "mirror": "mirror.example.com", "keys": [], "disk": null }"#;
        let state = json!({"name": "a", "shim": "/assets/shim.efi", "placeholders_json": spelt});
        let (mut stored, _) = files(&state);
        let placeholders = json!({"disk": null, "keys": [], "mirror": "mirror.example.com"});
        let options = json!({"placeholders": placeholders, "shim": "/assets/shim.efi"});
        assert_eq!(stored["rackboot"], options);

        let expected = attributes(&stored, &[]);
        let imported = with(&expected, json!({"name": "a"}));
        assert_eq!(files(&imported).0, stored);
        assert_eq!(drift(&state, &expected, &attributes(&stored, &[])), state);
        stored["rackboot"]["placeholders"] = json!({"keys": []});
        let read = drift(&state, &expected, &attributes(&stored, &[]));
        assert_eq!(read["placeholders_json"], r#"{"keys":[]}"#);
        assert!(Profile.validate(&json!({"placeholders_json": "[]"})).is_err());
    }

    #[test]
    fn each_template_is_read_back_into_its_own_attribute_and_swept_only_by_its_profile() {
        for (Slot { attribute, .. }, engine) in
            SLOTS.iter().flat_map(|it| [(it, "go"), (it, "handlebars")])
        {
            let (document, templates) =
                files(&json!({"name": "a.b", "engine": engine, *attribute: "text"}));
            let mut read = attributes(&document, &templates);
            read["engine"].take();
            assert_eq!(sparse(read), json!({*attribute: "text"}));
            assert!(is_own("a.b", &templates[0].name) && !is_own("a", &templates[0].name));
        }
    }
}
