//! Operations, for listing them and for finding those that a crash left behind.

use super::{Result, Tx, tx::Row};
use crate::{boot::Operation, model::Timestamp};

const KEPT_EACH: u32 = 50;

/// An operation, and the id of its machine.
pub type StoredOperation = (i64, Operation);

impl Tx<'_> {
    fn operation_in(&self, row: &Row<'_>) -> Result<StoredOperation> {
        let (machine, stored): StoredOperation =
            (row.get(0)?, serde_json::from_str(&row.get::<String>(1)?)?);
        let deferred =
            self.deferred.filter(|all| stored.outcome.is_none() && all.concerns(machine));
        let Some(deferred) = deferred else { return Ok((machine, stored)) };
        let record = Tx::new(self.db).record_of_row(machine)?;
        let mut ended = record.into_iter().flat_map(|record| deferred.apply_to(record).1);
        Ok((machine, ended.find(|ended| ended.id == stored.id).unwrap_or(stored)))
    }

    pub(super) fn put_operation(&self, machine: i64, operation: &Operation) -> Result<()> {
        let is_live = operation.outcome.is_none();
        let deadline = is_live.then(|| operation.deadline().0);
        let batch =
            (is_live && operation.step.needs_runner()).then_some(&operation.options.batch.id);
        let sql = "INSERT INTO operations VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
                   ON CONFLICT (id) DO UPDATE SET deadline = ?4, batch = ?5, record = ?6";
        let record = serde_json::to_string(operation)?;
        self.execute(sql, (&operation.id, machine, operation.created.0, deadline, batch, record))?;
        if is_live {
            return Ok(());
        }
        let sql = "DELETE FROM operations WHERE machine = ?1 AND id != ?2 AND deadline IS NULL AND created <= \
                   (SELECT created FROM operations WHERE machine = ?1 ORDER BY created DESC LIMIT 1 OFFSET ?3)";
        self.execute(sql, (machine, &operation.id, KEPT_EACH)).map(drop)
    }

    pub fn operation(&self, id: &str) -> Result<Option<StoredOperation>> {
        self.row("SELECT machine, record FROM operations WHERE id = ?", [id], |row| {
            self.operation_in(row)
        })
    }

    /// The newest first.
    pub fn operations_of(&self, machine: i64, limit: u32) -> Result<Vec<StoredOperation>> {
        let sql = "SELECT machine, record FROM operations WHERE machine = ? \
                   ORDER BY created DESC, deadline IS NULL LIMIT ?";
        self.rows(sql, (machine, limit), |row| self.operation_in(row))
    }

    /// A page of those that were created before this time and id, the newest first.
    pub fn operations_before(
        &self,
        (created, id): (Timestamp, &str),
        only_live: bool,
        limit: u32,
    ) -> Result<Vec<StoredOperation>> {
        let live = if only_live { "deadline IS NOT NULL AND" } else { "" };
        let sql = format!(
            "SELECT machine, record FROM operations WHERE {live} (created, id) < (?, ?) \
             ORDER BY created DESC, id DESC LIMIT ?"
        );
        self.rows(&sql, (created.0, id, limit), |row| self.operation_in(row))
    }

    /// The ids of the machines whose operation has not ended, and must have by this time.
    pub fn machines_due_by(&self, time: Timestamp) -> Result<Vec<i64>> {
        let sql = "SELECT machine FROM operations WHERE deadline IS NOT NULL AND deadline <= ?";
        self.rows(sql, [time.0], |row| row.get(0))
    }

    /// The batches that have steps left to carry out.
    pub fn running_batches(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT batch FROM operations WHERE batch IS NOT NULL";
        self.rows(sql, (), |row| row.get(0))
    }

    pub fn live_operations(&self) -> Result<Vec<StoredOperation>> {
        self.rows("SELECT machine, record FROM operations WHERE deadline IS NOT NULL", (), |row| {
            self.operation_in(row)
        })
    }
}
