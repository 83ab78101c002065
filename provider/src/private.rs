//! What Terraform carries for the provider, beside an object in the state and from a plan to its apply.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Private {
    pub generation: Option<u64>,
    /// See `replacements::last_note`.
    pub last_note: u64,
    /// In a plan alone.
    pub planned: Option<Planned>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Planned {
    /// It stays, unless Terraform goes on to replace it. That plan is not given the old object, so
    /// this holds its id, and the whole of one whose replace does something.
    Stay { id: Value, state: Option<Value>, is_edited: bool },
    /// The plan said what the delete does. No other delete does anything.
    Delete,
    /// The old object is only forgotten.
    Forget,
    /// The same, for a tainted one, which its plan is never shown. This is the new one's id.
    Create { id: Value },
}

impl Private {
    pub fn decode(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).unwrap_or_default()
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn of_state(generation: Option<u64>) -> Self {
        Self { generation, ..Self::default() }
    }
}
