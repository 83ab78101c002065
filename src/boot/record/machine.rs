//! A machine's stored fields.

use serde::{Deserialize, Serialize};

use super::{
    Boot, Enrolment, Inspection, InstallSource, Invitation, Lifecycle, MachineAddresses, Operation,
    OperationKind, RevokedKey, Tenancy,
};
use crate::{
    boot::Refusal,
    model::{BootMode, Hardware, Labels, MacAddr, PhysicalDisk, Timestamp},
    token::Rejection,
};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineState {
    /// Its row, which is never used twice; or 0 before it has one.
    #[serde(skip)]
    pub id: i64,
    /// What its events are stored under: the name that it was last declared with, or else its MAC,
    /// or `/ID` once other hardware has taken that name.
    #[serde(skip)]
    pub name: String,
    pub macs: Vec<MacAddr>,
    /// It has been declared, and no operator has since treated it as undeclared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub declared: bool,
    /// Its record was made only to hold a secret or a lock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unseen: bool,
    pub uuid: Option<String>,
    pub boot_mode: Option<BootMode>,
    /// The mode that a boot override names. A boot in it says nothing of the firmware's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced_mode: Option<ForcedMode>,
    pub lifecycle: Lifecycle,
    pub since: Timestamp,
    pub reason: String,
    /// The installer fetched the disk's config, but nobody said that it finished.
    pub unconfirmed: bool,
    /// The install that is under way has failed, or waits at a question.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped: bool,
    /// The live profile that an operator provisioned over an installed disk. It is the only one
    /// that the machine may boot again unasked.
    pub profile: Option<String>,
    /// The operation that has not ended. It may have lapsed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operation: Option<Box<Operation>>,
    /// The latest provision that had a key and began a boot, once it has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keyed_provision: Option<Box<Operation>>,
    /// It cannot be installed or erased.
    #[serde(default, skip_serializing_if = "is_default")]
    pub locked: bool,
    /// Why it is not installed automatically, until an operator provisions it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: Option<String>,
    /// When an install that awaited its boot was called off, unless the machine has since restarted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub called_off: Option<Timestamp>,
    /// The id of the machine whose name it took, which `machine approve --same-machine` can give it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub predecessor: Option<i64>,
    /// The ids of records that turned out to be this machine. Their secrets are its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub former_ids: Vec<i64>,
    /// A secret was stored for it, so it is not forgotten to make room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_secrets: bool,
    /// The labels of a request that chose a group which was not approved, for the next order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reported: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub addresses: MachineAddresses,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inspection: Option<Box<Inspection>>,
    /// The disk that its latest install was given, if the server chose it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system_disk: Option<Box<PhysicalDisk>>,
    /// What its latest whole install was made from, if an operation shows that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub installed_from: Option<Box<InstallSource>>,
    /// cloud-init's instance id.
    pub instance: String,
    /// The number of its latest boot.
    pub boots: i64,
    /// The number of the latest boot whose token was presented. Earlier ones are superseded.
    pub presented: i64,
    /// The tokens of boots up to this number are revoked.
    pub revoked: i64,
    pub key: Option<Enrolment>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub revoked_key: Option<RevokedKey>,
    #[serde(default)]
    pub invitations: Vec<Invitation>,
    #[serde(default)]
    pub tenancy: Tenancy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForcedMode {
    pub mode: BootMode,
    pub persistent: bool,
    /// A boot was seen under it.
    pub used: bool,
}

impl MachineState {
    /// Learns the mode of a boot, unless it is the one that was forced.
    pub fn see_firmware(&mut self, mode: BootMode) {
        match &mut self.forced_mode {
            Some(forced) if forced.mode == mode => forced.used = true,
            _ => (self.boot_mode, self.forced_mode) = (Some(mode), None),
        }
    }

    pub fn would_learn_from(&self, mode: BootMode) -> bool {
        match self.forced_mode {
            Some(forced) => forced.mode != mode || !forced.used,
            None => self.boot_mode != Some(mode),
        }
    }

    /// With `None`, the override names no mode.
    pub fn force_firmware(&mut self, mode: Option<BootMode>, persistent: bool) {
        let unproven = mode.filter(|mode| self.boot_mode != Some(*mode));
        self.forced_mode = unproven.map(|mode| ForcedMode { mode, persistent, used: false });
    }

    /// An override for one boot is over once that boot is.
    pub fn end_forced_boot(&mut self) {
        self.forced_mode.take_if(|forced| forced.used && !forced.persistent);
    }

    pub fn new(name: &str, macs: &[MacAddr], now: Timestamp) -> Self {
        let first_mac = macs.first().map(|mac| hex::encode(mac.0)).unwrap_or_default();
        Self {
            id: 0,
            name: name.into(),
            macs: macs.into(),
            declared: false,
            unseen: false,
            uuid: None,
            boot_mode: None,
            forced_mode: None,
            lifecycle: Lifecycle::Discovered,
            since: now,
            reason: "first seen".into(),
            unconfirmed: false,
            stopped: false,
            profile: None,
            operation: None,
            keyed_provision: None,
            locked: false,
            held: None,
            called_off: None,
            predecessor: None,
            former_ids: Vec::new(),
            has_secrets: false,
            reported: Labels::new(),
            addresses: MachineAddresses::default(),
            inspection: None,
            system_disk: None,
            installed_from: None,
            instance: format!("rackboot-{first_mac}"),
            boots: 0,
            presented: 0,
            revoked: 0,
            key: None,
            revoked_key: None,
            invitations: Vec::new(),
            tenancy: Tenancy::default(),
        }
    }

    pub(in crate::boot) fn enter(&mut self, lifecycle: Lifecycle, reason: &str, now: Timestamp) {
        (self.lifecycle, self.since, self.reason) = (lifecycle, now, reason.to_owned());
        (self.unconfirmed, self.stopped, self.profile) = (false, false, None);
    }

    pub fn hardware(&self) -> Option<&Hardware> {
        self.inspection.as_ref().map(|inspection| &inspection.hardware)
    }

    /// What the system on its disk was installed from.
    pub fn source(&self) -> Option<&InstallSource> {
        self.installed_from.as_deref().filter(|_| self.lifecycle == Lifecycle::Installed)
    }

    pub fn is_named_by_mac(&self) -> bool {
        self.name.parse::<MacAddr>().is_ok()
    }

    /// Every id that its secrets may be stored under.
    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.former_ids.iter().copied().chain([self.id])
    }

    pub fn live_operation(&self, now: Timestamp) -> Option<&Operation> {
        self.operation
            .as_deref()
            .filter(|operation| operation.is_live(now) && !self.is_locked_against(operation))
    }

    /// A lock also comes with another machine's name or card, and so with no event.
    pub(in crate::boot) fn is_locked_against(&self, operation: &Operation) -> bool {
        self.locked && operation.kind.yields_to_lock() && !operation.approval.under_lock
    }

    /// Refuses whatever would cut the power of a drive whose firmware is erasing it.
    pub fn check_firmware_erase(&self, now: Timestamp) -> Result<(), Refusal> {
        match self.live_operation(now).is_some_and(Operation::is_erasing_by_firmware) {
            true => Err(Refusal::invalid(format!(
                "its drives' firmware is erasing them, and to stop that could leave one locked; wait, or run `rackboot machine cancel {} --force` first",
                self.name
            ))),
            false => Ok(()),
        }
    }

    /// Whether an operator has asked for its next boot.
    pub fn is_armed(&self, now: Timestamp) -> bool {
        self.live_operation(now).is_some_and(Operation::awaits_script)
    }

    /// The provision with this key that is under way, or that has succeeded and still stands.
    pub fn provision_with_key(&self, key: &str, now: Timestamp) -> Option<&Operation> {
        let has_key = |operation: &&Operation| {
            !key.is_empty()
                && operation.kind == OperationKind::Provision
                && operation.options.key == key
        };
        let stands = self.lifecycle != Lifecycle::Failed;
        let ended = self.keyed_provision.as_deref().filter(|_| stands);
        self.live_operation(now).filter(has_key).or(ended.filter(has_key))
    }

    /// Whether the tokens of a boot still count.
    pub fn standing(&self, boot: &Boot) -> Result<(), Rejection> {
        if boot.revoked || boot.number <= self.revoked {
            Err(Rejection::Revoked)
        } else if boot.number < self.presented {
            Err(Rejection::Superseded)
        } else {
            Ok(())
        }
    }

    /// Whether it was released, and does not run what a provision has given it since.
    pub fn is_released(&self) -> bool {
        let is_whole = self.lifecycle == Lifecycle::Installed && !self.unconfirmed;
        let Tenancy { allocation, released, reinstalled, .. } = &self.tenancy;
        allocation.is_none() && (*released || (*reinstalled && !is_whole))
    }

    /// Whether a provision would take away a system that someone may rely on.
    pub fn is_in_service(&self) -> bool {
        let has_agent = self.key.as_ref().is_some_and(|key| key.on_disk || !key.ended);
        has_agent || (self.lifecycle == Lifecycle::Installed && !self.is_released())
    }

    /// Whether a former owner's data may be on it.
    pub fn is_used(&self) -> bool {
        self.is_released() || (self.tenancy.allocation.is_none() && self.tenancy.unerased)
    }

    pub fn may_hold_an_owners_data(&self) -> bool {
        self.tenancy.allocation.is_some() || self.is_used()
    }

    /// Why it cannot go to a new owner, in words that follow "2".
    pub fn hindrance(&self, now: Timestamp) -> Option<&'static str> {
        match (self.lifecycle, self.live_operation(now).map(|operation| operation.kind)) {
            _ if self.tenancy.allocation.is_some() => Some("allocated"),
            (Lifecycle::Installing, _) | (_, Some(OperationKind::Provision)) => {
                Some("being provisioned")
            }
            (_, Some(_)) => Some("busy with an operation"),
            (Lifecycle::Failed, _) => Some("failed"),
            _ if self.locked => Some("locked"),
            _ if self.macs.is_empty() => Some("with no MAC until an inspection"),
            _ => self.is_used().then_some("used and not erased since"),
        }
    }

    /// Refuses a caller who would take the machine from its owner. `owner` is empty for nobody.
    pub fn check_owner(&self, owner: &str) -> Result<(), Refusal> {
        match self.tenancy.allocation.as_ref().map(|allocation| allocation.owner.as_str()) {
            Some(holder) if holder != owner => Err(Refusal::invalid(format!(
                "it is allocated to {holder:?}; name that owner with --owner, if you mean to"
            ))),
            None if !owner.is_empty() => Err(Refusal::invalid(format!(
                "it is not allocated to {owner:?}; see `rackboot allocation list`"
            ))),
            _ => Ok(()),
        }
    }
}
