//! Finding the machines that are known only by their BMCs, among the hosts that boot during their inspections.

use super::Netboot;
use crate::{
    boot::{
        self, MachineEvent, MachineRecord, MachineRef, Operation, Refusal, Request, Result,
        script::{self, Flavour, Target},
    },
    model::{
        BmcInfo, Hardware, LocalBoot, MacAddr, Outcome, Stage, Timestamp,
        ramdisk::{Instruction, Report},
    },
    snapshot::Snapshot,
    tasks::Blocking,
};

/// An inspection that waits for a host to show that it has the machine's BMC.
struct Search {
    subject: MachineRef,
    operation: Operation,
}

impl Search {
    fn is_for(&self, bmc: Option<&BmcInfo>) -> bool {
        self.operation.approval.sought.as_ref().zip(bmc).is_some_and(|(own, it)| own.is_same(it))
    }
}

impl Netboot {
    /// It answers from memory, since DHCP asks.
    fn searches(&self, snapshot: &Snapshot) -> impl Iterator<Item = Search> {
        snapshot.machines.without_macs().filter_map(move |machine| {
            let subject = MachineRef::of_machine(machine);
            let record = self.records.record_from_memory(snapshot, &subject).ok()?;
            let live = record.machine().live_operation(Timestamp::now())?;
            (live.awaits_script() && live.approval.sought.is_some())
                .then(|| Search { subject, operation: live.clone() })
        })
    }

    /// The inspections that the host with this MAC could be meant for.
    fn searches_for(&self, snapshot: &Snapshot, mac: MacAddr) -> impl Iterator<Item = Search> {
        let is_undeclared = move |_: &Search| snapshot.machines.claiming_mac(mac).is_empty();
        self.searches(snapshot).take_while(is_undeclared).filter(move |search| {
            self.other_hosts.get(mac).is_none_or(|(seen, bmc)| {
                seen < search.operation.created || search.is_for(bmc.as_ref())
            })
        })
    }

    pub(super) fn may_be_sought(&self, snapshot: &Snapshot, mac: MacAddr) -> bool {
        self.searches_for(snapshot, mac).next().is_some()
    }

    /// The ramdisk, if the host could be a machine that is being inspected. Anything else that it
    /// might boot could install.
    pub(super) fn script_to_identify(
        &self,
        snapshot: &Snapshot,
        record: Option<&MachineRecord>,
        (request, flavour): (&Request, Flavour),
    ) -> Option<Result<String>> {
        let mac = request.mac()?;
        if record?.machine().live_operation(Timestamp::now()).is_some() {
            return None;
        }
        let profile = self.searches_for(snapshot, mac).find_map(|search| {
            let profile = search.operation.approval.profiles.into_values().next()?.profile;
            boot::suits_processor(&profile, &request.labels).then_some(profile)
        })?;
        let base_url = &request.base_url;
        let own_url = format!("{base_url}/unknown/{}", mac.hyphenated());
        let target =
            Target::new(profile.boot.as_ref()?, base_url, &own_url).with_shim(&profile, base_url);
        let said = "the ramdisk, since it could be a machine that is known only by its BMC";
        self.timeline.record(mac, Stage::Script, Outcome::Done, said);
        Some(script::write(flavour, Some(&target), request, LocalBoot::default()))
    }

    /// Whether a host's report is worth reading.
    pub fn is_searching(&self) -> bool {
        self.searches(&self.records.snapshot()).next().is_some()
    }

    pub async fn unknown_host_report(&self, mac: MacAddr, report: Report) -> Instruction {
        let hardware = match report {
            Report::Started => return Instruction::Begin { inspects: true, was_running: true },
            Report::Inspected(hardware) => Some(hardware),
            _ => None,
        };
        let bmc = hardware.as_ref().and_then(|hardware| hardware.bmc.clone());
        let snapshot = self.records.snapshot();
        let search = self.searches(&snapshot).find(|search| search.is_for(bmc.as_ref()));
        let Some((search, hardware)) = search.zip(hardware) else {
            self.note_other_host(mac, bmc);
            return Instruction::Stop;
        };
        if let Err(refusal) = self.learn_macs(&search, mac, hardware).await {
            let (operation, result) = (search.operation.id.clone(), Err(refusal.message.clone()));
            let failed = MachineEvent::Finished { operation, result };
            // The store has logged any failure, and the order then lapses.
            let _ = self.records.apply((&search.subject).into(), failed).await;
            self.timeline.record_for(&search.subject.name, Stage::Power, Outcome::Failed, refusal);
        }
        if search.operation.work.was_running { Instruction::Stop } else { Instruction::PowerOff }
    }

    fn note_other_host(&self, mac: MacAddr, bmc: Option<BmcInfo>) {
        let said = match &bmc {
            Some(BmcInfo { address, mac }) => {
                format!("no inspection waits for its BMC ({mac} at {address}), so it restarts")
            }
            None => "it shows no BMC from inside, so it restarts; if it is the machine, add its MAC by hand".into(),
        };
        self.timeline.record(mac, Stage::Ramdisk, Outcome::Warning, said);
        self.other_hosts.insert(mac, bmc);
    }

    async fn learn_macs(
        &self,
        search: &Search,
        booted: MacAddr,
        hardware: Box<Hardware>,
    ) -> Result<()> {
        let (snapshot, name) = (self.records.snapshot(), search.subject.name.clone());
        let macs = hardware.cards_that_may_boot(booted);
        let mut machine = search.subject.declared.as_deref().cloned().unwrap_or_default();
        if search.operation.approval.hardware != Some(search.subject.hardware()) {
            return Err(Refusal::invalid("its file has changed since the order; inspect it again"));
        }
        machine.macs.clone_from(&macs);
        if let Some((address, other)) = snapshot.machines.clashes(&machine).first() {
            return Err(Refusal::invalid(format!(
                "it has {address}, which belongs to {other}; remove it there, and inspect again"
            )));
        }
        self.catalog.blocking(move |catalog| catalog.add_macs(&name, &macs)).await?;
        let (subject, operation) =
            (MachineRef::of_machine(&machine.into()), search.operation.id.clone());
        let identified = MachineEvent::Identified { operation, hardware };
        self.records.apply((&subject).into(), identified).await.map(drop)
    }
}
