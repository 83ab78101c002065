//! The catalog that replicas share. With the embedded database, it is the data directory instead.

use super::{ChangeNotification, Result, Tx, params::Param};
use crate::{
    model::{AuditEntry, Timestamp},
    render::LocalFile,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatalogRow {
    /// Its path in a data directory, less a group's, profile's or machine's extension.
    pub key: String,
    pub path: String,
    pub file: LocalFile,
    /// `database sync` put it, and so may delete it.
    pub synced: bool,
    /// It is deleted. Until this time it holds back broader groups, since it may be about to return.
    pub deleted_until: Option<Timestamp>,
}

impl Tx<'_> {
    /// It grows with each change.
    pub fn catalog_revision(&self) -> Result<i64> {
        let sql = "SELECT coalesce(max(revision), 0) FROM catalog";
        Ok(self.row(sql, (), |row| row.get(0))?.unwrap_or_default())
    }

    /// What changed after a revision, deleted rows included.
    pub fn catalog_since(&self, revision: i64) -> Result<Vec<CatalogRow>> {
        self.catalog_where("SELECT * FROM catalog WHERE revision > ? ORDER BY key", revision)
    }

    /// The groups that `database move` brought from files, and that nothing has stored since.
    pub fn moved_groups(&self) -> Result<Vec<String>> {
        let sql = "SELECT key FROM catalog WHERE revision = 1 AND key LIKE 'groups/%' \
                   AND EXISTS (SELECT 1 FROM audit WHERE action = 'move') \
                   AND key NOT IN (SELECT target FROM audit WHERE action = 'put' AND result = 'done' AND who != ?)";
        self.rows(sql, [AuditEntry::DATA_DIRECTORY], |row| row.get(0))
    }

    /// `None` if it is deleted.
    pub fn catalog_row(&self, key: &str) -> Result<Option<CatalogRow>> {
        let sql = "SELECT * FROM catalog WHERE key = ? AND deleted_until IS NULL";
        Ok(self.catalog_where(sql, key)?.pop())
    }

    /// Whether a data directory could not hold this path, as it has a file above it or files below.
    pub fn catalog_obstructs(&self, path: &str) -> Result<bool> {
        let any = |sql, values: [&str; 2]| Ok(self.row(sql, values, |_| Ok(()))?.is_some());
        for above in path.match_indices('/').map(|(end, _)| &path[..end]) {
            let sql = "SELECT 1 FROM catalog WHERE key IN (?1, ?2) AND path = ?1 AND deleted_until IS NULL";
            if any(sql, [above, above.rsplit_once('.').map_or(above, |(key, _)| key)])? {
                return Ok(true);
            }
        }
        // '0' follows '/'.
        let sql =
            "SELECT 1 FROM catalog WHERE key > ? AND key < ? AND deleted_until IS NULL LIMIT 1";
        any(sql, [&format!("{path}/"), &format!("{path}0")])
    }

    fn catalog_where(&self, sql: &str, value: impl Param) -> Result<Vec<CatalogRow>> {
        self.rows(sql, [value], |row| {
            let contents = row.get::<Vec<u8>>(2)?.into();
            Ok(CatalogRow {
                key: row.get(0)?,
                path: row.get(1)?,
                file: LocalFile { contents, executable: row.get(3)?, link: row.get(4)? },
                synced: row.get(5)?,
                deleted_until: row.get::<Option<i64>>(6)?.map(Timestamp),
            })
        })
    }

    /// Stores the rows as one revision.
    pub fn put_catalog(&self, rows: &[CatalogRow], now: Timestamp) -> Result<()> {
        let revision = self.catalog_revision()? + 1;
        let sql = "INSERT INTO catalog VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (key) DO UPDATE \
                   SET path = ?2, contents = ?3, executable = ?4, link = ?5, synced = ?6, \
                   deleted_until = ?7, revision = ?8";
        let values = rows.iter().map(|CatalogRow { key, path, file, synced, deleted_until }| {
            let is_gone = deleted_until.is_some_and(|until| until <= now);
            let contents = if is_gone { &[][..] } else { &file.contents };
            let until = deleted_until.map(|it| it.0);
            (key, path, contents, file.executable, &file.link, synced, until, revision)
        });
        self.execute_each(sql, values)?;
        self.announce(ChangeNotification::Catalog);
        Ok(())
    }
}
