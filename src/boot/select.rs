//! Which group and profile a request gets.

use super::{Cause, Refusal, Request};
use crate::{
    model::{Labels, SystemUuid, Timestamp, identifies_nobody},
    snapshot::{GroupEntry, ProfileEntry, Selection, Snapshot},
};
use std::{borrow::Cow, sync::Arc};

/// The labels to match: the request's under the machine's own, once for each of its MACs and
/// for each byte order of its UUID.
pub(super) fn label_sets<'a>(
    snapshot: &Snapshot,
    request: &'a Request,
) -> Result<Vec<Cow<'a, Labels>>, Refusal> {
    let mut sets = vec![Cow::Borrowed(&request.labels)];
    if request.labels.iter().any(|(label, value)| identifies_nobody(label, value)) {
        sets[0].to_mut().retain(|label, value| !identifies_nobody(label, value));
    }
    match request.mac().map(|mac| (mac, snapshot.machines.claiming_mac(mac))) {
        None => {}
        Some((mac, [])) => {
            let found = snapshot.hardware_labels(&[mac]);
            found.iter().for_each(|labels| sets[0].to_mut().extend(Labels::clone(labels)));
        }
        Some((mac, [machine])) => {
            sets[0]
                .to_mut()
                .extend(snapshot.hardware_labels(&machine.macs).cloned().unwrap_or_default());
            sets[0].to_mut().extend(machine.labels.clone());
            for other in machine.macs.iter().filter(|other| **other != mac) {
                let mut labels = sets[0].clone();
                labels.to_mut().insert("mac".into(), other.to_string());
                sets.push(labels);
            }
        }
        Some((mac, [one, two, ..])) => {
            return Err(Refusal::unavailable(format!(
                "machines {:?} and {:?} both declare {mac}; remove it from one",
                one.name, two.name
            )));
        }
    }
    let uuid_counts = snapshot.groups.any_selects_by_uuid() || !snapshot.unread.is_empty();
    if uuid_counts && let Some(uuid) = sets[0].get("uuid").and_then(|it| SystemUuid::parse(it)) {
        let swapped = sets.clone().into_iter().map(|mut labels| {
            labels.to_mut().insert("uuid".into(), uuid.swapped().to_string());
            labels
        });
        sets.extend(swapped);
    }
    Ok(sets)
}

/// The group for a request, by matchbox's rules. It refuses rather than fall to a broader one.
pub fn select(
    snapshot: &Snapshot,
    request: &Request,
    now: Timestamp,
) -> Result<Arc<GroupEntry>, Refusal> {
    let sets = label_sets(snapshot, request)?;
    check_unread(snapshot, &sets, false)?;
    if let Some(group) = selected_by_placeholder(snapshot, request, &sets, now) {
        return Err(Refusal::unavailable(format!(
            "group {:?} selects this machine by a placeholder that many boards share; select it by its MAC",
            group.key
        )));
    }
    if let Some(group) = hidden_second_stage(snapshot, request, &sets, now) {
        return Err(Refusal::unavailable(format!(
            "the machine's own label \"os\" hides the os=installed that group {:?} waits for; rename that label",
            group.key
        )));
    }
    match snapshot.groups.select(&sets, now) {
        Selection::Group(group) => Ok(group.clone()),
        Selection::Replacing(group) => Err(Refusal::unavailable(format!(
            "group {:?} was deleted less than a minute ago, and may be about to return",
            group.key
        ))),
        Selection::None => {
            let said = sets[0].iter().filter(|(_, value)| !value.is_empty());
            let pairs: Vec<_> = said.map(|(key, value)| format!("{key}={value}")).collect();
            Err(Refusal::absent(format!(
                "no group matches the labels {{{}}}; add a group whose selector does",
                pairs.join(", ")
            ))
            .because(Cause::NoGroup))
        }
    }
}

/// The name of the group among those that have loaded. Unlike [`select`], it stays as it was while a new file
/// does not load, and names no broader group while this one is being replaced.
pub fn loaded_group(snapshot: &Snapshot, request: &Request, now: Timestamp) -> Option<String> {
    match snapshot.groups.select(&label_sets(snapshot, request).ok()?, now) {
        Selection::Group(group) => Some(group.key.clone()),
        Selection::Replacing(group) => Some(group.key.clone()),
        Selection::None => None,
    }
}

/// Refuses an install that a file which is not loaded may have been meant to prevent.
pub(super) fn check_install(snapshot: &Snapshot, request: &Request) -> Result<(), Refusal> {
    check_unread(snapshot, &label_sets(snapshot, request)?, true)
}

fn check_unread(
    snapshot: &Snapshot,
    sets: &[Cow<'_, Labels>],
    install: bool,
) -> Result<(), Refusal> {
    let mut unread = snapshot.unread.values();
    match unread.find(|file| sets.iter().any(|labels| file.holds_back(labels, install))) {
        None => Ok(()),
        Some(unread) => Err(Refusal::unavailable(format!(
            "{} {} this machine but does not load; mend or remove it (see `rackboot check`)",
            unread.file,
            if unread.is_opaque { "may be about" } else { "mentions" }
        ))),
    }
}

/// The group that matchbox would choose on the strength of a label that identifies nobody.
fn selected_by_placeholder<'a>(
    snapshot: &'a Snapshot,
    request: &Request,
    sets: &[Cow<'_, Labels>],
    now: Timestamp,
) -> Option<&'a GroupEntry> {
    let placeholders =
        request.labels.iter().filter(|(label, value)| identifies_nobody(label, value));
    let placeholders: Labels =
        placeholders.map(|(label, value)| (label.clone(), value.clone())).collect();
    if placeholders.is_empty() {
        return None;
    }
    let sets: Vec<Labels> = sets
        .iter()
        .map(|labels| placeholders.clone().into_iter().chain(Labels::clone(labels)).collect())
        .collect();
    match snapshot.groups.select(&sets, now) {
        Selection::Group(group) if group.placeholder().is_some() => Some(group),
        _ => None,
    }
}

/// Without it, a disk would be given the installer's own config.
fn hidden_second_stage<'a>(
    snapshot: &'a Snapshot,
    request: &Request,
    sets: &[Cow<'_, Labels>],
    now: Timestamp,
) -> Option<&'a GroupEntry> {
    let said = request
        .labels
        .get("os")
        .filter(|os| *os == "installed" && sets[0].get("os") != Some(os))?;
    let mut sets = sets.to_vec();
    sets.iter_mut().for_each(|labels| _ = labels.to_mut().insert("os".into(), said.clone()));
    match snapshot.groups.select(&sets, now) {
        Selection::Group(group) if group.selector.contains_key("os") => Some(group),
        _ => None,
    }
}

pub fn profile_of(snapshot: &Snapshot, group: &GroupEntry) -> Result<Arc<ProfileEntry>, Refusal> {
    let (key, name) = (&group.key, &group.group.profile);
    if let Some(profile) = snapshot.profiles.get(name) {
        return Ok(profile.clone());
    }
    Err(match snapshot.faults.get(&format!("profiles/{name}")).and_then(|all| all.first()) {
        Some(fault) => Refusal::broken(&fault.message),
        None if name.is_empty() => {
            Refusal::absent(format!("group {key:?} names no profile; give it one"))
        }
        None => missing(
            snapshot,
            &format!("profiles/{name}"),
            format!(
                "group {key:?} names profile {name:?}, which does not exist; create it or change the group"
            ),
        ),
    })
}

/// Ignition gives up on what is absent, so it is told to wait for a file that is being replaced.
pub(super) fn missing(snapshot: &Snapshot, path: &str, message: String) -> Refusal {
    match snapshot.returning.contains_key(path) {
        true => Refusal::unavailable(format!(
            "{message}. It was deleted less than a minute ago, and may be about to return"
        )),
        false => Refusal::absent(message),
    }
}

/// Whether a refusal for want of a group could turn out otherwise once the machine's script
/// reports its UUID, serial number and so on. DHCP and `provision` know only the MAC.
pub fn may_boot(snapshot: &Snapshot, request: &Request) -> bool {
    let sets = label_sets(snapshot, request).unwrap_or_default();
    sets.iter().any(|labels| snapshot.groups.may_match_at_boot(labels))
}
