//! Which machines a command means.

use std::collections::{BTreeSet, HashSet};

use wildmatch::WildMatch;

use super::Records;
use crate::{
    boot::{self, MachineRef, Refusal, Result},
    model::{GROUP_LABEL, Labels, Timestamp},
    snapshot::Snapshot,
};

const MOST_NAMES: usize = 100_000;
/// Each is tried on every machine.
const MOST_PATTERNS: usize = 100;
/// Longer than any machine's name with a long list of numbers in it.
const LONGEST_PATTERN: usize = 1024;

enum Name {
    Exact(String),
    Pattern(WildMatch),
}

/// Names with their ranges spelt out. A machine's own name is never read as a range or a pattern.
fn spell_out(snapshot: &Snapshot, words: &[String]) -> Result<Vec<Name>> {
    let is_own = |name: &str| snapshot.machines.get(name).is_some();
    let (mut all, mut patterns) = (Vec::new(), 0);
    for word in words {
        let names = match is_own(word) {
            true => vec![word.clone()],
            false => expand(word).map_err(|why| {
                Refusal::invalid(format!(
                    "the range {word:?} {why}; write one such as node[01-40,45]"
                ))
            })?,
        };
        for name in names {
            let is_pattern = name.contains(['*', '?']) && !is_own(&name);
            patterns += usize::from(is_pattern);
            all.push(match is_pattern {
                true => Name::Pattern(WildMatch::new(&name)),
                false => Name::Exact(name),
            });
        }
        if all.len() > MOST_NAMES || patterns > MOST_PATTERNS {
            return Err(Refusal::invalid(format!(
                "that is over {MOST_NAMES} machines, or {MOST_PATTERNS} patterns; name fewer"
            )));
        }
    }
    Ok(all)
}

/// The declared machines that are named, in order, and then those of the `others`, which are only
/// asked for if need be. With no names, each is. A pattern may match none, and a name may not.
pub fn named(
    snapshot: &Snapshot,
    words: &[String],
    others: impl FnOnce() -> Result<Vec<MachineRef>>,
) -> Result<Vec<MachineRef>> {
    let (mut exact, mut patterns) = (BTreeSet::new(), Vec::new());
    for name in spell_out(snapshot, words)? {
        match name {
            Name::Exact(name) => _ = exact.insert(MachineRef::find(snapshot, &name)?.name),
            Name::Pattern(pattern) => patterns.push(pattern),
        }
    }
    let declared = exact.iter().map(|name| snapshot.machines.get(name).map(MachineRef::of_machine));
    if let Some(all) =
        declared.collect::<Option<_>>().filter(|_| patterns.is_empty() && !words.is_empty())
    {
        return Ok(all);
    }
    let all = snapshot.machines.iter().map(MachineRef::of_machine).chain(others()?);
    let all = all.filter(|MachineRef { name, .. }| {
        words.is_empty() || exact.remove(name) || patterns.iter().any(|it| it.matches(name))
    });
    let all = all.collect();
    exact.first().map_or(Ok(all), |mac| Err(Refusal::unseen(mac)))
}

impl Records {
    /// The group that a machine would match. It stays the same while that group is being replaced.
    pub fn group_of(&self, snapshot: &Snapshot, subject: &MachineRef) -> Option<String> {
        let request = self.likely_request(snapshot, subject, &Labels::new());
        boot::loaded_group(snapshot, &request, Timestamp::now())
    }

    fn has_label(&self, snapshot: &Snapshot, subject: &MachineRef, key: &str, value: &str) -> bool {
        if key == GROUP_LABEL {
            return self.group_of(snapshot, subject).is_some_and(|group| group == value);
        }
        let declared = subject.declared.as_ref().and_then(|machine| machine.labels.get(key));
        let found = || snapshot.hardware_labels(&subject.macs)?.get(key);
        declared.or_else(found).is_some_and(|own| own == value)
    }

    /// A key that ends in `!` must not have its value.
    pub fn selects(&self, snapshot: &Snapshot, selector: &Labels, subject: &MachineRef) -> bool {
        selector.iter().all(|(key, value)| match key.strip_suffix('!') {
            Some(key) => !self.has_label(snapshot, subject, key, value),
            None => self.has_label(snapshot, subject, key, value),
        })
    }

    /// The machines that are named, or else that `selector` selects; each once.
    pub fn find_machines(&self, names: &[String], selector: &Labels) -> Result<Vec<MachineRef>> {
        let snapshot = self.snapshot();
        if names.is_empty() == selector.is_empty() {
            return Err(Refusal::invalid("give either machines' names or a selector"));
        }
        let declared = || snapshot.machines.iter().map(MachineRef::of_machine);
        let some = |subjects: Vec<_>, what: String| match subjects.is_empty() {
            true => Err(Refusal::no_machine(format!("no machine {what}"))),
            false => Ok(subjects),
        };
        if names.is_empty() {
            // A slip of the hand would otherwise select the very machines that were to be spared.
            for (key, value) in
                selector.iter().filter_map(|it| Some((it.0.strip_suffix('!')?, it.1)))
            {
                if !declared().any(|subject| self.has_label(&snapshot, &subject, key, value)) {
                    return Err(Refusal::invalid(format!(
                        "no machine has {key}={value}, so {key}!={value} would spare none; correct it, or leave it out"
                    )));
                }
            }
            let selected = declared().filter(|subject| self.selects(&snapshot, selector, subject));
            let what = format!("has the labels {selector:?}; see `rackboot machine show NAME`");
            return some(selected.collect(), what);
        }
        let (mut subjects, mut seen) = (Vec::new(), HashSet::new());
        for name in spell_out(&snapshot, names)? {
            let found = match name {
                Name::Exact(name) => vec![MachineRef::find(&snapshot, &name)?],
                Name::Pattern(pattern) => some(
                    declared().filter(|subject| pattern.matches(&subject.name)).collect(),
                    format!("has a name like \"{pattern}\"; see `rackboot machine list`"),
                )?,
            };
            subjects.extend(found.into_iter().filter(|subject| seen.insert(subject.name.clone())));
        }
        Ok(subjects)
    }
}

/// Spells out `r[1-2]n[01-03,07]`. Numbers are as wide as the first of their span.
fn expand(pattern: &str) -> std::result::Result<Vec<String>, &'static str> {
    if pattern.len() > LONGEST_PATTERN {
        return Err("is too long");
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let (list, after) = after.split_once(']').ok_or("has no closing bracket")?;
        let mut numbers = Vec::new();
        for span in list.split(',') {
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            let number = |text: &str| text.parse::<u32>().ok().filter(|_| !text.starts_with('+'));
            let (low, high) =
                number(first).zip(number(last)).ok_or("holds something that is not a number")?;
            let more = high.checked_sub(low).ok_or("counts down")? as usize;
            if more + numbers.len() >= MOST_NAMES / names.len() {
                return Err("is too large");
            }
            numbers.extend((low..=high).map(|it| format!("{it:00$}", first.len())));
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |it| format!("{name}{before}{it}")))
            .collect();
        rest = after;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

impl Records {
    /// A machine that is declared or has been seen.
    pub async fn known(&self, name: &str) -> Result<MachineRef> {
        let subject = MachineRef::find(&self.snapshot(), name)?;
        // A machine's first request is stored behind its reply.
        self.timeline.flush().await;
        let is_seen = self.has_state() && {
            let record = self.refreshed(&subject).await?;
            record.is_stored() || record.machine().is_used()
        };
        if subject.declared.is_none() && !is_seen {
            return Err(Refusal::unseen(name));
        }
        Ok(subject)
    }
}

const LONGEST_WORD: usize = 256;

/// Checks an owner or a provision's key, which are kept and shown.
pub fn check_word(what: &str, word: &str) -> Result<()> {
    if word.is_empty() || word.len() > LONGEST_WORD || word.contains(char::is_control) {
        return Err(Refusal::invalid(format!(
            "the {what} must be one line, of 1 to {LONGEST_WORD} bytes"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_width_and_multiply() {
        for (pattern, names) in [
            ("node1", "node1"),
            ("node[08-10]", "node08 node09 node10"),
            ("node[9-11,03].lab", "node9.lab node10.lab node11.lab node03.lab"),
            ("r[1-2]n[1,2]", "r1n1 r1n2 r2n1 r2n2"),
        ] {
            assert_eq!(expand(pattern).unwrap().join(" "), names);
        }
    }

    #[test]
    fn a_range_that_is_wrong_or_huge_is_refused() {
        for pattern in [
            "n[1",
            "n[]",
            "n[1,]",
            "n[a-c]",
            "n[+1]",
            "n[3-1]",
            "n[0-4294967295]",
            "[1-999][1-999]",
        ] {
            assert!(expand(pattern).is_err(), "{pattern}");
        }
    }
}
