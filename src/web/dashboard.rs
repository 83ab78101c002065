//! Every machine at a glance. Only what may have changed is worked out again, a little at a time,
//! and a viewer gets only what has changed since they last asked.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::broadcast::{self, error::TryRecvError};

use super::{
    catalog_faults::{ErrorCount, Tally},
    mended::drop_if_mended,
    power_poll::PowerPoll,
};
use crate::{
    boot::MachineRef,
    catalog::Catalog,
    checks::Checker,
    model::{Event, MacAddr, PowerState},
    presence::Presence,
    snapshot::Snapshot,
    status::{BootSummary, Status},
    timeline::Timeline,
};

/// Anyone can invent a MAC, so only so many undeclared machines are shown.
const UNDECLARED: usize = 20_000;
/// The longest that one refresh works. The next goes on from there.
const BUDGET: Duration = Duration::from_millis(150);
/// However many viewers there are, a board that is up to date rests this long.
const REST: Duration = Duration::from_millis(400);
/// Looked at again in each refresh, in turn, for what changes with no event.
const SWEEP: usize = 50;
/// How often a boot that is under way is looked at, since it can become overdue in silence.
const RECHECK: Duration = Duration::from_secs(10);

pub struct Tile {
    pub subject: MachineRef,
    /// `None` until its turn has come.
    pub boot_summary: Option<BootSummary>,
    pub power: Option<PowerState>,
    pub online: bool,
    pub bmc_fails: bool,
    looked: Instant,
    version: u64,
}

pub struct DashboardCache {
    catalog: Arc<Catalog>,
    presence: Arc<Presence>,
    status: Arc<Status>,
    checker: Arc<Checker>,
    timeline: Arc<Timeline>,
    poll: Arc<PowerPoll>,
    errors: ErrorCount,
    events: broadcast::Receiver<Event>,
    snapshot: Option<Arc<Snapshot>>,
    tiles: BTreeMap<String, Tile>,
    undeclared: usize,
    /// Those with news, and then those that merely may have changed.
    queues: [BTreeSet<String>; 2],
    swept: String,
    refreshed: Option<Instant>,
    pub version: u64,
    /// The version at which the catalog last changed.
    pub catalog_version: u64,
    /// The version at which a tile last went. A viewer from before it must start again.
    shrank: u64,
}

impl DashboardCache {
    pub fn new(
        catalog: Arc<Catalog>,
        presence: Arc<Presence>,
        (status, checker): (Arc<Status>, Arc<Checker>),
        timeline: Arc<Timeline>,
        poll: Arc<PowerPoll>,
    ) -> Self {
        Self {
            events: timeline.follow_all(),
            catalog,
            presence,
            status,
            checker,
            timeline,
            poll,
            errors: ErrorCount::default(),
            snapshot: None,
            tiles: BTreeMap::new(),
            undeclared: 0,
            queues: Default::default(),
            swept: String::new(),
            refreshed: None,
            version: 0,
            catalog_version: 0,
            shrank: 1,
        }
    }

    /// Whether these are all the tiles, and the tiles.
    pub fn since(&self, version: u64) -> (bool, impl Iterator<Item = &Tile>) {
        let whole = !(self.shrank..=self.version).contains(&version);
        (whole, self.tiles.values().filter(move |tile| whole || tile.version > version))
    }

    pub fn catalog_faults(&self) -> Tally {
        self.errors.get(&self.checker, self.catalog_version)
    }

    pub fn is_behind(&self) -> bool {
        self.queues.iter().any(|queue| !queue.is_empty())
    }

    /// Takes in the news. It returns whether [`Self::refresh`] is due.
    pub async fn listen(&mut self) -> bool {
        if !self.is_behind() && self.refreshed.is_some_and(|at| at.elapsed() < REST) {
            return false;
        }
        loop {
            match self.events.try_recv() {
                Ok(event) => _ = self.queues[0].insert(event.machine),
                Err(TryRecvError::Lagged(_)) => self.snapshot = None,
                Err(_) => break,
            }
        }
        self.timeline.flush().await;
        true
    }

    /// It blocks.
    pub fn refresh(&mut self) {
        self.version += 1;
        let snapshot = self.catalog.snapshot();
        match self.snapshot.replace(snapshot.clone()) {
            Some(old) if Arc::ptr_eq(&old, &snapshot) => {}
            old => self.take_roll(&snapshot, old.is_none()),
        }
        self.queue_stale();
        let began = Instant::now();
        while began.elapsed() < BUDGET
            && let Some(name) = self.queues.iter_mut().find_map(BTreeSet::pop_first)
        {
            self.look_at(&snapshot, &name);
        }
        for tile in self.tiles.values_mut() {
            let boot_summary = tile.boot_summary.as_ref();
            let power = self.poll.power(&tile.subject, boot_summary.and_then(|it| it.heard));
            let online = boot_summary
                .and_then(|it| it.agent)
                .is_some_and(|row| self.presence.is_online(row));
            let bmc_fails = power.is_none() && self.poll.failure(&tile.subject).is_some();
            if (power, online, bmc_fails) != (tile.power, tile.online, tile.bmc_fails) {
                (tile.power, tile.online, tile.bmc_fails) = (power, online, bmc_fails);
                tile.version = self.version;
            }
        }
        self.refreshed = Some(Instant::now());
    }

    /// A change to the catalog can rename any machine, and move it to another group.
    fn take_roll(&mut self, snapshot: &Snapshot, from_state: bool) {
        self.catalog_version = self.version;
        let is_gone = |name: &String, tile: &mut Tile| match tile.subject.declared {
            Some(_) => snapshot.machines.get(name).is_none(),
            None => tile.subject.macs.iter().any(|mac| snapshot.machines.by_mac(*mac).is_some()),
        };
        let gone: Vec<_> =
            self.tiles.extract_if(.., is_gone).map(|(_, tile)| tile.subject).collect();
        if !gone.is_empty() {
            self.shrank = self.version;
        }
        let mut macs: Vec<_> = gone.into_iter().flat_map(|subject| subject.macs).collect();
        if from_state {
            macs.extend(self.status.macs_heard(UNDECLARED * 2).unwrap_or_default());
        }
        macs.retain(|mac| snapshot.machines.by_mac(*mac).is_none());
        self.queues[1].extend(macs.iter().map(MacAddr::to_string));
        for machine in snapshot.machines.iter() {
            let shown = self.tiles.get(&machine.name).and_then(|it| it.subject.declared.as_ref());
            if !shown.is_some_and(|it| Arc::ptr_eq(it, machine)) {
                self.put(MachineRef::of_machine(machine), None);
                self.queues[usize::from(from_state)].insert(machine.name.clone());
            }
        }
        self.undeclared = self.tiles.values().filter(|it| it.subject.declared.is_none()).count();
        self.queues[1].extend(self.tiles.keys().cloned());
    }

    fn queue_stale(&mut self) {
        if !self.queues[1].is_empty() {
            return;
        }
        let rest = self.tiles.range::<String, _>((Bound::Excluded(&self.swept), Bound::Unbounded));
        self.queues[1].extend(rest.take(SWEEP).map(|(name, _)| name.clone()));
        self.swept = self.queues[1]
            .last()
            .filter(|_| self.queues[1].len() == SWEEP)
            .cloned()
            .unwrap_or_default();
        let is_stale = |tile: &Tile| {
            tile.boot_summary.as_ref().is_some_and(BootSummary::is_booting)
                && tile.looked.elapsed() > RECHECK
        };
        self.queues[1].extend(self.tiles.iter().filter(|it| is_stale(it.1)).map(|it| it.0.clone()));
    }

    fn look_at(&mut self, snapshot: &Snapshot, name: &str) {
        let Ok(subject) = MachineRef::find(snapshot, name) else { return };
        // The sweep comes back to one whose state cannot be read.
        let Ok(mut boot_summary) = self.status.boot_summary(snapshot, &subject) else { return };
        drop_if_mended(&mut boot_summary, &subject, (&self.status, &self.checker, &self.poll));
        let is_new = !self.tiles.contains_key(&subject.name);
        if subject.declared.is_none() {
            if boot_summary.is_forgotten && self.tiles.remove(&subject.name).is_some() {
                (self.undeclared, self.shrank) = (self.undeclared.saturating_sub(1), self.version);
            }
            if boot_summary.is_forgotten || (is_new && self.undeclared >= UNDECLARED) {
                return;
            }
            self.undeclared += usize::from(is_new);
        }
        match self.tiles.get_mut(&subject.name) {
            Some(tile) if tile.boot_summary.as_ref() == Some(&boot_summary) => {
                tile.looked = Instant::now()
            }
            _ => self.put(subject, Some(boot_summary)),
        }
    }

    fn put(&mut self, subject: MachineRef, boot_summary: Option<BootSummary>) {
        let (looked, version) = (Instant::now(), self.version);
        let tile = Tile {
            subject,
            boot_summary,
            power: None,
            online: false,
            bmc_fails: false,
            looked,
            version,
        };
        self.tiles.insert(tile.subject.name.clone(), tile);
    }
}
