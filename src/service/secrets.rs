//! Secrets, which go in and are only ever delivered.

use std::{collections::BTreeMap, fmt};

use super::{Result, Service, keys::random, scene::Scene};
use crate::{
    boot::{Clearance, Refusal, Subject},
    model::{BmcConfig, Outcome, Sensitive, Stage, Timestamp, Word},
    state::StoredSecret,
};

const MAX_BYTES: usize = 256 * 1024;
const MAX_EACH: usize = 64;
const BMC: &str = "bmc";
const PASSWORD: &str = "password";

#[derive(Clone, PartialEq, Eq)]
pub enum Scope {
    Machine(String),
    Group(String),
}

impl Scope {
    const MACHINE: &str = "machine";
    const GROUP: &str = "group";

    fn columns(&self) -> (&'static str, &str) {
        match self {
            Self::Machine(name) => (Self::MACHINE, name),
            Self::Group(name) => (Self::GROUP, name),
        }
    }

    /// `None` for a BMC's password.
    fn of(secret: &StoredSecret) -> Option<Self> {
        match secret.scope.as_str() {
            Self::MACHINE => Some(Self::Machine(secret.owner.clone())),
            Self::GROUP => Some(Self::Group(secret.owner.clone())),
            _ => None,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scope, name) = self.columns();
        write!(f, "{scope} {name:?}")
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

/// The names that a machine's secrets may be under. It keeps those of its MACs when it is adopted.
fn aliases(subject: &Subject) -> Vec<String> {
    subject.macs.iter().map(ToString::to_string).chain([subject.name.clone()]).collect()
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

impl Service {
    /// The owner under its proper name.
    fn existing(&self, owner: Scope) -> Result<Scope> {
        let snapshot = self.snapshot();
        match owner {
            Scope::Machine(name) => Ok(Scope::Machine(Subject::find(&snapshot, &name)?.name)),
            Scope::Group(name) if snapshot.groups.get(&name).is_some() => Ok(Scope::Group(name)),
            Scope::Group(name) => Err(Refusal::absent(format!(
                "no group is named {name:?}; see `rackboot group list`"
            ))),
        }
    }

    fn open(&self, secret: &StoredSecret) -> Result<Vec<u8>> {
        self.keys()?.sealing.open(&secret.place(), &secret.sealed).ok_or_else(|| {
            let StoredSecret { scope, owner, name, .. } = secret;
            Refusal::broken(format!(
                "secret {name:?} of {scope} {owner:?} is damaged; put it again"
            ))
        })
    }

    async fn store_secret(
        &self,
        (scope, owner): (&str, &str),
        name: &str,
        value: &[u8],
        restart: Option<String>,
    ) -> Result<StoredSecret> {
        let [scope, owner, name] = [scope, owner, name].map(String::from);
        let (sealed, changed) = (Vec::new(), Timestamp::now());
        let mut new = StoredSecret { scope, owner, name, sealed, restart: String::new(), changed };
        let (key, value) = (self.keys()?.sealing.clone(), value.to_vec());
        new.sealed = key
            .seal(&new.place(), random()?, &value)
            .ok_or_else(|| Refusal::broken("cannot encrypt"))?;
        let written = self.store()?.write(move |tx| {
            let all = tx.secrets_of(&new.scope, &new.owner)?;
            let old = all.iter().find(|it| it.name == new.name);
            if old.is_none() && all.len() >= MAX_EACH {
                let StoredSecret { scope, owner, .. } = new;
                return Err(Refusal::invalid(format!(
                    "{scope} {owner:?} has {MAX_EACH} secrets; delete one"
                )));
            }
            if let Some(old) = old.filter(|old| key.open(&old.place(), &old.sealed) == Some(value))
            {
                new.changed = old.changed;
            }
            new.restart = restart.or(old.map(|it| it.restart.clone())).unwrap_or_default();
            tx.put_secret(&new)?;
            Ok(new)
        });
        written.await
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
            (self.existing(owner)?, Word::try_from(name).map_err(Refusal::invalid)?);
        let name = word.as_str();
        restart.as_deref().map(check_unit).transpose()?;
        if !(1..=MAX_BYTES).contains(&value.len()) {
            return Err(Refusal::invalid(format!(
                "secret {name:?} has {} bytes; give it from 1 to {MAX_BYTES}",
                value.len()
            )));
        }
        let StoredSecret { name, restart, changed, .. } =
            self.store_secret(owner.columns(), name, value, restart).await?;
        self.secret_changed(&owner, format!("{caller} put secret {name:?}"));
        Ok(SecretInfo { scope: owner, name, restart, changed })
    }

    /// Returns whether it existed. Its owner need not.
    pub async fn delete_secret(&self, owner: Scope, name: String, caller: &str) -> Result<bool> {
        let said = format!("{caller} deleted secret {name:?}");
        let (scope, owners) = (owner.columns().0, self.names_of(&owner));
        let deleted = self.store()?.write(move |tx| {
            owners
                .iter()
                .map(|owner| tx.delete_secrets(scope, owner, Some(&name)))
                .sum::<std::result::Result<usize, _>>()
        });
        let existed = deleted.await? > 0;
        if existed {
            self.secret_changed(&self.existing(owner.clone()).unwrap_or(owner), said);
        }
        Ok(existed)
    }

    fn names_of(&self, owner: &Scope) -> Vec<String> {
        match owner {
            Scope::Machine(name) if let Ok(subject) = Subject::find(&self.snapshot(), name) => {
                aliases(&subject)
            }
            _ => vec![owner.columns().1.to_owned()],
        }
    }

    fn secret_changed(&self, owner: &Scope, said: String) {
        match owner {
            Scope::Machine(name) => {
                self.record_for(name, Stage::Agent, Outcome::Done, said);
                let snapshot = self.snapshot();
                let history =
                    Subject::find(&snapshot, name).and_then(|it| self.history(&snapshot, &it));
                history.iter().for_each(|history| self.presence.wake(history.machine.id));
            }
            Scope::Group(_) => {
                tracing::info!("{said} of {owner}");
                self.presence.wake_all();
            }
        }
    }

    pub fn list_secrets(&self, owner: Option<&Scope>) -> Result<Vec<SecretInfo>> {
        let wanted = owner.map(|owner| (owner.columns().0, self.names_of(owner)));
        let all = self.store()?.read(|tx| tx.secrets())?.into_iter().filter(|it| {
            wanted
                .as_ref()
                .is_none_or(|(scope, owners)| it.scope == *scope && owners.contains(&it.owner))
        });
        let info = |it: StoredSecret| {
            Some(SecretInfo {
                scope: Scope::of(&it)?,
                name: it.name,
                restart: it.restart,
                changed: it.changed,
            })
        };
        Ok(all.filter_map(info).collect())
    }

    /// A machine's own secrets outrank its group's.
    fn stored_for(
        &self,
        subject: &Subject,
        cleared: &Clearance,
    ) -> Result<BTreeMap<String, StoredSecret>> {
        let groups = cleared.group.iter().map(|group| (Scope::GROUP, group.clone()));
        let owners = groups.chain(aliases(subject).into_iter().map(|name| (Scope::MACHINE, name)));
        self.store()?.read(|tx| {
            let mut all = BTreeMap::new();
            for (scope, owner) in owners {
                all.extend(
                    tx.secrets_of(scope, &owner)?.into_iter().map(|it| (it.name.clone(), it)),
                );
            }
            Ok(all)
        })
    }

    pub(super) fn secrets_for(
        &self,
        subject: &Subject,
        cleared: &Clearance,
    ) -> Result<Vec<Secret>> {
        let open = |it: StoredSecret| {
            Ok(Secret { value: self.open(&it)?, name: it.name, restart: it.restart })
        };
        self.stored_for(subject, cleared)?.into_values().map(open).collect()
    }

    /// The secrets that a scene's machine would get, if that can be known.
    pub(super) fn secret_names(
        &self,
        scene: &Scene,
        cleared: Option<Clearance>,
    ) -> Option<Vec<String>> {
        Some(self.stored_for(scene.subject.as_ref()?, &cleared?).ok()?.into_keys().collect())
    }

    /// So that the next machine of this name, or the next user of this one, inherits nothing.
    pub(super) async fn drop_secrets_of(&self, subject: &Subject) -> Result<()> {
        let (Ok(store), owners) = (self.store(), aliases(subject)) else { return Ok(()) };
        let dropped = store.write(move |tx| {
            owners
                .iter()
                .try_for_each(|owner| tx.delete_secrets(Scope::MACHINE, owner, None).map(drop))
        });
        Ok(dropped.await?)
    }

    pub(super) async fn set_bmc_password(
        &self,
        machine: &str,
        password: Option<&Sensitive>,
    ) -> Result<()> {
        match (password, self.store(), machine.to_owned()) {
            (Some(it), ..) => self
                .store_secret((BMC, machine), PASSWORD, it.expose().as_bytes(), None)
                .await
                .map(drop),
            (None, Ok(store), owner) => {
                Ok(store.write(move |tx| tx.delete_secrets(BMC, &owner, None).map(drop)).await?)
            }
            (None, Err(_), _) => Ok(()),
        }
    }

    /// A machine's BMC, with the password that the API was given if its file names none.
    pub(super) fn bmc_of(&self, subject: &Subject) -> Result<BmcConfig> {
        let check = |machine: &_| self.snapshot().machines.check_bmc(machine);
        subject.declared.as_deref().map_or(Ok(()), check).map_err(Refusal::invalid)?;
        let config = subject.declared.as_ref().and_then(|machine| machine.bmc.clone());
        let mut config = config
            .ok_or_else(|| Refusal::invalid("it has no BMC; add a bmc section to its file"))?;
        if let (None, None, Ok(store)) = (&config.password, &config.password_file, self.store())
            && let Some(stored) = store.read(|tx| tx.secrets_of(BMC, &subject.name))?.first()
        {
            config.password =
                Some(String::from_utf8_lossy(&self.open(stored)?).into_owned().into());
        }
        Ok(config)
    }
}
