//! Machines that nobody declared. Anyone can make one up, so each kind has a limit.

use super::{Result, Tx};
use crate::{
    boot::{Lifecycle, MachineState},
    model::MacAddr,
    snapshot::Snapshot,
};

/// So that no one transaction holds up the boots behind it.
const DROPPED_AT_ONCE: u32 = 20_000;
/// A made-up machine can have many boots, each with long labels.
const CROWDED_BYTES: i64 = 4 << 30;

#[derive(Clone, Copy)]
pub(super) enum Stray {
    Seen = 1,
    /// A token of its has been used. Forgetting it ends that.
    Active = 2,
    /// An install has touched its disk, so it is never forgotten.
    Written = 3,
}

impl Stray {
    pub(super) fn of(machine: &MachineState) -> Option<Self> {
        let mut roles = machine
            .invitations
            .iter()
            .map(|it| &it.role)
            .chain(machine.key.iter().map(|it| &it.role));
        let is_wanted = machine.arming.is_some() || roles.any(|role| role.cleared.is_some());
        machine.name.parse::<MacAddr>().ok().filter(|_| !is_wanted).map(|_| {
            match machine.lifecycle {
                Lifecycle::Discovered if machine.presented == 0 => Self::Seen,
                Lifecycle::Discovered => Self::Active,
                _ => Self::Written,
            }
        })
    }
}

impl Tx<'_> {
    /// The id of the newest machine of a kind that is beyond the newest `keep`.
    fn beyond(&self, kind: Stray, keep: u32) -> Result<Option<i64>> {
        let sql = "SELECT id FROM machines WHERE stray > 0 AND stray = ? ORDER BY id DESC LIMIT 1 OFFSET ?";
        self.row(sql, (kind as i64, keep), |row| row.get(0))
    }

    /// Forgets the oldest beyond `keep` of each kind that may be. Returns whether there is room for
    /// another that may not.
    pub fn trim_strays(&self, snapshot: &Snapshot, keep: u32) -> Result<bool> {
        let sql = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let is_crowded = self.row(sql, [], |row| row.get::<_, i64>(0))? > Some(CROWDED_BYTES);
        for kind in [Stray::Seen, Stray::Active] {
            let Some(newest) = self.beyond(kind, if is_crowded { keep / 100 } else { keep })?
            else {
                continue;
            };
            let sql = "SELECT id, name FROM machines WHERE stray > 0 AND stray = ? AND id <= ? ORDER BY id LIMIT ?";
            let oldest: Vec<(i64, String)> =
                self.rows(sql, (kind as i64, newest, DROPPED_AT_ONCE), |row| row.try_into())?;
            for (id, name) in oldest {
                // It may have been declared since it was last saved.
                match name.parse().ok().and_then(|mac| snapshot.machines.by_mac(mac)) {
                    Some(_) => {
                        _ = self.execute("UPDATE machines SET stray = 0 WHERE id = ?", [id])?
                    }
                    None => self.forget_machine(id)?,
                }
            }
        }
        Ok(!is_crowded && self.beyond(Stray::Written, keep.saturating_sub(1))?.is_none())
    }
}
