//! Which machines a command means.

use std::collections::HashSet;

use super::Records;
use crate::{
    boot::{MachineRef, Refusal, Result},
    model::Labels,
};

const MOST_NAMES: usize = 100_000;
/// Longer than any machine's name with a long list of numbers in it.
const LONGEST_PATTERN: usize = 1024;

impl Records {
    /// The machines that are named, or else that have every label of `selector`; each once.
    pub fn find_machines(&self, names: &[String], selector: &Labels) -> Result<Vec<MachineRef>> {
        let snapshot = self.snapshot();
        if names.is_empty() == selector.is_empty() {
            return Err(Refusal::invalid("give either machines' names or a selector"));
        }
        if names.is_empty() {
            let selected = snapshot.machines.iter().filter(|machine| {
                let found = || snapshot.hardware_labels(&machine.macs);
                let label = |key| machine.labels.get(key).or_else(|| found()?.get(key));
                selector.iter().all(|(key, value)| label(key) == Some(value))
            });
            let subjects: Vec<_> = selected.map(MachineRef::of_machine).collect();
            return Some(subjects).filter(|it| !it.is_empty()).ok_or_else(|| {
                Refusal::absent(format!(
                    "no machine has the labels {selector:?}; see `rackboot machine show NAME`"
                ))
            });
        }
        let (mut subjects, mut seen) = (Vec::new(), HashSet::new());
        for pattern in names {
            let names = match snapshot.machines.get(pattern) {
                Some(_) => vec![pattern.clone()],
                None => expand(pattern).map_err(|why| {
                    Refusal::invalid(format!(
                        "the range {pattern:?} {why}; write one such as node[01-40,45]"
                    ))
                })?,
            };
            for name in names {
                let subject = MachineRef::find(&snapshot, &name)?;
                subjects.extend(seen.insert(subject.name.clone()).then_some(subject));
            }
            if subjects.len() > MOST_NAMES {
                return Err(Refusal::invalid(format!(
                    "that is over {MOST_NAMES} machines; name fewer"
                )));
            }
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
            return Err(Refusal::absent(format!(
                "no machine with the MAC {name} is declared or has been seen"
            )));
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
