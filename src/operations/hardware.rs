//! A job's machine as the catalog has it now, since its file may change while the job waits or runs.

use std::collections::HashSet;

use tokio::sync::broadcast;

use super::job::Job;
use crate::{
    boot::{MachineRef, OrderedHardware, Refusal, Result},
    model::Event,
};

fn changed(what: &str) -> Refusal {
    Refusal::invalid(format!(
        "{what} since the order was given, so nothing more is done to it; check its file, and give the order again"
    ))
}

impl Job {
    /// Refused unless it is still the server that the order was for. A rename is no reason.
    pub fn current(&self) -> Result<MachineRef> {
        let OrderedHardware { macs, declared, bmc } = &self.hardware;
        let snapshot = self.operations.records.snapshot();
        let named = declared.as_ref().and_then(|name| snapshot.machines.get(name));
        let holder = named.or_else(|| macs.iter().find_map(|mac| snapshot.machines.by_mac(*mac)));
        let current = match holder {
            Some(machine) => MachineRef::of_machine(machine),
            None if declared.is_none() => return Ok(self.subject.clone()),
            None => return Err(changed("its file has gone or stopped loading")),
        };
        if macs.iter().collect::<HashSet<_>>() != current.macs.iter().collect() {
            return Err(changed("its MACs have changed"));
        }
        if current.hardware().bmc != *bmc {
            return Err(changed("its BMC has changed"));
        }
        Ok(current)
    }

    /// It comes just before each hook and each change of power.
    pub fn require_same_hardware(&self) -> Result<()> {
        self.current().map(drop)
    }

    /// Its events from now on.
    pub fn follow(&self) -> broadcast::Receiver<Event> {
        match &self.hardware.macs[..] {
            [] => self.operations.timeline.follow(&self.subject.name),
            macs => self.operations.timeline.follow_macs(macs),
        }
    }
}
