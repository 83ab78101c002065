//! Changing some fields of many machines.

use std::sync::Arc;

use super::{
    Edited, Inventory,
    merge::{add_macs, fields, merge},
};
use crate::{
    access::Actor,
    boot::{MachineRef, Refusal, Result},
    model::{MacAddr, Machine},
    snapshot::Snapshot,
};

/// The keys that a machine can do without.
const OPTIONAL: [&str; 10] =
    ["ip", "ip6", "network", "labels", "metadata", "bmc", "disk", "trust", "agents", "hooks"];

pub struct Update {
    /// What it leaves empty stays as it is.
    pub set: Machine,
    /// Keys such as `ip` or `labels.rack`. They go before anything is set.
    pub unset: Vec<String>,
    pub add_macs: Vec<MacAddr>,
    pub remove_macs: Vec<MacAddr>,
}

fn without(old: &Machine, keys: &[String]) -> std::result::Result<Machine, String> {
    let mut all = fields(old);
    for key in keys {
        match key.split_once('.') {
            None if OPTIONAL.contains(&key.as_str()) => _ = all.remove(key),
            Some(("bmc", "address" | "username" | "password")) => {
                return Err(format!("a BMC needs its {key}; set another, or unset bmc"));
            }
            Some((outer @ ("labels" | "metadata" | "bmc"), inner)) => {
                all.get_mut(outer).and_then(|outer| outer.as_object_mut()?.remove(inner));
            }
            _ => {
                return Err(format!(
                    "{key:?} cannot be unset; use {}, labels.KEY, metadata.KEY or bmc.KEY",
                    OPTIONAL.join(", ")
                ));
            }
        }
    }
    serde_json::from_value(all.into()).map_err(|error| error.to_string())
}

impl Update {
    fn apply(&self, old: &Machine) -> std::result::Result<Machine, String> {
        let given = Machine { name: old.name.clone(), ..self.set.clone() };
        let mut new = merge(given, Some(&without(old, &self.unset)?))?;
        new.macs.retain(|mac| !self.remove_macs.contains(mac));
        add_macs(&mut new, &self.add_macs);
        if new.macs.is_empty() && !old.macs.is_empty() {
            return Err("it would have no MAC left; give it another too".into());
        }
        Ok(new)
    }
}

impl Inventory {
    /// If one machine is at fault, none is changed.
    pub async fn update_machines(
        self: &Arc<Self>,
        subjects: Vec<MachineRef>,
        update: Update,
        dry_run: bool,
        caller: &Actor,
    ) -> Result<Edited> {
        let plan = move |snapshot: &Snapshot| {
            let row = |MachineRef { name, .. }| {
                let old = snapshot.machines.get(&name).ok_or_else(|| {
                    Refusal::no_machine(format!(
                        "{name} is not declared; declare it with `rackboot machine add NAME --mac {name}`"
                    ))
                })?;
                let origin = format!("machine {name:?}");
                let new = update
                    .apply(old)
                    .map_err(|why| Refusal::invalid(format!("{origin}: {why}")))?;
                Ok((origin, new))
            };
            subjects.into_iter().map(row).collect()
        };
        self.edit_machines(dry_run, caller, plan).await
    }
}
