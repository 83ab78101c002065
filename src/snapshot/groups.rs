//! Groups, and which one a set of labels selects.

use std::{borrow::Borrow, cmp::Reverse, sync::Arc};

use super::index::Index;
use crate::model::{Group, Labels, Timestamp, identifies_nobody};

/// The labels that the boot script's request adds to the MAC. Until then they are unknown.
const REPORTED_AT_BOOT: [&str; 6] =
    ["arch", "board-serial", "domain", "hostname", "serial", "uuid"];

/// A group, ready for matching.
#[derive(Debug, PartialEq)]
pub struct GroupEntry {
    /// The stem of its file's name, which is its key whatever `id` says inside.
    pub key: String,
    pub file: String,
    pub group: Group,
    /// The selector with its MAC normalised.
    pub selector: Labels,
    /// Set on a deleted group, which stands in the way of broader ones until then.
    pub deleted_until: Option<Timestamp>,
    joined: String,
}

impl GroupEntry {
    pub fn new(key: &str, file: &str, group: Group) -> Self {
        let selector = group.normal_selector();
        let mut pairs: Vec<_> = selector.iter().map(|(k, v)| format!("{k}={v}")).collect();
        pairs.sort();
        let (key, file, joined) = (key.to_owned(), file.to_owned(), pairs.join(","));
        Self { key, file, group, selector, deleted_until: None, joined }
    }

    pub fn deleted(&self, until: Timestamp) -> Self {
        Self { deleted_until: Some(until), ..Self::new(&self.key, &self.file, self.group.clone()) }
    }

    /// The selector as `key=value,key=value`.
    pub fn selector_text(&self) -> &str {
        &self.joined
    }

    /// A pair of the selector whose value many boards share.
    pub fn placeholder(&self) -> Option<(&String, &String)> {
        self.selector
            .iter()
            .find(|(label, value)| !value.is_empty() && identifies_nobody(label, value))
    }

    fn matches(&self, labels: &Labels) -> bool {
        self.selector.iter().all(|(key, want)| labels.get(key).map_or("", String::as_str) == want)
    }

    /// matchbox's order: the most pairs win, then the greatest selector text.
    fn rank(&self) -> (usize, &str) {
        (self.selector.len(), &self.joined)
    }

    /// The part of the selector that can be judged before a boot, if that is not all of it.
    fn early_selector(&self) -> Option<Labels> {
        let mut early = self.selector.clone();
        early.retain(|key, _| !REPORTED_AT_BOOT.contains(&key.as_str()));
        (early.len() < self.selector.len()).then_some(early)
    }
}

pub enum Selection<'a> {
    None,
    Group(&'a Arc<GroupEntry>),
    /// This group would have won, and was deleted a moment ago.
    Replacing(&'a GroupEntry),
}

#[derive(Clone, Default)]
pub struct Groups {
    pub(super) by_key: imbl::OrdMap<String, Arc<GroupEntry>>,
    /// Nearly every selector has one group, for which a map would be a kilobyte.
    index: Index<Vec<Arc<GroupEntry>>>,
    /// Counts the groups that also depend on what a machine reports at boot.
    early: Index<usize>,
    selecting_by_uuid: usize,
}

impl Groups {
    pub fn get(&self, key: &str) -> Option<&Arc<GroupEntry>> {
        self.by_key.get(key).filter(|entry| entry.deleted_until.is_none())
    }

    pub fn get_even_if_deleted(&self, key: &str) -> Option<&Arc<GroupEntry>> {
        self.by_key.get(key)
    }

    /// Drops deleted groups whose time is up. Returns whether there were any.
    pub fn expire(&mut self, now: Timestamp) -> bool {
        let over =
            self.by_key.values().filter(|it| it.deleted_until.is_some_and(|until| until <= now));
        let keys: Vec<_> = over.map(|entry| entry.key.clone()).collect();
        keys.iter().for_each(|key| self.remove(key));
        !keys.is_empty()
    }

    /// In order of file name, as matchbox lists them.
    pub fn list(&self) -> Vec<&Arc<GroupEntry>> {
        let mut live: Vec<_> =
            self.by_key.values().filter(|it| it.deleted_until.is_none()).collect();
        live.sort_by_key(|entry| &entry.file);
        live
    }

    pub fn insert(&mut self, entry: GroupEntry) {
        self.remove(&entry.key);
        let entry = Arc::new(entry);
        self.index.update(&entry.selector, 1, |ends| ends.push(entry.clone()));
        self.selecting_by_uuid += usize::from(entry.selector.contains_key("uuid"));
        if let Some(early) = entry.early_selector() {
            self.early.update(&early, 1, |count| *count += 1);
        }
        self.by_key.insert(entry.key.clone(), entry);
    }

    pub fn remove(&mut self, key: &str) {
        let Some(entry) = self.by_key.remove(key) else { return };
        self.index.update(&entry.selector, -1, |ends| ends.retain(|it| it.key != key));
        self.selecting_by_uuid -= usize::from(entry.selector.contains_key("uuid"));
        if let Some(early) = entry.early_selector() {
            self.early.update(&early, -1, |count| *count -= 1);
        }
    }

    pub fn any_selects_by_uuid(&self) -> bool {
        self.selecting_by_uuid > 0
    }

    fn matching(&self, label_sets: &[impl Borrow<Labels>]) -> Vec<&Arc<GroupEntry>> {
        let mut found = Vec::new();
        for labels in label_sets.iter().map(Borrow::borrow) {
            self.index.search(labels, &mut |ends| {
                found.extend(ends.iter().filter(|entry| entry.matches(labels)));
            });
        }
        found
    }

    /// The best group that matches any one of the sets.
    pub fn select(&self, label_sets: &[impl Borrow<Labels>], now: Timestamp) -> Selection<'_> {
        let mut found = self.matching(label_sets);
        found.sort_by_key(|entry| (Reverse(entry.rank()), &entry.file));
        let Some(winner) = found.iter().find(|entry| entry.deleted_until.is_none()) else {
            return Selection::None;
        };
        let in_the_way = found.iter().find(|entry| {
            entry.rank() > winner.rank() && entry.deleted_until.is_some_and(|until| now < until)
        });
        in_the_way.map_or(Selection::Group(winner), |entry| Selection::Replacing(entry))
    }

    /// The other groups that match with as many pairs as `winner`, and lose only by their text.
    pub fn as_specific_as(
        &self,
        winner: &GroupEntry,
        label_sets: &[impl Borrow<Labels>],
    ) -> Vec<&Arc<GroupEntry>> {
        let mut found = self.matching(label_sets);
        found.retain(|entry| {
            entry.deleted_until.is_none()
                && entry.rank().0 == winner.rank().0
                && entry.key != winner.key
        });
        found
    }

    /// The groups that would beat `best` if the machine reported the right UUID, serial and so on,
    /// where the sets do not hold those yet. The best comes first.
    pub fn could_outrank(
        &self,
        best: Option<&GroupEntry>,
        label_sets: &[impl Borrow<Labels>],
    ) -> Vec<&Arc<GroupEntry>> {
        let sets = || label_sets.iter().map(Borrow::borrow);
        if !sets().any(|labels| self.may_match_at_boot(labels)) {
            return Vec::new();
        }
        let may_match = |entry: &GroupEntry, labels: &Labels| {
            entry.selector.iter().all(|(key, want)| match labels.get(key) {
                Some(value) => value == want,
                None => want.is_empty() || REPORTED_AT_BOOT.contains(&key.as_str()),
            })
        };
        let mut found = self.list();
        found.retain(|entry| {
            best.is_none_or(|best| entry.rank() > best.rank())
                && sets().any(|labels| may_match(entry, labels))
        });
        found.sort_by_key(|entry| Reverse(entry.rank()));
        found
    }

    /// Whether a group could still match once the machine reports its UUID, serial and so on.
    pub fn may_match_at_boot(&self, labels: &Labels) -> bool {
        let mut any = false;
        self.early.search(labels, &mut |count| any |= *count > 0);
        any
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn labels(text: &str) -> Labels {
        let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    fn entry(key: &str, selector: Labels) -> GroupEntry {
        GroupEntry::new(key, &format!("{key}.json"), Group { selector, ..Group::default() })
    }

    fn groups(selectors: &[(&str, &str)]) -> Groups {
        let mut groups = Groups::default();
        selectors.iter().for_each(|(key, selector)| groups.insert(entry(key, labels(selector))));
        groups
    }

    fn winner(groups: &Groups, request: &Labels, now: i64) -> String {
        match groups.select(std::slice::from_ref(request), Timestamp(now)) {
            Selection::None => "none".into(),
            Selection::Group(entry) => entry.key.clone(),
            Selection::Replacing(entry) => format!("wait for {}", entry.key),
        }
    }

    #[test]
    fn ties_compare_the_joined_text_and_then_the_file_name() {
        // "a-b=1" sorts before "a=1", though the key "a" sorts before the key "a-b".
        let all = groups(&[("x", "a=1,a-b=1"), ("y", "a=1,b=1"), ("t", "r=7"), ("t-2", "r=7")]);
        assert_eq!(winner(&all, &labels("a=1,a-b=1,b=1"), 0), "y");
        assert_eq!(winner(&all, &labels("r=7"), 0), "t-2");
    }

    #[test]
    fn a_deleted_group_holds_back_broader_ones_for_a_while() {
        let mut all = groups(&[("any", ""), ("node", "rack=7")]);
        all.insert(all.get("node").unwrap().deleted(Timestamp(60)));
        assert_eq!(winner(&all, &labels("rack=7"), 59), "wait for node");
        assert_eq!(winner(&all, &labels("rack=8"), 59), "any");
        assert_eq!(winner(&all, &labels("rack=7"), 60), "any");
        all.insert(entry("renamed", labels("rack=7")));
        assert_eq!(winner(&all, &labels("rack=7"), 59), "renamed");
    }

    #[test]
    fn a_group_on_a_reported_label_may_match_later() {
        let mut all = groups(&[("a", "rack=7,serial=S1"), ("b", "role=db")]);
        assert!(all.may_match_at_boot(&labels("rack=7")));
        assert!(!all.may_match_at_boot(&labels("rack=8")));
        all.remove("a");
        assert!(!all.may_match_at_boot(&labels("rack=7")));
    }

    #[test]
    fn a_selector_on_the_uuid_counts_until_its_group_is_replaced() {
        let mut all = groups(&[("a", "uuid=1"), ("a", "uuid=2"), ("b", "rack=7")]);
        assert!(all.any_selects_by_uuid());
        all.insert(entry("a", labels("rack=8")));
        assert!(!all.any_selects_by_uuid());
    }

    proptest! {
        #[test]
        fn the_index_agrees_with_a_scan(
            edits in prop::collection::vec(
                ("[a-h]", prop::option::weighted(0.8, prop::collection::btree_map("[a-d]", "[12]?", 0..4))),
                0..30,
            ),
            request in prop::collection::btree_map("[a-e]", "[12]?", 0..5),
        ) {
            let mut all = Groups::default();
            for (key, selector) in edits {
                match selector {
                    Some(selector) => all.insert(entry(&key, selector)),
                    None => all.remove(&key),
                }
            }
            let scan = all.list().into_iter().rev().filter(|it| it.matches(&request));
            let want = scan.max_by_key(|it| it.rank()).map_or("none", |it| &it.key);
            prop_assert_eq!(winner(&all, &request, 0), want);
        }
    }
}
