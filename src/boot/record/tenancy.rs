//! Whose a machine is, and whether its last user's data may still be on it.

use serde::{Deserialize, Serialize};

use crate::model::{Labels, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenancy {
    pub allocation: Option<Allocation>,
    /// It was released, and no provision has begun to replace what was on it.
    pub released: bool,
    /// It was released, and the install that replaces its disk has begun.
    pub reinstalled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub owner: String,
    pub selector: Labels,
    pub since: Timestamp,
}

impl Tenancy {
    /// Keeps it from a new owner until it is provisioned. One that has an owner stays theirs.
    pub fn mark_used(&mut self) {
        self.released |= self.allocation.is_none();
    }
}
