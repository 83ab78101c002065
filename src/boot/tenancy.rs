//! Whose a machine is, and whether its last user's data may still be on it.

use serde::{Deserialize, Serialize};

use super::{History, Lifecycle, MachineState, Refusal, lifecycle::ARMING_LIFETIME};
use crate::model::{Labels, Stage, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenancy {
    pub allocation: Option<Allocation>,
    /// It was released, and no provision has begun to replace what was on it.
    released: bool,
    /// It was released, and the install that replaces its disk has begun.
    reinstalled: bool,
    pub provision: Option<KeyedProvision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub owner: String,
    pub selector: Labels,
    pub since: Timestamp,
}

/// The latest provision that had a key. Asking for it again does not repeat it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyedProvision {
    pub key: String,
    /// The number of the boot that it began, once it has.
    pub boot: Option<i64>,
}

impl MachineState {
    /// Whether a former owner's data may be on it.
    pub fn is_used(&self) -> bool {
        let is_whole = self.lifecycle == Lifecycle::Installed && !self.unconfirmed;
        let Tenancy { allocation, released, reinstalled, .. } = &self.tenancy;
        allocation.is_none() && (*released || (*reinstalled && !is_whole))
    }

    pub fn may_hold_an_owners_data(&self) -> bool {
        self.tenancy.allocation.is_some() || self.is_used()
    }

    /// Keeps it from a new owner until it is provisioned. One that has an owner stays theirs.
    pub fn mark_used(&mut self) {
        self.tenancy.released |= self.tenancy.allocation.is_none();
    }

    /// Why it cannot go to a new owner, in words that follow "2 are".
    pub fn hindrance(&self, now: Timestamp) -> Option<&'static str> {
        match self.lifecycle {
            _ if self.tenancy.allocation.is_some() => Some("allocated"),
            _ if self.arming_at(now).is_some() => Some("being provisioned"),
            Lifecycle::Installing => Some("being provisioned"),
            Lifecycle::Failed => Some("failed"),
            _ => self.is_used().then_some("used and not provisioned since"),
        }
    }

    /// Refuses a caller who would take the machine from its owner. `owner` is empty for nobody.
    pub fn check_owner(&self, owner: &str) -> Result<(), Refusal> {
        match self.tenancy.allocation.as_ref().map(|it| it.owner.as_str()) {
            Some(holder) if holder != owner => Err(Refusal::invalid(format!(
                "it is allocated to {holder:?}; name that owner with --owner, if you mean to"
            ))),
            None if !owner.is_empty() => Err(Refusal::invalid(format!(
                "it is not allocated to {owner:?}; see `rackboot allocation list`"
            ))),
            _ => Ok(()),
        }
    }

    /// Notes the boot that is about to begin. `armed` says that an operator asked for it.
    pub(super) fn boot_begins(&mut self, armed: bool, install: bool) {
        let tenancy = &mut self.tenancy;
        if install && tenancy.released {
            (tenancy.released, tenancy.reinstalled) = (false, true);
        }
        // A live system replaces all that a diskless machine had, but nothing on a disk.
        if armed && self.lifecycle == Lifecycle::Discovered {
            tenancy.released = false;
        }
        if let Some(provision) = tenancy.provision.as_mut().filter(|_| armed) {
            provision.boot.get_or_insert(self.boots + 1);
        }
    }

    pub fn end_tenancy(&mut self) {
        self.tenancy = Tenancy { released: true, ..Tenancy::default() };
    }
}

impl History {
    /// When the provision with this key was armed, if its boot is yet to begin.
    pub fn armed_for(&self, key: &str, now: Timestamp) -> Option<Timestamp> {
        self.machine.tenancy.provision.as_ref().filter(|it| it.key == key && it.boot.is_none())?;
        Some(self.machine.arming_at(now)?.until - ARMING_LIFETIME)
    }

    /// The first boot of the provision with this key, unless that never began or has failed.
    pub fn boot_of_provision(&self, key: &str) -> Option<i64> {
        let provision = self.machine.tenancy.provision.as_ref().filter(|it| it.key == key)?;
        let has_failed = match self.machine.lifecycle {
            Lifecycle::Failed => true,
            // It enters this state as a try begins, and again if the installer says that it failed.
            Lifecycle::Installing => {
                self.boot.as_ref().is_some_and(|it| self.machine.since > it.started)
            }
            Lifecycle::Discovered | Lifecycle::Installed => false,
        };
        provision.boot.filter(|_| !has_failed)
    }

    /// Whether the record shows that the machine has got to a stage, in boot `first` or since.
    pub fn has_reached(&self, stage: Stage, first: i64) -> bool {
        let machine = &self.machine;
        let installed = machine.lifecycle == Lifecycle::Installed;
        let boot = self.boot.as_ref();
        match stage {
            Stage::Power | Stage::Dhcp | Stage::Loader | Stage::Script => true,
            Stage::Kernel | Stage::Initrd | Stage::Config => {
                machine.presented >= first
                    || boot.is_some_and(|it| it.config_fetched || (it.install && installed))
            }
            Stage::Token => machine.presented >= first,
            Stage::Install => installed,
            Stage::Agent => machine.key.is_some(),
            Stage::Hook | Stage::Ready => machine.key.as_ref().is_some_and(|key| key.ready),
        }
    }
}
