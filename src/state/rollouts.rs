//! Rollouts. Each is one row, which changes in the same transaction as the orders that it gives.

use super::{ChangeNotification, Result, Tx, params::Params};
use crate::{boot::rollout::Rollout, model::Timestamp};

pub(super) const ROLLOUTS_KEPT: u32 = 200;
/// While one is kept, its key cannot wipe its machines again.
const KEPT_WITH_KEY: u32 = 1000;

impl Tx<'_> {
    fn rollouts_where(&self, rest: &str, params: impl Params) -> Result<Vec<Rollout>> {
        self.rows(&format!("SELECT record FROM rollouts WHERE {rest}"), params, |row| {
            Ok(serde_json::from_str(&row.get::<String>(0)?)?)
        })
    }

    pub fn put_rollout(&self, rollout: &Rollout) -> Result<()> {
        let Rollout { id, key, created, .. } = rollout;
        let sql = "INSERT INTO rollouts VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
                   ON CONFLICT (id) DO UPDATE SET live = ?4, driven = ?5, record = ?6";
        let (is_live, record) = (rollout.is_live(), serde_json::to_string(rollout)?);
        self.execute(sql, (id, created.0, key, is_live, rollout.needs_driver(), record))?;
        // So that a failover which loses a pause is noticed.
        self.announce(ChangeNotification::Automation);
        if is_live {
            return Ok(());
        }
        let (kind, kept) =
            if key.is_empty() { ("=", ROLLOUTS_KEPT) } else { ("!=", KEPT_WITH_KEY) };
        let sql = format!(
            "DELETE FROM rollouts WHERE key {kind} '' AND live = 0 AND driven = 0 AND id != ? AND created <= \
             (SELECT created FROM rollouts WHERE key {kind} '' ORDER BY created DESC LIMIT 1 OFFSET ?)"
        );
        self.execute(&sql, (id, kept)).map(drop)
    }

    pub fn rollout(&self, id: &str) -> Result<Option<Rollout>> {
        Ok(self.rollouts_where("id = ?", [id])?.pop())
    }

    pub fn rollout_with_key(&self, key: &str) -> Result<Option<Rollout>> {
        Ok(self.rollouts_where("key = ? AND key != '' ORDER BY created", [key])?.pop())
    }

    /// The newest first.
    pub fn rollout_ids(&self, only_live: bool, limit: u32) -> Result<Vec<String>> {
        let sql = "SELECT id FROM rollouts WHERE live >= ? ORDER BY created DESC, id DESC LIMIT ?";
        self.rows(sql, (only_live, limit), |row| row.get(0))
    }

    pub fn live_rollouts(&self) -> Result<Vec<Rollout>> {
        self.rollouts_where("live = 1", ())
    }

    /// The ids of those for which a server has something to do.
    pub fn driven_rollouts(&self) -> Result<Vec<String>> {
        self.rows("SELECT id FROM rollouts WHERE driven = 1", (), |row| row.get(0))
    }

    /// A state that has gone back in time would give machines their turn a second time.
    pub(super) fn abort_rollouts(&self, cause: &str, now: Timestamp) -> Result<()> {
        let reason = format!(
            "{cause}, so it may not know which machines are done; check them, and start another rollout"
        );
        self.live_rollouts()?.into_iter().try_for_each(|mut rollout| {
            rollout.abort(&reason, now);
            self.put_rollout(&rollout)
        })
    }

    /// Keeps what can be read of a later state's rollouts, so that their keys still count.
    pub(super) fn take_rollouts_of(&self, later: &Tx<'_>) -> Result<()> {
        let ids = later.rollout_ids(false, u32::MAX).unwrap_or_default();
        for rollout in ids.iter().rev().filter_map(|id| later.rollout(id).ok()?) {
            if self.rollout(&rollout.id)?.is_none_or(|own| own.is_live()) {
                self.put_rollout(&rollout)?;
            }
        }
        Ok(())
    }
}
