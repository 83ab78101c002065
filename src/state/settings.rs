//! Settings that are fixed in the state.

use super::{Result, Tx};

impl Tx<'_> {
    pub fn setting(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.row("SELECT value FROM settings WHERE name = ?", [name], |row| row.get(0))
    }

    pub fn put_setting(&self, name: &str, value: &[u8]) -> Result<()> {
        let sql =
            "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
        self.execute(sql, (name, value)).map(drop)
    }

    /// Returns whether it existed.
    pub fn delete_setting(&self, name: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM settings WHERE name = ?", [name])? > 0)
    }

    /// The setting's value, which is `first` if it had none.
    pub fn setting_or(&self, name: &str, first: &[u8]) -> Result<Vec<u8>> {
        match self.setting(name)? {
            Some(value) => Ok(value),
            None => self.put_setting(name, first).map(|()| first.to_vec()),
        }
    }
}
