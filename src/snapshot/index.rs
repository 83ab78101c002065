//! Finds the selectors that a set of labels satisfies, without visiting the others.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::model::Labels;

/// A trie over each selector's sorted pairs, stored flat under the hash of each prefix.
///
/// A search follows only prefixes that exist, so its cost does not depend on how many selectors
/// there are. Pairs with an empty value match an absent label, so they are not on the path:
/// callers check what they find.
#[derive(Clone, Default)]
pub struct Index<T: Clone> {
    nodes: imbl::HashMap<u64, Node<T>>,
    /// How many selectors use each label. Most of a request's labels are in none, and a look among
    /// many nodes would miss the processor's cache.
    labels: imbl::OrdMap<String, usize>,
}

#[derive(Clone, Default)]
struct Node<T> {
    /// How many selectors end at or pass through this prefix.
    users: usize,
    ends: T,
}

const ROOT: u64 = 0;

fn step(prefix: u64, pair: (&String, &String)) -> u64 {
    let mut hasher = DefaultHasher::new();
    (prefix, pair).hash(&mut hasher);
    hasher.finish()
}

fn path(selector: &Labels) -> impl Iterator<Item = (&String, &String)> {
    selector.iter().filter(|(_, value)| !value.is_empty())
}

impl<T: Clone + Default> Index<T> {
    /// Adds (`change` 1) or removes (-1) one selector, and lets `edit` note it where it ends.
    pub fn update(&mut self, selector: &Labels, change: isize, edit: impl FnOnce(&mut T)) {
        let mut prefixes = vec![ROOT];
        let end = path(selector).fold(ROOT, |prefix, pair| {
            let next = step(prefix, pair);
            prefixes.push(next);
            next
        });
        edit(&mut self.nodes.entry(end).or_default().ends);
        for (label, _) in path(selector) {
            let users = self.labels.entry(label.clone()).or_default();
            *users = users.saturating_add_signed(change);
            if *users == 0 {
                self.labels.remove(label);
            }
        }
        for prefix in prefixes {
            let node = self.nodes.entry(prefix).or_default();
            node.users = node.users.saturating_add_signed(change);
            if node.users == 0 {
                self.nodes.remove(&prefix);
            }
        }
    }

    pub fn search<'a>(&'a self, labels: &Labels, found: &mut impl FnMut(&'a T)) {
        let used = path(labels).filter(|(label, _)| self.labels.contains_key(*label));
        self.descend(ROOT, &Vec::from_iter(used), found);
    }

    fn descend<'a>(
        &'a self,
        prefix: u64,
        pairs: &[(&String, &String)],
        found: &mut impl FnMut(&'a T),
    ) {
        let Some(node) = self.nodes.get(&prefix) else { return };
        found(&node.ends);
        for (at, pair) in pairs.iter().enumerate() {
            self.descend(step(prefix, *pair), &pairs[at + 1..], found);
        }
    }
}
