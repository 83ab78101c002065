//! Which files and passwords a declaration may have the server use.

use std::{path::Path, sync::Arc};

use super::Inventory;
use crate::{
    access::Actor,
    boot::{MachineRef, Refusal, Result},
    model::Machine,
};

impl Inventory {
    /// Whether a file is in the directory that remote callers may choose from, links followed.
    fn is_offered(&self, file: &Path) -> bool {
        let dir = self
            .records
            .settings
            .remote_bmc_files
            .as_deref()
            .and_then(|dir| dir.canonicalize().ok());
        dir.zip(file.canonicalize().ok()).is_some_and(|(dir, file)| file.starts_with(dir))
    }

    pub(super) fn check_credentials(&self, machine: &Machine, caller: &Actor) -> Result<()> {
        let (Some(bmc), snapshot) = (&machine.bmc, self.records.snapshot()) else { return Ok(()) };
        let before = snapshot.machines.get(&machine.name).and_then(|old| old.bmc.as_ref());
        let kept =
            before.filter(|old| old.destination() == bmc.destination()).map(|old| old.files());
        for named @ (key, file) in bmc.files().into_iter().filter(|_| caller.is_remote()) {
            let is_kept = kept.is_some_and(|kept| kept.contains(&named));
            if file.is_some_and(|file| !is_kept && !self.is_offered(file)) {
                return Err(Refusal::denied(format!(
                    "machine {:?}: a remote caller cannot set a {key}, or move one to another BMC; give the password itself, run this on the server, or use a file in its --remote-bmc-files",
                    machine.name
                )));
            }
        }
        if bmc.password.is_some() || bmc.password_file.is_some() {
            return Ok(());
        }
        self.secrets.check_bmc_destination(&MachineRef::of_machine(&Arc::new(machine.clone())), bmc)
    }
}
