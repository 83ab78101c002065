//! BMC passwords that are in the state. Each goes only to the BMC that it was given for.

use std::sync::Arc;

use super::{Secrets, of_machine, store, with_id};
use crate::{
    boot::{MachineEvent, MachineRecord, MachineRef, Refusal, Result},
    model::{BmcConfig, Machine, Sensitive, Timestamp},
    snapshot::Snapshot,
    state::{Owner, StoredSecret, Tx},
    token::SealingKey,
};

const PASSWORD: &str = "password";

fn destination_of(subject: &MachineRef) -> Option<String> {
    Some(subject.declared.as_ref()?.bmc.as_ref()?.destination())
}

fn misdirected(subject: &MachineRef, stored: &StoredSecret, bmc: &BmcConfig) -> Refusal {
    let given_for = if stored.restart.is_empty() { "another BMC" } else { &stored.restart };
    Refusal::invalid(format!(
        "the stored BMC password of {} is for {given_for}, and is not sent to {}; give the password again, with `rackboot machine add --replace` or `machine import`",
        subject.name,
        bmc.destination()
    ))
}

/// The passwords that an earlier release stored, each for the BMC that its machine now declares.
fn bindable(tx: &Tx<'_>, snapshot: &Snapshot) -> Result<Vec<StoredSecret>> {
    let mut all = Vec::new();
    for secret in tx.unbound_passwords()? {
        let Owner::Bmc(id) = secret.owner else { continue };
        let subject = tx.holder_of_id(id)?.map(|machine| MachineRef::of_record(snapshot, &machine));
        all.extend(
            subject
                .as_ref()
                .and_then(destination_of)
                .map(|restart| StoredSecret { restart, ..secret }),
        );
    }
    Ok(all)
}

fn put(
    tx: &Tx<'_>,
    key: &SealingKey,
    (subject, record): (&MachineRef, &MachineRecord),
    password: &Sensitive,
) -> Result<()> {
    let held = (Owner::Bmc(record.id()), of_machine(tx, record, Owner::Bmc)?);
    store(tx, key, held, (PASSWORD.into(), password.expose().as_bytes(), destination_of(subject)))
        .map(drop)
}

/// Stores the passwords that these machines of the snapshot had in their files, with no server.
pub fn seal_bmc_passwords(
    tx: &Tx<'_>,
    key: &SealingKey,
    snapshot: &Snapshot,
    machines: &[Arc<Machine>],
) -> Result<()> {
    let now = Timestamp::now();
    for machine in machines {
        let Some(password) = machine.bmc.as_ref().and_then(|bmc| bmc.password.as_ref()) else {
            continue;
        };
        let subject = MachineRef::of_machine(machine);
        let applied =
            tx.apply(&tx.record_of(snapshot, &subject, now)?, MachineEvent::SecretStored, now)?;
        put(tx, key, (&subject, &applied.record), password)?;
    }
    Ok(())
}

impl Secrets {
    pub async fn set_bmc_password(
        &self,
        subject: &MachineRef,
        password: Option<&Sensitive>,
    ) -> Result<()> {
        if password.is_none() && !self.records.has_state() {
            return Ok(());
        }
        let (key, subject, password) =
            (self.keys.loaded()?.sealing.clone(), subject.clone(), password.cloned());
        let stored = self.records.write(self.records.snapshot(), move |writer| {
            let Some(password) = password else {
                return Ok(writer.tx.delete_bmc_password(writer.find(&subject)?.machine())?);
            };
            let record = with_id(writer, &subject)?;
            put(writer.tx, &key, (&subject, &record), &password)
        });
        stored.await
    }

    fn stored_password(&self, subject: &MachineRef) -> Result<Option<StoredSecret>> {
        let (Ok(store), snapshot) = (self.records.store(), self.records.snapshot()) else {
            return Ok(None);
        };
        store.read_or_last_known(|tx| {
            let record = tx.record_of(&snapshot, subject, Timestamp::now())?;
            Ok(of_machine(tx, &record, Owner::Bmc)?.remove(PASSWORD))
        })
    }

    pub fn bmc_password(&self, subject: &MachineRef, bmc: &BmcConfig) -> Result<Option<Sensitive>> {
        let Some(stored) = self.stored_password(subject)? else { return Ok(None) };
        if !stored.restart.is_empty() && stored.restart != bmc.destination() {
            return Err(misdirected(subject, &stored, bmc));
        }
        Ok(Some(String::from_utf8_lossy(&self.open(&stored)?).into_owned().into()))
    }

    /// Refuses a declaration that has no password, and would need one that is for another BMC.
    pub fn check_bmc_destination(&self, subject: &MachineRef, bmc: &BmcConfig) -> Result<()> {
        match self.stored_password(subject)? {
            Some(stored) if stored.restart != bmc.destination() => {
                Err(misdirected(subject, &stored, bmc))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn bind_bmc_passwords(&self) -> Result<()> {
        let (store, snapshot) = (self.records.store()?, self.records.snapshot());
        if store.read(|tx| bindable(tx, &snapshot))?.is_empty() {
            return Ok(());
        }
        let bound = store.write(move |tx| {
            Ok(bindable(tx, &snapshot)?.iter().try_for_each(|secret| tx.put_secret(secret))?)
        });
        bound.await
    }
}
