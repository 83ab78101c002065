//! Keeping groups' secrets with their machines while the catalog changes.
//!
//! A group's file is gone for a moment during a rename or a checkout. Its machines must then
//! neither lose its secrets nor get those of a broader group.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::timeout};

use crate::{
    boot::{self, MachineRef, Refusal, Result, SecretAccess},
    model::{Group, Labels, Timestamp},
    records::Records,
    snapshot::{GroupEntry, Snapshot},
    state::Tx,
};

/// How long a group that has gone may be about to return.
const ABSENCE: Duration = Duration::from_secs(10);
/// For every replica to have seen a rename, before the secrets move.
const SETTLING: Duration = Duration::from_secs(1);

/// All of a group but its name. Only a group that is the same in all of it is that group renamed,
/// since one with the same selector may be the next tenant's.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Definition {
    selector: Labels,
    digest: String,
}

impl Definition {
    pub(super) fn of(entry: &GroupEntry) -> Self {
        let Group { profile, metadata, rackboot, .. } = &entry.group;
        let rest = serde_json::json!([profile, metadata, rackboot]).to_string();
        Self {
            selector: entry.selector.clone(),
            digest: hex::encode(digest(&SHA256, rest.as_bytes())),
        }
    }
}

/// Stores what a group is, so that it is known if it is renamed while no server runs.
pub(super) fn remember(tx: &Tx<'_>, snapshot: &Snapshot, group: &str) -> Result<()> {
    let definition = snapshot.groups.get(group).map(|entry| Definition::of(entry));
    let stored =
        definition.as_ref().map(serde_json::to_vec).transpose().map_err(Refusal::broken)?;
    Ok(tx.put_group_definition(group, stored.as_deref())?)
}

pub(super) fn remembered(tx: &Tx<'_>) -> Result<BTreeMap<String, Definition>> {
    let parse = |(name, json): (String, Vec<u8>)| Some((name, serde_json::from_slice(&json).ok()?));
    Ok(tx.group_definitions()?.into_iter().filter_map(parse).collect())
}

/// A group that has gone, or whose name another has taken as it moved to a new one.
struct Absent {
    definition: Definition,
    since: Timestamp,
}

pub(super) struct View {
    snapshot: Arc<Snapshot>,
    absent: BTreeMap<String, Absent>,
    /// The snapshot with the absent groups put back, each winning a tie.
    whole: Arc<Snapshot>,
    /// The names that still hold the secrets of a group that has moved on, or lack those of one that has come.
    changing: Arc<BTreeSet<String>>,
}

/// What became of an absent group.
pub(super) struct Fate {
    pub name: String,
    pub definition: Definition,
    pub new_name: Option<String>,
    /// Its old name is now another group's.
    pub is_displaced: bool,
}

impl View {
    /// `stored` are the groups that had secrets when a server last ran.
    fn new(
        snapshot: Arc<Snapshot>,
        stored: BTreeMap<String, Definition>,
        since: Timestamp,
    ) -> Self {
        let absent =
            stored.into_iter().map(|(name, definition)| (name, Absent { definition, since }));
        let (whole, changing) = (snapshot.clone(), Arc::default());
        let mut view = Self { whole, snapshot, absent: absent.collect(), changing };
        view.rebuild();
        view
    }

    fn advance(&mut self, snapshot: Arc<Snapshot>, since: Timestamp) {
        if Arc::ptr_eq(&snapshot, &self.snapshot) {
            return;
        }
        let old = std::mem::replace(&mut self.snapshot, snapshot);
        for entry in old.groups.list() {
            if self.snapshot.groups.get(&entry.key).is_none_or(|new| new.selector != entry.selector)
            {
                let definition = Definition::of(entry);
                self.absent.entry(entry.key.clone()).or_insert(Absent { definition, since });
            }
        }
        self.rebuild();
    }

    /// The present name of each absent group that has one.
    fn new_names(&self) -> BTreeMap<String, String> {
        let live = if self.absent.is_empty() { Vec::new() } else { self.snapshot.groups.list() };
        let mut by_selector = BTreeMap::<_, Vec<_>>::new();
        live.iter().for_each(|entry| by_selector.entry(&entry.selector).or_default().push(entry));
        let new_name = |(name, Absent { definition, .. }): (&String, &Absent)| {
            let mut alike = by_selector.get(&definition.selector).into_iter().flatten();
            let renamed = alike.find(|entry| Definition::of(entry) == *definition)?;
            Some((name.clone(), renamed.key.clone()))
        };
        self.absent.iter().filter_map(new_name).collect()
    }

    fn rebuild(&mut self) {
        let (mut new_names, groups) = (self.new_names(), &self.snapshot.groups);
        self.absent.retain(|name, Absent { definition, .. }| {
            groups.get(name).is_none_or(|present| {
                present.selector != definition.selector && new_names.contains_key(name)
            })
        });
        new_names.retain(|name, _| self.absent.contains_key(name));
        self.changing = Arc::new(new_names.into_iter().flat_map(<[_; 2]>::from).collect());
        let mut whole = Snapshot::clone(&self.snapshot);
        for (name, absent) in self.absent.iter().filter(|(name, _)| groups.get(name).is_none()) {
            let group = Group { selector: absent.definition.selector.clone(), ..Group::default() };
            whole.groups.insert(GroupEntry::new(name, "", group));
        }
        self.whole = whole.into();
    }

    pub(super) fn choice(&self) -> Choice {
        Choice {
            snapshot: self.snapshot.clone(),
            whole: self.whole.clone(),
            changing: self.changing.clone(),
        }
    }

    /// Each absent group whose fate is known. Renames settle together, since one group may have taken
    /// the name that another has left.
    pub(super) fn settled(&self, now: Timestamp) -> Vec<Fate> {
        let (groups, new_names) = (&self.snapshot.groups, self.new_names());
        let may_move = new_names.keys().all(|name| now.since(self.absent[name].since) >= SETTLING);
        let fate = |(name, Absent { definition, since }): (&String, &Absent)| {
            let deleted = groups.get_even_if_deleted(name).and_then(|entry| entry.deleted_until);
            let may_return = deleted.is_some_and(|until| now < until)
                || self.snapshot.faults.contains_key(&format!("groups/{name}"));
            let new_name = new_names.get(name).cloned();
            let is_settled = match new_name {
                Some(_) => may_move,
                None => now.since(*since) >= ABSENCE && !may_return,
            };
            let (definition, is_displaced) = (definition.clone(), groups.get(name).is_some());
            is_settled.then(|| Fate { name: name.clone(), definition, new_name, is_displaced })
        };
        self.absent.iter().filter_map(fate).collect()
    }

    pub(super) fn forget(&mut self, names: &[String]) {
        if !names.is_empty() {
            names.iter().for_each(|name| drop(self.absent.remove(name)));
            self.rebuild();
        }
    }
}

/// The catalog at one moment, as secrets are chosen from it.
#[derive(Clone)]
pub(super) struct Choice {
    pub(super) snapshot: Arc<Snapshot>,
    whole: Arc<Snapshot>,
    changing: Arc<BTreeSet<String>>,
}

impl Choice {
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.whole, &other.whole)
    }

    pub(super) fn is_absent(&self, group: &str) -> bool {
        self.snapshot.groups.get(group).is_none() && self.whole.groups.get(group).is_some()
    }

    /// Refuses a name whose secrets are about to move.
    pub(super) fn check_settled(&self, group: &str) -> Result<()> {
        match self.changing.contains(group) {
            true => Err(Refusal::unavailable(format!(
                "group {group:?} is being renamed, and its secrets are about to move; try again in a moment"
            ))),
            false => Ok(()),
        }
    }

    pub(super) fn group(
        &self,
        subject: &MachineRef,
        access: &SecretAccess,
    ) -> Result<Option<String>> {
        match boot::secrets_group(&self.whole, subject, access, Timestamp::now())? {
            Some(group) if self.is_absent(&group) => Err(Refusal::unavailable(format!(
                "group {group:?} has just gone, and may be about to return"
            ))),
            Some(group) => self.check_settled(&group).map(|()| Some(group)),
            None => Ok(None),
        }
    }
}

/// What the catalog's groups were when it was last looked at.
#[derive(Default)]
pub struct GroupHistory {
    view: Mutex<Option<View>>,
    /// What waiting agents were last told of.
    pub(super) announced: Mutex<Option<Choice>>,
    pub(super) changes: watch::Sender<()>,
}

impl GroupHistory {
    pub(super) fn with_view<T>(
        &self,
        records: &Records,
        work: impl FnOnce(&mut View) -> T,
    ) -> Result<T> {
        let mut slot = self.view.lock();
        let (snapshot, now) = (records.snapshot(), Timestamp::now());
        let view = match &mut *slot {
            Some(view) => view,
            None => {
                let stored = records.store()?.read(remembered)?;
                slot.insert(View::new(snapshot.clone(), stored, now))
            }
        };
        view.advance(snapshot, now);
        Ok(work(view))
    }

    /// Waits for a rename's secrets to move, so that one which is put now does not move with them.
    pub(super) async fn until_settled(&self, records: &Records, group: &str) -> Result<()> {
        let mut changes = self.changes.subscribe();
        let check = || self.with_view(records, |view| view.choice())?.check_settled(group);
        let wait = async { while check().is_err() && changes.changed().await.is_ok() {} };
        let _ = timeout(ABSENCE, wait).await;
        check()
    }
}
