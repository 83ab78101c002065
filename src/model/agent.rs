//! What an agent is told to do, and what it says about its machine.

use std::{fmt, num::NonZeroU32, str::FromStr};

use serde::{Deserialize, Serialize};

use super::quotations::WITHHELD;

use super::Sensitive;

/// The agent that `rackboot.token` is for. Every machine has it.
pub const DEFAULT_AGENT: &str = "default";

/// Who gets a config that holds a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    /// An address that is known to be the machine's, or one that takes an operation's boot.
    #[default]
    Network,
    /// Only the ticket of a boot that an operator started or approved.
    Armed,
    /// Whoever presents the MAC or the ticket, from any address.
    Open,
}

impl FromStr for Trust {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "network" => Ok(Self::Network),
            "armed" => Ok(Self::Armed),
            "open" => Ok(Self::Open),
            _ => Err("choose network, armed or open"),
        }
    }
}

/// The name of an agent or a secret, which becomes a file's name on the machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Identifier(String);

impl Identifier {
    pub fn default_agent() -> Self {
        Self(DEFAULT_AGENT.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Identifier {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        if plain && text.len() <= 64 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Ok(Self(text));
        }
        Err(format!(
            "{text:?} cannot be a name; use up to 64 letters, digits, _, - and dots, and start with a letter or digit"
        ))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Start,
    /// Moves work off the machine before an order cuts its power. It may refuse.
    Drain,
    Stop,
    Delete,
}

impl Phase {
    /// Those that a server can order.
    pub const ORDERS: [Self; 3] = [Self::Drain, Self::Stop, Self::Delete];

    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Drain => "drain",
            Self::Stop => "stop",
            Self::Delete => "delete",
        }
    }

    pub fn of_order(name: &str) -> Option<Self> {
        Self::ORDERS.into_iter().find(|phase| phase.name() == name)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// For `/bin/sh -c`.
    pub run: String,
    #[serde(default = "Hook::default_timeout")]
    pub timeout_seconds: NonZeroU32,
}

impl Hook {
    pub fn default_timeout() -> NonZeroU32 {
        const { NonZeroU32::new(60).unwrap() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub start: Vec<Hook>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drain: Vec<Hook>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<Hook>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delete: Vec<Hook>,
}

impl Hooks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn of(&self, phase: Phase) -> &[Hook] {
        match phase {
            Phase::Start => &self.start,
            Phase::Drain => &self.drain,
            Phase::Stop => &self.stop,
            Phase::Delete => &self.delete,
        }
    }

    /// Leaves their names, and takes out their commands, which may hold a password.
    pub fn withhold(&mut self) {
        let all = [&mut self.start, &mut self.drain, &mut self.stop, &mut self.delete];
        all.into_iter().flatten().for_each(|hook| hook.run = WITHHELD.into());
    }

    pub fn extend(&mut self, more: &Self) {
        self.start.extend_from_slice(&more.start);
        self.drain.extend_from_slice(&more.drain);
        self.stop.extend_from_slice(&more.stop);
        self.delete.extend_from_slice(&more.delete);
    }
}

/// The agent's file on its machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentConfig {
    /// `HOST:PORT`.
    pub server: String,
    /// The SHA-256 of the certificate of the server's authority, in hexadecimal.
    pub authority: String,
    /// Another to trust, such as the one that is to replace it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_authority: Option<String>,
    /// Enrols one key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<Sensitive>,
}

impl AgentConfig {
    pub const PATH: &str = "/etc/rackboot/agent.json";
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub addresses: Vec<std::net::IpAddr>,
    pub disks: Vec<Disk>,
    /// Each is `TYPE BASE64`.
    pub host_keys: Vec<String>,
    /// The name and version of its operating system.
    pub system: String,
    pub kernel: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Disk {
    pub name: String,
    pub bytes: u64,
    pub model: String,
    pub serial: String,
}

impl Facts {
    /// Cuts what a machine says to a size that may be stored, and drops any key that could add a
    /// line or a marker to a `known_hosts` file.
    pub fn bounded(mut self) -> Self {
        self.addresses.truncate(64);
        self.disks.truncate(256);
        let disks = self.disks.iter_mut();
        let texts = disks.flat_map(|Disk { name, model, serial, .. }| [name, model, serial]);
        for text in texts.chain([&mut self.system, &mut self.kernel]) {
            *text = text.chars().filter(|c| !c.is_control()).take(80).collect();
        }
        let made_of = |text: &str, marks: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        self.host_keys.retain(|key| {
            let parts = key.split_once(' ').filter(|_| key.len() <= 4096);
            parts.is_some_and(|(kind, data)| made_of(kind, "-@.") && made_of(data, "+/="))
        });
        self.host_keys.truncate(8);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_cannot_leave_its_directory_or_hide_in_it() {
        for text in ["", ".", "..", ".hidden", "a/b", "-rf", "a b", "é", &"a".repeat(65)] {
            assert!(Identifier::try_from(text.to_owned()).is_err(), "{text:?}");
        }
        assert!(Identifier::try_from("join_key-2.pem".to_owned()).is_ok());
    }

    #[test]
    fn a_host_key_is_one_type_and_one_blob() {
        let keys = ["ssh-ed25519 AAAA+/=", "ssh-rsa AAAA\n* ssh-rsa BBBB", "@revoked A", "a b c"];
        let facts = Facts { host_keys: keys.map(String::from).into(), ..Facts::default() };
        assert_eq!(facts.bounded().host_keys, keys[..1]);
    }
}
