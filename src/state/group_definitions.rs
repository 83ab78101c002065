//! What groups that have secrets last were.

use super::{Result, Tx};

/// Comes before a group's name in the settings.
const DEFINITION: &str = "secrets-of/";

impl Tx<'_> {
    /// By these a group is known after a rename.
    pub fn group_definitions(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let sql = "SELECT name, value FROM settings WHERE name LIKE ?";
        self.rows(sql, [format!("{DEFINITION}%")], |row| {
            Ok((row.get::<String>(0)?.replacen(DEFINITION, "", 1), row.get(1)?))
        })
    }

    pub fn put_group_definition(&self, group: &str, definition: Option<&[u8]>) -> Result<()> {
        let name = format!("{DEFINITION}{group}");
        match definition {
            Some(definition) => self.put_setting(&name, definition),
            None => self.delete_setting(&name).map(drop),
        }
    }
}
