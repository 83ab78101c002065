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
    /// It was released and then provisioned, and its other disks may still hold that owner's data.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unerased: bool,
    /// It counts as released only because it may have the disks of a machine that had no owner.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unowned: bool,
    /// Its system was erased, and it has not been provisioned since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub owner: String,
    pub selector: Labels,
    pub since: Timestamp,
}

impl Tenancy {
    /// Keeps it from a new owner until it is erased. One that has an owner stays theirs.
    pub fn mark_used(&mut self) {
        self.released |= self.allocation.is_none();
        self.unowned = false;
    }

    /// It may have another machine's disks. If no owner's data is on them, a provision frees it.
    pub fn mark_inherited(&mut self, had_owner: bool) {
        let is_unowned = !had_owner && (self.unowned || !self.released);
        self.mark_used();
        self.unowned = is_unowned && self.released;
    }
}
