//! A place at the head of one BMC's queue, and the logins that it allows.

use std::sync::Arc;

use super::{Bmc, BmcError, Cause, Console, ipmi::Ipmi, lock::BmcLock, login::log_in};
use crate::model::{BmcAddress, BmcConfig};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    InTurn,
    /// Whatever another replica may be doing with the BMC.
    OutOfTurn,
    /// For long work, which lets the queue go ahead between its commands.
    Leisurely,
}

/// The queue moves on once this and its logins have been dropped.
pub struct Turn {
    pub(super) address: BmcAddress,
    pub(super) lock: Arc<BmcLock>,
}

impl Turn {
    pub async fn connect(&self, config: BmcConfig) -> Result<Bmc, BmcError> {
        let bmc = Bmc::connect(&config, self.address.clone(), self.lock.clone()).await;
        bmc.map_err(|cause| cause.at(&config.address))
    }

    /// Logs in over IPMI, whatever the address's scheme.
    pub async fn ipmi(&self, config: BmcConfig) -> Result<Ipmi, BmcError> {
        let ipmi = log_in(&config, &self.address, self.lock.clone()).await;
        ipmi.map_err(|cause: Cause| cause.at(&config.address))
    }

    /// Opens the serial console, and lets the queue go on. Someone else's console is closed only if
    /// `take_over` is set.
    pub async fn console(
        &self,
        mut ipmi: Ipmi,
        name: &str,
        take_over: bool,
    ) -> Result<Console, BmcError> {
        let console = ipmi.activate_sol(name, take_over).await;
        ipmi.close().await;
        self.lock.release();
        console.map_err(|cause| cause.at(name))
    }
}
