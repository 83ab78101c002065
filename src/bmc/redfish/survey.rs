//! What a machine is, as far as Redfish tells.

use serde_json::Value;

use super::{client::Client, json::list};
use crate::{
    bmc::{Cause, Survey, findings::filled},
    model::MacAddr,
};

fn mac(text: &Value) -> Option<MacAddr> {
    text.as_str()?.trim().parse().ok().filter(|mac: &MacAddr| mac.is_a_card())
}

/// A card boots with its present address, which may be a virtual one.
fn mac_of(card: &Value) -> Option<MacAddr> {
    mac(&card["MACAddress"]).or_else(|| mac(&card["PermanentMACAddress"]))
}

/// The host's USB link to its BMC boots nothing, and has one MAC on many boards.
fn leads_to_the_bmc(card: &Value) -> bool {
    let names = ["Id", "Name"].map(|key| card[key].as_str().unwrap_or_default().to_lowercase());
    card["Links"]["HostInterface"].is_object()
        || names.iter().any(|name| name.contains("tomanager") || name.contains("usb"))
}

/// `host` is where the BMC was reached.
pub async fn survey(client: &Client, system: &Value, host: &str) -> Result<Survey, Cause> {
    let text = |key: &str| filled(system[key].as_str()?);
    let mut survey = Survey {
        vendor: text("Manufacturer"),
        model: text("Model"),
        serials: Vec::from_iter(text("SerialNumber")),
        ..Survey::default()
    };
    // That is where Dell has the service tag, which is on its labels and its delivery sheets.
    if survey.vendor.as_ref().is_some_and(|vendor| vendor.starts_with("Dell")) {
        survey.serials.splice(..0, text("SKU"));
    }
    let manager = client.follow(&system["Links"]["ManagedBy"][0]).await?;
    let own = client.members(&manager["EthernetInterfaces"]).await?;
    let is_reached = |card: &&Value| {
        let addresses = list(&card["IPv4Addresses"]).iter().chain(list(&card["IPv6Addresses"]));
        addresses.into_iter().any(|address| address["Address"] == host)
    };
    survey.bmc_mac =
        own.iter().find(is_reached).or(own.first().filter(|_| own.len() == 1)).and_then(mac_of);

    let cards = client.members(&system["EthernetInterfaces"]).await?;
    survey.add_macs(cards.iter().filter(|card| !leads_to_the_bmc(card)).filter_map(mac_of));
    if !survey.macs.is_empty() {
        return Ok(survey);
    }
    // Lenovo may list them only here.
    let chassis = client.follow(&system["Links"]["Chassis"][0]).await?;
    for adapter in client.members(&chassis["NetworkAdapters"]).await? {
        for kind in ["NetworkDeviceFunctions", "Ports", "NetworkPorts"] {
            for port in client.members(&adapter[kind]).await? {
                let listed = list(&port["Ethernet"]["AssociatedMACAddresses"]).iter();
                let listed = listed.chain(list(&port["AssociatedNetworkAddresses"]));
                survey.add_macs(listed.take(16).filter_map(mac).chain(mac_of(&port["Ethernet"])));
            }
        }
    }
    Ok(survey)
}
