//! Finds what Ignition would refuse at boot, when nobody is there to read its message.

mod accounts;
mod checker;
mod disks;
mod keys;
mod nodes;
pub mod spec2;
pub mod spec3;
mod units;
mod urls;

use self::checker::{Checked, Checker};
pub use self::{
    checker::{Spec, refuse},
    keys::merge,
    nodes::clean_path,
};
use super::{
    error::{Problem, Warnings},
    tree::{
        Data, Node,
        schema::{Dialect, Fitter},
    },
};

const NEWEST: Spec = Spec(3, 6);

/// Whether a JSON document means to be Ignition.
pub fn is_config(root: &Node) -> bool {
    let names_version = !in_any_case(in_any_case(root, "ignition"), "version").is_null();
    !root.has("variant") && (names_version || !in_any_case(root, "ignitionVersion").is_null())
}

/// Checks a config of any spec version as it was written.
pub fn check_raw(root: Node, warnings: &mut Warnings) -> Checked {
    if in_any_case(&root, "ignitionVersion").number() == Some(1) {
        warnings.add(Problem::new(0, "spec 1 is served unchecked; move to Butane"));
        return Ok(());
    }
    let version = in_any_case(in_any_case(&root, "ignition"), "version");
    if !matches!(version.data, Data::Text(_)) {
        let cause = "the config has no ignition.version; add one, such as \"3.4.0\"";
        return Err(Problem::new(version.line, cause));
    }
    let (release, label) = version.text().split_once('-').unwrap_or((version.text(), ""));
    let numbers: Option<Vec<u64>> = release.split('.').map(|part| part.parse().ok()).collect();
    let spec = match (numbers.as_deref(), label) {
        (Some(&[major @ (2..), minor, 0]), "" | "experimental") => Spec(major, minor),
        _ => return Err(version.problem("{} is not a spec version; use one such as \"3.4.0\"")),
    };
    if spec > NEWEST || !label.is_empty() || (Spec(2, 4) < spec && spec < Spec(3, 0)) {
        let doubt = "spec {} is not one that rackboot knows; make sure that the machine's Ignition takes it";
        warnings.add(version.problem(doubt));
    }
    let schema = match spec.0 {
        2 => spec2::CONFIG,
        3 => spec3::CONFIG,
        _ => return Ok(()),
    };
    let config = Fitter::new(Dialect::Ignition, spec.1, warnings).fit(root, schema)?;
    Checker { spec, raw: true, warnings }.config(&config)
}

/// Checks a config that a translation made.
pub fn check(config: &Node, spec: Spec, warnings: &mut Warnings) -> Checked {
    Checker { spec, raw: false, warnings }.config(config)
}

fn in_any_case<'a>(node: &'a Node, key: &str) -> &'a Node {
    let found = node.entries().iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key));
    found.map_or(node.get(key), |(_, value)| value)
}

impl Checker<'_> {
    fn config(&mut self, config: &Node) -> Checked {
        if self.is_v3() {
            keys::check_unique(config)?;
        }
        self.references(config.get("ignition"))?;
        self.nodes(config)?;
        self.devices(config.get("storage"))?;
        self.units(config)?;
        self.accounts(config.get("passwd"))
    }
}
