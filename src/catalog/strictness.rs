//! Which JSON files are matchbox's, and so may have the slips that matchbox lets pass.

use std::sync::LazyLock;

use super::Kind;
use crate::{
    document::{Node, Value, field_names},
    model::{AGENT_KEY, GroupOptions, Machine, ProfileOptions},
};

static OWN_KEYS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let sections =
        [field_names::<GroupOptions>(), field_names::<ProfileOptions>(), field_names::<Machine>()];
    sections.concat().into_iter().chain(["rackboot"]).map(fold).collect()
});

/// Whether a file holds nothing of rackboot's own, and no doubtful selector.
pub fn is_matchboxs(kind: Kind, root: &Node) -> bool {
    let mut has_selector = false;
    kind != Kind::Machine
        && root.entries().iter().all(|entry| match entry.key.to_ascii_lowercase().as_str() {
            "selector" if kind == Kind::Group => !std::mem::replace(&mut has_selector, true),
            "metadata" if kind == Kind::Group => {
                entry.node.entries().iter().all(|variable| variable.key != AGENT_KEY)
            }
            _ => !is_telling(&entry.key) && !holds_telling_key(&entry.node),
        })
}

fn holds_telling_key(node: &Node) -> bool {
    match &node.value {
        Value::List(items) => items.iter().any(holds_telling_key),
        // The keys of `cmdline` are the kernel's.
        Value::Map(entries) => entries
            .iter()
            .filter(|entry| !entry.key.eq_ignore_ascii_case("cmdline"))
            .any(|entry| is_telling(&entry.key) || holds_telling_key(&entry.node)),
        _ => false,
    }
}

fn is_telling(key: &str) -> bool {
    // Nearly every key is one of these, and a catalog may have a million.
    if ["id", "profile"].contains(&key) {
        return false;
    }
    let key = fold(key);
    // The lengths come first, since a distance costs their product.
    let is_near = |known: &str, slips: usize| {
        key.len().abs_diff(known.len()) <= slips && strsim::osa_distance(&key, known) <= slips
    };
    key.starts_with("rackboot")
        || key.contains("select")
        || is_near("selector", 2)
        || OWN_KEYS.iter().any(|own| is_near(own, usize::from(own.len() > 5)))
}

/// So that `autoInstall` and `auto-install` are `auto_install`.
fn fold(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use crate::catalog::{Key, parse};

    fn warnings(path: &str, text: &str) -> Result<usize, String> {
        let parsed = parse(&Key::of_path(path).unwrap(), path, text.as_bytes());
        parsed.map(|(_, warnings)| warnings.len()).map_err(|problem| problem.cause)
    }

    #[test]
    fn a_slip_is_an_error_in_a_file_that_is_not_plain_matchbox() {
        let (group, profile) = ("groups/a.json", "profiles/a.json");
        for (path, text, want) in [
            (group, r#"{"selectors": {"a": "b"}}"#, "unknown key \"selectors\""),
            (group, r#"{"selecter": {"a": "b"}}"#, "unknown key"),
            (group, r#"{"slector": {"a": "b"}}"#, "unknown key"),
            (group, r#"{"nodeSelector": {"a": "b"}}"#, "unknown key"),
            (group, r#"{"selector ": {"a": "b"}}"#, "unknown key"),
            (group, r#"{"spec": {"selector": {"a": "b"}}}"#, "unknown key"),
            (group, r#"{"labels": {"a": "b"}}"#, "unknown key"),
            (group, r#"{"selector": {"a": "b"}, "Selector": {}}"#, "given twice"),
            (group, r#"{"selector": {}, "auto_install": true}"#, "unknown key"),
            (group, r#"{"selector": {}, "autoInstall": true}"#, "unknown key"),
            (group, r#"{"selector": {}, "rackboot.agent": true}"#, "unknown key"),
            (group, r#"{"selector": {}, "x": 1, "rackboot": {}}"#, "unknown key \"x\""),
            (group, r#"{"selector": {}, "x": 1, "metadata": {"rackboot_agent": true}}"#, "unknown"),
            (group, r#"{"rackboot": {"auto_install": true}}"#, "needs a selector"),
            (group, r#"{"selector": null, "rackboot": {}}"#, "needs a selector"),
            (group, r#"{"selector": {"mac": null}, "rackboot": {}}"#, "has no value"),
            (profile, r#"{"install": true}"#, "unknown key \"install\""),
            (profile, r#"{"instal": true}"#, "unknown key"),
            (profile, r#"{"boot": {"install": true}}"#, "unknown key"),
            (profile, r#"{"options": [{"install": true}]}"#, "unknown key"),
            (profile, r#"{"rakboot": {}}"#, "unknown key"),
            (profile, r#"{"rackboot": {"instal": true}}"#, "unknown key"),
            (profile, r#"{"rackboot": {"install": true, "install": false}}"#, "given twice"),
            ("machines/a.json", r#"{"macs": ["02:00:00:00:00:01"], "lables": {}}"#, "unknown key"),
        ] {
            let got = warnings(path, text);
            assert!(got.as_ref().is_err_and(|cause| cause.contains(want)), "{text} gave {got:?}");
        }
    }

    #[test]
    fn a_matchbox_file_loads_with_a_warning() {
        for (path, text) in [
            ("groups/a.json", r#"{"comment": "all"}"#),
            ("groups/a.json", r#"{"Selector": {"install": "yes"}, "x": 1}"#),
            ("groups/a.json", r#"{"metadata": {"ip": "a", "install": {"selector": 1}}, "x": 1}"#),
            ("profiles/a.json", r#"{"id": "a", "boot": {"cmdline": {"ip": "dhcp"}, "x": 1}}"#),
        ] {
            assert_eq!(warnings(path, text), Ok(1), "{text}");
        }
    }
}
