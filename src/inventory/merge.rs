//! Laying what an operator has given over what a machine has.

use serde_json::{Map, Value, json};

use crate::model::{BmcAddress, BmcConfig, MacAddr, Machine};

/// What a BMC is shipped with, on Supermicro boards.
const DEFAULT_USER: &str = "ADMIN";

/// The keys of its file.
pub(super) fn fields(of: &impl serde::Serialize) -> Map<String, Value> {
    match json!(of) {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

/// What `given` leaves out stays as it is.
pub(super) fn merge(given: Machine, old: Option<&Machine>) -> Result<Machine, String> {
    let Machine { name, macs, ip, ip6, network, labels, metadata, bmc, disk, trust, agents, hooks } =
        given;
    let mut all = Machine { name, ..old.cloned().unwrap_or_default() };
    if !macs.is_empty() {
        all.macs.clear();
        add_macs(&mut all, &macs);
    }
    (all.ip, all.ip6, all.network) = (ip.or(all.ip), ip6.or(all.ip6), network.or(all.network));
    (all.disk, all.trust) = (disk.or(all.disk), trust.or(all.trust));
    all.labels.extend(labels);
    all.metadata.extend(metadata);
    if !agents.is_empty() {
        let kept = all.agents.iter().filter(|old| agents.iter().all(|new| new.name != old.name));
        all.agents = Vec::from_iter(kept.chain(agents.iter()).cloned()).try_into()?;
    }
    if !hooks.is_empty() {
        all.hooks = hooks;
    }
    if let Some(bmc) = bmc {
        all.bmc = Some(merge_bmc(bmc, all.bmc)?);
    }
    Ok(all)
}

pub(super) fn add_macs(machine: &mut Machine, macs: &[MacAddr]) {
    for mac in macs {
        if !machine.macs.contains(mac) {
            machine.macs.push(*mac);
        }
    }
}

/// A bare host means IPMI, unless it is the one that the BMC has already.
fn with_scheme(given: String, old: Option<&BmcConfig>) -> String {
    if given.is_empty() || given.contains("://") {
        return given;
    }
    let is_same = |old: &&BmcConfig| {
        let has_host = BmcAddress::parse(&old.address).is_ok_and(|it| {
            it.host.eq_ignore_ascii_case(given.trim_matches(['[', ']']))
                && it.port == it.scheme.default_port()
        });
        has_host || old.address.split('/').nth(2) == Some(&given)
    };
    old.filter(is_same).map_or_else(|| format!("ipmi://{given}"), |old| old.address.clone())
}

fn merge_bmc(mut given: BmcConfig, old: Option<BmcConfig>) -> Result<BmcConfig, String> {
    given.address = with_scheme(given.address, old.as_ref());
    if old.is_none() && given.address.is_empty() {
        return Err("it has no BMC yet; give the BMC's address too".into());
    }
    let mut old =
        old.unwrap_or_else(|| BmcConfig { username: DEFAULT_USER.into(), ..Default::default() });
    if given.password.is_some() || given.password_file.is_some() {
        (old.password, old.password_file) = (None, None);
    }
    let mut all = fields(&old);
    all.extend(fields(&given).into_iter().filter(|(_, value)| value != ""));
    let all: BmcConfig = serde_json::from_value(all.into()).map_err(|error| error.to_string())?;
    if old.password.is_some() && all.destination() != old.destination() {
        return Err("its BMC's password is not sent to a new address; give the password too".into());
    }
    Ok(all)
}
