//! What the event log and the sensor records' repository each say of themselves.

use super::fields::{u16_at, u32_at};

pub struct RepositoryInfo {
    pub version: u8,
    pub entries: u16,
    pub free_bytes: u16,
    /// By the BMC's clock.
    pub last_addition: u32,
    pub last_erasure: u32,
    pub has_overflowed: bool,
    /// For sensor records: 1 if they can change in normal use, 2 in a mode for that, and 3 in both.
    pub update_modes: u8,
    pub can_delete: bool,
    pub can_add_in_parts: bool,
    pub can_reserve: bool,
    pub has_allocation_info: bool,
}

impl RepositoryInfo {
    pub(super) fn of(data: [u8; 14]) -> Self {
        let flags = data[13];
        Self {
            version: data[0],
            entries: u16_at(&data, 1),
            free_bytes: u16_at(&data, 3),
            last_addition: u32_at(&data, 5),
            last_erasure: u32_at(&data, 9),
            has_overflowed: flags & 0x80 != 0,
            update_modes: flags >> 5 & 3,
            can_delete: flags & 8 != 0,
            can_add_in_parts: flags & 4 != 0,
            can_reserve: flags & 2 != 0,
            has_allocation_info: flags & 1 != 0,
        }
    }
}
