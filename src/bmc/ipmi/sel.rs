//! The system event log (IPMI 2.0, chapters 31 and 32).

use std::collections::HashSet;

use super::Ipmi;
use crate::bmc::{Cause, rmcp::Request};

impl Ipmi {
    /// The oldest `limit` entries, 16 bytes each.
    pub async fn events(&mut self, limit: usize) -> Result<Vec<[u8; 16]>, Cause> {
        let (mut entries, mut seen, mut id) = (Vec::new(), HashSet::new(), [0, 0]);
        // A broken log may link back to itself.
        while id != [0xff, 0xff] && entries.len() < limit && seen.insert(id) {
            let request = Request::storage("Get SEL Entry", 0x43, &[0, 0, id[0], id[1], 0, 0xff]);
            match self.fetch::<18>(request).await {
                Ok([low, high, entry @ ..]) => {
                    entries.push(entry);
                    id = [low, high];
                }
                Err(Cause::Refused { code: 0xcb, .. }) if entries.is_empty() => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(entries)
    }

    pub async fn clear_events(&mut self) -> Result<(), Cause> {
        let mut tries = 3;
        loop {
            let reserved = self.call_optional(Request::storage("Reserve SEL", 0x42, &[])).await?;
            let id: [u8; 2] = reserved.and_then(|it| it.first_chunk().copied()).unwrap_or_default();
            match self
                .call(Request::storage("Clear SEL", 0x47, &[&id[..], b"CLR\xaa"].concat()))
                .await
            {
                // A new event cancels the reservation, and so does a clear whose reply was lost.
                Err(Cause::Refused { code: 0xc5, .. }) if tries > 0 => tries -= 1,
                outcome => return outcome.map(drop),
            }
        }
    }
}
