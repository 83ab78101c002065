//! What the server remembers of a machine. These are stored as JSON, so a field's name is part of
//! the state's format.

use std::{net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Enrolment, Invitation, Request, Subject, Tenancy, lifecycle::ARMING_LIFETIME};
use crate::{
    model::{BootMode, Labels, MacAddr, Timestamp},
    snapshot::Snapshot,
};

/// Firmware that asks again this soon, with no config fetched, is still in the same boot.
const RETRY_WINDOW: Duration = Duration::from_secs(60);
const BOOT_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lifecycle {
    Discovered,
    Installing,
    Installed,
    Failed,
}

impl Lifecycle {
    pub fn name(self) -> &'static str {
        match self {
            Self::Discovered => "discovered",
            Self::Installing => "installing",
            Self::Installed => "installed",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineState {
    /// Its row, or 0 before it has one. The row outlives a change of name.
    #[serde(skip)]
    pub id: i64,
    pub name: String,
    pub macs: Vec<MacAddr>,
    pub uuid: Option<String>,
    pub boot_mode: Option<BootMode>,
    pub lifecycle: Lifecycle,
    pub since: Timestamp,
    pub reason: String,
    /// The installer fetched the disk's config, but nobody said that it finished.
    pub unconfirmed: bool,
    /// The install that is under way has failed, or waits at a question.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// Tries of the install under way.
    pub attempts: u32,
    /// The profile of the install under way, or the live one that an operator provisioned over an
    /// installed disk. It is the only one that the machine may boot again unasked.
    pub profile: Option<String>,
    pub arming: Option<Arming>,
    /// cloud-init's instance id.
    pub instance: String,
    /// The number of its latest boot.
    pub boots: i64,
    /// The number of the latest boot whose token was presented. Earlier ones are superseded.
    pub presented: i64,
    /// The tokens of boots up to this number are revoked.
    pub revoked: i64,
    pub key: Option<Enrolment>,
    #[serde(default)]
    pub invitations: Vec<Invitation>,
    #[serde(default)]
    pub tenancy: Tenancy,
}

impl MachineState {
    /// Picks a machine's record from those that have its name or one of its MACs, so that neither
    /// a new name nor a new network card makes an installed machine look new.
    pub fn recognise(
        snapshot: &Snapshot,
        subject: &Subject,
        found: Vec<Self>,
        now: Timestamp,
    ) -> Self {
        let installed = |record: &Self| record.lifecycle == Lifecycle::Installed;
        let (others, mut own): (Vec<_>, Vec<_>) = found.into_iter().partition(|record| {
            record.name != subject.name && snapshot.machines.get(&record.name).is_some()
        });
        own.sort_by_key(|it| {
            (
                it.tenancy.allocation.is_none(),
                !installed(it),
                it.name != subject.name,
                it.boots == 0,
            )
        });
        let mut own = own.into_iter();
        let mut machine = own.next().unwrap_or_else(|| Self::new(subject, now));
        let merged: Vec<_> = own.filter(|it| it.id != machine.id).collect();
        // Its MAC or its name has another record, so it may hold what that one's owner left.
        if !others.is_empty() || merged.iter().any(Self::may_hold_an_owners_data) {
            machine.mark_used();
        }
        if let Some(other) = merged.iter().find(|it| installed(it) && !installed(&machine)) {
            let reason =
                format!("its name or MAC was that of the installed machine {}", other.name);
            machine.enter(Lifecycle::Installed, &reason, other.since);
        }
        machine.name.clone_from(&subject.name);
        if subject.declared.is_some() {
            machine.macs.clone_from(&subject.macs);
        }
        // The card moved or the names did, and only the operator knows which. Both disks are safe.
        if let Some(other) =
            others.iter().find(|it| installed(it) && machine.lifecycle == Lifecycle::Discovered)
        {
            machine.lifecycle = Lifecycle::Installed;
            machine.reason = format!("its MAC was that of the installed machine {}", other.name);
        }
        machine
    }

    pub fn new(subject: &Subject, now: Timestamp) -> Self {
        let first_mac = subject.macs.first().map(|mac| hex::encode(mac.0)).unwrap_or_default();
        Self {
            id: 0,
            name: subject.name.clone(),
            macs: subject.macs.clone(),
            uuid: None,
            boot_mode: None,
            lifecycle: Lifecycle::Discovered,
            since: now,
            reason: "first seen".into(),
            unconfirmed: false,
            stopped: false,
            attempts: 0,
            profile: None,
            arming: None,
            instance: format!("rackboot-{first_mac}"),
            boots: 0,
            presented: 0,
            revoked: 0,
            key: None,
            invitations: Vec::new(),
            tenancy: Tenancy::default(),
        }
    }

    pub fn arming_at(&self, now: Timestamp) -> Option<&Arming> {
        self.arming.as_ref().filter(|arming| arming.holds(now))
    }
}

/// An operator's word that the machine's next boot is wanted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arming {
    /// It lapses, so that a forgotten provision cannot wipe a disk at some later reboot.
    pub until: Timestamp,
    /// Chosen by the machine's MAC and declared labels, and by nothing that a request claims.
    pub group: Option<String>,
}

impl Arming {
    pub fn holds(&self, now: Timestamp) -> bool {
        now.is_within(self.until - ARMING_LIFETIME, ARMING_LIFETIME)
    }
}

/// One start of one machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub id: String,
    /// Counts this machine's boots from 1.
    pub number: i64,
    pub started: Timestamp,
    pub tokens_expire: Timestamp,
    pub key_id: String,
    pub group: String,
    pub profile: String,
    pub labels: Labels,
    pub raw_query: String,
    pub base_url: String,
    /// The address that began it.
    pub claimant: Option<IpAddr>,
    /// An operator started it.
    pub armed: Option<Arming>,
    /// It began with a script, and not with a request for a config.
    pub scripted: bool,
    pub install: bool,
    pub config_fetched: bool,
    pub user_data_fetched: bool,
    /// When its ticket was first told to wait for approval.
    pub waiting_since: Option<Timestamp>,
    /// An agent has checked in, so the ticket fetches nothing more.
    #[serde(default)]
    pub ticket_spent: bool,
    pub closed: bool,
    pub revoked: bool,
}

impl Boot {
    pub fn is_open(&self, now: Timestamp) -> bool {
        !self.closed && now.is_within(self.started, BOOT_LIFETIME)
    }

    /// Only to the address that began it, since an operator may yet approve it by that address.
    pub(super) fn may_repeat(&self, peer: Option<IpAddr>, now: Timestamp) -> bool {
        let soon = self.started <= now && now < self.started + RETRY_WINDOW;
        self.is_open(now) && self.scripted && !self.config_fetched && soon && self.claimant == peer
    }

    /// The request that began it, from which its ticket's configs are rendered.
    pub fn request(&self) -> Request {
        Request {
            labels: self.labels.clone(),
            raw_query: self.raw_query.clone(),
            peer: self.claimant,
            base_url: self.base_url.clone(),
        }
    }
}

/// Everything about one machine that a decision may depend on.
#[derive(Clone, Debug, PartialEq)]
pub struct History {
    pub machine: MachineState,
    /// Its latest boot.
    pub boot: Option<Boot>,
}

impl History {
    /// Whether nothing has ended a boot: no later one, no change of power and no revocation.
    pub fn is_current(&self, boot: &Boot) -> bool {
        boot.number == self.machine.boots && !boot.closed && self.machine.standing(boot).is_ok()
    }

    pub fn open_boot(&self, now: Timestamp) -> Option<&Boot> {
        self.boot.as_ref().filter(|boot| boot.is_open(now))
    }
}
