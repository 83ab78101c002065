//! Container Linux Configs, which become Ignition 2.2.

mod options;
mod quantity;
mod services;

use self::quantity::quantities;
use super::{
    error::{Problem, Warnings},
    ignition::{self, Spec, merge, refuse, spec2},
    resources::{Resources, percent_url},
    tree::{
        Data, Node, map,
        schema::{Dialect, Fitter},
    },
};

const SPEC: Spec = Spec(2, 2);
const SECTOR: f64 = 512.0;

const PARTITION_TYPES: [(&str, &str); 4] = [
    ("linux_filesystem_data", "0fc63daf-8483-4772-8e79-3d69d8477de4"),
    ("raid_containing_root", "be9067b9-ea49-4f15-b4f6-f36f8c9e1818"),
    ("raid_partition", "a19d880f-05fc-4d3b-a006-743f0f84911e"),
    ("swap_partition", "0657fd6d-a4ab-43c4-84e5-0933c84b4f4f"),
];

/// The fields in which false, 0 or "" differs from saying nothing.
const ZERO_COUNTS: [&str; 10] = [
    "enabled",
    "gid",
    "http_response_headers",
    "http_total",
    "id",
    "mode",
    "overwrite",
    "password_hash",
    "uid",
    "uuid",
];

pub fn translate(
    mut root: Node,
    resources: &Resources,
    warnings: &mut Warnings,
) -> Result<Node, Problem> {
    let version = root.at("ignition.version");
    refuse(
        !version.is_null(),
        version,
        "this looks like Ignition, but is not JSON; write it as JSON or as Butane",
    )?;
    let sections = [
        "ignition",
        "storage",
        "systemd",
        "networkd",
        "passwd",
        "etcd",
        "flannel",
        "docker",
        "update",
        "locksmith",
    ];
    refuse(
        !root.entries().iter().any(|(key, _)| sections.contains(&&**key)),
        &root,
        "this is neither Ignition, Butane nor a Container Linux Config; for Butane, add variant and version",
    )?;
    // A bare `etcd:` asks for the service with no options.
    for service in ["docker", "etcd", "flannel"] {
        if let Some(section) = root.find_mut(service).filter(|section| section.is_null()) {
            section.data = Data::Map(Vec::new());
        }
    }
    let mut config =
        Fitter::new(Dialect::ContainerLinux, SPEC.1, warnings).fit(root, spec2::CONFIG)?;

    config.find_mut("ignition.config.replace").into_iter().for_each(join_hash);
    for list in ["ignition.config.append", "ignition.security.tls.certificate_authorities"] {
        config.each_mut(list).iter_mut().for_each(join_hash);
    }
    for disk in config.each_mut("storage.disks") {
        disk.each_mut("partitions").iter_mut().try_for_each(partition)?;
    }
    for file in config.each_mut("storage.files") {
        contents(file, resources)?;
    }
    for (list, usual) in [("storage.files", 0o644), ("storage.directories", 0o755)] {
        for node in config.each_mut(list).iter_mut().filter(|node| !node.has("mode")) {
            node.set("mode", usual);
        }
    }
    services::expand(&mut config, warnings)?;
    drop_zeros(&mut config);

    let ignition = merge(config.take("ignition"), map! { "version": "2.2.0" });
    let config = merge(config, map! { "ignition": ignition });
    ignition::check(&config, SPEC, warnings)?;
    Ok(config)
}

fn join_hash(resource: &mut Node) {
    let hash = resource.take("verification").take("hash");
    let (function, sum) = (hash.get("function").text(), hash.get("sum").text());
    if !function.is_empty() && !sum.is_empty() {
        resource
            .set("verification.hash", Node::from(format!("{function}-{sum}")).placed(hash.line));
    }
}

fn contents(file: &mut Node, resources: &Resources) -> Result<(), Problem> {
    let mut given = file.take("contents");
    let mut contents = given.take("remote");
    let (url, inline, local) = (contents.take("url"), given.get("inline"), given.get("local"));
    let count = [&url, inline, local].iter().filter(|it| it.is_set()).count();
    refuse(
        count > 1,
        &given,
        "only one of inline, local and remote may be given; remove the rest",
    )?;
    if url.is_set() {
        contents.set("source", url);
    } else {
        let bytes = if local.is_set() { resources.read(local)? } else { inline.bytes() };
        contents.set("source", percent_url(bytes));
    }
    join_hash(&mut contents);
    file.set("contents", contents);
    Ok(())
}

fn partition(partition: &mut Node) -> Result<(), Problem> {
    for key in ["size", "start"] {
        if let Some(amount) = partition.find_mut(key) {
            let bad = || amount.problem("{} is not a size; write one such as 512MiB or 10GiB");
            amount.data = Data::Number(sectors(amount.text()).ok_or_else(bad)?);
        }
    }
    let named = partition.get("type_guid").text();
    if let Some((_, guid)) = PARTITION_TYPES.iter().find(|(name, _)| *name == named) {
        partition.set("type_guid", *guid);
    }
    Ok(())
}

/// Units are powers of two however they are spelled, and may be chained, as in `1GiB512MiB`.
fn sectors(text: &str) -> Option<i64> {
    let mut bytes = 0.0;
    for (amount, unit) in quantities(text)? {
        let prefix =
            unit.strip_suffix("iB").filter(|it| !it.is_empty()).or(unit.strip_suffix('B'))?;
        let power = ["", "K", "M", "G", "T", "P", "E"].iter().position(|it| *it == prefix)?;
        bytes += amount * 1024_f64.powi(power as i32);
    }
    (bytes < 9e18).then_some((bytes.trunc() / SECTOR).ceil() as i64)
}

fn drop_zeros(node: &mut Node) {
    match &mut node.data {
        Data::List(items) => items.iter_mut().for_each(drop_zeros),
        Data::Map(entries) => entries.retain_mut(|(key, value)| {
            drop_zeros(value);
            // An empty `create` still means "create", and must not be left out as hollow.
            if key == "create" && value.entries().is_empty() {
                value.data = Data::Present;
            }
            let scalar = matches!(value.data, Data::Flag(_) | Data::Number(_) | Data::Text(_));
            !scalar || value.is_set() || ZERO_COUNTS.contains(&&**key)
        }),
        _ => {}
    }
}
