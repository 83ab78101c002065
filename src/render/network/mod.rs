//! A machine's `network`, as each system that we install reads it.

mod ini;
mod keyfile;
mod networkd;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use serde_json::{Value, json};

use super::ignition_edit::{at, list, open};
use crate::model::network::Interfaces;

/// cloud-init's network-config. Its renderers, but for netplan's, take a card's key for its name, so
/// each card that another device refers to is given that name.
pub fn cloud_config(network: &Interfaces) -> Value {
    let mut network = network.explicit();
    let cards = network.ethernets.clone();
    let rename = |key: &mut String| {
        *key = cards.get(key).and_then(|card| card.set_name.clone()).unwrap_or(key.clone());
    };
    let mut named = Vec::new();
    for device in network.bonds.values_mut().chain(network.vlans.values_mut()) {
        let primary = device.parameters.iter_mut().flat_map(|parameters| &mut parameters.primary);
        for key in device.interfaces.iter_mut().chain(&mut device.link).chain(primary) {
            rename(key);
            named.push(key.clone());
        }
    }
    network.ethernets.clear();
    for (mut key, mut card) in cards.clone() {
        rename(&mut key);
        card.set_name = card.set_name.or(named.contains(&key).then(|| key.clone()));
        network.ethernets.insert(key, card);
    }
    json!(network)
}

/// Flatcar reads the files for systemd-networkd, and Fedora CoreOS those for NetworkManager. A file
/// that the config writes itself stays as it is. The error says why this config cannot take them.
pub fn add_to_ignition(network: &Interfaces, body: &[u8]) -> Result<Bytes, String> {
    let (network, mut config) = (network.explicit(), open(body)?);
    let is_spec_2 =
        at(&config, "ignition.version").as_str().is_some_and(|text| text.starts_with("2."));
    let files = list(&mut config, "storage", "files")?;
    for (path, mode, text) in networkd::files(&network).into_iter().chain(keyfile::files(&network))
    {
        if files.iter().all(|file| *at(file, "path") != path) {
            let contents = json!({"source": format!("data:;base64,{}", BASE64.encode(text))});
            let mut file = json!({"path": path, "mode": mode, "contents": contents});
            match is_spec_2 {
                true => file["filesystem"] = "root".into(),
                false => file["overwrite"] = true.into(),
            }
            files.push(file);
        }
    }
    Ok(config.to_string().into())
}

/// A shell script that hands the network to systemd-networkd, under the root directory that is its
/// argument. With no network, it does nothing.
pub fn script(network: Option<&Interfaces>) -> String {
    let Some(network) = network.map(Interfaces::explicit) else { return "#!/bin/sh\n".into() };
    // The checks on a machine leave no name or domain that a shell would act on.
    let write = |path: &str, text: &str| format!("cat >\"$root{path}\" <<'END'\n{text}END\n");
    let files = networkd::files(&network).into_iter().map(|(path, _, text)| write(&path, &text));
    let servers = || network.devices().flat_map(|(.., device)| &device.nameservers);
    let search = Vec::from_iter(servers().flat_map(|servers| servers.search.clone())).join(" ");
    let addresses = servers().flat_map(|servers| &servers.addresses);
    let resolver =
        match String::from_iter(addresses.map(|address| format!("nameserver {address}\n"))) {
            lines if lines.is_empty() => ":\n".into(),
            lines if search.is_empty() => write("/etc/resolv.conf", &lines),
            lines => write("/etc/resolv.conf", &format!("{lines}search {search}\n")),
        };
    include_str!("install.sh")
        .replace("# @FILES@\n", &String::from_iter(files))
        .replace("    : @RESOLVER@\n", &resolver)
}
