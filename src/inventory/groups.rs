//! Changes to a group that bear on its machines' secrets.

use std::sync::Arc;

use super::Inventory;
use crate::{
    boot::{Refusal, Result},
    catalog::{Key, Kind},
    model::Group,
    secrets::Loss,
    snapshot::{GroupEntry, Snapshot},
    tasks::Blocking,
};

impl Inventory {
    /// The secrets that machines would lose if a group were put, or with `None` deleted. It blocks.
    pub fn try_group(&self, name: &str, group: Option<Group>) -> Result<Vec<Loss>> {
        let mut next = Snapshot::clone(&self.records.snapshot());
        let entry = group.map(|group| GroupEntry::new(name, "", group));
        if next.groups.get(name).map(|old| &old.selector) == entry.as_ref().map(|it| &it.selector) {
            return Ok(Vec::new());
        }
        match entry {
            Some(entry) => next.groups.insert(entry),
            None => next.groups.remove(name),
        }
        self.secrets.losses(&next, None)
    }

    /// Renames a group's file in one step, and returns once its secrets have followed.
    pub async fn rename_group(self: &Arc<Self>, old: &str, new: &str) -> Result<()> {
        let [from, to] = [old, new].map(|it| Key::new(Kind::Group, it).map_err(Refusal::invalid));
        let (from, to) = (from?, to?);
        self.secrets.until_moved(old).await?;
        self.catalog.blocking(move |catalog| catalog.rename(&from, &to)).await?;
        self.secrets.until_moved(new).await
    }
}
