//! A machine's whole record. Outside `boot` it can only be read.

use std::net::IpAddr;

use super::{Boot, Invitation, Lifecycle, MachineState};
use crate::{
    boot::{Placement, Request},
    model::{Stage, Timestamp},
    token::Purpose,
};

/// Everything about one machine that a decision may depend on.
#[derive(Clone, Debug, PartialEq)]
pub struct MachineRecord {
    pub(in crate::boot) machine: MachineState,
    /// Its latest boot.
    pub(in crate::boot) boot: Option<Boot>,
    /// The name that its row has, which differs if the catalog has renamed it since.
    pub(in crate::boot) stored_name: String,
    /// The catalog says something of it that is not stored yet.
    pub(in crate::boot) is_stale: bool,
    /// It was found by its MACs, and so they are its own.
    pub(in crate::boot) owns_macs: bool,
}

impl MachineRecord {
    /// A record as it was stored.
    pub fn stored(machine: MachineState) -> Self {
        let stored_name = machine.name.clone();
        Self { machine, boot: None, stored_name, is_stale: false, owns_macs: false }
    }

    pub fn with_latest_boot(self, boot: Option<Boot>) -> Self {
        Self { boot, ..self }
    }

    /// The record once it has been written to this row.
    pub fn saved_as(mut self, id: i64) -> Self {
        self.machine.id = id;
        Self { stored_name: self.machine.name.clone(), is_stale: false, ..self }
    }

    pub fn machine(&self) -> &MachineState {
        &self.machine
    }

    pub fn boot(&self) -> Option<&Boot> {
        self.boot.as_ref()
    }

    pub fn id(&self) -> i64 {
        self.machine.id
    }

    pub fn is_stored(&self) -> bool {
        self.machine.id != 0
    }

    /// `None` until the server has heard from it, or of an order for it.
    pub fn known_lifecycle(&self) -> Option<Lifecycle> {
        (self.is_stored() && !self.machine.unseen).then_some(self.machine.lifecycle)
    }

    pub fn stored_name(&self) -> &str {
        &self.stored_name
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn owns_macs(&self) -> bool {
        self.owns_macs
    }

    /// Whether nothing has ended a boot: no later one, no change of power and no revocation.
    pub fn is_current(&self, boot: &Boot) -> bool {
        boot.number == self.machine.boots && !boot.closed && self.machine.standing(boot).is_ok()
    }

    pub fn open_boot(&self, now: Timestamp) -> Option<&Boot> {
        self.boot.as_ref().filter(|boot| boot.is_open(now))
    }

    pub fn place(&self, request: &Request) -> Placement {
        let known = request.whereabouts.as_ref().zip(request.peer);
        let approved = &self.machine.addresses.approved;
        known.map(|(whereabouts, peer)| whereabouts.place(approved, peer)).unwrap_or_default()
    }

    /// Whether an approval that names nothing can only mean a request by MAC that waits.
    pub fn only_an_address_waits(&self, now: Timestamp) -> bool {
        let key = self.machine.key.as_ref().filter(|key| key.on_disk || !key.ended);
        self.machine.addresses.waiting(now).next().is_some()
            && self.unapproved_boot(now).is_none_or(|boot| boot.waiting_since.is_none())
            && key.is_none_or(|key| key.role.cleared.is_some())
    }

    /// The open boot that an approval would arm.
    pub fn unapproved_boot(&self, now: Timestamp) -> Option<&Boot> {
        let boot = self.open_boot(now).filter(|boot| self.is_current(boot));
        boot.filter(|boot| boot.scripted && boot.armed.is_none() && !boot.ticket_spent)
    }

    pub fn invitation(&self, purpose: Purpose, now: Timestamp) -> Option<&Invitation> {
        let mut invitations = self.machine.invitations.iter();
        invitations.find(|invitation| invitation.purpose == purpose && now < invitation.until)
    }

    /// Whether only a key, or a boot that an operator starts, can earn its tokens.
    pub fn is_keyed(&self) -> bool {
        self.machine.key.as_ref().is_some_and(|key| key.on_disk)
    }

    /// Whether a new key of its counts only once its agent has proved the machine's TPM.
    pub fn is_pinned_diskless(&self) -> bool {
        self.machine.key.as_ref().is_some_and(|key| !key.on_disk && key.tpm.pinned.is_some())
    }

    /// Whether another address has its boot, on evidence or by an order.
    pub fn is_booting_elsewhere(&self, peer: Option<IpAddr>, now: Timestamp) -> bool {
        self.open_boot(now).is_some_and(|boot| {
            boot.claimant != peer
                && (boot.confirmed || boot.armed.is_some() || boot.approved.is_some())
        })
    }

    /// Whether the record shows that the machine has got to a stage, in boot `first` or since.
    pub fn has_reached(&self, stage: Stage, first: i64) -> bool {
        let machine = &self.machine;
        let installed = machine.lifecycle == Lifecycle::Installed;
        let fetched = |boot: &Boot| boot.config_fetched || (boot.install && installed);
        match stage {
            Stage::Power | Stage::Dhcp | Stage::Loader | Stage::Script => true,
            Stage::Kernel | Stage::Initrd | Stage::Config => {
                machine.presented >= first || self.boot.as_ref().is_some_and(fetched)
            }
            Stage::Token => machine.presented >= first,
            Stage::Ramdisk | Stage::Install => installed,
            Stage::Agent => machine.key.is_some(),
            Stage::Hook | Stage::Ready => machine.key.as_ref().is_some_and(|key| key.ready),
        }
    }
}
