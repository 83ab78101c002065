//! Keeping groups' secrets with their machines while the catalog changes.
//!
//! A group's file is gone for a moment during a rename or a checkout. Its machines must then
//! neither lose its secrets nor get those of a broader group.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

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

struct Absent {
    definition: Definition,
    since: Timestamp,
}

pub(super) struct View {
    snapshot: Arc<Snapshot>,
    absent: BTreeMap<String, Absent>,
    /// The snapshot with the absent groups put back, each winning a tie.
    whole: Arc<Snapshot>,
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
        let mut view = Self { whole: snapshot.clone(), snapshot, absent: absent.collect() };
        view.rebuild();
        view
    }

    fn advance(&mut self, snapshot: Arc<Snapshot>, since: Timestamp) {
        if Arc::ptr_eq(&snapshot, &self.snapshot) {
            return;
        }
        let old = std::mem::replace(&mut self.snapshot, snapshot);
        for entry in old.groups.list() {
            if self.snapshot.groups.get(&entry.key).is_none() {
                let definition = Definition::of(entry);
                self.absent.insert(entry.key.clone(), Absent { definition, since });
            }
        }
        self.rebuild();
    }

    fn rebuild(&mut self) {
        self.absent.retain(|name, _| self.snapshot.groups.get(name).is_none());
        let mut whole = Snapshot::clone(&self.snapshot);
        for (name, absent) in &self.absent {
            let group = Group { selector: absent.definition.selector.clone(), ..Group::default() };
            whole.groups.insert(GroupEntry::new(name, "", group));
        }
        self.whole = whole.into();
    }

    pub(super) fn choice(&self) -> Choice {
        Choice { snapshot: self.snapshot.clone(), whole: self.whole.clone() }
    }

    /// Each absent group whose fate is known, with its new name if it has one.
    pub(super) fn settled(&self, now: Timestamp) -> Vec<(String, Option<String>)> {
        let groups = &self.snapshot.groups;
        let live = if self.absent.is_empty() { Vec::new() } else { groups.list() };
        let mut by_selector = BTreeMap::<_, Vec<_>>::new();
        live.iter().for_each(|entry| by_selector.entry(&entry.selector).or_default().push(entry));
        let fate = |(name, Absent { definition, since }): (&String, &Absent)| {
            let mut alike = by_selector.get(&definition.selector).into_iter().flatten();
            let renamed = alike.find(|entry| Definition::of(entry) == *definition);
            let deleted = groups.get_even_if_deleted(name).and_then(|entry| entry.deleted_until);
            let may_return = deleted.is_some_and(|until| now < until)
                || self.snapshot.faults.contains_key(&format!("groups/{name}"));
            let is_settled = match renamed {
                Some(_) => now.since(*since) >= SETTLING,
                None => now.since(*since) >= ABSENCE && !may_return,
            };
            is_settled.then(|| (name.clone(), renamed.map(|entry| entry.key.clone())))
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
}

impl Choice {
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.whole, &other.whole)
    }

    pub(super) fn is_absent(&self, group: &str) -> bool {
        self.snapshot.groups.get(group).is_none() && self.whole.groups.get(group).is_some()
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
            group => Ok(group),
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
}
