//! The state of a server that may have none.

use super::{LastKnown, MEANWHILE, Store};
use crate::boot::{Refusal, Result};

/// Empty on a read-only data directory.
#[derive(Clone, Default)]
pub struct State(Option<Store>);

impl From<Option<Store>> for State {
    fn from(store: Option<Store>) -> Self {
        Self(store)
    }
}

impl State {
    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    pub fn store(&self) -> Result<&Store> {
        self.0.as_ref().ok_or_else(Self::absent)
    }

    pub fn last_known(&self) -> Option<&LastKnown> {
        self.0.as_ref()?.last_known()
    }

    /// Why the state takes no write, and what that means.
    pub fn fault(&self) -> Option<String> {
        Some(format!("{}. {MEANWHILE}", self.0.as_ref()?.fault()?))
    }

    /// The answer to whatever needs a state.
    pub fn absent() -> Refusal {
        Refusal::unavailable("this server has no state; start it with a writable --state-path")
    }
}
