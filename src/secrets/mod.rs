//! Secrets, which go in and are only ever delivered.

mod adoption;
mod bmc_passwords;
mod following;
mod groups;
mod losses;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use bmc_passwords::seal_bmc_passwords;
pub use groups::GroupHistory;
pub use losses::Loss;

use crate::{
    boot::{Cause, MachineEvent, MachineRecord, MachineRef, Refusal, Result, SecretAccess},
    host,
    keys::Keys,
    model::{Identifier, Outcome, Stage, Timestamp},
    presence::Presence,
    records::{Records, Writer},
    state::{Owner, StoredSecret, Tx},
    timeline::Timeline,
    token::SealingKey,
};

const MAX_BYTES: usize = 256 * 1024;
const MAX_EACH: usize = 64;
/// Comes before the name of an orphan's owner once other hardware has that name. An orphan is a
/// secret that schema 1 stored under a name, and that no machine has adopted.
const FORMER: &str = "former/";
/// What an orphaned BMC password is listed as. No secret can have this name.
const ORPHANED_PASSWORD: &str = "bmc/password";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Group(String),
    Machine(String),
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine(name) => write!(f, "machine {name:?}"),
            Self::Group(name) => write!(f, "group {name:?}"),
        }
    }
}

pub struct SecretInfo {
    pub scope: Scope,
    pub name: String,
    pub restart: String,
    pub changed: Timestamp,
}

pub struct Secret {
    pub name: String,
    pub value: Vec<u8>,
    pub restart: String,
}

/// A machine's own secrets or BMC password, by name. Of two under different ids, the later holds.
fn of_machine(
    tx: &Tx<'_>,
    record: &MachineRecord,
    owner: fn(i64) -> Owner,
) -> Result<BTreeMap<String, StoredSecret>> {
    let mut all = Vec::new();
    for id in record.machine().ids().filter(|id| *id != 0) {
        all.extend(tx.secrets_of(&owner(id))?);
    }
    all.sort_by_key(|secret| secret.changed);
    Ok(all.into_iter().map(|secret| (secret.name.clone(), secret)).collect())
}

fn of_group(tx: &Tx<'_>, group: &str) -> Result<BTreeMap<String, StoredSecret>> {
    let all = tx.secrets_of(&Owner::Group(group.into()))?.into_iter();
    Ok(all.map(|secret| (secret.name.clone(), secret)).collect())
}

fn sealed(key: &SealingKey, secret: StoredSecret, value: &[u8]) -> Result<StoredSecret> {
    let sealed = key.seal(&secret.place(), host::random_bytes(), value);
    Ok(StoredSecret { sealed: sealed.ok_or_else(|| Refusal::broken("cannot encrypt"))?, ..secret })
}

/// Stores a value in place of the one of that name among `held`.
fn store(
    tx: &Tx<'_>,
    key: &SealingKey,
    (owner, held): (Owner, BTreeMap<String, StoredSecret>),
    (name, value, restart): (String, &[u8], Option<String>),
) -> Result<StoredSecret> {
    let old = held.get(&name);
    if old.is_none() && held.len() >= MAX_EACH {
        return Err(Refusal::invalid(format!("it has {MAX_EACH} secrets; delete one")));
    }
    let same = old.filter(|old| key.open(&old.place(), &old.sealed).as_deref() == Some(value));
    let changed = same.map_or_else(Timestamp::now, |old| old.changed);
    let restart = restart.or(old.map(|old| old.restart.clone())).unwrap_or_default();
    if let Some(old) = old {
        tx.delete_secrets(&old.owner, Some(&name))?;
    }
    let new =
        sealed(key, StoredSecret { owner, name, sealed: Vec::new(), restart, changed }, value)?;
    tx.put_secret(&new)?;
    Ok(new)
}

/// Gives a machine a record, and so an id, if it has none.
fn with_id(writer: &mut Writer<'_>, subject: &MachineRef) -> Result<MachineRecord> {
    Ok(writer.apply(&writer.find(subject)?, MachineEvent::SecretStored)?.record)
}

fn check_unit(unit: &str) -> Result<()> {
    let plain = unit.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c));
    if !plain || unit.starts_with('-') || unit.len() > 255 {
        return Err(Refusal::invalid(format!(
            "{unit:?} is not a systemd unit; name one such as k3s.service"
        )));
    }
    Ok(())
}

pub struct Secrets {
    pub groups: GroupHistory,
    pub keys: Arc<Keys>,
    pub presence: Arc<Presence>,
    pub records: Arc<Records>,
    pub timeline: Arc<Timeline>,
}

impl Secrets {
    /// The owner under its proper name.
    fn existing(&self, owner: Scope) -> Result<Scope> {
        let snapshot = self.records.snapshot();
        match owner {
            Scope::Machine(name) => Ok(Scope::Machine(MachineRef::find(&snapshot, &name)?.name)),
            Scope::Group(name) if snapshot.groups.get(&name).is_some() => Ok(Scope::Group(name)),
            Scope::Group(name) => Err(Refusal::absent(format!(
                "no group is named {name:?}; see `rackboot group list`"
            ))),
        }
    }

    fn open(&self, secret: &StoredSecret) -> Result<Vec<u8>> {
        self.keys.loaded()?.sealing.open(&secret.place(), &secret.sealed).ok_or_else(|| {
            Refusal::broken(format!("secret {:?} is damaged; put it again", secret.name))
        })
    }

    /// Waits while secrets are about to move to or from a group's name.
    pub async fn until_moved(&self, group: &str) -> Result<()> {
        match self.records.has_state() {
            true => self.groups.until_settled(&self.records, group).await,
            false => Ok(()),
        }
    }

    /// With no `restart`, a secret keeps the unit that it had.
    pub async fn put_secret(
        &self,
        owner: Scope,
        name: String,
        value: &[u8],
        restart: Option<String>,
        caller: &str,
    ) -> Result<SecretInfo> {
        let (owner, word) =
            (self.existing(owner)?, Identifier::try_from(name).map_err(Refusal::invalid)?);
        let name = word.as_str();
        restart.as_deref().map(check_unit).transpose()?;
        if !(1..=MAX_BYTES).contains(&value.len()) {
            return Err(Refusal::invalid(format!(
                "secret {name:?} has {} bytes; give it from 1 to {MAX_BYTES}",
                value.len()
            )));
        }
        if let Scope::Group(group) = &owner {
            self.until_moved(group).await?;
        }
        let (key, scope) = (self.keys.loaded()?.sealing.clone(), owner.clone());
        let (name, value) = (name.to_owned(), value.to_vec());
        let stored = self.records.write(self.records.snapshot(), move |writer| {
            let held = match &scope {
                Scope::Group(group) => {
                    groups::remember(writer.tx, writer.snapshot, group)?;
                    (Owner::Group(group.clone()), of_group(writer.tx, group)?)
                }
                Scope::Machine(machine) => {
                    let record = with_id(writer, &MachineRef::find(writer.snapshot, machine)?)?;
                    (Owner::Machine(record.id()), of_machine(writer.tx, &record, Owner::Machine)?)
                }
            };
            store(writer.tx, &key, held, (name, &value, restart))
                .map_err(|refusal| refusal.reworded(format_args!("{scope}: {refusal}")))
        });
        let StoredSecret { name, restart, changed, .. } = stored.await?;
        self.secret_changed(&owner, format!("{caller} put secret {name:?}"));
        Ok(SecretInfo { scope: owner, name, restart, changed })
    }

    /// Returns whether it existed. Its owner need not.
    pub async fn delete_secret(&self, owner: Scope, name: String, caller: &str) -> Result<bool> {
        let said = format!("{caller} deleted secret {name:?}");
        let owners = self.owners_of(&owner)?;
        let deleted = self.records.store()?.write(move |tx| {
            let counts = owners.iter().map(|owner| match owner {
                Owner::Named { is_bmc: true, .. } if name != ORPHANED_PASSWORD => Ok(0),
                Owner::Named { is_bmc: true, .. } => tx.delete_secrets(owner, None),
                _ => tx.delete_secrets(owner, Some(&name)),
            });
            counts.sum::<std::result::Result<usize, _>>()
        });
        let existed = deleted.await? > 0;
        if existed {
            self.secret_changed(&self.existing(owner.clone()).unwrap_or(owner), said);
        }
        Ok(existed)
    }

    fn owners_of(&self, scope: &Scope) -> Result<Vec<Owner>> {
        let name = match scope {
            Scope::Group(name) => return Ok(vec![Owner::Group(name.clone())]),
            Scope::Machine(name) => name,
        };
        let orphans =
            |name: &str| [false, true].map(|is_bmc| Owner::Named { name: name.into(), is_bmc });
        if let Some(name) = name.strip_prefix(FORMER) {
            return Ok(orphans(name).into());
        }
        let snapshot = self.records.snapshot();
        let record = match MachineRef::find(&snapshot, name) {
            Ok(subject) => Some(self.records.record_of(&snapshot, &subject)?),
            // Its file may have gone, and left its secrets.
            Err(_) => self.records.store()?.read(|tx| tx.record_of_name(name))?,
        };
        let ids = record.iter().flat_map(|record| record.machine().ids()).map(Owner::Machine);
        let is_free = snapshot.machines.get(name).is_none();
        Ok(ids.chain(orphans(name).into_iter().filter(|_| is_free)).collect())
    }

    fn secret_changed(&self, owner: &Scope, said: String) {
        match owner {
            Scope::Machine(name) if name.starts_with(FORMER) => tracing::info!("{said} of {owner}"),
            Scope::Machine(name) => {
                self.timeline.record_for(name, Stage::Agent, Outcome::Done, said);
                let snapshot = self.records.snapshot();
                let record = MachineRef::find(&snapshot, name)
                    .and_then(|it| self.records.record_of(&snapshot, &it));
                record.iter().for_each(|record| self.presence.wake(record.id()));
            }
            Scope::Group(_) => {
                tracing::info!("{said} of {owner}");
                self.presence.wake_all();
            }
        }
    }

    pub fn list_secrets(&self, scope: Option<&Scope>) -> Result<Vec<SecretInfo>> {
        let (store, snapshot) = (self.records.store()?, self.records.snapshot());
        let wanted = scope.map(|scope| self.owners_of(scope)).transpose()?;
        let mut all = Vec::new();
        for StoredSecret { owner, name, restart, changed, .. } in store.read(|tx| tx.secrets())? {
            let name = match owner {
                Owner::Named { is_bmc: true, .. } => ORPHANED_PASSWORD.into(),
                _ => name,
            };
            let scope = match owner {
                _ if wanted.as_ref().is_some_and(|wanted| !wanted.contains(&owner)) => continue,
                Owner::Bmc(_) => continue,
                Owner::Group(group) => Scope::Group(group),
                Owner::Named { name, .. } if snapshot.machines.get(&name).is_some() => {
                    Scope::Machine(format!("{FORMER}{name}"))
                }
                Owner::Named { name, .. } => Scope::Machine(name),
                Owner::Machine(id) => match store.read(|tx| tx.holder_of_id(id))? {
                    Some(machine) => {
                        Scope::Machine(MachineRef::of_record(&snapshot, &machine).name)
                    }
                    None => continue,
                },
            };
            all.push(SecretInfo { scope, name, restart, changed });
        }
        all.sort_by(|one, two| {
            (&one.scope, &one.name, two.changed).cmp(&(&two.scope, &two.name, one.changed))
        });
        all.dedup_by(|later, first| (&later.scope, &later.name) == (&first.scope, &first.name));
        Ok(all)
    }

    /// Whose secrets a machine gets now. It refuses while that is in doubt.
    pub fn group_of(&self, subject: &MachineRef, access: &SecretAccess) -> Result<Option<String>> {
        self.groups.with_view(&self.records, |view| view.choice())?.group(subject, access)
    }

    /// A machine's own secrets outrank its group's. It refuses while its group is in doubt.
    pub fn stored_for(
        &self,
        subject: &MachineRef,
        cleared: &SecretAccess,
    ) -> Result<BTreeMap<String, StoredSecret>> {
        let (snapshot, group) = (self.records.snapshot(), self.group_of(subject, cleared));
        self.records.store()?.read(|tx| {
            let mut all = match group {
                Ok(Some(group)) => of_group(tx, &group)?,
                Err(doubt) if !tx.groups_with_secrets()?.is_empty() => {
                    return Err(Refusal::unavailable(doubt).because(Cause::GroupInDoubt));
                }
                _ => BTreeMap::new(),
            };
            all.extend(of_machine(
                tx,
                &tx.record_of(&snapshot, subject, Timestamp::now())?,
                Owner::Machine,
            )?);
            Ok(all)
        })
    }

    pub fn secrets_for(&self, subject: &MachineRef, cleared: &SecretAccess) -> Result<Vec<Secret>> {
        let open = |it: StoredSecret| {
            Ok(Secret { value: self.open(&it)?, name: it.name, restart: it.restart })
        };
        self.stored_for(subject, cleared)?.into_values().map(open).collect()
    }

    /// The secrets that a machine would get, if that can be known.
    pub fn secret_names(
        &self,
        subject: Option<&MachineRef>,
        cleared: Option<SecretAccess>,
    ) -> Option<Vec<String>> {
        Some(self.stored_for(subject?, &cleared?).ok()?.into_keys().collect())
    }
}
