//! Which hardware had each name under which schema 1 stored a secret.

use std::collections::BTreeMap;

use super::{Result, Tx, secrets::Owner};
use crate::{model::MacAddr, snapshot::Snapshot};

const PINNED_NAMES: &str = "pinned_names";

impl Tx<'_> {
    /// The MACs that each name had at the upgrade.
    pub fn pinned_names(&self) -> Result<Option<BTreeMap<String, Vec<MacAddr>>>> {
        Ok(self.setting(PINNED_NAMES)?.as_deref().map(serde_json::from_slice).transpose()?)
    }

    pub fn has_names_to_pin(&self) -> Result<bool> {
        Ok(self.setting(PINNED_NAMES)?.is_none() && !self.named_secrets()?.is_empty())
    }

    /// Only the first call counts, on whichever replica, since other hardware may take a name later.
    pub fn pin_names(&self, snapshot: &Snapshot) -> Result<()> {
        if !self.has_names_to_pin()? {
            return Ok(());
        }
        let mut pinned = BTreeMap::new();
        for secret in self.named_secrets()? {
            let Owner::Named { name, .. } = secret.owner else { continue };
            let declared = snapshot.machines.get(&name).map(|machine| machine.macs.clone());
            let stored = self.record_of_name(&name)?.map(|record| record.machine().macs.clone());
            let unread = snapshot.unread.get(&format!("machines/{name}")).map(|file| file.macs());
            pinned.insert(name, declared.or(stored).or(unread).unwrap_or_default());
        }
        self.put_setting(PINNED_NAMES, &serde_json::to_vec(&pinned)?)
    }
}
