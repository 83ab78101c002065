//! Machines' records. Every change to one is an event that passes through `Writer::apply`.

mod automation;
mod decisions;
mod generations;
mod inspections;
mod places;
mod targets;
mod undeclared;
mod writer;

use std::sync::{Arc, atomic::AtomicBool};

pub use decisions::Decided;
pub use targets::{check_word, named};
pub use writer::{Locator, Writer};

use crate::{
    addresses::Addresses,
    boot::Result,
    catalog::Catalog,
    presence::Presence,
    settings::Settings,
    snapshot::Snapshot,
    state::{LastKnown, State, Store},
    timeline::Timeline,
};

pub struct Records {
    pub addresses: Arc<Addresses>,
    pub catalog: Arc<Catalog>,
    pub presence: Arc<Presence>,
    pub settings: Arc<Settings>,
    pub state: State,
    pub timeline: Arc<Timeline>,
    /// No more undeclared machines may be installed.
    pub is_full: AtomicBool,
}

impl Records {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.catalog.snapshot()
    }

    pub fn store(&self) -> Result<&Store> {
        self.state.store()
    }

    pub fn last_known(&self) -> Option<&LastKnown> {
        self.state.last_known()
    }

    pub fn has_state(&self) -> bool {
        self.state.exists()
    }
}
