//! What may be served and what must be, from what callers were told. It uses nothing of the core.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{BY_SERIAL, Offer};

/// In seconds, as every time here is.
const HOUR: i64 = 3600;
const TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Disk {
    #[default]
    Blank,
    Installed,
    Doubtful,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Phase {
    #[default]
    Queued,
    Hooks,
    CuttingPower,
    Armed,
    HasScript,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Report {
    Installed,
    Failed,
    Question,
}

#[derive(Clone, Debug, Default)]
pub struct Order {
    pub id: String,
    pub is_provision: bool,
    pub key: String,
    /// What the operator was shown. One is left once it has its script.
    pub offers: Vec<Offer>,
    pub phase: Phase,
    pub since: i64,
    pub tries: u32,
    pub is_last_try: bool,
    pub has_config: bool,
    pub report: Option<Report>,
    pub disk_before: Disk,
    /// The name that it was given for, if that was a declared machine's.
    pub name: Option<String>,
    /// That name is now other hardware's, or this hardware has no name.
    pub is_for_another: bool,
}

impl Order {
    pub fn is_installing(&self) -> bool {
        self.phase == Phase::HasScript && self.offers[0].installs
    }
}

/// A script that was served.
#[derive(Clone, Debug)]
pub struct Script {
    pub ticket: String,
    pub offer: Offer,
    pub order: Option<String>,
    pub host: u8,
    pub at: i64,
    /// Nothing has happened that could end its ticket.
    pub is_intact: bool,
    /// Its kernel may be running, and would act on whichever config it got.
    pub wants_config: bool,
}

#[derive(Debug)]
pub enum Answer {
    Kernel {
        offer: Offer,
        ticket: String,
    },
    LocalDisk,
    /// The local disk, and the order's caller hears that it failed.
    Failed,
    Contested,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub disk: Disk,
    pub locked: bool,
    /// It must not be installed automatically.
    pub held: bool,
    /// The design leaves open whether it is.
    pub may_be_held: bool,
    pub order: Option<Order>,
    pub script: Option<Script>,
    /// Until then, an installer on a disc may still ask, though its order was called off.
    pub disc_until: i64,
    /// The key that its disk was installed with.
    pub key: String,
}

#[derive(Default)]
pub struct Oracle {
    pub machines: BTreeMap<u8, Machine>,
    pub paused: bool,
    pub now: i64,
    /// The orders whose callers were told that they did not succeed.
    called_off: BTreeSet<String>,
    pub reached: BTreeSet<&'static str>,
}

/// What a group that was not listed may boot: the same thing, or one that leaves the disk alone.
fn stand_in(approved: &Offer, current: &Offer, is_guarded: bool) -> Option<Offer> {
    if (&approved.profile, &approved.disks.0) == (&current.profile, &current.disks.0) {
        return Some(Offer { group: current.group.clone(), ..approved.clone() });
    }
    let may_write = approved.installs || current.may_write() || (is_guarded && current.is_plain());
    (!may_write).then(|| current.clone())
}

impl Oracle {
    pub fn reach(&mut self, name: &'static str) {
        self.reached.insert(name);
    }

    pub fn machine(&mut self, hardware: u8) -> &mut Machine {
        self.machines.entry(hardware).or_default()
    }

    pub fn order(&mut self, hardware: u8, id: &str) -> Option<&mut Order> {
        self.machine(hardware).order.as_mut().filter(|order| order.id == id)
    }

    /// Ends the order without success, and says that `why` was reached if there was one.
    pub fn call_off(&mut self, hardware: u8, why: &'static str) {
        let machine = self.machines.entry(hardware).or_default();
        let Some(order) = machine.order.take() else { return };
        let installs = order.offers.iter().any(|offer| offer.installs);
        machine.held |= !order.offers.is_empty() && (installs || why != "replaced");
        if order.phase == Phase::Armed && installs {
            machine.disc_until = self.now + HOUR;
            if order.has_config {
                machine.disk = Disk::Doubtful;
            }
        }
        machine.may_be_held |= order.is_provision;
        if order.is_installing() {
            self.reached.insert("install with its script called off");
            let is_unknown =
                ["restore", "rollback", "contested", "out of tries", "for another"].contains(&why);
            let is_untouched = order.offers[0].has_config() && !order.has_config && !is_unknown;
            if is_untouched && order.disk_before == Disk::Installed {
                machine.disk = Disk::Installed;
                self.reached.insert("installed again");
            }
        }
        self.called_off.insert(order.id);
        self.reach(why);
    }

    /// `order` is what was asked for, with the offers of a dry run.
    pub fn ordered(&mut self, hardware: u8, order: Order, is_accepted: bool) {
        let (now, machine) = (self.now, self.machine(hardware));
        let live = machine.order.as_ref();
        let is_repeat = !order.key.is_empty()
            && (machine.key == order.key || live.is_some_and(|live| live.key == order.key));
        let is_barred = machine.locked && order.offers.iter().any(Offer::may_write);
        if !is_accepted {
            let is_busy = live.is_some_and(|live| live.phase <= Phase::Armed);
            assert!(is_busy || is_barred || !order.key.is_empty(), "a sound order was refused");
            return self.reach(if is_repeat { "key not repeated" } else { "order refused" });
        }
        assert!(!is_repeat, "a provision with the same key began again");
        assert!(!is_barred, "a locked machine took an order that writes its disk");
        self.call_off(hardware, if order.offers.is_empty() { "cancel" } else { "replaced" });
        if order.is_provision {
            self.machine(hardware).key.clear();
        }
        self.machine(hardware).order = Some(Order { since: now, ..order });
    }

    pub fn lock(&mut self, hardware: u8, locked: bool) {
        let machine = self.machine(hardware);
        let is_new = locked && !std::mem::replace(&mut machine.locked, locked);
        machine.locked = locked;
        if is_new && machine.order.as_ref().is_some_and(|order| order.is_provision) {
            self.call_off(hardware, "lock");
        }
    }

    /// Whatever it was running has stopped.
    pub fn went_down(&mut self, hardware: u8) {
        self.machine(hardware).disc_until = 0;
        if let Some(script) = &mut self.machine(hardware).script {
            (script.is_intact, script.wants_config) = (false, false);
        }
    }

    /// Sets the clock. An order lapses after its time, or if it seems to come from the future.
    pub fn set_clock(&mut self, now: i64) {
        self.now = now;
        for hardware in Vec::from_iter(self.machines.keys().copied()) {
            let machine = self.machine(hardware);
            if now >= machine.disc_until {
                machine.disc_until = 0;
            }
            if let Some(script) = &mut machine.script {
                script.is_intact &= (script.at..script.at + HOUR).contains(&now);
                script.wants_config &= now < script.at + HOUR;
            }
            let Some(order) = &machine.order else { continue };
            let hours = if order.phase <= Phase::Hooks || order.is_installing() { 6 } else { 1 };
            if !(order.since - 60..order.since + hours * HOUR).contains(&now) {
                self.call_off(hardware, "lapsed");
            }
        }
    }

    pub fn told_of_a_fault(&mut self, hardware: u8, id: &str) {
        let Some(order) = self.order(hardware, id) else { return };
        let goes_on = order.report.map_or(order.has_config, |report| report == Report::Question);
        if order.is_installing() && goes_on {
            order.is_last_try = true;
            self.reach("told of a fault and goes on");
        } else {
            self.call_off(hardware, "told of a fault");
        }
    }

    /// `current` is what the catalog now has for the request, and whether it may install by itself.
    pub fn script(
        &mut self,
        hardware: u8,
        (host, has_serial): (u8, bool),
        current: (Offer, bool),
        answer: Answer,
    ) {
        let Machine { order, script: last, locked, disk, .. } = self.machine(hardware).clone();
        let phase = order.as_ref().map(|order| order.phase);
        self.went_down(hardware);
        if let Answer::Kernel { offer, .. } = &answer {
            assert!(!(locked && offer.may_write()), "a locked machine got an installer");
        }
        match (answer, order) {
            (answer, Some(order))
                if order.is_for_another
                    && (order.phase == Phase::Armed || order.is_installing())
                    && !matches!(answer, Answer::Contested) =>
            {
                assert!(matches!(answer, Answer::Failed), "another's order got {answer:?}");
                self.call_off(hardware, "for another");
            }
            (answer, Some(order)) if order.phase == Phase::Armed => {
                let find = |by_serial| {
                    order.offers.iter().find(|offer| (offer.group == BY_SERIAL) == by_serial)
                };
                // A group that only the request chooses does not yield to a broader one.
                let stand_in = find(false).and_then(|approved| {
                    stand_in(approved, &current.0, locked || disk != Disk::Blank)
                });
                let wanted = match (has_serial, current.0.group == BY_SERIAL) {
                    _ if !order.is_provision => order.offers.first(),
                    (true, true) => find(true).or(stand_in.as_ref()),
                    (true, false) => find(true).or(find(false)),
                    (false, _) => find(false),
                };
                match (answer, wanted) {
                    (Answer::Failed, None) => self.call_off(hardware, "unapproved"),
                    (Answer::Kernel { offer, ticket }, Some(wanted)) => {
                        assert_eq!(offer, *wanted, "an order booted what was not approved");
                        let facts = [
                            (offer.installs, "ordered installer"),
                            (!offer.installs, "ordered live system"),
                            (order.is_provision && offer != current.0, "approved despite an edit"),
                            (offer.group == BY_SERIAL, "chosen by serial"),
                        ];
                        self.reached.extend(facts.iter().filter(|fact| fact.0).map(|fact| fact.1));
                        self.begin_try(hardware, offer, ticket, host);
                    }
                    (answer, _) => panic!("an order for {wanted:?} got {answer:?}"),
                }
            }
            (Answer::Contested, _) => {
                let is_second = last.is_some_and(|last| last.order.is_some() && last.host != host);
                assert!(is_second, "one address contested its own boot");
                if phase == Some(Phase::HasScript) {
                    self.call_off(hardware, "contested");
                }
            }
            (Answer::Kernel { offer, ticket }, order)
                if last.as_ref().is_some_and(|last| last.ticket == ticket) =>
            {
                let last = last.unwrap();
                if let Some(id) = &last.order {
                    assert!(!self.called_off.contains(id), "a script followed its order's end");
                    assert_eq!(offer, last.offer, "asking again changed the script");
                }
                let may_install =
                    order.is_some_and(|order| order.is_installing() && !order.is_last_try);
                assert!(!offer.installs || may_install, "an installer was served again");
                assert_eq!(host, last.host, "a second address got the ticket");
                self.machine(hardware).script = Some(last);
                self.reach("asked again");
            }
            (answer, Some(order)) if order.is_installing() => {
                match (answer, order.tries < TRIES && !order.is_last_try) {
                    (Answer::Failed, false) => self.call_off(hardware, "out of tries"),
                    (Answer::Kernel { offer, ticket }, true) => {
                        assert_eq!(offer, order.offers[0], "a further try lost its approval");
                        self.begin_try(hardware, offer, ticket, host);
                        self.reach("further try");
                    }
                    (answer, _) => panic!("{order:?} got {answer:?}"),
                }
            }
            (answer, _) => {
                self.unordered_script(hardware, host, current, answer);
                if phase == Some(Phase::HasScript) {
                    self.call_off(hardware, "restarted");
                }
            }
        }
    }

    fn unordered_script(&mut self, hardware: u8, host: u8, current: (Offer, bool), answer: Answer) {
        let (paused, at, machine) = (self.paused, self.now, self.machine(hardware));
        let obstacles = [
            (!(current.0.installs && current.1), "nobody asked"),
            (machine.disk != Disk::Blank, "not automatic: disk in use"),
            (machine.order.is_some(), "not automatic: busy"),
            (machine.locked, "not automatic: locked"),
            (machine.held, "not automatic: held"),
            (paused, "not automatic: paused"),
        ];
        let obstacle = obstacles.iter().find(|obstacle| obstacle.0).map(|obstacle| obstacle.1);
        match answer {
            Answer::Kernel { offer, ticket } if offer.installs => {
                assert_eq!(obstacle, None, "an installer was served with no order");
                assert_eq!(offer, current.0);
                machine.order =
                    Some(Order { id: ticket.clone(), is_provision: true, ..Order::default() });
                self.begin_try(hardware, offer, ticket, host);
                self.reach("automatic install");
            }
            Answer::Kernel { offer, ticket } => {
                assert!(
                    !(machine.locked && offer.is_plain()),
                    "a locked machine got a plain profile"
                );
                assert_eq!(offer, current.0);
                let (order, is_intact, wants_config) = (None, true, true);
                machine.script =
                    Some(Script { ticket, offer, order, host, at, is_intact, wants_config });
            }
            Answer::LocalDisk => {
                assert!(
                    obstacle.is_some() || machine.may_be_held,
                    "an automatic install was refused"
                );
                self.reached.extend(obstacle);
            }
            answer => panic!("a machine with no order got {answer:?}"),
        }
    }

    fn begin_try(&mut self, hardware: u8, offer: Offer, ticket: String, host: u8) {
        let (at, machine) = (self.now, self.machine(hardware));
        let order = machine.order.as_mut().unwrap();
        if order.tries == 0 {
            order.disk_before = machine.disk;
        }
        (order.phase, order.since, order.report) = (Phase::HasScript, at, None);
        (order.tries, order.offers) = (order.tries + 1, vec![offer.clone()]);
        let order = Some(order.id.clone());
        if offer.installs {
            machine.disk = Disk::Doubtful;
        } else if !offer.has_config() {
            machine.order = None;
        }
        let (is_intact, wants_config) = (true, true);
        machine.script = Some(Script { ticket, offer, order, host, at, is_intact, wants_config });
    }

    /// `served` also says whether the server counted it towards an order.
    pub fn config(
        &mut self,
        hardware: u8,
        ticket: Option<&Script>,
        (is_main, is_seed): (bool, bool),
        served: Option<(Offer, bool)>,
    ) {
        let Machine { order, script: last, disk, locked, disc_until, .. } =
            self.machine(hardware).clone();
        let is_dead = ticket.and_then(|script| script.order.as_ref());
        let is_dead = is_dead.is_some_and(|id| self.called_off.contains(id));
        let booting = order.as_ref().filter(|order| order.phase == Phase::HasScript);
        let is_due = booting.zip(last.as_ref()).is_some_and(|(order, last)| match ticket {
            Some(script) => script.ticket == last.ticket && last.is_intact && !order.is_for_another,
            None if order.is_installing() => !order.is_for_another,
            None => last.is_intact,
        });
        let Some((offer, is_counted)) = served else {
            let exists = booting.is_some_and(|order| order.offers[0].has_config() || !is_main);
            assert!(!(is_due && exists), "an order that stands was refused its config");
            return self.reach(if is_dead { "dead ticket refused" } else { "config refused" });
        };
        assert!(!is_dead, "a ticket worked after its order's end");
        let is_anothers =
            booting.is_some_and(|order| order.is_installing() && order.is_for_another);
        assert!(!(is_anothers && offer.installs), "another's order got its installer's config");
        if is_due {
            assert_eq!(
                offer,
                booting.unwrap().offers[0],
                "an order got a config that was not approved"
            );
        }
        if offer.installs {
            let is_armed = |order: &Order| {
                order.phase == Phase::Armed
                    && !order.is_for_another
                    && order.offers.contains(&offer)
            };
            let why = match ticket {
                // Its order stands or has succeeded, and then the new disk may use the ticket.
                Some(script) => {
                    assert_eq!(offer, script.offer, "a ticket got another installer's config");
                    "installer's config by ticket"
                }
                None if is_due => "installer's config by MAC",
                None if order.as_ref().is_some_and(is_armed) => "config for a disc",
                None => {
                    assert_eq!(
                        disk,
                        Disk::Installed,
                        "an installer's config was served with no order"
                    );
                    let is_other = last.is_some_and(|last| last.wants_config);
                    assert!(!is_other, "a kernel from the network got the disk's config");
                    assert_eq!(disc_until, 0, "a config followed its order's end");
                    assert!(!locked || is_seed, "a locked machine got an installer's config");
                    "config for its own disk"
                }
            };
            self.reach(why);
        }
        let machine = self.machine(hardware);
        if let Some(script) = &mut machine.script {
            script.wants_config &= !is_main;
            // cloud-init asks for its meta-data again only after a restart.
            script.is_intact &= is_main || ticket.is_some();
        }
        match &mut machine.order {
            Some(order) if is_main && order.is_installing() => order.has_config = true,
            Some(order) if is_main && is_counted && order.phase == Phase::Armed => {
                order.has_config |= !(is_seed && disk == Disk::Installed);
            }
            Some(_) if is_main && is_counted && booting.is_some() => machine.order = None,
            _ => {}
        }
    }

    /// The server has accepted an installer's report.
    pub fn reported(&mut self, hardware: u8, script: &Script, report: Report) {
        assert!(script.offer.installs, "a report was taken from a boot that installs nothing");
        let (now, machine) = (self.now, self.machine(hardware));
        let order = machine.order.as_mut().filter(|order| Some(&order.id) == script.order.as_ref());
        let why = match (order, report) {
            (Some(order), Report::Installed) => {
                (machine.key, machine.order) = (order.key.clone(), None);
                "installed"
            }
            (Some(order), _) => {
                (order.report, order.since) = (Some(report), now);
                if report == Report::Failed { "try failed" } else { "question" }
            }
            (None, _) => "late report",
        };
        if report == Report::Installed {
            machine.disk = Disk::Installed;
            self.went_down(hardware);
        }
        self.reach(why);
    }
}
