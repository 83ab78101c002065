//! An agent's key, and what lets one enrol.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{
    boot::Refusal,
    model::{Phase, Timestamp},
    token::Purpose,
};

/// An operator's word that secrets may go to a boot or a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretAccess {
    /// Whose secrets. It is chosen by the machine's MAC and declared labels, and never by a request.
    pub group: Option<String>,
}

/// Where an agent's hooks and names come from, and whether it gets secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentRole {
    pub group: String,
    pub profile: String,
    pub cleared: Option<SecretAccess>,
}

/// Lets one key enrol for a disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub purpose: Purpose,
    pub id: String,
    pub until: Timestamp,
    pub role: AgentRole,
}

/// What an agent says of its own program. The first release says nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentBuild {
    pub version: String,
    /// The phases whose hooks it can be ordered to run.
    pub orders: Vec<Phase>,
}

impl AgentBuild {
    /// An agent that declares nothing takes any order but a delete for a shutdown.
    pub fn understands(&self, order: Phase) -> bool {
        match self.orders.as_slice() {
            [] => matches!(order, Phase::Stop | Phase::Delete),
            declared => declared.contains(&order),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    /// The SHA-256 of the public key.
    pub fingerprint: String,
    pub role: AgentRole,
    /// It outlives a reboot.
    pub on_disk: bool,
    /// The address that enrolled it.
    pub claimant: Option<IpAddr>,
    pub kernel_boot: String,
    /// The id, number and start of the boot that its tokens are for.
    pub boot: String,
    pub number: i64,
    pub started: Timestamp,
    /// Its start hooks have succeeded in this boot.
    pub ready: bool,
    /// Its machine has shut down.
    pub ended: bool,
    #[serde(default)]
    pub build: AgentBuild,
}

/// An agent's connection. TLS has proved that it holds the key.
#[derive(Clone, Debug)]
pub struct AgentCaller {
    pub fingerprint: String,
    pub kernel_boot: String,
    pub peer: IpAddr,
}

pub fn unknown_key() -> Refusal {
    Refusal::denied(
        "its key is not enrolled; provision the machine, or use `rackboot machine join-token`",
    )
}
