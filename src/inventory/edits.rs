//! Storing edits of many machines, and saying what each changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{Inventory, clashes, merge::fields, serials};
use crate::{
    access::Actor,
    boot::{MachineRef, Refusal, Result},
    catalog::{MachineEdit, MachineEdits, Transaction},
    model::{Machine, Sensitive},
    snapshot::Snapshot,
    tasks::Blocking,
};

const PASSWORD: &str = "bmc.password";
const HIDDEN: &str = "(hidden)";

/// Machines as they are to be, each with a name for errors to use.
pub(super) type Rows = Vec<(String, Machine)>;

#[derive(Default)]
pub struct Edited {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub unchanged: Vec<String>,
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

pub struct Change {
    pub machine: String,
    pub field: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// Each value of a machine, under a key such as `ip` or `labels.rack`.
fn values(machine: &Machine) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for (key, value) in fields(machine) {
        match value {
            Value::Object(inner) if ["labels", "metadata", "bmc"].contains(&key.as_str()) => {
                all.extend(inner.into_iter().map(|(name, it)| (format!("{key}.{name}"), it)));
            }
            Value::Array(none) if none.is_empty() => {}
            value => _ = all.insert(key, value),
        }
    }
    all
}

fn shown(field: &str, value: &Value) -> String {
    match value {
        _ if field == PASSWORD => HIDDEN.into(),
        Value::Array(macs) if field == "macs" => {
            Vec::from_iter(macs.iter().flat_map(Value::as_str)).join(",")
        }
        // Metadata has types, and 7 is not "7".
        Value::String(text) if !field.starts_with("metadata.") => text.clone(),
        other => other.to_string(),
    }
}

impl Inventory {
    /// Nothing is written until every row that `plan` gives has passed.
    pub(super) async fn edit_machines(
        self: &Arc<Self>,
        dry_run: bool,
        caller: &Actor,
        plan: impl FnOnce(&Snapshot) -> Result<Rows> + Send + 'static,
    ) -> Result<Edited> {
        let caller = caller.clone();
        self.blocking(move |inventory| {
            let plan = |snapshot: &Snapshot| inventory.plan(snapshot, plan(snapshot)?, &caller);
            inventory.catalog.edit_machines(dry_run, plan)
        })
        .await
    }

    /// Stores passwords in the transaction that makes their machines' files count.
    fn with_passwords(
        &self,
        next: Snapshot,
        changes: Vec<(MachineRef, Option<Sensitive>)>,
    ) -> Transaction<'_> {
        Box::new(move |commit| {
            let passwords = self.secrets.bmc_password_changes(changes)?;
            futures_executor::block_on(
                self.records.write(Arc::new(next), |writer| {
                    commit(writer.tx).and_then(|()| passwords(writer))
                }),
            )
        })
    }

    fn plan(
        &self,
        snapshot: &Snapshot,
        rows: Rows,
        caller: &Actor,
    ) -> Result<(MachineEdits<'_>, Edited)> {
        let next = Snapshot { machines: clashes::check(snapshot, &rows)?, ..snapshot.clone() };
        let (mut edits, mut passwords, mut edited) = (Vec::new(), Vec::new(), Edited::default());
        edited.notes = serials::notes(&snapshot.machines, &next.machines, &rows);
        for (origin, mut after) in rows {
            let (before, name) = (snapshot.machines.get(&after.name), after.name.clone());
            let changes = self.changes((snapshot, before), (&next, &after));
            match before {
                _ if changes.is_empty() => {
                    edited.unchanged.push(name);
                    continue;
                }
                Some(_) => edited.changed.push(name.clone()),
                None => edited.added.push(name.clone()),
            }
            edited.changes.extend(changes);
            if before.is_some_and(|old| is_other_hardware(old, &after)) {
                edited.notes.push(format!(
                    "with none of its old MACs, {name} counts as another server, and has none of its secrets or its stored BMC password. If it is the same one, run `rackboot machine approve {name} --same-machine`"
                ));
            }
            let old_bmc = before.and_then(|old| old.bmc.as_ref());
            if old_bmc != after.bmc.as_ref() {
                self.check_credentials(&after, caller)
                    .map_err(|refusal| refusal.reworded(format_args!("{origin}: {refusal}")))?;
                // One that the operator wrote in the file stays there.
                let in_file = old_bmc.and_then(|bmc| bmc.password.as_ref());
                let password = (after.bmc.as_mut())
                    .and_then(|bmc| bmc.password.take_if(|new| in_file != Some(&*new)));
                if password.is_some() && !self.records.has_state() {
                    return Err(Refusal::invalid(format!(
                        "{origin} has a password, which only a server can keep encrypted; start `rackboot serve`"
                    )));
                }
                passwords.extend(self.password_change(after.clone(), password));
            }
            if before.is_none_or(|old| **old != after) {
                edits.push(MachineEdit { before: before.cloned(), after });
            }
        }
        let transaction = (!passwords.is_empty()).then(|| self.with_passwords(next, passwords));
        Ok((MachineEdits { edits, transaction }, edited))
    }

    fn changes(
        &self,
        (now, before): (&Snapshot, Option<&Arc<Machine>>),
        (next, after): (&Snapshot, &Machine),
    ) -> Vec<Change> {
        let (mut old, mut new) = (before.map(|it| values(it)).unwrap_or_default(), values(after));
        let subject = before.map(MachineRef::of_machine);
        // A stored password is no part of the file, and still counts.
        if new.contains_key(PASSWORD) {
            let stored = subject.as_ref().and_then(|it| self.power.bmc_of(it).ok()?.password);
            old.extend(stored.map(|password| (PASSWORD.into(), password.expose().into())));
        }
        if old == new {
            return Vec::new();
        }
        let group = |snapshot, subject| {
            Some((String::from("group"), Value::from(self.records.group_of(snapshot, &subject)?)))
        };
        old.extend(subject.and_then(|subject| group(now, subject)));
        new.extend(group(next, MachineRef::of_machine(&Arc::new(after.clone()))));
        let keys = BTreeSet::from_iter(old.keys().chain(new.keys()));
        let change = |field: &String| Change {
            machine: after.name.clone(),
            field: field.clone(),
            old: old.get(field).map(|value| shown(field, value)),
            new: new.get(field).map(|value| shown(field, value)),
        };
        keys.into_iter().filter(|key| old.get(*key) != new.get(*key)).map(change).collect()
    }
}

/// A machine's id follows its MACs.
pub(super) fn is_other_hardware(old: &Machine, new: &Machine) -> bool {
    !old.macs.is_empty() && !new.macs.iter().any(|mac| old.macs.contains(mac))
}
