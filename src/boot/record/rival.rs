//! Other agents that say they are a machine, beside the one that holds its key.

use std::{fmt, net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::Timestamp;

/// An agent that is turned away calls again within four seconds, so one this silent has gone.
pub const RIVAL_SILENCE: Duration = Duration::from_secs(20);

/// One run of an agent that is given nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rival {
    /// See `AgentCaller::run`.
    pub run: String,
    pub address: IpAddr,
    pub since: Timestamp,
    pub seen: Timestamp,
    pub finding: Finding,
    /// An operator says that this one is the machine.
    pub approved: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// It may be the machine's next boot, so the holder has been asked to call.
    Newcomer,
    /// The holder has called since it came.
    Overlapping,
    /// It has called after that, so both run, and nothing shows which is the machine.
    Clone,
    /// Something has shown that it is not the machine.
    Copy,
    Unproved(TpmFailure),
}

/// Why an agent did not prove its machine's TPM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TpmFailure {
    Missing,
    /// In the agent's words.
    Faulty(String),
    /// It offered the endorsement key with this fingerprint.
    Other(String),
    WrongProof,
}

impl fmt::Display for TpmFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "has no TPM, or is too old to use one"),
            Self::Faulty(fault) => write!(f, "cannot use its TPM ({fault})"),
            Self::Other(offered) => write!(f, "has another TPM, {offered:.16}"),
            Self::WrongProof => write!(f, "did not open its TPM's challenge"),
        }
    }
}

impl Rival {
    pub fn is_running(&self, now: Timestamp) -> bool {
        now.since(self.seen) < RIVAL_SILENCE
    }

    pub fn is_unproved(&self) -> bool {
        matches!(self.finding, Finding::Unproved(_))
    }

    /// What was found and the next step, unless it may be no more than a reboot.
    pub fn problem(&self, machine: &str, holder: Option<IpAddr>) -> Option<String> {
        let Self { run, address, .. } = self;
        let approve = format!("`rackboot machine approve {machine} --id {run:.12}`");
        let holder = holder.map_or("an unknown address".into(), |holder| holder.to_string());
        Some(match &self.finding {
            Finding::Newcomer | Finding::Overlapping => return None,
            Finding::Clone => format!(
                "agents at {holder} and {address} run with one key, so one is a clone, and neither gets anything new; \
                 stop the clone, or give the machine a new key with `rackboot machine join-token {machine}`"
            ),
            Finding::Copy => format!(
                "the agent at {address} is a clone with a copy of the key, and gets nothing; \
                 stop it, or if it is the machine, run {approve}"
            ),
            Finding::Unproved(failure) => format!(
                "the TPM proof failed: the agent at {address} {failure}, and gets nothing; \
                 if that is the machine and its board was replaced, run {approve}"
            ),
        })
    }
}
