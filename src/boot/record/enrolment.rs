//! An agent's key, and what lets one enrol.

use std::net::IpAddr;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{Finding, Rival, TpmFailure};
use crate::{
    boot::Refusal,
    model::{Phase, Timestamp},
    token::Purpose,
};

/// An operator's word that secrets may go to a boot or a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretAccess {
    /// The group that the machine's MAC and declared labels chose then. It gets the secrets of the
    /// one that they choose now: see `secrets_group`.
    pub group: Option<String>,
    /// Its group is chosen with `os=installed`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub second_stage: bool,
}

impl SecretAccess {
    pub fn to(group: Option<String>) -> Self {
        Self { group, second_stage: false }
    }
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

/// What an agent says of itself. The first release says nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentBuild {
    pub version: String,
    /// The phases whose hooks it can be ordered to run.
    pub orders: Vec<Phase>,
    /// The SHA-256 of its binary.
    pub binary: String,
    pub arch: String,
    /// What it has saved of the server's next address, and the authorities that it trusts.
    pub announced: String,
    pub authorities: Vec<String>,
    /// Why it cannot write what it was given.
    pub fault: String,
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
    /// With `kernel_boot`, names the run that holds the key. Only that one is given anything.
    #[serde(default)]
    pub session: String,
    /// Where the holder last called from.
    #[serde(default)]
    pub address: Option<IpAddr>,
    /// When it last called. This is kept up only beside a clone.
    #[serde(default)]
    pub heard: Timestamp,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<Rival>,
    #[serde(default)]
    pub tpm: TpmPin,
}

impl Enrolment {
    /// The holder's.
    pub fn run(&self) -> String {
        run_id([&self.fingerprint, &self.kernel_boot, &self.session])
    }

    pub fn is_held_by(&self, caller: &AgentCaller) -> bool {
        (&self.fingerprint, &self.kernel_boot, &self.session)
            == (&caller.fingerprint, &caller.kernel_boot, &caller.session)
    }

    pub fn rival(&self, caller: &AgentCaller) -> Option<&Rival> {
        self.rivals.iter().find(|rival| rival.run == caller.run())
    }

    /// The clones that nothing tells from the holder.
    pub fn clones(&self) -> impl Iterator<Item = &Rival> {
        self.rivals.iter().filter(|rival| rival.finding == Finding::Clone)
    }

    pub fn is_disputed(&self) -> bool {
        self.clones().next().is_some()
    }

    /// The rivals that an operator should know of, or may approve: those that run, or with none and
    /// no holder either, the last that failed a proof.
    pub fn notable_rivals(&self, is_holder_there: bool, now: Timestamp) -> Vec<&Rival> {
        let is_judged =
            |rival: &&Rival| !matches!(rival.finding, Finding::Newcomer | Finding::Overlapping);
        let judged = || self.rivals.iter().filter(is_judged);
        let mut notable: Vec<_> = judged().filter(|rival| rival.is_running(now)).collect();
        if notable.is_empty() && !is_holder_there {
            notable.extend(
                judged().filter(|rival| rival.is_unproved()).max_by_key(|rival| rival.seen),
            );
        }
        notable
    }
}

/// A machine's TPM. It passes from each of a diskless machine's keys to the next, and ends with the
/// key at a provision, a release or a revocation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TpmPin {
    /// The fingerprint of its endorsement key. While it is set, the key's holder has proved this
    /// TPM or was itself approved by an operator.
    pub pinned: Option<String>,
    pub pinning: Pinning,
    /// How many proofs were accepted. A challenge is for one value of this.
    pub proofs: u64,
    /// Why its TPM could not be pinned.
    pub trouble: String,
}

/// Which run may pin a TPM. A later one may be on a copy of the disk, and would lock the machine out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pinning {
    #[default]
    Closed,
    Holder,
    /// The next one too, since the key was approved while its machine was off.
    Next,
}

/// What one call shows of the caller's TPM. Each string is an endorsement key's fingerprint.
#[derive(Clone, Debug)]
pub enum TpmEvidence {
    /// It has one, and has not been asked for its keys.
    Unread,
    Offered(String),
    /// `pinned_to` names another machine that has pinned it.
    Proved {
        key: String,
        pinned_to: Option<String>,
    },
    Failed(TpmFailure),
}

impl TpmEvidence {
    /// What is left of it once it has been acted on.
    pub fn spent(self) -> Self {
        match self {
            Self::Proved { key, .. } => Self::Offered(key),
            other => other,
        }
    }
}

/// A key that was revoked. Its agent is told to delete what it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevokedKey {
    pub fingerprint: String,
    /// The run that held it, and whether that has deleted its tokens and secrets.
    pub run: String,
    pub emptied: bool,
}

/// An agent's connection. TLS has proved that it holds the key.
#[derive(Clone, Debug)]
pub struct AgentCaller {
    pub fingerprint: String,
    pub kernel_boot: String,
    /// The hash of a random value that it keeps on tmpfs. A copied disk lacks that, though its
    /// journal may hold the kernel's boot id. Empty for an agent of the first release.
    pub session: String,
    pub peer: IpAddr,
}

impl AgentCaller {
    /// Names one key in one start of one host, however often its agent restarts.
    pub fn run(&self) -> String {
        run_id([&self.fingerprint, &self.kernel_boot, &self.session])
    }
}

fn run_id(parts: [&String; 3]) -> String {
    hex::encode(digest(&SHA256, format!("{parts:?}").as_bytes()))
}

pub fn unknown_key() -> Refusal {
    Refusal::denied(
        "its key is not enrolled; provision the machine, or use `rackboot machine join-token`",
    )
}
