//! When each object that a tool such as Terraform manages was last created.

use serde::{Deserialize, Serialize};

use super::{Result, Tx};

/// Comes before an object's name in the settings.
const PREFIX: &str = "generation/";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub number: u64,
    pub note: String,
}

/// The names of the settings of all objects that start so lie between these two.
fn range(start: &str) -> [String; 2] {
    [format!("{PREFIX}{start}"), format!("{PREFIX}{start}{}", char::MAX)]
}

impl Tx<'_> {
    pub fn generation(&self, object: &str) -> Result<Option<Generation>> {
        let stored = self.setting(&format!("{PREFIX}{object}"))?;
        Ok(stored.as_deref().map(serde_json::from_slice).transpose()?)
    }

    pub fn generations(&self, start: &str) -> Result<Vec<(String, Generation)>> {
        let sql = "SELECT name, value FROM settings WHERE name >= ? AND name <= ? ORDER BY name";
        self.rows(sql, range(start), |row| {
            let object = row.get::<String>(0)?.replacen(PREFIX, "", 1);
            Ok((object, serde_json::from_slice(&row.get::<Vec<u8>>(1)?)?))
        })
    }

    pub fn generation_count(&self) -> Result<i64> {
        let sql = "SELECT count(*) FROM settings WHERE name >= ? AND name <= ?";
        Ok(self.row(sql, range(""), |row| row.get(0))?.unwrap_or(0))
    }

    pub fn put_generation(&self, object: &str, generation: Option<&Generation>) -> Result<()> {
        let name = format!("{PREFIX}{object}");
        match generation {
            Some(generation) => self.put_setting(&name, &serde_json::to_vec(generation)?),
            None => self.delete_setting(&name).map(drop),
        }
    }
}
