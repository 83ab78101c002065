//! Client certificates, and the audit log.

use super::{Result, Tx};
use crate::model::{AuditEntry, AuditResult, ClientCertificate, Role, Timestamp};

const CHANGES_KEPT: i64 = 200_000;
const MINOR_KEPT: i64 = 10_000;

impl Tx<'_> {
    /// Notes a certificate. A key that is revoked stays so, and is never forgotten.
    pub fn put_certificate(&self, certificate: &ClientCertificate, now: Timestamp) -> Result<()> {
        self.execute("DELETE FROM certificates WHERE revoked IS NULL AND expires < ?", [now.0])?;
        let ClientCertificate { key, name, role, expires, revoked } = certificate;
        let sql = "INSERT INTO certificates VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (key) DO UPDATE \
                   SET name = ?2, role = ?3, expires = max(expires, ?4), revoked = coalesce(revoked, ?5)";
        self.execute(sql, (key, name, role.name(), expires.0, revoked.map(|it| it.0))).map(drop)
    }

    pub fn certificates(&self) -> Result<Vec<ClientCertificate>> {
        let sql =
            "SELECT key, name, role, expires, revoked FROM certificates ORDER BY name, expires";
        self.rows(sql, [], |row| {
            Ok(ClientCertificate {
                key: row.get(0)?,
                name: row.get(1)?,
                role: row.get::<_, String>(2)?.parse().unwrap_or(Role::ReadOnly),
                expires: Timestamp(row.get(3)?),
                revoked: row.get::<_, Option<i64>>(4)?.map(Timestamp),
            })
        })
    }

    /// Returns the entry's id.
    pub fn add_audit(&self, entry: &AuditEntry) -> Result<i64> {
        let AuditEntry { at, who, action, target, result, detail } = entry;
        let minor = *result == AuditResult::Denied || action == AuditEntry::SIGN_IN;
        let sql = "INSERT INTO audit VALUES (NULL, ?1, \
                   (SELECT coalesce(max(number), 0) + 1 FROM audit WHERE minor = ?1), \
                   ?2, ?3, ?4, ?5, ?6, ?7) RETURNING id, number";
        let values = (minor, at.0, who, action, target, result.name(), detail);
        let added = self.row(sql, values, |row| Ok((row.get(0)?, row.get(1)?)))?;
        let (id, number): (i64, i64) = added.unwrap_or_default();
        let kept = if minor { MINOR_KEPT } else { CHANGES_KEPT };
        self.execute("DELETE FROM audit WHERE minor = ? AND number <= ?", (minor, number - kept))?;
        Ok(id)
    }

    pub fn end_audit(&self, id: i64, result: AuditResult, detail: &str) -> Result<()> {
        let sql = "UPDATE audit SET result = ?, detail = ? WHERE id = ?";
        self.execute(sql, (result.name(), detail, id)).map(drop)
    }

    /// Entries with their ids, newest first, from before the entry `before`.
    pub fn audit(&self, before: i64, limit: u32) -> Result<Vec<(i64, AuditEntry)>> {
        let sql = "SELECT id, at, who, action, target, result, detail FROM audit WHERE id < ? \
                   ORDER BY id DESC LIMIT ?";
        self.rows(sql, (before, limit), |row| {
            let entry = AuditEntry {
                at: Timestamp(row.get(1)?),
                who: row.get(2)?,
                action: row.get(3)?,
                target: row.get(4)?,
                result: AuditResult::from_name(&row.get::<_, String>(5)?),
                detail: row.get(6)?,
            };
            Ok((row.get(0)?, entry))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{StateDir, Store};

    #[tokio::test]
    async fn the_log_is_bounded_and_denials_and_links_push_out_no_change() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(StateDir::lock(dir.path()).unwrap()).unwrap();
        let entry =
            |target, result| AuditEntry::new(Timestamp(0), "someone", "put", target, result);
        let fill = store.write(move |tx| {
            tx.add_audit(&entry("oldest", AuditResult::Done))?;
            tx.add_audit(&entry("older", AuditResult::Done))?;
            (0..MINOR_KEPT + 5)
                .try_for_each(|_| tx.add_audit(&entry("x", AuditResult::Denied)).map(drop))?;
            tx.add_audit(&AuditEntry {
                action: AuditEntry::SIGN_IN.into(),
                ..entry("x", AuditResult::Done)
            })?;
            // As if all the changes between had been made.
            let last = tx.add_audit(&entry("newer", AuditResult::Done))?;
            tx.execute("UPDATE audit SET number = ? WHERE id = ?", (CHANGES_KEPT, last))?;
            tx.add_audit(&entry("newest", AuditResult::Done))?;
            tx.audit(i64::MAX, u32::MAX)
        });
        let (denials, changes): (Vec<_>, Vec<_>) =
            fill.await.unwrap().into_iter().map(|(_, it)| it.target).partition(|it| it == "x");
        assert_eq!(denials.len() as i64, MINOR_KEPT);
        assert_eq!(changes, ["newest", "newer", "older"]);
    }
}
