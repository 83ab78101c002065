//! Giving ids to the secrets that schema 1 stored under machines' names.

use super::{Secrets, sealed, with_id};
use crate::{
    boot::{MachineRef, Result},
    model::MacAddr,
    snapshot::Snapshot,
    state::{Owner, StoredSecret, Tx},
};

/// The machine that had the name at the upgrade, if it is known now. `macs` are those it had then.
fn holder(
    tx: &Tx<'_>,
    snapshot: &Snapshot,
    name: &str,
    macs: &[MacAddr],
) -> Result<Option<MachineRef>> {
    if let Ok(mac) = name.parse() {
        return Ok(Some(MachineRef::of_mac(snapshot, mac)));
    }
    let is_it = |others: &[MacAddr]| others.iter().any(|mac| macs.contains(mac));
    if let Some(machine) = snapshot.machines.get(name).filter(|machine| is_it(&machine.macs)) {
        return Ok(Some(MachineRef::of_machine(machine)));
    }
    let record = tx.record_of_name(name)?.filter(|record| is_it(&record.machine().macs));
    Ok(record.map(|record| MachineRef::of_record(snapshot, record.machine())))
}

/// Each secret under a name whose holder is known, oldest first.
fn adoptable(tx: &Tx<'_>, snapshot: &Snapshot) -> Result<Vec<(StoredSecret, MachineRef)>> {
    let Some(pinned) = tx.pinned_names()? else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for secret in tx.named_secrets()? {
        let Owner::Named { name, .. } = &secret.owner else { continue };
        let macs = pinned.get(name).map_or(&[][..], Vec::as_slice);
        found.extend(holder(tx, snapshot, name, macs)?.map(|machine| (secret, machine)));
    }
    Ok(found)
}

impl Secrets {
    /// Seals them again under their machines' ids. That takes the key and the catalog, which an
    /// upgrade of the schema has neither of. One whose machine is not known stays under its name.
    pub async fn give_secrets_ids(&self) -> Result<()> {
        let (Ok(store), snapshot) = (self.records.store(), self.records.snapshot()) else {
            return Ok(());
        };
        if store.read(|tx| adoptable(tx, &snapshot))?.is_empty() {
            return self.bind_bmc_passwords().await;
        }
        let key = self.keys.loaded()?.sealing.clone();
        let resealed = self.records.write(snapshot, move |writer| {
            let mut ids = Vec::new();
            for (secret, machine) in adoptable(writer.tx, writer.snapshot)? {
                let Some(value) = key.open(&secret.place(), &secret.sealed) else { continue };
                let id = with_id(writer, &machine)?.id();
                let owner = match secret.owner {
                    Owner::Named { is_bmc: true, .. } => Owner::Bmc(id),
                    _ => Owner::Machine(id),
                };
                writer.tx.delete_secrets(&secret.owner, Some(&secret.name))?;
                let replaces_it =
                    |held: &StoredSecret| held.name == secret.name && held.changed > secret.changed;
                if !writer.tx.secrets_of(&owner)?.iter().any(replaces_it) {
                    let secret = sealed(&key, StoredSecret { owner, ..secret }, &value)?;
                    writer.tx.put_secret(&secret)?;
                }
                ids.push(id);
            }
            Ok(ids)
        });
        resealed.await?.into_iter().for_each(|id| self.presence.wake(id));
        self.bind_bmc_passwords().await
    }
}
