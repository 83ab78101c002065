//! Management controllers: IPMI and Redfish behind one interface, with one queue for each BMC.

mod backoff;
mod config;
mod controller;
mod error;
pub mod ipmi;
mod lock;
mod login;
mod redfish;
pub mod rmcp;
mod switch;

use std::{sync::Arc, time::Duration};

pub use backoff::PATIENCE;
pub use config::read_secret;
pub use controller::Bmc;
pub use error::{BmcError, Cause, completion_text};
pub use ipmi::{Console, ConsoleInput};
pub use lock::{Arbiter, Hold};
pub use switch::ModeSet;

use self::{
    lock::{BmcLock, Queues},
    login::log_in,
};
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

    /// Waits for this BMC's lock and logs in.
    pub async fn connect(&self, config: &BmcConfig) -> Result<Bmc, BmcError> {
        let address = check(config)?;
        let lock = self.lock(config, &address).await?;
        Bmc::connect(config, address, lock).await.map_err(|cause| cause.at(&config.address))
    }

    /// The same, whatever another replica may be doing with it.
    pub async fn connect_out_of_turn(&self, config: &BmcConfig) -> Result<Bmc, BmcError> {
        let address = check(config)?;
        let lock = self.lock_with(None, config, &address).await?;
        Bmc::connect(config, address, lock).await.map_err(|cause| cause.at(&config.address))
    }

    /// Opens the serial console, over IPMI whatever the address's scheme. It holds the BMC's lock
    /// only while it logs in. Someone else's console is closed only if `take_over` is set.
    pub async fn console(&self, config: &BmcConfig, take_over: bool) -> Result<Console, BmcError> {
        let address = check(config)?;
        let lock = self.lock(config, &address).await?;
        let open = async {
            let mut ipmi = log_in(config, &address, lock.clone()).await?;
            let console = ipmi.activate_sol(&config.address, take_over).await;
            ipmi.close().await;
            console
        };
        let console = open.await.map_err(|cause| cause.at(&config.address));
        lock.release();
        console
    }

    /// The power state that was last read and its age, without asking the BMC.
    pub fn last_power_state(&self, config: &BmcConfig) -> Option<(PowerState, Duration)> {
        let address = BmcAddress::parse(&config.address).ok()?;
        let entry = self.queues.entry(&address.host, address.port);
        let power = entry.memory.lock().power.get(&address.system).copied();
        power.map(|(state, read)| (state, read.elapsed()))
    }

    /// Another replica has changed the power.
    pub fn forget_power_state(&self, config: &BmcConfig) {
        if let Ok(BmcAddress { host, port, system, .. }) = BmcAddress::parse(&config.address) {
            self.queues.entry(&host, port).memory.lock().power.remove(&system);
        }
    }

    async fn lock(
        &self,
        config: &BmcConfig,
        address: &BmcAddress,
    ) -> Result<Arc<BmcLock>, BmcError> {
        self.lock_with(self.arbiter.clone(), config, address).await
    }

    async fn lock_with(
        &self,
        arbiter: Option<Arbiter>,
        config: &BmcConfig,
        BmcAddress { host, port, .. }: &BmcAddress,
    ) -> Result<Arc<BmcLock>, BmcError> {
        let arbiter = arbiter.map(|it| (it, format!("{}:{port}", host.to_ascii_lowercase())));
        let pacing = Duration::from_millis(config.pacing_ms.unwrap_or(0).into());
        let lock = BmcLock::wait(self.queues.entry(host, *port), pacing, arbiter).await;
        lock.map_err(|cause| cause.at(&config.address))
    }
}
