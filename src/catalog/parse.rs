//! Group, profile and machine files into checked values.

use std::collections::HashSet;

use super::{key::Key, kind::Kind, strictness::is_matchboxs};
use crate::{
    bmc,
    document::{Document, Format, Node, Problem, Value},
    model::{
        AGENT_KEY, BootOptions, Group, MacAddr, Machine, NetBoot, Profile,
        network::{is_domain, is_unicast},
    },
};

pub enum Parsed {
    Group(Group),
    Profile(Profile),
    Machine(Machine),
}

/// The value and its warnings. `path` ends in one of [`Format::EXTENSIONS`].
pub fn parse(key: &Key, path: &str, bytes: &[u8]) -> Result<(Parsed, Vec<Problem>), Problem> {
    let format = Format::of(path).unwrap_or(Format::Json);
    let mut document = Document::parse(bytes, format)?;
    document.is_lenient &= is_matchboxs(key.kind, &document.root);
    let parsed = match key.kind {
        Kind::Group => Parsed::Group(group(&document)?),
        Kind::Profile => Parsed::Profile(profile(&document)?),
        _ => Parsed::Machine(machine(&document, &key.name)?),
    };
    Ok((parsed, document.into_warnings()))
}

/// The line of a nested key, or of the nearest key above it that is there.
fn line_of(node: &Node, keys: &[&str]) -> usize {
    let (mut node, mut line) = (node, node.line);
    for key in keys {
        let Some(entry) = node.get(key) else { break };
        (node, line) = (&entry.node, entry.line);
    }
    line
}

fn group(document: &Document) -> Result<Group, Problem> {
    let root = &document.root;
    let group: Group = document.read(root)?;
    let has_selector =
        root.get("selector").is_some_and(|it| matches!(it.node.value, Value::Map(_)));
    // A file that was cut short or mistyped would otherwise match every machine.
    if !document.is_lenient && !has_selector {
        let cause = "this group needs a selector; to match every machine, write `\"selector\": {}`";
        return Err(Problem::new(line_of(root, &["selector"]), cause));
    }
    for (key, value) in group.selector.iter().filter(|(key, _)| key.eq_ignore_ascii_case("mac")) {
        let at = |error| Problem::new(line_of(root, &["selector", key]), format!("{error}"));
        MacAddr::normalise(value).map_err(at)?;
    }
    group.agent_switch().map_err(|cause| Problem::new(line_of(root, &["metadata"]), cause))?;
    if let Some(name) = group.rackboot.dns_names.iter().find(|name| !is_domain(name)) {
        let cause = format!("{name:?} is not a DNS name; write one such as api");
        return Err(Problem::new(line_of(root, &["rackboot", "dns_names"]), cause));
    }
    Ok(group)
}

fn profile(document: &Document) -> Result<Profile, Problem> {
    let profile: Profile = document.read(&document.root)?;
    let at = |key, cause| Problem::new(line_of(&document.root, &["rackboot", key]), cause);
    profile.rackboot.check().map_err(|(key, cause)| at(key, cause))?;
    let has_files = |boot: &NetBoot| !boot.kernel.is_empty() || !boot.initrd.is_empty();
    if profile.rackboot.image.is_some() && profile.boot.as_ref().is_some_and(has_files) {
        let cause = "the ramdisk writes an image, so remove the kernel and the initrd from `boot`";
        return Err(at("image", cause.into()));
    }
    Ok(profile)
}

fn machine(document: &Document, name: &str) -> Result<Machine, Problem> {
    let mut machine: Machine = document.read(&document.root)?;
    machine.name = name.to_owned();
    let mut seen = HashSet::new();
    machine.macs.retain(|mac| seen.insert(*mac));
    let at = |keys: Vec<&str>, cause| Problem::new(line_of(&document.root, &keys), cause);
    check_machine(&machine).map_err(|(keys, cause)| at(keys, cause))?;
    Ok(machine)
}

/// The error is the path of the key at fault, and what is wrong with it.
pub fn check_machine<'a>(machine: &'a Machine) -> Result<(), (Vec<&'a str>, String)> {
    let (name, refuse) =
        (&machine.name, |keys: &[&'a str], cause: String| Err((keys.to_vec(), cause)));
    if machine.macs.is_empty() && machine.bmc.is_none() {
        return refuse(
            &["macs"],
            "a machine needs a MAC or a BMC; add `macs: [\"0c:c4:7a:00:00:01\"]`".into(),
        );
    }
    if let Some(mac) = machine.macs.iter().find(|mac| !mac.is_a_card()) {
        return refuse(&["macs"], format!("{mac} is not the address of one network card"));
    }
    if name.parse().is_ok_and(|mac| !machine.macs.contains(&mac)) {
        return refuse(&["macs"], "the file is named for a MAC that is not among these".into());
    }
    if let Some(key) = machine.labels.keys().find(|key| key.eq_ignore_ascii_case("mac")) {
        return refuse(&["labels", key], "\"mac\" cannot be a label; list it under `macs`".into());
    }
    if machine.metadata.contains_key("disk") {
        let cause = "\"disk\" cannot be in a machine's metadata; give it as the machine's `disk`";
        return refuse(&["metadata", "disk"], cause.into());
    }
    for key in ["rackboot", "request", AGENT_KEY] {
        if machine.metadata.contains_key(key) {
            let cause = format!("{key:?} would have no effect in a machine's metadata; rename it");
            return refuse(&["metadata", key], cause);
        }
    }
    if let Err(cause) = BootOptions::default().with_labels(&machine.labels) {
        return refuse(&["labels"], cause);
    }
    if let Some(Err(error)) = machine.bmc.as_ref().map(bmc::check) {
        return refuse(&["bmc"], error.to_string());
    }
    if let Some(mac) = machine.bmc_mac() {
        if machine.macs.contains(&mac) || !mac.is_a_card() {
            return refuse(
                &["bmc", "mac"],
                format!("{mac} is not a card of the BMC's own; correct it"),
            );
        } else if machine.bmc_ip().is_none() {
            let cause =
                "a BMC's `mac` reserves the host of its `address`; write an IP address there";
            return refuse(&["bmc", "mac"], cause.into());
        }
    }
    if let Some(ip6) =
        machine.ip6.filter(|ip6| !is_unicast((*ip6).into()) || ip6.to_ipv4_mapped().is_some())
    {
        return refuse(&["ip6"], format!("{ip6} is not an IPv6 host's address; correct it"));
    }
    if let Some(Err((keys, cause))) = machine.network.as_ref().map(|own| own.check(&machine.macs)) {
        return refuse(&[&["network"][..], &keys].concat(), cause);
    }
    Ok(())
}
