//! Why the groups that came near to matching did not win.

use std::{borrow::Cow, collections::BTreeSet};

use super::{Request, select::label_sets};
use crate::{
    model::Labels,
    snapshot::{GroupEntry, Snapshot},
};

const MOST: usize = 8;

pub struct NearMiss {
    pub group: String,
    pub why: String,
}

/// The likeliest mistakes first. It reads every group, so it is not for a machine's own requests.
pub fn near_misses(
    snapshot: &Snapshot,
    request: &Request,
    winner: Option<&GroupEntry>,
) -> Vec<NearMiss> {
    let sets = label_sets(snapshot, request).unwrap_or_default();
    let others = snapshot
        .groups
        .list()
        .into_iter()
        .filter(|it| winner.is_none_or(|winner| winner.key != it.key));
    let mut misses: Vec<_> = others
        .filter_map(|group| Some((judge(group, &sets, winner)?, group.key.clone())))
        .collect();
    misses.sort_by_key(|((rank, _), _)| *rank);
    misses.into_iter().take(MOST).map(|((_, why), group)| NearMiss { group, why }).collect()
}

/// A group is judged on the label sets that suit it best, as it is when a group is selected.
fn judge(
    group: &GroupEntry,
    sets: &[Cow<'_, Labels>],
    winner: Option<&GroupEntry>,
) -> Option<(u8, String)> {
    let mut misses = Vec::new();
    for labels in sets {
        let mut failed = group.selector.iter().filter(|(key, want)| value_of(labels, key) != *want);
        match (failed.next(), failed.next()) {
            (None, _) => return Some((1, outranked(group, winner?))),
            (Some((key, want)), None) => misses.extend(miss(group, key, want, labels, sets)),
            _ => {}
        }
    }
    misses.into_iter().min_by_key(|(rank, _)| *rank)
}

fn value_of<'a>(labels: &'a Labels, key: &str) -> &'a str {
    labels.get(key).map_or("", String::as_str)
}

fn outranked(group: &GroupEntry, winner: &GroupEntry) -> String {
    let (ours, theirs, name) = (group.selector.len(), winner.selector.len(), &winner.key);
    if ours < theirs {
        format!(
            "it matches too, but selects on fewer labels than {name:?} ({ours} against {theirs})"
        )
    } else if group.selector == winner.selector {
        format!("it has the same selector as {name:?}, whose file name sorts first")
    } else {
        format!("it matches as many labels as {name:?}, whose selector sorts later and so wins")
    }
}

/// For a group that `labels` fail on one pair alone.
fn miss(
    group: &GroupEntry,
    key: &str,
    want: &str,
    labels: &Labels,
    sets: &[Cow<'_, Labels>],
) -> Option<(u8, String)> {
    let twin = labels.iter().find(|(other, value)| *value == want && is_slip(other, key));
    let (is_slip, has) = match (value_of(labels, key), twin) {
        ("", Some((other, _))) => (true, format!("{other}={want}")),
        ("", None) => (false, format!("no {key}")),
        (value, _) if is_slip(value, want) => (true, format!("{key}={value}")),
        _ if key == "mac" => {
            let macs: BTreeSet<_> =
                sets.iter().map(|labels| format!("mac={}", value_of(labels, key))).collect();
            (false, Vec::from_iter(macs).join(" and "))
        }
        (value, _) => (false, format!("{key}={value}")),
    };
    let rank = match () {
        () if is_slip => 0,
        () if group.selector.len() > 1 => 2,
        // One group for each MAC is usual, and the others' are not near.
        () if ["mac", "uuid", "serial"].contains(&key) => return None,
        () => 3,
    };
    Some((rank, format!("it wants {key}={want}, and the machine has {has}")))
}

/// Whether two texts differ only in case, or by one character.
fn is_slip(one: &str, other: &str) -> bool {
    strsim::damerau_levenshtein(&one.trim().to_lowercase(), &other.trim().to_lowercase()) <= 1
}
