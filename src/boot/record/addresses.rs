//! The addresses that a machine's record holds.

use std::{net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::Timestamp;

/// Of each kind. Anyone can ask from another address.
pub const MOST_ADDRESSES: usize = 8;
/// A client that has been silent for this long has given up.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineAddresses {
    /// An operator said that these are the machine's. Only they count as evidence of where it is.
    pub approved: Vec<IpAddr>,
    /// Each took an operation's boot, or was approved once, and may finish what it began.
    pub admitted: Vec<(IpAddr, Timestamp)>,
    /// The latest first.
    pub refused: Vec<RefusedAddress>,
}

/// An address that asked by the machine's MAC, and was not believed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedAddress {
    pub address: IpAddr,
    pub since: Timestamp,
    /// To within a minute.
    pub last: Timestamp,
    /// Nothing contradicts it, and its config waits.
    pub waits: bool,
}

impl RefusedAddress {
    pub fn is_recent(&self, now: Timestamp) -> bool {
        now.is_within(self.last, PATIENCE)
    }
}

impl MachineAddresses {
    pub fn admits(&self, peer: Option<IpAddr>, now: Timestamp) -> bool {
        self.admitted.iter().any(|(address, until)| Some(*address) == peer && now < *until)
    }

    pub fn waiting(&self, now: Timestamp) -> impl Iterator<Item = &RefusedAddress> {
        self.refused.iter().filter(move |refused| refused.waits && refused.is_recent(now))
    }

    pub(in crate::boot) fn admit(&mut self, address: IpAddr, until: Timestamp) {
        self.admitted.retain(|(other, _)| *other != address);
        self.admitted.insert(0, (address, until));
        self.admitted.truncate(MOST_ADDRESSES);
        self.accept(Some(address));
    }

    pub(in crate::boot) fn accept(&mut self, peer: Option<IpAddr>) {
        self.refused.retain(|refused| Some(refused.address) != peer);
    }
}
