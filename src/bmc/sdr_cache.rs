//! What is remembered of a BMC's sensor records between logins.

use serde::{Deserialize, Serialize};

/// Far more than a board has. A BMC that lists more is read anew each time.
pub const MOST_ENTRIES: usize = 2048;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SdrCache {
    /// What the BMC said of its firmware and its repository before the entries were read. With none,
    /// the entries only say where a record was, and how long.
    pub stamp: Option<Vec<u8>>,
    /// How many bytes the BMC returns at once.
    pub chunk: Option<usize>,
    /// From the repository's first record on, with none left out.
    pub entries: Vec<SdrEntry>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SdrEntry {
    /// The id of the record that follows.
    pub next: u16,
    /// The record, or only its header.
    pub bytes: Vec<u8>,
}
