//! BMC passwords that are in the state. Each goes only to the BMC that it was given for.

use std::{collections::BTreeMap, sync::Arc};

use super::{Secrets, of_machine, store, with_id};
use crate::{
    boot::{MachineEvent, MachineRecord, MachineRef, Refusal, Result},
    model::{BmcConfig, Machine, Sensitive, Timestamp},
    records::Writer,
    snapshot::Snapshot,
    state::{Owner, StoredSecret, Tx},
    token::SealingKey,
};

const PASSWORD: &str = "password";
const NEXT: &str = "next-password";
const DELIVERED: &str = "delivered-password";

#[derive(Default)]
pub struct BmcPasswords {
    pub current: Option<Sensitive>,
    /// One that the BMC may have been given in its place.
    pub next: Option<Sensitive>,
    /// The one that its delivery sheet had.
    pub delivered: Option<Sensitive>,
}

fn destination_of(subject: &MachineRef) -> Option<String> {
    Some(subject.declared.as_ref()?.bmc.as_ref()?.destination())
}

fn misdirected(subject: &MachineRef, stored: &StoredSecret, bmc: &BmcConfig) -> Refusal {
    let given_for = if stored.restart.is_empty() { "another BMC" } else { &stored.restart };
    Refusal::invalid(format!(
        "the stored BMC password of {} is for {given_for}, and is not sent to {}; give the password again, with `rackboot machine set --bmc-password-stdin` or `machine import`",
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
    (name, password): (&str, &Sensitive),
) -> Result<()> {
    let held = of_machine(tx, record, Owner::Bmc)?;
    if let Some(next) = held.get(NEXT).filter(|_| name == PASSWORD) {
        tx.delete_secrets(&next.owner, Some(NEXT))?;
    }
    let value = (name.into(), password.expose().as_bytes(), destination_of(subject));
    store(tx, key, (Owner::Bmc(record.id()), held), value).map(drop)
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
        put(tx, key, (&subject, &applied.record), (PASSWORD, password))?;
    }
    Ok(())
}

impl Secrets {
    /// The write that gives machines these passwords. `None` deletes one.
    pub fn bmc_password_changes(
        &self,
        changes: Vec<(MachineRef, Option<Sensitive>)>,
    ) -> Result<impl FnOnce(&mut Writer<'_>) -> Result<()> + Send + use<>> {
        let key = self.keys.loaded()?.sealing.clone();
        Ok(move |writer: &mut Writer<'_>| {
            changes.iter().try_for_each(|(subject, password)| {
                let Some(password) = password else {
                    return Ok(writer.tx.delete_bmc_password(writer.find(subject)?.machine())?);
                };
                let record = with_id(writer, subject)?;
                put(writer.tx, &key, (subject, &record), (PASSWORD, password))
            })
        })
    }

    /// Stores a password that the BMC is about to be given, beside the one that is known to work.
    pub async fn propose_bmc_password(
        &self,
        subject: &MachineRef,
        works: &Sensitive,
        next: &Sensitive,
    ) -> Result<()> {
        self.put_passwords(subject, vec![(PASSWORD, works.clone()), (NEXT, next.clone())], false)
            .await
    }

    /// The proposed password has worked. Nothing changes if an operator has given another since.
    pub async fn promote_bmc_password(&self, subject: &MachineRef, next: &Sensitive) -> Result<()> {
        self.put_passwords(subject, vec![(PASSWORD, next.clone())], true).await
    }

    pub async fn note_delivered_bmc_password(
        &self,
        subject: &MachineRef,
        password: &Sensitive,
    ) -> Result<()> {
        self.put_passwords(subject, vec![(DELIVERED, password.clone())], false).await
    }

    async fn put_passwords(
        &self,
        subject: &MachineRef,
        passwords: Vec<(&'static str, Sensitive)>,
        only_if_proposed: bool,
    ) -> Result<()> {
        let (key, subject) = (self.keys.loaded()?.sealing.clone(), subject.clone());
        let stored = self.records.write(self.records.snapshot(), move |writer| {
            let record = with_id(writer, &subject)?;
            if only_if_proposed && !of_machine(writer.tx, &record, Owner::Bmc)?.contains_key(NEXT) {
                return Ok(());
            }
            passwords.iter().try_for_each(|(name, password)| {
                put(writer.tx, &key, (&subject, &record), (name, password))
            })
        });
        stored.await
    }

    fn stored_passwords(&self, subject: &MachineRef) -> Result<BTreeMap<String, StoredSecret>> {
        let (Ok(store), snapshot) = (self.records.store(), self.records.snapshot()) else {
            return Ok(BTreeMap::new());
        };
        store.read_or_last_known(|tx| {
            of_machine(tx, &tx.record_of(&snapshot, subject, Timestamp::now())?, Owner::Bmc)
        })
    }

    pub fn bmc_passwords(&self, subject: &MachineRef, bmc: &BmcConfig) -> Result<BmcPasswords> {
        let all = self.stored_passwords(subject)?;
        let Some(stored) = all.get(PASSWORD) else { return Ok(BmcPasswords::default()) };
        if !stored.restart.is_empty() && stored.restart != bmc.destination() {
            return Err(misdirected(subject, stored, bmc));
        }
        let open = |name: &str| {
            let value = all.get(name).map(|stored| self.open(stored)).transpose()?;
            Result::Ok(value.map(|value| String::from_utf8_lossy(&value).into_owned().into()))
        };
        Ok(BmcPasswords {
            current: open(PASSWORD)?,
            next: open(NEXT)?,
            delivered: open(DELIVERED)?,
        })
    }

    /// Refuses a declaration that has no password, and would need one that is for another BMC.
    pub fn check_bmc_destination(&self, subject: &MachineRef, bmc: &BmcConfig) -> Result<()> {
        match self.stored_passwords(subject)?.remove(PASSWORD) {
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
