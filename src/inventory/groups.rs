//! Renaming a group.

use std::sync::Arc;

use super::Inventory;
use crate::{
    boot::{Refusal, Result},
    catalog::{Key, Kind},
    tasks::Blocking,
};

impl Inventory {
    /// Renames a group's file in one step, and returns once its secrets have followed.
    pub async fn rename_group(self: &Arc<Self>, old: &str, new: &str) -> Result<()> {
        let [from, to] = [old, new].map(|it| Key::new(Kind::Group, it).map_err(Refusal::invalid));
        let (from, to) = (from?, to?);
        self.secrets.until_moved(old).await?;
        self.catalog.blocking(move |catalog| catalog.rename(&from, &to)).await?;
        self.secrets.until_moved(new).await
    }
}
