//! Drives the core as the server does, with its records in memory.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, from_value};

use crate::{
    boot::*,
    model::{MacAddr, Machine, SystemUuid, Timestamp},
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

const HOUR: Duration = Duration::from_secs(3600);

pub fn mac(hardware: u8) -> MacAddr {
    MacAddr([2, 0, 0, 0, 0, hardware])
}

/// `labels` is the rest of the query, and `host` the end of the address that it comes from.
pub fn request(hardware: u8, labels: &str, host: u8) -> Request {
    let request = Request::from_query(&format!("mac={}&{labels}", mac(hardware))).unwrap();
    Request { peer: Some([192, 0, 2, host].into()), ..request }
}

#[derive(Clone, Default)]
pub struct Server {
    pub snapshot: Snapshot,
    pub policy: Policy,
    pub records: BTreeMap<i64, MachineRecord>,
    pub paused: bool,
    pub now: Timestamp,
    /// The machines that have reported whichever serial number is asked about.
    pub reporters: Vec<String>,
    /// The operations that have ended, as they ended.
    pub ended: Vec<Operation>,
    last_id: i64,
}

impl Lookup for Server {
    fn installed_with_uuid(&self, uuid: SystemUuid) -> Result<Option<String>> {
        let mut machines = self.records.values().map(MachineRecord::machine);
        let twin = machines.find(|machine| {
            machine.lifecycle == Lifecycle::Installed && machine.uuid == Some(uuid.to_string())
        });
        Ok(twin.map(|machine| machine.name.clone()))
    }

    fn machines_reporting(&self, _: &str, _: &str) -> Result<Vec<String>> {
        Ok(self.reporters.clone())
    }

    fn is_automation_paused(&self) -> Result<bool> {
        Ok(self.paused)
    }
}

impl Server {
    pub fn new() -> Self {
        Self { now: Timestamp(1_800_000_000_000), ..Self::default() }
    }

    pub fn put_profile(&mut self, key: &str, profile: Value) {
        let (file, profile) = (format!("profiles/{key}.json"), from_value(profile).unwrap());
        let entry = ProfileEntry { key: key.into(), file, profile };
        self.snapshot.profiles.insert(key.into(), entry.into());
    }

    pub fn put_group(&mut self, key: &str, group: Value) {
        let file = format!("groups/{key}.json");
        self.snapshot.groups.insert(GroupEntry::new(key, &file, from_value(group).unwrap()));
    }

    pub fn put_machine(&mut self, name: &str, hardware: &[u8], labels: Value) {
        let (macs, labels) = (hardware.iter().copied().map(mac).collect(), from_value(labels));
        let machine =
            Machine { name: name.into(), macs, labels: labels.unwrap(), ..Machine::default() };
        self.snapshot.machines.insert(machine);
    }

    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn new_boot(&mut self) -> NewBoot {
        NewBoot { id: format!("b{}", self.next_id()), key_id: "k".into(), token_lifetime: HOUR }
    }

    pub fn subject(&self, hardware: u8) -> MachineRef {
        MachineRef::of_mac(&self.snapshot, mac(hardware))
    }

    pub fn record_of(&self, hardware: u8) -> MachineRecord {
        let subject = self.subject(hardware);
        let machines = || self.records.values().map(MachineRecord::machine);
        let is_own =
            |machine: &&MachineState| machine.macs.iter().any(|mac| subject.macs.contains(mac));
        let by_name = machines().find(|machine| machine.name == subject.name && !is_own(machine));
        let by_mac = machines().filter(is_own).cloned().collect();
        let found = Found { by_mac, by_name: by_name.cloned() };
        let record = recognise(&self.snapshot, &subject, found, self.now);
        let boot = self.records.get(&record.id()).and_then(|stored| stored.boot.clone());
        record.with_latest_boot(boot)
    }

    pub fn machine(&self, hardware: u8) -> MachineState {
        self.record_of(hardware).machine
    }

    pub fn apply(&mut self, hardware: u8, event: MachineEvent) -> Result<Applied> {
        let record = self.record_of(hardware);
        let applied = apply(&record, event, self.now)?;
        let ended = applied.operations().filter(|operation| operation.outcome.is_some());
        self.ended.extend(ended.cloned());
        if applied.changed || record.is_stale() || !record.is_stored() {
            let id = if record.is_stored() { record.id() } else { self.next_id() };
            for (other, stored) in &mut self.records {
                if stored.machine.name == applied.record.machine.name {
                    stored.machine.name = format!("/{other}");
                }
            }
            self.records.insert(id, applied.record.clone().saved_as(id));
        }
        Ok(applied)
    }

    /// Works an order out, and does not store it. `profile` is for a rescue boot.
    pub fn propose(
        &mut self,
        hardware: u8,
        kind: OperationKind,
        profile: &str,
        options: OrderOptions,
    ) -> Result<Operation> {
        let (subject, record) = (self.subject(hardware), self.record_of(hardware));
        let (snapshot, machine, now) = (&self.snapshot, (&subject, &record), self.now);
        let approval = match kind {
            OperationKind::Provision => {
                approve_provision(snapshot, self.policy, machine, self, now)?.0
            }
            OperationKind::Boot => approve_rescue(snapshot, machine, profile, now)?.0,
            OperationKind::Inspect => approve_ramdisk(snapshot, machine, None, now)?.0,
            OperationKind::Erase => approve_ramdisk(snapshot, machine, Some((&[], false)), now)?.0,
            OperationKind::Stop | OperationKind::Release => Approval::default(),
        };
        Ok(Operation::new(
            format!("o{}", self.next_id()),
            kind,
            "root".into(),
            approval,
            options,
            now,
        ))
    }

    pub fn order(&mut self, hardware: u8, operation: Operation) -> Result<Operation> {
        let declared = self.subject(hardware).declared.is_some();
        let event =
            MachineEvent::Ordered { operation: operation.clone().into(), restarts: None, declared };
        self.apply(hardware, event).map(|_| operation)
    }

    pub fn script(&mut self, request: &Request) -> Decision {
        let hardware = request.mac().unwrap().0[5];
        let record = self.record_of(hardware);
        let decision =
            decide(&self.snapshot, self.policy, &record, self, request, self.now).unwrap();
        let (request, new) = (request.clone(), self.new_boot());
        let event = MachineEvent::Script { decision: decision.clone().into(), request, new };
        self.apply(hardware, event).unwrap();
        decision
    }

    pub fn config_by_mac(
        &mut self,
        request: &Request,
        part: ConfigKind,
        needs_boot: bool,
    ) -> Result<Plan> {
        let hardware = request.mac().unwrap().0[5];
        let record = self.record_of(hardware);
        let plan =
            plan_for_config(&self.snapshot, self.policy, Some(&record), part, request, self.now)?;
        require_part(&plan, part)?;
        let (group, profile) = (plan.group.key.clone(), plan.profile.key.clone());
        let new = self.new_boot();
        let config = ConfigByMac {
            part,
            request: request.clone(),
            group,
            profile,
            needs_boot,
            has_credential: needs_boot,
            invites: false,
            disc: plan.approved.clone().filter(|_| plan.from_disc),
            new,
        };
        self.apply(hardware, MachineEvent::ConfigByMac(config.into()))?;
        self.serve(hardware, &record, Some(request), plan, part)
    }

    pub fn config_by_ticket(&mut self, hardware: u8, id: &str, part: ConfigKind) -> Result<Plan> {
        let record = self.record_of(hardware);
        let boot = record.open_boot(self.now).filter(|boot| boot.id == id);
        let boot = boot.filter(|boot| record.is_current(boot) && !boot.ticket_spent);
        let plan = plan_for_ticket_config(
            &self.snapshot,
            &record,
            boot.ok_or(Refusal::absent("a dead ticket"))?,
            self.now,
        )?;
        require_part(&plan, part)?;
        self.apply(hardware, MachineEvent::ConfigByTicket { boot: id.into(), part })?;
        self.serve(hardware, &record, None, plan, part)
    }

    fn serve(
        &mut self,
        hardware: u8,
        planned: &MachineRecord,
        by_mac: Option<&Request>,
        plan: Plan,
        part: ConfigKind,
    ) -> Result<Plan> {
        let approved = plan.approved.as_ref().map(|_| (&self.snapshot, &*plan.profile));
        if let Some(event) = last_check(planned, &self.record_of(hardware), part, by_mac, approved)?
        {
            self.apply(hardware, event)?;
        }
        Ok(plan)
    }

    /// Keeps only what the database would.
    pub fn crash(&mut self) {
        for stored in self.records.values_mut() {
            let text = serde_json::to_string(&(&stored.machine, &stored.boot)).unwrap();
            let (mut machine, boot): (MachineState, _) = serde_json::from_str(&text).unwrap();
            (machine.id, machine.name) = (stored.id(), stored.machine.name.clone());
            *stored = MachineRecord::stored(machine).with_latest_boot(boot);
        }
    }
}

fn require_part(plan: &Plan, part: ConfigKind) -> Result<()> {
    match part.is_main() && part.source(&plan.profile).is_none() {
        true => Err(Refusal::absent("its profile has no such config")),
        false => Ok(()),
    }
}
