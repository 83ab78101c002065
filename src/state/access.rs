//! Client certificates, and the audit log.

use super::{ChangeNotification, Result, Tx};
use crate::model::{AuditEntry, AuditResult, ClientCertificate, Role, Timestamp};

pub(super) const CHANGES_KEPT: i64 = 200_000;
pub(super) const MINOR_KEPT: i64 = 10_000;

impl Tx<'_> {
    /// Notes a certificate. A key that is revoked stays so, and is never forgotten.
    pub fn put_certificate(&self, certificate: &ClientCertificate, now: Timestamp) -> Result<()> {
        self.execute("DELETE FROM certificates WHERE revoked IS NULL AND expires < ?", [now.0])?;
        let ClientCertificate { key, name, role, expires, revoked } = certificate;
        let sql = "INSERT INTO certificates VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (key) DO UPDATE \
                   SET name = ?2, role = ?3, revoked = coalesce(certificates.revoked, ?5), \
                   expires = CASE WHEN certificates.expires > ?4 THEN certificates.expires ELSE ?4 END";
        if revoked.is_some() {
            self.announce(ChangeNotification::Revocations);
        }
        self.execute(sql, (key, name, role.name(), expires.0, revoked.map(|it| it.0))).map(drop)
    }

    pub fn certificates(&self) -> Result<Vec<ClientCertificate>> {
        let sql =
            "SELECT key, name, role, expires, revoked FROM certificates ORDER BY name, expires";
        self.rows(sql, (), |row| {
            Ok(ClientCertificate {
                key: row.get(0)?,
                name: row.get(1)?,
                role: row.get::<String>(2)?.parse().unwrap_or(Role::ReadOnly),
                expires: Timestamp(row.get(3)?),
                revoked: row.get::<Option<i64>>(4)?.map(Timestamp),
            })
        })
    }

    /// Returns the entry's id.
    pub fn add_audit(&self, entry: &AuditEntry) -> Result<i64> {
        let AuditEntry { at, who, action, target, result, detail } = entry;
        let minor = *result == AuditResult::Denied || action == AuditEntry::SIGN_IN;
        let sql = "INSERT INTO audit (minor, number, at, who, action, target, result, detail) VALUES (?1, \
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
                result: AuditResult::from_name(&row.get::<String>(5)?),
                detail: row.get(6)?,
            };
            Ok((row.get(0)?, entry))
        })
    }
}
