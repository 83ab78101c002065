//! The sections for Container Linux's own services, which become drop-ins and `update.conf`.

use serde_json::{Map, Value};

use super::{options, quantities};
use crate::render::{
    error::{Problem, Warnings},
    ignition::refuse,
    resources::percent_url,
    tree::{
        Data, Node, map,
        schema::{Dialect, Fitter, Type},
    },
};

const LOCKSMITH: [(&str, &str); 8] = [
    ("reboot_strategy", "REBOOT_STRATEGY"),
    ("window_start", "LOCKSMITHD_REBOOT_WINDOW_START"),
    ("window_length", "LOCKSMITHD_REBOOT_WINDOW_LENGTH"),
    ("group", "LOCKSMITHD_GROUP"),
    ("etcd_endpoints", "LOCKSMITHD_ENDPOINT"),
    ("etcd_cafile", "LOCKSMITHD_ETCD_CAFILE"),
    ("etcd_certfile", "LOCKSMITHD_ETCD_CERTFILE"),
    ("etcd_keyfile", "LOCKSMITHD_ETCD_KEYFILE"),
];

pub fn expand(config: &mut Node, warnings: &mut Warnings) -> Result<(), Problem> {
    let mut units = Vec::new();
    let mut add = |line: usize, unit: &str, dropin: &str, settings: String| {
        let dropin = map! { "name": format!("20-clct-{dropin}.conf"), "contents": format!("[Service]\n{settings}") };
        units.push(map! { "name": unit, "enable": true, "dropins": vec![dropin] }.placed(line));
    };
    let [docker, etcd, flannel] = ["docker", "etcd", "flannel"].map(|key| config.take(key));
    if !docker.is_null() {
        let flags: Vec<&str> = docker.get("flags").items().iter().map(Node::text).collect();
        add(
            docker.line,
            "docker.service",
            "docker",
            format!("Environment=\"DOCKER_OPTS={}\"", flags.join(" ")),
        );
    }
    if !etcd.is_null() {
        add(etcd.line, "etcd-member.service", "etcd-member", etcd_settings(etcd, warnings)?);
    }
    if !flannel.is_null() {
        add(flannel.line, "flanneld.service", "flannel", flannel_settings(flannel, warnings)?);
    }
    if !units.is_empty() {
        units.extend_from_slice(config.at("systemd.units").items());
        config.set("systemd.units", units);
    }

    let settings = update_settings(&config.take("update"), &config.take("locksmith"))?;
    if !settings.is_empty() {
        let source = percent_url(settings.as_bytes());
        let file = map! { "filesystem": "root", "path": "/etc/coreos/update.conf", "mode": 0o644, "contents.source": source };
        config.push("storage.files", file);
    }
    Ok(())
}

fn etcd_settings(mut section: Node, warnings: &mut Warnings) -> Result<String, Problem> {
    let version = section.take("version");
    let generation = match release(&version)?.unwrap_or((3, 0)) {
        (2, 3..) => 0,
        (3, minor) => minor.saturating_add(1),
        _ => return Err(version.problem("etcd {} is not supported; use a version from 2.3 to 3.x")),
    };
    let mut options =
        Fitter::new(Dialect::ContainerLinux, generation, warnings).fit(section, options::ETCD)?;
    // It was a number of hours until 3.3.
    if let Some(retention) =
        options.find_mut("auto_compaction_retention").filter(|_| generation < 4)
    {
        let bad =
            || retention.problem("before etcd 3.3 the retention is in whole hours; correct it");
        retention.data = Data::Number(retention.text().parse().map_err(|_| bad())?);
    }
    wrapper("etcd", &version, &options, options::ETCD)
}

fn flannel_settings(mut section: Node, warnings: &mut Warnings) -> Result<String, Problem> {
    let (version, network) = (section.take("version"), section.take("network_config"));
    let (0, minor @ 5..) = release(&version)?.unwrap_or((0, 6)) else {
        return Err(version.problem("flannel {} is not supported; use a version from 0.5 to 0.x"));
    };
    let options =
        Fitter::new(Dialect::ContainerLinux, minor, warnings).fit(section, options::FLANNEL)?;
    let mut settings = wrapper("flannel", &version, &options, options::FLANNEL)?;
    if network.is_set() && !network.is_null() {
        let is_json = serde_json::from_str::<Map<String, Value>>(network.text()).is_ok();
        refuse(!is_json, &network, "network_config is not a JSON object in a string; correct it")?;
        refuse(
            options.get("kube_subnet_mgr").is_set(),
            &network,
            "network_config excludes kube_subnet_mgr; keep one",
        )?;
        settings += "\nExecStartPre=/usr/bin/etcdctl";
        let flags = [
            ("etcd_endpoints", "endpoints"),
            ("etcd_cafile", "ca-file"),
            ("etcd_certfile", "cert-file"),
            ("etcd_keyfile", "key-file"),
        ];
        for (key, flag) in flags.iter().filter(|(key, _)| options.has(key)) {
            settings += &format!(" --{flag}={}", literal(options.get(key)));
        }
        settings += &format!(" set /coreos.com/network/config {}", literal(&network));
    }
    Ok(settings)
}

/// The major and minor number of a version, if one is given.
fn release(version: &Node) -> Result<Option<(u64, u64)>, Problem> {
    let numbers = version.text().split(['-', '+']).next().unwrap_or_default().split('.');
    match numbers.map(|part| part.parse().ok()).collect::<Option<Vec<u64>>>().as_deref() {
        _ if version.is_null() => Ok(None),
        Some(&[major, minor, _]) => Ok(Some((major, minor))),
        _ => Err(version.problem("{} is not a version; write three numbers, such as 3.2.0")),
    }
}

/// Starts a program through its wrapper script, with each option as a flag.
fn wrapper(program: &str, version: &Node, options: &Node, schema: Type) -> Result<String, Problem> {
    let upper = program.to_uppercase();
    let mut settings = String::new();
    if !version.is_null() {
        settings += &format!("Environment=\"{upper}_IMAGE_TAG=v{}\"\n", version.text());
    }
    settings += &format!("ExecStart=\nExecStart=/usr/lib/coreos/{program}-wrapper ${upper}_OPTS");
    let fields = if let Type::Map(fields) = schema { fields } else { &[] };
    for name in fields.iter().map(|field| field.name).filter(|name| options.has(name)) {
        let value = options.get(name);
        refuse(
            value.text().contains(['{', '}']),
            value,
            "fields such as {PRIVATE_IPV4} exist only on clouds; use a key of the group's metadata",
        )?;
        let flag = if name == "interface" { "iface".to_owned() } else { name.replace('_', "-") };
        settings += &format!(" \\\n  --{flag}={}", literal(value));
    }
    Ok(settings)
}

fn literal(value: &Node) -> String {
    match value.data {
        Data::Flag(flag) => flag.to_string(),
        Data::Number(number) => number.to_string(),
        _ => Value::from(value.text()).to_string(),
    }
}

fn update_settings(update: &Node, locksmith: &Node) -> Result<String, Problem> {
    check_locksmith(locksmith)?;
    let mut settings = String::new();
    if update.get("group").is_set() {
        settings += &format!("GROUP={}", update.get("group").text().to_lowercase());
    }
    if update.get("server").is_set() {
        settings += &format!("\nSERVER={}", update.get("server").text());
    }
    for (key, variable) in LOCKSMITH.iter().filter(|(key, _)| locksmith.has(key)) {
        settings += &format!("\n{variable}={}", literal(locksmith.get(key)));
    }
    Ok(settings)
}

fn check_locksmith(locksmith: &Node) -> Result<(), Problem> {
    let [strategy, start, length] =
        ["reboot_strategy", "window_start", "window_length"].map(|key| locksmith.get(key));
    let known = ["", "reboot", "etcd-lock", "off"].contains(&&*strategy.text().to_lowercase());
    refuse(!known, strategy, "the reboot strategy {} is unknown; use reboot, etcd-lock or off")?;
    refuse(
        start.is_set() != length.is_set(),
        locksmith,
        "a window needs both window_start and window_length; add the other",
    )?;
    if !start.is_set() {
        return Ok(());
    }
    let (day, time) = start.text().split_once(' ').unwrap_or(("sun", start.text()));
    let below = |digits: &str, limit: u8| digits.parse::<u8>().is_ok_and(|it| it < limit);
    let sound = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"].contains(&&*day.to_lowercase())
        && time
            .trim()
            .split_once(':')
            .is_some_and(|(h, m)| below(h, 24) && m.len() == 2 && below(m, 60));
    refuse(!sound, start, "{} is not the start of a window; write one such as \"Thu 04:00\"")?;
    let is_time = |(_, unit): &(f64, &str)| ["ns", "us", "µs", "ms", "s", "m", "h"].contains(unit);
    let sound = quantities(length.text()).is_some_and(|parts| parts.iter().all(is_time));
    refuse(!sound, length, "{} is not a length of time; write one such as 1h30m")
}
