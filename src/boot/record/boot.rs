//! One start of one machine.

use std::{net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{AgentRole, Approved, SecretAccess};
use crate::{
    boot::{Placement, Request, boots_ramdisk, script},
    model::{Labels, Timestamp},
};

/// Firmware that asks again this soon, with no config fetched, is still in the same boot.
const RETRY_WINDOW: Duration = Duration::from_secs(60);
/// Firmware that turns to its next card has first waited out a download and its own timeouts.
const NEXT_CARD_WINDOW: Duration = Duration::from_secs(600);
const BOOT_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// That address was known to be the machine's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirmed: bool,
    /// The first address that asked by MAC for one of its credentials, during an operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taker: Option<IpAddr>,
    /// An operator started or approved it.
    pub armed: Option<SecretAccess>,
    /// What its operation fixed. Its configs come from this, and not from the catalog as it is now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<Box<Approved>>,
    /// It began with a script, and not with a request for a config.
    pub scripted: bool,
    pub install: bool,
    /// It is a `machine boot`, an inspection or an erase, whose start leaves the disk's key alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rescue: bool,
    pub config_fetched: bool,
    pub user_data_fetched: bool,
    /// When its ticket was first told to wait for approval.
    pub waiting_since: Option<Timestamp>,
    /// An agent has checked in, so the ticket fetches nothing more.
    #[serde(default)]
    pub ticket_spent: bool,
    pub closed: bool,
    pub revoked: bool,
    /// Its operation ended without success.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub called_off: bool,
    /// The machine has since been seen to go off or to restart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_behind: bool,
}

impl Boot {
    /// Whether an order fixed its profile, and that profile's script carries a ticket.
    pub fn was_approved_with_ticket(&self) -> bool {
        let approved = self.approved.as_ref().and_then(|own| own.fixed.profile.boot.as_ref());
        approved.is_some_and(script::needs_ticket)
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        !self.closed && !self.called_off && now.is_within(self.started, BOOT_LIFETIME)
    }

    /// Only to the address that began it, since an operator may yet approve it by that address; or
    /// from one of the machine's own addresses to another.
    pub fn may_repeat(&self, peer: Option<IpAddr>, placement: Placement, now: Timestamp) -> bool {
        let window = match self.claimant == peer {
            true => RETRY_WINDOW,
            false if self.confirmed && placement == Placement::Confirmed => NEXT_CARD_WINDOW,
            false => return false,
        };
        let soon = self.started <= now && now < self.started + window;
        self.is_open(now) && self.scripted && !self.config_fetched && soon
    }

    pub fn is_ramdisk(&self) -> bool {
        self.approved.as_ref().is_some_and(|approved| boots_ramdisk(&approved.fixed.profile))
    }

    /// Whether it began with an installer's request for its config.
    pub fn is_from_disc(&self) -> bool {
        self.install && !self.scripted && !self.closed
    }

    /// The request that began it, from which its ticket's configs are rendered.
    pub fn request(&self) -> Request {
        Request {
            labels: self.labels.clone(),
            raw_query: self.raw_query.clone(),
            peer: self.claimant,
            whereabouts: None,
            base_url: self.base_url.clone(),
        }
    }

    pub fn role(&self) -> AgentRole {
        let (group, profile) = (self.group.clone(), self.profile.clone());
        AgentRole { group, profile, cleared: self.armed.clone() }
    }
}
