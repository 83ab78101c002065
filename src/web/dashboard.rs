//! Every machine at a glance. Only what may have changed is worked out again, a little at a time,
//! and a viewer gets only what has changed since they last asked.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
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
    snapshot::{Changes, GroupEntry, Snapshot},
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
/// Whose power and agent are looked at in each refresh, in turn. That reads only memory.
const GLANCE: usize = 10_000;
/// With more changed groups, it is quicker to look at every machine than to ask which they concern.
const FEW_GROUPS: usize = 16;
/// How many removals a viewer may be behind, and not have to start again.
const REMOVALS: usize = 10_000;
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

impl Tile {
    /// Takes in its power and its agent, which change with no event.
    fn glance(&mut self, (poll, presence): (&PowerPoll, &Presence), version: u64) {
        let summary = self.boot_summary.as_ref();
        let power = poll.power(&self.subject, summary.and_then(|it| it.heard));
        let online = summary.and_then(|it| it.agent).is_some_and(|row| presence.is_online(row));
        let bmc_fails = power.is_none() && poll.failure(&self.subject).is_some();
        if (power, online, bmc_fails) != (self.power, self.online, self.bmc_fails) {
            (self.power, self.online, self.bmc_fails, self.version) =
                (power, online, bmc_fails, version);
        }
    }

    /// A label that it does not declare may come with its request.
    fn may_be_in(&self, group: &GroupEntry) -> bool {
        let MachineRef { macs, declared, .. } = &self.subject;
        group.selector.iter().all(|(key, wanted)| match key.as_str() {
            "mac" => wanted.parse().ok().is_none_or(|mac| macs.contains(&mac)),
            _ => declared.iter().filter_map(|it| it.labels.get(key)).all(|value| value == wanted),
        })
    }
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
    glanced: String,
    refreshed: Option<Instant>,
    pub version: u64,
    /// The version at which the catalog last changed.
    pub catalog_version: u64,
    /// The tiles that last went, each with the version at which it did.
    removed: VecDeque<(u64, String)>,
    /// A viewer from before this version must start again.
    oldest: u64,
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
            glanced: String::new(),
            removed: VecDeque::new(),
            oldest: 1,
        }
    }

    /// Whether these are all the tiles, and the tiles.
    pub fn since(&self, version: u64) -> (bool, impl Iterator<Item = &Tile>) {
        let whole = !(self.oldest..=self.version).contains(&version);
        (whole, self.tiles.values().filter(move |tile| whole || tile.version > version))
    }

    /// One may have come back since.
    pub fn removed_since(&self, version: u64) -> impl Iterator<Item = &str> {
        let latest = self.removed.iter().rev().take_while(move |(went, _)| *went > version);
        latest.map(|(_, name)| name.as_str())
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
            Some(old) => self.take_changes(&snapshot, snapshot.changes_since(&old)),
            None => self.take_roll(&snapshot),
        }
        self.queue_stale();
        let began = Instant::now();
        while began.elapsed() < BUDGET
            && let Some(name) = self.queues.iter_mut().find_map(BTreeSet::pop_first)
        {
            self.look_at(&snapshot, &name);
        }
        let rest =
            self.tiles.range_mut::<String, _>((Bound::Excluded(&self.glanced), Bound::Unbounded));
        let glances = rest.take(GLANCE).map(|(name, tile)| {
            tile.glance((&self.poll, &self.presence), self.version);
            name
        });
        let last = glances.enumerate().last().filter(|(at, _)| at + 1 == GLANCE);
        self.glanced = last.map(|(_, name)| name.clone()).unwrap_or_default();
        self.refreshed = Some(Instant::now());
    }

    /// For the first time, or after events were missed.
    fn take_roll(&mut self, snapshot: &Snapshot) {
        let shown = self.tiles.values().filter_map(|tile| tile.subject.declared.as_ref());
        let machines = shown.chain(snapshot.machines.iter()).cloned().collect();
        self.take_changes(snapshot, Changes { machines, holds: true, ..Changes::default() });
        let [news, rest] = &mut self.queues;
        rest.append(news);
        let heard = self.status.macs_heard(UNDECLARED * 2).unwrap_or_default();
        let undeclared = heard.iter().filter(|mac| snapshot.machines.by_mac(**mac).is_none());
        rest.extend(undeclared.map(MacAddr::to_string));
    }

    fn take_changes(&mut self, snapshot: &Snapshot, changes: Changes) {
        self.catalog_version = self.version;
        for machine in &changes.machines {
            let shown = self.tiles.get(&machine.name).and_then(|it| it.subject.declared.as_ref());
            match snapshot.machines.get(&machine.name) {
                None => self.remove(&machine.name),
                Some(now) if shown != Some(now) => {
                    self.put(MachineRef::of_machine(now), None);
                    self.queues[0].insert(now.name.clone());
                }
                Some(_) => {}
            }
        }
        // A MAC that has changed hands may now be undeclared, or no longer, or be shared.
        let macs = changes.machines.iter().flat_map(|machine| &machine.macs);
        for mac in macs.chain(&changes.inspected) {
            let (name, owners) = (mac.to_string(), snapshot.machines.claiming_mac(*mac));
            self.queues[0].extend(owners.iter().map(|owner| owner.name.clone()));
            match owners {
                [_] if snapshot.machines.get(&name).is_none() => self.remove(&name),
                _ => _ = self.queues[0].insert(name),
            }
        }
        let Changes { groups, configs, holds, .. } = changes;
        if holds || configs || !groups.is_empty() {
            let is_concerned = |tile: &Tile| {
                let has_diagnosis = tile.boot_summary.iter().any(|it| it.diagnosis.is_some());
                holds
                    || (configs && has_diagnosis)
                    || groups.len() > FEW_GROUPS
                    || groups.iter().any(|group| tile.may_be_in(group))
            };
            let concerned = self.tiles.iter().filter(|(_, tile)| is_concerned(tile));
            self.queues[1].extend(concerned.map(|(name, _)| name.clone()));
        }
    }

    fn remove(&mut self, name: &str) {
        let Some((name, tile)) = self.tiles.remove_entry(name) else { return };
        self.undeclared -= usize::from(tile.subject.declared.is_none());
        self.removed.push_back((self.version, name));
        if self.removed.len() > REMOVALS {
            self.oldest = self.removed.pop_front().map_or(self.oldest, |(went, _)| went);
        }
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
        if subject.declared.is_none()
            && (boot_summary.is_forgotten || (is_new && self.undeclared >= UNDECLARED))
        {
            return self.remove(&subject.name);
        }
        match self.tiles.get_mut(&subject.name) {
            Some(tile) if tile.boot_summary.as_ref() == Some(&boot_summary) => {
                tile.looked = Instant::now();
                tile.glance((&self.poll, &self.presence), self.version);
            }
            _ => self.put(subject, Some(boot_summary)),
        }
    }

    fn put(&mut self, subject: MachineRef, boot_summary: Option<BootSummary>) {
        let (looked, version) = (Instant::now(), self.version);
        let mut tile = Tile {
            subject,
            boot_summary,
            power: None,
            online: false,
            bmc_fails: false,
            looked,
            version,
        };
        tile.glance((&self.poll, &self.presence), version);
        self.undeclared += usize::from(tile.subject.declared.is_none());
        let old = self.tiles.insert(tile.subject.name.clone(), tile);
        self.undeclared -= usize::from(old.is_some_and(|old| old.subject.declared.is_none()));
    }
}
