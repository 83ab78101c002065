//! Declared machines, by name, MAC, reserved address and BMC.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use super::bmcs::{BmcIdentity, BmcOwners};
use crate::model::{Labels, MacAddr, Machine};

type Owners<K> = imbl::HashMap<K, Vec<Arc<Machine>>>;
/// By the digest of a label's key and value.
type ByLabel = HashMap<u64, Vec<Arc<Machine>>>;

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
    pub(super) by_name: imbl::OrdMap<String, Arc<Machine>>,
    by_mac: Owners<MacAddr>,
    by_ip: Owners<IpAddr>,
    by_bmc_mac: Owners<MacAddr>,
    /// One host may hold the BMCs of any number of machines.
    by_bmc_ip: imbl::HashMap<IpAddr, imbl::OrdSet<String>>,
    by_bmc: BmcOwners,
    without_macs: imbl::OrdSet<String>,
    /// Only checks need it, so it is made when one asks.
    by_label: OnceLock<Arc<ByLabel>>,
}

impl Machines {
    pub fn get(&self, name: &str) -> Option<&Arc<Machine>> {
        self.by_name.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Machine>> {
        self.by_name.values()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.by_name.keys()
    }

    /// Those that are known only by their BMCs.
    pub fn without_macs(&self) -> impl Iterator<Item = &Arc<Machine>> {
        self.without_macs.iter().filter_map(|name| self.get(name))
    }

    /// Every machine that declares this MAC. More than one is a fault.
    pub fn claiming_mac(&self, mac: MacAddr) -> &[Arc<Machine>] {
        self.by_mac.get(&mac).map_or(&[], Vec::as_slice)
    }

    /// Every machine that reserves this address, or has it as a static one. More than one is a fault.
    pub fn claiming_ip(&self, ip: IpAddr) -> &[Arc<Machine>] {
        self.by_ip.get(&ip).map_or(&[], Vec::as_slice)
    }

    /// Every machine that gives its BMC this MAC. More than one is a fault.
    pub fn claiming_bmc_mac(&self, mac: MacAddr) -> &[Arc<Machine>] {
        self.by_bmc_mac.get(&mac).map_or(&[], Vec::as_slice)
    }

    /// The name of a machine whose BMC is at this address.
    pub fn with_bmc_at(&self, ip: IpAddr) -> Option<&String> {
        self.with_bmcs_at(ip).next()
    }

    pub fn with_bmcs_at(&self, ip: IpAddr) -> impl Iterator<Item = &String> {
        self.by_bmc_ip.get(&ip).into_iter().flatten()
    }

    /// The first that declares each of these labels.
    pub fn first_with(&self, labels: &Labels) -> Option<&Arc<Machine>> {
        let has_all = |machine: &&Arc<Machine>| {
            labels.iter().all(|(key, value)| machine.labels.get(key) == Some(value))
        };
        let holders = |label| self.by_label().get(&digest(label)).map_or(&[][..], Vec::as_slice);
        match labels.iter().map(holders).min_by_key(|holders| holders.len()) {
            Some(fewest) => fewest.iter().find(has_all),
            None => self.iter().next(),
        }
    }

    fn by_label(&self) -> &ByLabel {
        self.by_label.get_or_init(|| {
            let mut all = ByLabel::new();
            for machine in self.iter() {
                for label in &machine.labels {
                    all.entry(digest(label)).or_default().push(machine.clone());
                }
            }
            Arc::new(all)
        })
    }

    /// The addresses and MACs of a machine that something else here has too, with what that is. The
    /// machine need not be among these.
    pub fn clashes(&self, machine: &Machine) -> Vec<(String, String)> {
        let other = |owners: &[Arc<Machine>]| {
            let other = owners.iter().find(|other| other.name != machine.name);
            other.map(|other| format!("machine {:?}", other.name))
        };
        let bmc = |owner: String| format!("the BMC of {owner}");
        let macs = machine.macs.iter().copied().chain(machine.bmc_mac()).map(|mac| {
            // One controller may serve several machines.
            let is_apart = |owner: &&Arc<Machine>| {
                machine.bmc_mac() != Some(mac) || owner.bmc_ip() != machine.bmc_ip()
            };
            let bmcs = Vec::from_iter(self.claiming_bmc_mac(mac).iter().filter(is_apart).cloned());
            (mac.to_string(), other(self.claiming_mac(mac)).or(other(&bmcs).map(bmc)))
        });
        // A simulator on this host may stand beside anything.
        let bmc_ip = machine.bmc_ip().filter(|ip| !ip.is_loopback());
        let ips = machine.addresses().map(|ip| {
            let owner = match self.with_bmc_at(ip).filter(|name| **name != machine.name) {
                _ if bmc_ip == Some(ip) => Some(&machine.name),
                owner => owner.filter(|_| !ip.is_loopback()),
            };
            let owner = owner.map(|name| bmc(format!("machine {name:?}")));
            (ip.to_string(), other(self.claiming_ip(ip)).or(owner))
        });
        let bmc_ip = bmc_ip.map(|ip| (ip.to_string(), other(self.claiming_ip(ip))));
        let all = macs.chain(ips).chain(bmc_ip);
        all.filter_map(|(address, owner)| Some((address, owner?))).collect()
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
        for ip in machine.addresses() {
            self.by_ip.entry(ip).or_default().push(machine.clone());
        }
        if let Some(mac) = machine.bmc_mac() {
            self.by_bmc_mac.entry(mac).or_default().push(machine.clone());
        }
        if let Some(ip) = machine.bmc_ip() {
            self.by_bmc_ip.entry(ip).or_default().insert(machine.name.clone());
        }
        self.without_macs.extend(machine.macs.is_empty().then(|| machine.name.clone()));
        self.by_bmc.insert(&machine);
        self.by_name.insert(machine.name.clone(), machine);
    }

    pub fn remove(&mut self, name: &str) {
        self.by_label.take();
        let Some(machine) = self.by_name.remove(name) else { return };
        machine.macs.iter().for_each(|mac| disown(&mut self.by_mac, mac, name));
        machine.addresses().for_each(|ip| disown(&mut self.by_ip, &ip, name));
        machine.bmc_mac().iter().for_each(|mac| disown(&mut self.by_bmc_mac, mac, name));
        if let Some(ip) = machine.bmc_ip()
            && let Some(names) = self.by_bmc_ip.get_mut(&ip)
        {
            names.remove(name);
            if names.is_empty() {
                self.by_bmc_ip.remove(&ip);
            }
        }
        self.without_macs.remove(name);
        self.by_bmc.remove(&machine);
    }
}

fn digest(label: (&String, &String)) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(label)
}

fn disown<K: Hash + Eq + Clone>(owners: &mut Owners<K>, key: &K, name: &str) {
    let Some(machines) = owners.get_mut(key) else { return };
    machines.retain(|machine| machine.name != name);
    if machines.is_empty() {
        owners.remove(key);
    }
}
