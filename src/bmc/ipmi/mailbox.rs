//! The boot options' mailbox, where a loader finds a message (IPMI 2.0, table 28-14).

use super::{BootOption, Ipmi, boot_options::set_boot_option};
use crate::bmc::Cause;

pub const MAILBOX: u8 = 7;
/// The first three bytes of block 0 are an enterprise number.
pub const BLOCK: usize = 16;

impl Ipmi {
    /// Every block that it has.
    pub async fn mailbox(&mut self) -> Result<Vec<BootOption>, Cause> {
        let mut blocks = Vec::new();
        for block in 0..=u8::MAX {
            match self.boot_option([MAILBOX, block, 0]).await {
                Err(Cause::Refused { code: 0x80 | 0xc9 | 0xcc, .. }) if block > 0 => break,
                outcome => blocks.push(outcome?),
            }
        }
        Ok(blocks)
    }

    pub async fn write_mailbox(&mut self, first: u8, bytes: &[u8]) -> Result<(), Cause> {
        for (block, data) in (first..=u8::MAX).zip(bytes.chunks(BLOCK)) {
            self.call(set_boot_option(&[&[MAILBOX, block], data].concat())).await?;
        }
        // Marks it as unread by the firmware and the loader.
        self.call(set_boot_option(&[4, 0x03, 0x03])).await.map(drop)
    }
}
