//! Finding machines by what they are called, what they are doing, and any address or serial number.

use std::{net::IpAddr, sync::Arc};

use super::{MachineStatus, Status};
use crate::{
    boot::{Lifecycle, MachineRecord, MachineState, Refusal, Result},
    document::sheet::{is_identifier, serial_in},
    leases::Leases,
    model::{BmcAddress, GROUP_LABEL, Labels, MacAddr, Timestamp, identifies_nobody},
    tasks::Blocking,
};

/// What is empty passes every machine.
pub struct Search {
    pub names: Vec<String>,
    pub selector: Labels,
    /// Each must hold, by any of the words between its commas.
    pub states: Vec<String>,
    pub identifier: String,
}

type Test = fn(&MachineStatus) -> bool;

const STATES: &[(&str, Test)] = &[
    ("never-seen", |it| it.lifecycle().is_none()),
    ("discovered", |it| it.lifecycle() == Some(Lifecycle::Discovered)),
    ("installing", |it| it.lifecycle() == Some(Lifecycle::Installing)),
    ("installed", |it| it.lifecycle() == Some(Lifecycle::Installed)),
    ("failed", |it| it.lifecycle() == Some(Lifecycle::Failed)),
    ("ready", MachineStatus::is_ready),
    ("online", |it| it.online),
    ("offline", |it| !it.online && it.has(|state| state.key.is_some())),
    ("busy", |it| it.has(|state| state.live_operation(Timestamp::now()).is_some())),
    ("armed", |it| it.has(|state| state.is_armed(Timestamp::now()))),
    ("awaits-approval", MachineStatus::awaits_approval),
    ("allocated", |it| it.has(|state| state.tenancy.allocation.is_some())),
    ("used", |it| it.has(MachineState::is_used)),
    ("locked", |it| it.has(|state| state.locked)),
    ("changed", |it| !it.changed.is_empty()),
    ("declared", |it| it.subject.declared.is_some()),
    ("undeclared", |it| it.subject.declared.is_none()),
];

fn state_test(word: &str) -> Result<Test> {
    let spelt = word.trim().to_lowercase().replace([' ', '_'], "-");
    STATES.iter().find(|(name, _)| *name == spelt).map(|(_, test)| *test).ok_or_else(|| {
        let names = Vec::from_iter(STATES.iter().map(|(name, _)| *name)).join(", ");
        Refusal::invalid(format!("there is no state called {word:?}; use {names}"))
    })
}

/// One spelling of an address or a MAC, and any other text in lower case.
fn folded(text: &str) -> String {
    let ip = text.trim().parse().map(|ip: IpAddr| ip.to_canonical().to_string());
    ip.ok().or(MacAddr::normalise(text.trim()).ok()).unwrap_or_else(|| text.trim().to_lowercase())
}

impl MachineStatus {
    fn state(&self) -> Option<&MachineState> {
        self.record.as_ref().map(MachineRecord::machine)
    }

    fn has(&self, test: impl Fn(&MachineState) -> bool) -> bool {
        self.state().is_some_and(test)
    }

    fn lifecycle(&self) -> Option<Lifecycle> {
        self.state().filter(|state| !state.unseen || state.is_used()).map(|state| state.lifecycle)
    }

    /// Its agent is online, and has written its files and run its start hooks.
    pub fn is_ready(&self) -> bool {
        let key = self.state().and_then(|state| state.key.as_ref());
        self.online && key.is_some_and(|key| key.ready && key.build.fault.is_empty())
    }

    pub fn serial(&self) -> Option<&str> {
        let declared = self.subject.declared.as_ref().and_then(|it| serial_in(&it.labels));
        let found = || Some(self.state()?.hardware()?.serial.as_str());
        declared.or_else(found).filter(|it| !it.is_empty() && !identifies_nobody("serial", it))
    }

    /// Where it can be reached, the best first. Nothing that a stranger could have said is among them.
    pub fn addresses(&self, leases: &Leases) -> Vec<IpAddr> {
        let declared = self.subject.declared.iter().flat_map(|machine| machine.addresses());
        let leased = leases.bound(&self.subject.macs, None).into_iter().map(|(_, address)| address);
        let approved = self.state().into_iter().flat_map(|state| &state.addresses.approved);
        let key = self.state().and_then(|state| state.key.as_ref());
        // Behind address translation, an agent calls from an address that is another host's.
        let agents = (key.filter(|key| key.role.cleared.is_some()).and_then(|key| key.address))
            .filter(|address| self.facts.addresses.contains(address));
        let mut all = Vec::new();
        for address in declared.chain(leased).chain(approved.copied()).chain(agents) {
            if !all.contains(&address) {
                all.push(address);
            }
        }
        all
    }

    /// What the operator and the server know it by.
    fn sure_identifiers(&self, leases: &Leases) -> Vec<String> {
        let mut all = Vec::from_iter(self.addresses(leases).iter().map(IpAddr::to_string));
        all.extend(self.subject.macs.iter().map(MacAddr::to_string));
        all.extend(self.serial().map(String::from));
        let Some(machine) = &self.subject.declared else { return all };
        if let Some(bmc) = &machine.bmc {
            all.push(bmc.address.clone());
            all.extend(bmc.address.split('/').nth(2).map(String::from));
            all.extend(BmcAddress::parse(&bmc.address).map(|address| address.host));
            all.extend(bmc.mac.map(String::from));
        }
        all
    }

    /// What it has said of itself, which may be stale, or shared with others.
    fn reported_identifiers(&self) -> Vec<String> {
        let mut all = Vec::from_iter(self.facts.addresses.iter().map(IpAddr::to_string));
        all.extend(self.facts.disks.iter().map(|disk| disk.serial.clone()));
        // A delivery sheet's other serial numbers and MACs are labels.
        let labels = self.subject.declared.iter().flat_map(|machine| &machine.labels);
        let labels = labels.filter(|(key, _)| is_identifier(key));
        all.extend(labels.map(|(_, value)| value.clone()));
        let Some(record) = &self.record else { return all };
        all.extend(record.boot().and_then(|boot| boot.claimant).map(|ip| ip.to_string()));
        all.extend(record.machine().uuid.clone());
        if let Some(hardware) = record.machine().hardware() {
            all.push(hardware.serial.clone());
            all.extend(hardware.storage.disks.iter().map(|disk| disk.serial.clone()));
            all.extend(hardware.nics.iter().map(|nic| nic.mac.clone()));
            all.extend(hardware.bmc.iter().flat_map(|bmc| [bmc.address.clone(), bmc.mac.clone()]));
        }
        all
    }
}

impl Status {
    pub async fn search(
        self: &Arc<Self>,
        search: Search,
        leases: Arc<Leases>,
    ) -> Result<Vec<MachineStatus>> {
        let Search { names, selector, states, identifier } = search;
        let any_of = |words: &String| words.split(',').map(state_test).collect();
        let states: Vec<Vec<Test>> = states.iter().map(any_of).collect::<Result<_>>()?;
        self.timeline.flush().await;
        self.blocking(move |status| {
            let snapshot = status.records.snapshot();
            let mut all = status.selected(&names, &selector)?;
            let group = selector.get(GROUP_LABEL);
            if let Some(group) =
                group.filter(|it| snapshot.groups.get_even_if_deleted(it).is_none())
            {
                return Err(Refusal::no_machine(format!(
                    "there is no group named {group:?}; see `rackboot group list`"
                )));
            }
            all.retain(|machine| states.iter().all(|tests| tests.iter().any(|test| test(machine))));
            if identifier.is_empty() {
                return Ok(all);
            }
            let wanted = folded(&identifier);
            let holds =
                |texts: Vec<String>| texts.iter().any(|it| !it.is_empty() && folded(it) == wanted);
            let (sure, mut others): (Vec<_>, Vec<_>) =
                all.into_iter().partition(|machine| holds(machine.sure_identifiers(&leases)));
            others.retain(|machine| holds(machine.reported_identifiers()));
            Ok(if sure.is_empty() { others } else { sure })
        })
        .await
    }
}
