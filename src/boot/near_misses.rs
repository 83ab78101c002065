//! Why the groups that came near to matching did not win.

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
        .filter_map(|group| {
            Some((
                sets.iter().filter_map(|labels| judge(group, labels, winner)).min()?,
                group.key.clone(),
            ))
        })
        .collect();
    misses.sort_by_key(|((rank, _), _)| *rank);
    misses.into_iter().take(MOST).map(|((_, why), group)| NearMiss { group, why }).collect()
}

fn judge(group: &GroupEntry, labels: &Labels, winner: Option<&GroupEntry>) -> Option<(u8, String)> {
    let value_of = |key: &str| labels.get(key).map_or("", String::as_str);
    let failed: Vec<_> =
        group.selector.iter().filter(|(key, want)| value_of(key) != *want).collect();
    let [(key, want)] = failed[..] else {
        let winner = winner.filter(|_| failed.is_empty())?;
        let (ours, theirs, name) = (group.selector.len(), winner.selector.len(), &winner.key);
        return Some((
            1,
            match () {
                () if ours < theirs => format!(
                    "it matches too, but selects on fewer labels than {name:?} ({ours} against {theirs})"
                ),
                () if group.selector == winner.selector => {
                    format!("it has the same selector as {name:?}, whose file name sorts first")
                }
                () => format!(
                    "it matches as many labels as {name:?}, whose selector sorts later and so wins"
                ),
            },
        ));
    };
    let twin = labels.iter().find(|(other, value)| *value == want && is_slip(other, key));
    let (is_slip, has) = match (value_of(key), twin) {
        ("", Some((other, _))) => (true, format!("has {other}={want}")),
        ("", None) => (false, format!("has no {key}")),
        (value, _) => (is_slip(value, want), format!("has {key}={value}")),
    };
    // One group for each MAC is usual, and the others' are not near.
    let is_near =
        is_slip || group.selector.len() > 1 || !["mac", "uuid", "serial"].contains(&key.as_str());
    let rank = if is_slip {
        0
    } else if group.selector.len() > 1 {
        2
    } else {
        3
    };
    is_near.then(|| (rank, format!("it wants {key}={want}, and the machine {has}")))
}

/// Whether two texts differ only in case, or by one character.
fn is_slip(one: &str, other: &str) -> bool {
    strsim::damerau_levenshtein(&one.trim().to_lowercase(), &other.trim().to_lowercase()) <= 1
}
