//! Which credentials a machine's next boot would get, and which machines nothing places.

use std::{net::IpAddr, time::Duration};

use super::Checker;
use crate::{
    boot::{
        self, Action, AddressSource, Claim, Credentials, Decision, MachineRecord, MachineRef,
        MachineState, Orderer, Placement, Plan, Request, Result, script,
    },
    configs::{Needs, uses_agent},
    model::{Timestamp, Trust},
    snapshot::Snapshot,
};

pub struct Evidence {
    pub addresses: Vec<(IpAddr, AddressSource)>,
    /// Of the address that was asked about, or else of the machine's own.
    pub placement: Placement,
    pub credentials: Credentials,
}

/// Why a machine's token would wait, or has been refused.
pub enum Unplaced {
    Refused(IpAddr),
    NoAddress,
}

fn lately_refused(machine: &MachineState, now: Timestamp) -> Option<IpAddr> {
    let latest = machine.addresses.refused.first()?;
    now.is_within(latest.last, Duration::from_secs(24 * 3600)).then_some(latest.address)
}

impl Checker {
    fn addresses_of(
        &self,
        snapshot: &Snapshot,
        subject: &MachineRef,
        record: &MachineRecord,
    ) -> Vec<(IpAddr, AddressSource)> {
        let whereabouts = self.records.whereabouts(snapshot, subject, None).unwrap_or_default();
        let mut addresses =
            Vec::from_iter(whereabouts.addresses(&record.machine().addresses.approved));
        addresses.sort();
        addresses.dedup_by_key(|(address, _)| *address);
        addresses
    }

    pub(super) fn evidence(
        &self,
        snapshot: &Snapshot,
        (subject, record): (&MachineRef, &MachineRecord),
        request: &Request,
        decision: &Decision,
    ) -> Evidence {
        let (addresses, now) = (self.addresses_of(snapshot, subject, record), Timestamp::now());
        let mut request = request.clone();
        request.peer = request.peer.or(addresses.first().map(|(address, _)| *address));
        let request = self.records.with_whereabouts(snapshot, Some(subject), request);
        let placement = record.place(&request);
        let live = record.machine().live_operation(now).filter(|live| live.expects_requests());
        let claim = match &decision.action {
            Action::Boot(plan) if plan.profile.profile.boot.iter().any(script::needs_ticket) => {
                let ordered_by = match live.and_then(|live| live.approval.clearance.as_ref()) {
                    Some(_) => Orderer::Operator,
                    None if plan.approved.is_some() => Orderer::Automation,
                    None => Orderer::Nobody,
                };
                Claim::Ticket { placement, ordered_by, is_pinned: record.is_pinned_diskless() }
            }
            // An automatic install makes its own operation.
            Action::Boot(plan) if plan.approved.is_some() => {
                Claim::Mac { placement, is_expected: true, is_keyed: false, is_pinned: false }
            }
            _ => Claim::of_request(record, &request, (false, false), now),
        };
        let credentials = boot::credentials(self.records.trust(Some(subject)), claim);
        Evidence { addresses, placement, credentials }
    }

    /// The machines whose requests the server does not believe, or would not.
    pub fn unplaced(&self) -> Result<Vec<(String, Unplaced)>> {
        let (snapshot, now, mut found) = (self.records.snapshot(), Timestamp::now(), Vec::new());
        for subject in snapshot.machines.iter().map(MachineRef::of_machine) {
            let trust = self.records.trust(Some(&subject));
            if trust == Trust::Open || !self.records.has_state() {
                continue;
            }
            let record = self.records.record_of(&snapshot, &subject)?;
            // DHCP places a machine as it boots, and a key needs no place.
            let needs_place = || {
                let request = boot::likely_request(&subject, Some(&record));
                let plan = Plan::choose(&snapshot, self.settings.policy, &request, now);
                plan.is_ok_and(|plan| {
                    let holds_token = Needs::of_plan(&snapshot, &plan).token
                        || uses_agent(&plan.group, &plan.profile);
                    holds_token && !plan.install
                })
            };
            if let Some(address) = lately_refused(record.machine(), now) {
                found.push((subject.name, Unplaced::Refused(address)));
            } else if trust == Trust::Network
                && !self.settings.hears_dhcp
                && !record.is_keyed()
                && !record.is_pinned_diskless()
                && record.boot().is_none_or(|boot| !boot.confirmed)
                && needs_place()
                && self.addresses_of(&snapshot, &subject, &record).is_empty()
            {
                found.push((subject.name, Unplaced::NoAddress));
            }
        }
        found.sort_by(|one, other| one.0.cmp(&other.0));
        let (Ok(store), mut after) = (self.records.store(), String::new()) else {
            return Ok(found);
        };
        while let page = store.read(|tx| tx.machines_after(&after))?
            && let Some(last) = page.last()
        {
            after.clone_from(&last.name);
            found.extend(page.iter().filter_map(|stored| {
                let address = lately_refused(stored, now)?;
                let subject = MachineRef::of_record(&snapshot, stored);
                subject.declared.is_none().then_some((subject.name, Unplaced::Refused(address)))
            }));
        }
        Ok(found)
    }
}
