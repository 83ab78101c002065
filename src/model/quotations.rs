//! What a role below admin is not shown of files and machines, since it may hold a password in any form.
//!
//! A message that quotes either names its source first, and quotes it
//! after a colon, so all that follows that colon is left out.

use serde_json::{Map, Value};

use super::Role;

/// Stands for a value that only an admin is shown.
pub const WITHHELD: &str = "(shown to admins only)";

/// Leaves the keys of a group's or a machine's metadata, and takes out the values.
pub fn withhold_values(metadata: &mut Map<String, Value>) {
    metadata.values_mut().for_each(|value| *value = WITHHELD.into());
}

const TEMPLATE_DIRS: [&str; 3] = ["ignition/", "cloud/", "generic/"];

/// Parsers, template engines and Butane all quote what they refuse.
fn names_a_file(words: &str) -> bool {
    let is_within_a_word = |c: char| c.is_alphanumeric() || "/=-_.".contains(c);
    let mut dirs = TEMPLATE_DIRS.iter().flat_map(|dir| words.match_indices(dir));
    [", line ", " cannot take the "].iter().any(|place| words.contains(place))
        || dirs.any(|(at, _)| !words[..at].ends_with(is_within_a_word))
}

/// Whether any of the messages that stand among other bytes may have something withheld.
pub fn may_be_among(bytes: &[u8], reader: Role) -> bool {
    let text = String::from_utf8_lossy(bytes);
    withheld(&text, reader).is_some()
        || (text.contains(": ") && TEMPLATE_DIRS.iter().any(|dir| text.contains(dir)))
}

/// A script that fails may print itself.
fn names_a_machines_output(words: &str) -> bool {
    let sources = [" hook ", "its console shows", "installer reports", "the installer failed"];
    sources.iter().any(|source| words.contains(source))
        || (words.contains("try ") && words.ends_with(" failed"))
}

/// The message as `reader` may have it, if that is not the whole of it.
pub fn withheld(message: &str, reader: Role) -> Option<String> {
    let mut start = 0;
    for (colon, _) in message.match_indices(": ").filter(|_| reader < Role::Admin) {
        let words = &message[std::mem::replace(&mut start, colon)..colon];
        let why = if names_a_file(words) {
            "the cause may quote the file, so only an admin is shown it"
        } else if reader < Role::Operator && names_a_machines_output(words) {
            "what the machine printed needs the operator role"
        } else {
            continue;
        };
        return Some(format!("{}: {why}", &message[..colon]));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readers(message: &str) -> Vec<Role> {
        let reads = |role: &Role| withheld(message, *role).is_none_or(|it| it.contains("Hunter4"));
        [Role::ReadOnly, Role::Operator, Role::Admin].into_iter().filter(reads).collect()
    }

    #[test]
    fn what_a_file_holds_is_for_admins() {
        for message in [
            "machines/a.yaml, line 3: unknown field `password:Hunter4`",
            "group \"web\": generic/a: b.sh: bad \"Hunter4\"",
            "the ignition config of profile \"a\" cannot take the agent: Hunter4",
        ] {
            assert_eq!(readers(message), [Role::Admin], "{message}");
        }
        let shown = withheld("group \"a\": cloud/b, line 2: x: y", Role::Operator).unwrap();
        assert!(shown.starts_with("group \"a\": cloud/b, line 2: the cause may"), "{shown}");
    }

    #[test]
    fn what_a_machine_printed_is_for_whoever_may_see_its_console() {
        for message in [
            "start hook 1 exited with status 7: + curl -u ops:Hunter4",
            "installing: try 2 failed: rootpw Hunter4",
            "it is already failed, and its installer reports a failure: Hunter4",
            "the installer failed after it fetched the disk's config: Hunter4",
            "its console shows: Hunter4",
        ] {
            assert_eq!(readers(message), [Role::Operator, Role::Admin], "{message}");
        }
    }

    #[test]
    fn other_messages_are_whole() {
        for message in [
            "node1: power status failed: the BMC does not answer",
            "cannot read /etc/cloud/bmc.pw: No such file or directory",
            "no group matches app=nextcloud/prod, note=owner: ann",
        ] {
            assert_eq!(withheld(message, Role::ReadOnly), None);
        }
        // The byte before a string is its length, which may be any letter.
        assert!(may_be_among(b"\x12Acloud/a: b", Role::Operator));
    }
}
