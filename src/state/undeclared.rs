//! Machines that nobody declared. Anyone can make one up, so each kind has a limit.

use super::{ChangeNotification, Result, Tx};
use crate::{
    boot::{Lifecycle, MachineState},
    snapshot::Snapshot,
};

/// So that no one transaction holds up the boots behind it.
const DROPPED_AT_ONCE: u32 = 20_000;
/// A made-up machine can have many boots, each with long labels.
const CROWDED_BYTES: i64 = 4 << 30;

#[derive(Clone, Copy)]
pub(super) enum Undeclared {
    Seen = 1,
    /// A token of its has been used. Forgetting it ends that.
    Active = 2,
    /// An install has touched its disk, so it is never forgotten.
    Written = 3,
}

impl Undeclared {
    pub(super) fn of(machine: &MachineState) -> Option<Self> {
        let mut roles = machine
            .invitations
            .iter()
            .map(|it| &it.role)
            .chain(machine.key.iter().map(|it| &it.role));
        let is_ordered = machine.operation.as_ref().is_some_and(|live| !live.is_automatic());
        let is_kept = machine.locked
            || machine.has_secrets
            || !machine.addresses.approved.is_empty()
            || (machine.held.is_some() && machine.lifecycle == Lifecycle::Discovered);
        let is_wanted = is_ordered || is_kept || roles.any(|role| role.cleared.is_some());
        (machine.is_named_by_mac() && !is_wanted).then_some(match machine.lifecycle {
            Lifecycle::Discovered if machine.presented == 0 => Self::Seen,
            Lifecycle::Discovered => Self::Active,
            _ => Self::Written,
        })
    }
}

impl Tx<'_> {
    /// The id of the newest machine of a kind that is beyond the newest `keep`.
    fn beyond(&self, kind: Undeclared, keep: u32) -> Result<Option<i64>> {
        let sql = "SELECT id FROM machines WHERE stray > 0 AND stray = ? ORDER BY id DESC LIMIT 1 OFFSET ?";
        self.row(sql, (kind as i64, keep), |row| row.get(0))
    }

    fn bytes_used(&self) -> Result<i64> {
        let number = |sql| Ok(self.row(sql, (), |row| row.get(0))?.unwrap_or(0));
        if !self.is_shared() {
            return number(
                "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
            );
        }
        // PostgreSQL's files do not shrink, so past the limit it is asked what they still hold.
        match number("SELECT pg_total_relation_size('boots')")? {
            size @ ..=CROWDED_BYTES => Ok(size),
            _ => number(
                "SELECT 1000 * coalesce(sum(pg_column_size(record)), 0) FROM boots TABLESAMPLE SYSTEM (0.1)",
            ),
        }
    }

    /// Forgets the oldest beyond `keep` of each kind that may be. Returns whether there is room for
    /// another that may not.
    pub fn trim_undeclared(&self, snapshot: &Snapshot, keep: u32) -> Result<bool> {
        let is_crowded = self.bytes_used()? > CROWDED_BYTES;
        for kind in [Undeclared::Seen, Undeclared::Active] {
            let Some(newest) = self.beyond(kind, if is_crowded { keep / 100 } else { keep })?
            else {
                continue;
            };
            let sql = "SELECT id, name FROM machines WHERE stray > 0 AND stray = ? AND id <= ? ORDER BY id LIMIT ?";
            let oldest = self.rows(sql, (kind as i64, newest, DROPPED_AT_ONCE), |row| {
                Ok((row.get::<i64>(0)?, row.get::<String>(1)?))
            })?;
            // It may have been declared since it was last saved.
            let (declared, unwanted): (Vec<_>, Vec<_>) =
                oldest.into_iter().partition(|(_, name)| {
                    name.parse().is_ok_and(|mac| snapshot.machines.by_mac(mac).is_some())
                });
            declared.iter().for_each(|(id, _)| self.announce(ChangeNotification::Machine(*id)));
            let ids = |all: Vec<(i64, String)>| all.into_iter().map(|(id, _)| [id]);
            self.execute_each("UPDATE machines SET stray = 0 WHERE id = ?", ids(declared))?;
            self.execute_each("DELETE FROM machines WHERE id = ?", ids(unwanted))?;
        }
        Ok(!is_crowded && self.beyond(Undeclared::Written, keep.saturating_sub(1))?.is_none())
    }
}
