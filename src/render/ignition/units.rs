//! systemd and networkd units.

use super::{Checked, Checker, refuse};
use crate::render::tree::Node;

const UNIT_TYPES: [&str; 12] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];
/// Ignition's reader of units stops at a line of this length.
const LINE_LIMIT: usize = 2048;

impl Checker<'_> {
    pub(super) fn units(&mut self, config: &Node) -> Checked {
        for unit in config.at("systemd.units").items() {
            let installs = check_unit(
                unit,
                &UNIT_TYPES,
                "the unit name {} has no known type; end it in .service, .timer or the like",
            )?;
            let enabled = unit.get("enabled").is_set() || unit.get("enable").is_set();
            self.warn(
                enabled && unit.get("contents").is_set() && !installs,
                unit.get("name"),
                "the unit {} is enabled but has no [Install] section, so nothing starts it; add one",
            );
        }
        for unit in config.at("networkd.units").items() {
            check_unit(
                unit,
                &["link", "netdev", "network"],
                "the networkd unit {} has no known type; end it in .network, .netdev or .link",
            )?;
        }
        Ok(())
    }
}

/// Gives whether the unit has anything under `[Install]`.
fn check_unit(unit: &Node, types: &[&str], bad_name: &str) -> Result<bool, super::Problem> {
    let check = |part: &Node, types: &[&str], bad_name: &str| {
        let name = part.field("name");
        let known = name.text().rsplit_once('.').is_some_and(|(_, it)| types.contains(&it));
        refuse(!known, &name, bad_name)?;
        let contents = part.get("contents");
        scan(contents.text()).map_err(|(line, cause)| {
            contents
                .problem(format!("line {line} of the contents of {{}} {cause}"))
                .about(name.text())
        })
    };
    for dropin in unit.get("dropins").items() {
        check(dropin, &["conf"], "the drop-in name {} does not end in .conf; rename it")?;
    }
    check(unit, types, bad_name)
}

fn scan(contents: &str) -> Result<bool, (usize, &'static str)> {
    let (mut section, mut installs, mut continued) = (None, false, false);
    for (number, line) in (1..).zip(contents.split('\n')) {
        let text = line.trim();
        let comment = text.starts_with(['#', ';']);
        if line.len() >= LINE_LIMIT {
            return Err((number, "is 2048 bytes or longer; break it with a backslash"));
        }
        if continued || comment {
            continued = line.strip_suffix(' ').filter(|_| comment).unwrap_or(line).ends_with('\\');
            continue;
        }
        // Before the first section, anything up to a bracket or a comment is passed over.
        let text = match section {
            None => text.find(['[', '#', ';']).map_or("", |at| &text[at..]),
            Some(_) => text,
        };
        if let Some(header) = text.strip_prefix('[') {
            let name = header.split_once(']').filter(|(_, rest)| rest.is_empty());
            section = Some(
                name.ok_or((number, "is a broken section header; write [Name] alone on its line"))?
                    .0,
            );
        } else if section.is_some() && !text.is_empty() {
            if !text.contains('=') {
                return Err((
                    number,
                    "is not Key=value; end the line before it with a backslash, or remove it",
                ));
            }
            installs |= section == Some("Install");
            continued = line.ends_with('\\');
        }
    }
    Ok(installs)
}
