//! One random step at a time: it is put to the core, and the oracle hears what a caller would.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::{
    catalog::{Catalog, Declaration, GROUPS, Group, Offer, PROFILES, Profile, ROLES, SERIAL},
    oracle::{Answer, Disk, Machine, Oracle, Order, Phase, Report, Script},
};
use crate::boot::{
    Action, AddressSource, Cancellation, CardAddress, ConfigKind, InstallerReport, MachineEvent,
    MachineRecord, OperationKind, OrderOptions, Plan, Request, Step, Whereabouts,
    tests::server::{Server, mac, request},
};

/// Declared at any one time. Hardware that loses its name goes on asking.
const MACHINES: u8 = 2;

/// It outlives its operation, as a slow one does.
#[derive(Clone, Debug)]
struct Runner {
    operation: String,
    kind: OperationKind,
    step: Step,
}

pub struct Rack {
    pub oracle: Oracle,
    pub log: Vec<String>,
    rng: Rng,
    server: Server,
    catalog: Catalog,
    last_hardware: u8,
    runners: BTreeMap<u8, Vec<Runner>>,
    scripts: BTreeMap<u8, Vec<Script>>,
    backup: Option<(BTreeMap<i64, MachineRecord>, BTreeMap<u8, Machine>)>,
}

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

/// The index of the last item, or now and then of an older one.
fn recent<T>(rng: &mut Rng, items: &[T]) -> Option<usize> {
    let last = items.len().checked_sub(1)?;
    Some(last.saturating_sub(pick(rng, &[0, 0, 0, 0, 0, 0, 1, 2])))
}

fn disk(rng: &mut Rng) -> String {
    format!("/dev/sd{}", rng.lowercase())
}

fn group(rng: &mut Rng) -> Group {
    let profile = if rng.bool() { pick(rng, &PROFILES[..2]) } else { pick(rng, &PROFILES) };
    Group { profile, disk: disk(rng), auto_install: rng.bool() }
}

impl Rack {
    pub fn new(mut rng: Rng) -> Self {
        let (mut catalog, mut server) = (Catalog::default(), Server::new());
        for (index, name) in PROFILES.into_iter().enumerate() {
            catalog.profiles.insert(name, Profile { installs: index < 3, version: 0 });
        }
        catalog.groups = GROUPS.map(|name| (name, group(&mut rng))).into();
        for hardware in 1..=MACHINES {
            let (name, role) = (format!("n{hardware}"), pick(&mut rng, &ROLES));
            catalog.machines.insert(hardware, Declaration { name, role, disk: disk(&mut rng) });
        }
        catalog.publish(&mut server);
        let (mut oracle, log, runners, scripts): (Oracle, _, _, _) = Default::default();
        (server.paused, oracle.paused) = [rng.bool(); 2].into();
        let last_hardware = MACHINES;
        Self { oracle, log, rng, server, catalog, last_hardware, runners, scripts, backup: None }
    }

    pub fn step(&mut self) {
        let declared = self.rng.choice(self.catalog.machines.keys()).copied().unwrap();
        let hardware =
            if self.rng.u8(..10) == 0 { self.rng.u8(1..=self.last_hardware) } else { declared };
        self.log.push(format!("machine {hardware}:"));
        match self.rng.u8(..200) {
            0..22 => self.order(hardware),
            22..58 => self.run(hardware),
            58..88 => self.script(hardware),
            88..92 => self.stranger(hardware),
            92..124 => self.config(hardware),
            124..140 => self.report(hardware),
            140..148 => self.end_wait(hardware),
            148..156 => self.cancel(hardware),
            156..172 => self.edit(declared),
            172..175 => self.change_identity(declared),
            175..182 => self.switch(hardware),
            182..194 => self.move_clock(),
            194..196 => self.crash(),
            196..198 => self.back_up(),
            _ => self.restore(),
        }
    }

    fn say(&mut self, text: impl std::fmt::Display) {
        *self.log.last_mut().unwrap() += &format!(" {text}");
    }

    fn did(&mut self, name: &'static str) {
        self.say(name);
        self.oracle.reach(name);
    }

    fn apply(&mut self, hardware: u8, event: MachineEvent) {
        self.server.apply(hardware, event).unwrap();
    }

    /// What a loader or a template would get from a plan.
    fn offer(&self, hardware: u8, plan: &Plan) -> Offer {
        let profile = &plan.profile.profile;
        let mut labels = plan.labels_of(self.server.subject(hardware).declared.as_deref());
        Offer {
            group: plan.group.key.clone(),
            profile: plan.profile.key.clone(),
            installs: profile.rackboot.install,
            args: profile.boot.as_ref().unwrap().args.clone(),
            disks: (
                plan.group.group.metadata["target"].as_str().unwrap().into(),
                labels.remove("target"),
            ),
        }
    }

    fn order(&mut self, hardware: u8) {
        use OperationKind::*;
        let provision = ("provision", Provision);
        let others = [
            ("keyed provision", Provision),
            ("rescue", Boot),
            ("stop", Stop),
            ("release", Release),
        ];
        let (name, kind) =
            pick(&mut self.rng, &[&[provision; 3][..], &others, &others[..2]].concat());
        let key =
            if name == "keyed provision" { pick(&mut self.rng, &["k1", "k1", "k2"]) } else { "" };
        let rescue = (kind == Boot).then(|| pick(&mut self.rng, &PROFILES[2..]));
        let options =
            OrderOptions { key: key.into(), force: self.rng.u8(..8) == 0, ..Default::default() };
        self.say(format!("{name} {key} {rescue:?}, force: {}", options.force));
        let offer = |group: &str| self.catalog.offer(hardware, group, rescue);
        let possible = [false, true].map(|has_serial| self.catalog.group_of(hardware, has_serial));
        let Ok(operation) =
            self.server.propose(hardware, kind, rescue.unwrap_or_default(), options)
        else {
            let may_refuse = kind == Boot || self.oracle.machine(hardware).locked;
            assert!(
                may_refuse && possible.map(offer).iter().any(Offer::may_write),
                "a sound order was refused"
            );
            return self.did(if kind == Boot { "order refused" } else { "lock refuses an order" });
        };
        let groups = operation.approval.candidates.iter().map(|candidate| candidate.group.as_str());
        let offers: Vec<_> = groups.map(offer).collect();
        assert!(offers.iter().all(|offer| possible.contains(&offer.group.as_str())), "{offers:?}");
        assert!(kind != Boot || !offers[0].may_write(), "a rescue boot may install");
        assert_eq!(offers.is_empty(), !kind.boots());
        let id = operation.id.clone();
        let is_accepted = self.server.order(hardware, operation).is_ok();
        self.say(format!("{id}, accepted: {is_accepted}, {offers:?}"));
        if is_accepted {
            self.oracle.reach(name);
            let runner = Runner { operation: id.clone(), kind, step: Step::Queued };
            self.runners.entry(hardware).or_default().push(runner);
        }
        let order = Order {
            id,
            is_provision: kind == Provision,
            key: key.into(),
            offers,
            name: self.catalog.machines.get(&hardware).map(|machine| machine.name.clone()),
            ..Order::default()
        };
        self.oracle.ordered(hardware, order, is_accepted);
    }

    fn runner(&mut self, hardware: u8) -> Option<(usize, Runner)> {
        let runners = self.runners.get(&hardware)?;
        recent(&mut self.rng, runners).map(|index| (index, runners[index].clone()))
    }

    fn run(&mut self, hardware: u8) {
        use Step::*;
        let Some((index, Runner { operation, kind, step: from })) = self.runner(hardware) else {
            return;
        };
        let steps =
            [Draining, Stopping, PoweringOff, PoweringOn, PoweringOn, AwaitingBoot, AwaitingBoot];
        let ahead = steps.into_iter().filter(|to| *to > from && (kind.boots() || *to < PoweringOn));
        let to = self.rng.choice(ahead.collect::<Vec<_>>());
        self.say(format!("the runner of {operation} goes from {from:?} to {to:?}"));
        let Some(to) = to else { return self.finish(hardware, operation, kind) };
        let event = MachineEvent::Stepped { operation: operation.clone(), from, to };
        let (is_taken, now) = (self.server.apply(hardware, event).is_ok(), self.oracle.now);
        let Some(order) = self.oracle.order(hardware, &operation) else {
            assert!(!is_taken, "a runner went on after its order's end");
            return self.did("late runner refused");
        };
        assert!(is_taken, "an order that stands could not go on");
        self.runners.get_mut(&hardware).unwrap()[index].step = to;
        if order.phase < Phase::HasScript {
            order.since = now;
            order.phase = match to {
                Draining | Stopping => Phase::Hooks,
                PoweringOff => Phase::CuttingPower,
                _ => Phase::Armed,
            };
        }
        if to == PoweringOff {
            self.apply(hardware, MachineEvent::PoweredOff);
            self.oracle.went_down(hardware);
        }
        self.oracle.reach("runner step");
    }

    fn finish(&mut self, hardware: u8, operation: String, kind: OperationKind) {
        let is_live = self.oracle.order(hardware, &operation).is_some();
        let (name, event) = match kind {
            OperationKind::Stop => {
                ("stopped", MachineEvent::Finished { operation, result: Ok("off".into()) })
            }
            OperationKind::Release => ("released", MachineEvent::Released { operation }),
            _ => return,
        };
        let is_done = self.server.apply(hardware, event).is_ok();
        assert!(is_done == is_live || kind == OperationKind::Stop);
        if is_live {
            let machine = self.oracle.machine(hardware);
            machine.order = None;
            if kind == OperationKind::Release {
                machine.key.clear();
            }
            self.did(name);
        }
    }

    fn script(&mut self, hardware: u8) {
        let host = if self.rng.u8(..10) == 0 { 200 } else { hardware };
        let serial = pick(&mut self.rng, &["", "", "S200", SERIAL, SERIAL]);
        let labels = if serial.is_empty() { String::new() } else { format!("serial={serial}") };
        let decision = self.server.script(&request(hardware, &labels, host));
        let answer = match decision.action {
            Action::Boot(plan) => {
                let ticket = self.server.record_of(hardware).boot().unwrap().id.clone();
                Answer::Kernel { offer: self.offer(hardware, &plan), ticket }
            }
            Action::LocalDisk => Answer::LocalDisk,
            Action::GiveUp | Action::Unapproved => Answer::Failed,
            Action::Contested => Answer::Contested,
            Action::Refuse(..) => panic!("a sound catalog was refused: {}", decision.reason),
        };
        self.say(format!("script from {host} {labels}: {answer:?}, {}", decision.reason));
        let group = self.catalog.group_of(hardware, serial == SERIAL);
        let current =
            (self.catalog.offer(hardware, group, None), self.catalog.groups[group].auto_install);
        let is_kernel = matches!(answer, Answer::Kernel { .. });
        self.oracle.script(hardware, (host, serial == SERIAL), current, answer);
        let script = self.oracle.machine(hardware).script.clone().filter(|_| is_kernel);
        self.scripts.entry(hardware).or_default().extend(script);
    }

    /// A host that is known to be elsewhere asks for everything. The oracle does not hear of it, so it
    /// notices whatever this changes.
    fn stranger(&mut self, hardware: u8) {
        let (card, address) = (mac(hardware), [192, 0, 2, hardware].into());
        let lease = CardAddress { card, address, source: AddressSource::Lease };
        let whereabouts = Some(Whereabouts::new(&[card], [lease]));
        let labels = pick(&mut self.rng, &["", "serial=S100", "os=installed"]);
        let request = Request { whereabouts, ..request(hardware, labels, 200) };
        self.apply(hardware, MachineEvent::Seen);
        let before = self.server.record_of(hardware);
        let decision = self.server.script(&request);
        self.say(format!("a stranger's script {labels}: {}", decision.reason));
        if let Action::Boot(plan) = &decision.action {
            assert!(!plan.install && !self.offer(hardware, plan).has_config());
        }
        for part in [ConfigKind::Ignition, ConfigKind::MetaData, ConfigKind::UserData] {
            let plan = self.server.config_by_mac(&request, part, true).ok();
            let is_installed = self.oracle.machine(hardware).disk == Disk::Installed;
            assert!(
                plan.is_none_or(|plan| !plan.install || (is_installed && plan.approved.is_none()))
            );
        }
        assert_eq!(self.server.record_of(hardware), before, "a stranger changed the record");
        self.did("stranger");
    }

    fn ticket(&mut self, hardware: u8) -> Option<Script> {
        let scripts = self.scripts.get(&hardware)?;
        recent(&mut self.rng, scripts).map(|index| scripts[index].clone())
    }

    fn config(&mut self, hardware: u8) {
        let part = pick(
            &mut self.rng,
            &[ConfigKind::Ignition, ConfigKind::UserData, ConfigKind::MetaData],
        );
        let script = self.ticket(hardware).filter(|_| self.rng.bool());
        let plan = match &script {
            Some(script) => self.server.config_by_ticket(hardware, &script.ticket, part),
            None => {
                let labels =
                    if self.rng.bool() { format!("serial={SERIAL}") } else { String::new() };
                let request =
                    request(hardware, &labels, pick(&mut self.rng, &[hardware, hardware, 200]));
                self.server.config_by_mac(&request, part, self.rng.bool())
            }
        };
        let served = plan.ok().map(|plan| (self.offer(hardware, &plan), plan.approved.is_some()));
        let by = script.as_ref().map_or("MAC", |script| &script.ticket);
        self.say(format!("{part} by {by}: {served:?}"));
        self.oracle.config(
            hardware,
            script.as_ref(),
            (part != ConfigKind::MetaData, part != ConfigKind::Ignition),
            served,
        );
    }

    fn report(&mut self, hardware: u8) {
        let Some(script) = self.ticket(hardware) else { return };
        let (said, report) = match self.rng.u8(..6) {
            0 => (Report::Failed, InstallerReport::Failed("no disk".into())),
            1 => (Report::Question, InstallerReport::Stopped("go on?".into())),
            _ => (Report::Installed, InstallerReport::Installed),
        };
        let event = MachineEvent::InstallerReported { boot: script.ticket.clone(), report };
        let is_taken = self.server.apply(hardware, event).is_ok();
        self.say(format!("{} reports {said:?}, taken: {is_taken}", script.ticket));
        if is_taken {
            self.oracle.reported(hardware, &script, said);
        }
    }

    /// A command tells its caller of a fault or of a timeout.
    fn end_wait(&mut self, hardware: u8) {
        let Some((_, Runner { operation: id, .. })) = self.runner(hardware) else { return };
        let phase = self.oracle.order(hardware, &id).map(|order| order.phase);
        let (operation, cause) = (id.clone(), String::from("a cause"));
        let event = match self.rng.u8(..5) {
            0 | 1 => {
                self.oracle.told_of_a_fault(hardware, &id);
                MachineEvent::BootFailed { operation, cause }
            }
            2 | 3 => {
                match phase {
                    Some(Phase::HasScript) => self.oracle.reach("timeout ends only the wait"),
                    Some(_) => self.oracle.call_off(hardware, "timeout cancels"),
                    None => {}
                }
                MachineEvent::WaitTimedOut { operation, cause }
            }
            _ => {
                if phase.is_some() {
                    self.oracle.call_off(hardware, "runner failed");
                }
                MachineEvent::Finished { operation, result: Err(cause) }
            }
        };
        self.say(format!("{event:?}"));
        self.apply(hardware, event);
    }

    fn cancel(&mut self, hardware: u8) {
        use Cancellation::*;
        let how = pick(&mut self.rng, &[Ordered, IfQueued, PowerOff]);
        let by_id = self.runner(hardware).filter(|_| how != PowerOff && self.rng.bool());
        let operation = by_id.map(|(_, runner)| runner.operation);
        self.say(format!("cancel {operation:?}, {how:?}"));
        let order = self.oracle.machine(hardware).order.as_ref();
        let order = order.filter(|order| operation.as_ref().is_none_or(|id| *id == order.id));
        let why = order.and_then(|order| match how {
            IfQueued => (order.phase == Phase::Queued).then_some("cancel if queued"),
            PowerOff => (!order.offers.is_empty()).then_some("power off"),
            _ => Some("cancel"),
        });
        why.into_iter().for_each(|why| self.oracle.call_off(hardware, why));
        self.apply(hardware, MachineEvent::Cancelled { operation, how, reason: "a reason".into() });
        // The BMC may fail to cut the power.
        if how == PowerOff && self.rng.bool() {
            self.say("and it goes off");
            self.apply(hardware, MachineEvent::PoweredOff);
            self.oracle.went_down(hardware);
        }
    }

    fn edit(&mut self, hardware: u8) {
        let Self { rng, catalog, .. } = self;
        let name = catalog.group_of(hardware, rng.bool());
        let own_group = catalog.groups.get_mut(name).unwrap();
        let machine = catalog.machines.get_mut(&hardware).unwrap();
        let profile = catalog.profiles.get_mut(own_group.profile).unwrap();
        let what = match rng.u8(..8) {
            0..3 => {
                machine.role = pick(rng, &ROLES);
                "relabel"
            }
            3 | 4 => {
                profile.installs ^= rng.u8(..3) == 0;
                profile.version += 1;
                "profile edit"
            }
            5 => {
                *own_group = group(rng);
                "group edit"
            }
            _ => {
                *(if rng.bool() { &mut machine.disk } else { &mut own_group.disk }) = disk(rng);
                "disk edit"
            }
        };
        self.catalog.publish(&mut self.server);
        self.did(what);
        self.say(format!("for machine {hardware}"));
    }

    fn change_identity(&mut self, hardware: u8) {
        let mut machine = self.catalog.machines.remove(&hardware).unwrap();
        let (mut holder, step) = (hardware, self.log.len());
        match self.rng.u8(..3) {
            0 => {
                machine.name = format!("renamed-{step}");
                self.did("rename");
            }
            1 => {
                let (other, declaration) = self.catalog.machines.iter_mut().next().unwrap();
                std::mem::swap(&mut machine.name, &mut declaration.name);
                self.oracle.machine(*other).may_be_held = true;
                self.oracle.machine(hardware).may_be_held = true;
                self.did("traded names");
            }
            _ => {
                self.last_hardware += 1;
                holder = self.last_hardware;
                let old = self.oracle.machine(hardware).clone();
                let new = self.oracle.machine(holder);
                (new.held, new.may_be_held) =
                    (old.disk != Disk::Blank || old.script.is_some(), true);
                new.locked = old.locked;
                self.did("new hardware");
            }
        }
        self.say(format!("for machine {hardware}"));
        self.catalog.machines.insert(holder, machine);
        self.catalog.publish(&mut self.server);
        self.refresh();
    }

    /// Stores each record as it now is. A lock may spread with a name, and is never lost.
    fn refresh(&mut self) {
        for hardware in (1..=self.last_hardware).rev() {
            self.apply(hardware, MachineEvent::Refreshed);
            if let Some(Order { name: Some(name), is_for_another, .. }) =
                &mut self.oracle.machine(hardware).order
            {
                let machines = &self.catalog.machines;
                *is_for_another = match machines.iter().find(|(_, machine)| machine.name == *name) {
                    Some((holder, _)) => *holder != hardware,
                    None => !machines.contains_key(&hardware),
                };
            }
            let (was, is) =
                (self.oracle.machine(hardware).locked, self.server.machine(hardware).locked);
            assert!(is || !was, "machine {hardware} lost its lock");
            if is && !was {
                self.oracle.lock(hardware, true);
                self.did("lock inherited");
            }
        }
    }

    fn switch(&mut self, hardware: u8) {
        match self.rng.u8(..10) {
            choice @ 0..5 => {
                let locked = choice < 2;
                self.apply(hardware, MachineEvent::Locked { locked, by: "root".into() });
                self.oracle.lock(hardware, locked);
                self.did(if locked { "lock" } else { "unlock" });
            }
            choice @ 5..8 => {
                (self.server.paused, self.oracle.paused) = [choice == 5; 2].into();
                self.did(if choice == 5 { "pause" } else { "resume" });
            }
            _ => {
                self.apply(hardware, MachineEvent::PoweredOff);
                self.oracle.went_down(hardware);
                self.did("power cycle");
            }
        }
    }

    fn move_clock(&mut self) {
        let seconds = pick(&mut self.rng, &[5, 30, 60, 60, 61, 600, 600, 3599, 3600, 6 * 3600]);
        let (span, is_back) = (Duration::from_secs(seconds), self.rng.u8(..4) == 0);
        self.did(if is_back { "clock back" } else { "clock forward" });
        self.say(format!("by {seconds} s"));
        // A lapse that nobody has heard of would be undone by the clock's return.
        if is_back {
            self.refresh();
        }
        self.server.now = if is_back { self.server.now - span } else { self.server.now + span };
        self.oracle.set_clock(self.oracle.now + seconds as i64 * if is_back { -1 } else { 1 });
        if is_back || self.rng.bool() {
            return self.refresh();
        }
        for (hardware, machine) in &mut self.oracle.machines {
            machine.may_be_held |= self.server.machine(*hardware).operation.is_some();
        }
    }

    fn crash(&mut self) {
        self.did("crash");
        self.server.crash();
        self.runners.clear();
        for hardware in 1..=self.last_hardware {
            let live = self.server.machine(hardware).operation;
            let runner =
                live.map(|live| Runner { operation: live.id, kind: live.kind, step: live.step });
            self.runners.insert(hardware, Vec::from_iter(runner));
        }
    }

    fn back_up(&mut self) {
        self.refresh();
        self.backup = Some((self.server.records.clone(), self.oracle.machines.clone()));
        self.did("backup");
    }

    /// A restore can read the state that it replaces. A database that rolls back leaves none.
    fn restore(&mut self) {
        let Some((records, machines)) = self.backup.clone() else { return };
        let why = pick(&mut self.rng, &["restore", "rollback"]);
        self.refresh();
        self.did(why);
        let all = 1..=self.last_hardware;
        let later: Vec<_> = all
            .clone()
            .map(|hardware| (self.server.machine(hardware), self.oracle.machine(hardware).clone()))
            .collect();
        all.clone().for_each(|hardware| self.oracle.call_off(hardware, why));
        (self.server.records, self.oracle.machines) = (records, machines);
        (self.server.paused, self.oracle.paused) = (true, true);
        for (hardware, (stored, known)) in all.zip(later).rev() {
            let is_lapsed = self.server.machine(hardware).live_operation(self.server.now).is_none();
            self.oracle.call_off(hardware, if is_lapsed { "lapsed" } else { why });
            let (how, reason) = (Cancellation::Restore, "it was restored".into());
            self.apply(hardware, MachineEvent::Cancelled { operation: None, how, reason });
            let machine = self.oracle.machine(hardware);
            machine.may_be_held = true;
            if why == "restore" {
                machine.locked |= known.locked;
                machine.held |= known.held || known.disk != Disk::Blank;
                machine.key.clear();
                if known.order.is_some_and(|order| order.is_installing()) {
                    machine.disk = Disk::Doubtful;
                } else if known.disk == Disk::Installed {
                    machine.disk = Disk::Installed;
                }
                self.apply(
                    hardware,
                    MachineEvent::Restored { later: stored.into(), is_same_hardware: true },
                );
            }
        }
        self.oracle.set_clock(self.oracle.now);
        self.refresh();
    }
}
