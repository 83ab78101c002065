//! Management controllers: IPMI and Redfish behind one interface, with one queue for each BMC.

mod backoff;
mod config;
mod controller;
mod error;
mod factory;
mod findings;
mod first_login;
pub mod ipmi;
mod lock;
mod login;
mod probe;
mod redfish;
pub mod rmcp;
mod sdr_cache;
mod switch;
mod turn;

use std::time::Duration;

pub use backoff::PATIENCE;
pub use config::{read_password, read_secret};
pub use controller::Bmc;
pub use error::{BmcError, Cause, completion_text};
pub use factory::is_factory_login;
pub use findings::{Abilities, Health, LogEvent, Severity, Survey};
pub use ipmi::{Console, ConsoleInput};
pub use lock::{Arbiter, Hold};
pub use probe::{Answer, probe};
pub use redfish::ServiceRoot;
pub use sdr_cache::SdrCache;
pub use switch::ModeSet;
pub use turn::{Manner, Turn};

use self::lock::{BmcLock, Queues};
pub use crate::model::IPMI_PORT;
use crate::model::{BmcAddress, BmcConfig, PowerState};

/// Checks the address and the options, with no I/O.
pub fn check(config: &BmcConfig) -> Result<BmcAddress, BmcError> {
    // Without a password that was put there by mistake.
    let shown = config.address.rsplit('@').next().unwrap_or_default();
    config::check(config).map_err(|cause| cause.at(shown))
}

/// Every BMC that this process talks to: one at a time each, and any number at once.
#[derive(Default)]
pub struct Bmcs {
    queues: Queues,
    arbiter: Option<Arbiter>,
}

impl Bmcs {
    pub fn new(arbiter: Option<Arbiter>) -> Self {
        Self { arbiter, ..Self::default() }
    }

    /// Waits in this BMC's queue.
    pub async fn turn(&self, config: &BmcConfig, manner: Manner) -> Result<Turn, BmcError> {
        let address = check(config)?;
        let BmcAddress { host, port, .. } = &address;
        let arbiter = self.arbiter.clone().filter(|_| manner != Manner::OutOfTurn);
        let arbiter = arbiter.map(|it| (it, format!("{}:{port}", host.to_ascii_lowercase())));
        let pacing = Duration::from_millis(config.pacing_ms.unwrap_or(0).into());
        let entry = self.queues.entry(host, *port);
        let lock = BmcLock::wait(entry, pacing, arbiter, manner == Manner::Leisurely).await;
        Ok(Turn { lock: lock.map_err(|cause| cause.at(&config.address))?, address })
    }

    /// The power state that was last read and its age, without asking the BMC.
    pub fn last_power_state(&self, config: &BmcConfig) -> Option<(PowerState, Duration)> {
        let address = BmcAddress::parse(&config.address).ok()?;
        let entry = self.queues.get(&address.host, address.port)?;
        let power = entry.memory.lock().power.get(&address.system).copied();
        power.map(|(state, read)| (state, read.elapsed()))
    }

    /// Has the next login check which systems a Redfish service manages.
    pub fn forget_system(&self, config: &BmcConfig) {
        let address = BmcAddress::parse(&config.address).ok();
        if let Some(entry) = address.and_then(|it| self.queues.get(&it.host, it.port)) {
            entry.memory.lock().system = None;
        }
    }

    /// Another replica has changed the power.
    pub fn forget_power_state(&self, config: &BmcConfig) {
        if let Ok(BmcAddress { host, port, system, .. }) = BmcAddress::parse(&config.address) {
            self.queues.entry(&host, port).memory.lock().power.remove(&system);
        }
    }
}
