//! Who logs in, and how.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::Suite;
use crate::{
    bmc::Cause,
    model::{IpmiInterface, Privilege, Sensitive},
};

/// How IPMI 1.5 proves the password. The values are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthType {
    None = 0,
    Md5 = 2,
    /// Sends it in the clear, so it is used only when asked for.
    Password = 4,
}

/// Passwords of which a BMC may have any one.
pub struct Candidates {
    passwords: Arc<[Sensitive]>,
    proved: OnceLock<Sensitive>,
}

impl Candidates {
    pub fn new(passwords: Arc<[Sensitive]>) -> Self {
        Self { passwords, proved: OnceLock::new() }
    }

    /// The one that the BMC has shown that it knows.
    pub fn proved(&self) -> Option<Sensitive> {
        self.proved.get().cloned()
    }

    pub(super) fn find(&self, is_known: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let found = self.passwords.iter().find(|it| is_known(it.expose().as_bytes()))?;
        Some(self.proved.get_or_init(|| found.clone()).expose().into())
    }
}

/// All that a login needs. It has no `Debug`, because it holds the password.
#[derive(Clone)]
pub struct Login {
    pub interface: IpmiInterface,
    pub username: String,
    pub password: Vec<u8>,
    /// In place of the password, under IPMI 2.0.
    pub candidates: Option<Arc<Candidates>>,
    pub kg: Vec<u8>,
    pub privilege: Privilege,
    /// Tried in this order.
    pub suites: Vec<Suite>,
    pub auth_type: Option<AuthType>,
    pub ignore_checksums: bool,
    /// The wait after a first try. The second waits twice as long, the third three times.
    pub timeout: Duration,
    pub tries: u8,
}

impl Default for Login {
    fn default() -> Self {
        Self {
            interface: IpmiInterface::Lanplus,
            username: String::new(),
            password: Vec::new(),
            candidates: None,
            kg: Vec::new(),
            privilege: Privilege::Administrator,
            suites: Suite::DEFAULTS.to_vec(),
            auth_type: None,
            ignore_checksums: false,
            timeout: Duration::from_secs(1),
            tries: 4,
        }
    }
}

impl Login {
    /// Refuses what the protocol cannot carry. Cutting it short could log in as someone else.
    pub fn check(&self) -> Result<(), Cause> {
        let (version, limit) = match self.interface {
            IpmiInterface::Lan => ("1.5", 16),
            IpmiInterface::Lanplus => ("2.0", 20),
        };
        let fault = if self.username.len() > 16 {
            "the user name is longer than the 16 bytes that IPMI allows".to_owned()
        } else if self.password.len() > limit {
            format!("the password is longer than the {limit} bytes that IPMI {version} allows")
        } else if self.kg.len() > 20 {
            "the BMC key (Kg) is longer than the 20 bytes that IPMI allows".to_owned()
        } else {
            return Ok(());
        };
        Err(Cause::Config(format!("{fault}; check it")))
    }

    /// Reads a BMC key written in hexadecimal.
    pub fn parse_kg(text: &str) -> Result<Vec<u8>, Cause> {
        hex::decode(text.strip_prefix("0x").unwrap_or(text)).map_err(|_| {
            Cause::Config("the BMC key (Kg) is not hexadecimal; write two digits a byte".into())
        })
    }
}
