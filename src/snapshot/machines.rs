//! Declared machines, by name, MAC, reserved address and BMC.

use std::{hash::Hash, net::Ipv4Addr, sync::Arc};

use super::bmcs::{BmcIdentity, BmcOwners};
use crate::model::{MacAddr, Machine};

type Owners<K> = imbl::HashMap<K, Vec<Arc<Machine>>>;

/// An order for either machine could switch off the other.
#[derive(Debug, thiserror::Error)]
#[error(
    "machine {machine:?} has the BMC {address}, which machine {other:?} declares too; correct the address of one"
)]
pub struct SharedBmc {
    machine: String,
    address: String,
    other: String,
}

#[derive(Clone, Default)]
pub struct Machines {
    by_name: imbl::OrdMap<String, Arc<Machine>>,
    by_mac: Owners<MacAddr>,
    by_ip: Owners<Ipv4Addr>,
    by_bmc: BmcOwners,
}

impl Machines {
    pub fn get(&self, name: &str) -> Option<&Arc<Machine>> {
        self.by_name.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Machine>> {
        self.by_name.values()
    }

    /// Every machine that declares this MAC. More than one is a fault.
    pub fn claiming_mac(&self, mac: MacAddr) -> &[Arc<Machine>] {
        self.by_mac.get(&mac).map_or(&[], Vec::as_slice)
    }

    /// Every machine that reserves this address. More than one is a fault.
    pub fn claiming_ip(&self, ip: Ipv4Addr) -> &[Arc<Machine>] {
        self.by_ip.get(&ip).map_or(&[], Vec::as_slice)
    }

    /// The one machine that declares this MAC.
    pub fn by_mac(&self, mac: MacAddr) -> Option<&Arc<Machine>> {
        match self.claiming_mac(mac) {
            [machine] => Some(machine),
            _ => None,
        }
    }

    /// The names of the machines that declare this BMC. More than one is a fault.
    pub fn claiming_bmc<'a>(&'a self, bmc: &'a BmcIdentity) -> impl Iterator<Item = &'a str> {
        self.by_bmc.of(bmc)
    }

    /// Refuses a machine whose BMC one of another name declares. It need not be among these.
    pub fn check_bmc(&self, machine: &Machine) -> Result<(), SharedBmc> {
        let Some((bmc, config)) = BmcIdentity::of(machine).zip(machine.bmc.as_ref()) else {
            return Ok(());
        };
        let other = self.claiming_bmc(&bmc).find(|name| *name != machine.name);
        other.map_or(Ok(()), |other| {
            let (machine, address) = (machine.name.clone(), config.address.clone());
            Err(SharedBmc { machine, address, other: other.into() })
        })
    }

    pub fn insert(&mut self, machine: Machine) {
        self.remove(&machine.name);
        let machine = Arc::new(machine);
        for mac in &machine.macs {
            self.by_mac.entry(*mac).or_default().push(machine.clone());
        }
        if let Some(ip) = machine.ip {
            self.by_ip.entry(ip).or_default().push(machine.clone());
        }
        self.by_bmc.insert(&machine);
        self.by_name.insert(machine.name.clone(), machine);
    }

    pub fn remove(&mut self, name: &str) {
        let Some(machine) = self.by_name.remove(name) else { return };
        machine.macs.iter().for_each(|mac| disown(&mut self.by_mac, mac, name));
        machine.ip.iter().for_each(|ip| disown(&mut self.by_ip, ip, name));
        self.by_bmc.remove(&machine);
    }
}

fn disown<K: Hash + Eq + Clone>(owners: &mut Owners<K>, key: &K, name: &str) {
    let Some(machines) = owners.get_mut(key) else { return };
    machines.retain(|machine| machine.name != name);
    if machines.is_empty() {
        owners.remove(key);
    }
}
