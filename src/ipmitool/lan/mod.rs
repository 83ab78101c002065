//! `lan print` and `lan stats`.

pub mod labels;
mod set;

use std::fmt::Display;

use self::labels::{AUTH_TYPES, LETTERS, LEVELS};
use super::{
    Context, Outcome, Report, Words,
    report::{Sheet, set_bits},
};
use crate::bmc::ipmi::lan_settings::{Arp, AuthTypes, IpHeader, LanSettings};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb = match words.keyword(&["print", "set", "stats"])? {
        "set" => return set::run(cx, words).await,
        "stats" => words.keyword(&["get", "clear"])?,
        verb => verb,
    };
    let named = words.peek().map(|_| words.channel()).transpose()?;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let channel = ipmi.lan_channel(named).await?;
    match verb {
        "get" => return Ok(statistics(ipmi.lan_statistics(channel, false).await?)),
        "clear" => {
            let counts = ipmi.lan_statistics(channel, true).await?;
            return Ok(Report { text: String::new(), ..statistics(counts) });
        }
        _ => {}
    }
    let (lan, mut sheet) = (ipmi.lan_settings(channel).await?, Sheet::new(24));
    let states = ["Set Complete", "Set In Progress", "Commit Write", "Reserved"];
    add_text(&mut sheet, "Set in Progress", lan.progress.map(|state| states[state as usize]));
    authentication(&mut sheet, &lan);
    network(&mut sheet, &lan);
    security(&mut sheet, &lan);
    Ok(sheet.finish())
}

fn statistics(counts: [u16; 9]) -> Report {
    let labels = "IP Rx Packet|IP Rx Header Errors|IP Rx Address Errors|IP Rx Fragmented|\
        IP Tx Packet|UDP Rx Packet|RMCP Rx Valid|UDP Proxy Packet Received|UDP Proxy Packet Dropped";
    let mut sheet = Sheet::new(26);
    labels.split('|').zip(counts).for_each(|(label, count)| sheet.add(label, count));
    sheet.finish()
}

fn add_text(sheet: &mut Sheet, label: &str, value: Option<impl Display>) {
    if let Some(value) = value {
        sheet.add(label, value.to_string());
    }
}

fn authentication(sheet: &mut Sheet, lan: &LanSettings) {
    let names = |types: AuthTypes| set_bits(types.0, &AUTH_TYPES);
    let spaced = |types| names(types).iter().map(|name| format!("{name} ")).collect::<String>();
    if let Some(types) = lan.auth_supported {
        sheet.add_as("Auth Type Support", &spaced(types), names(types));
    }
    for (level, types) in LEVELS.into_iter().zip(lan.auth_enabled.iter().flatten()) {
        let label = if level == LEVELS[0] { labels::AUTH_ENABLED } else { "" };
        sheet.row(label, &format!("{level:8} : {}", spaced(*types)));
        sheet.key(&format!("{} {level}", labels::AUTH_ENABLED), names(*types));
    }
}

fn network(sheet: &mut Sheet, lan: &LanSettings) {
    let sources =
        ["Unspecified", "Static Address", "DHCP Address", "BIOS Assigned Address", "Other"];
    add_text(sheet, labels::SOURCE, lan.source.map(|source| sources[source as usize]));
    add_text(sheet, labels::ADDRESS, lan.address);
    add_text(sheet, labels::NETMASK, lan.netmask);
    add_text(sheet, labels::MAC, lan.mac);
    add_text(sheet, labels::COMMUNITY, lan.community.as_ref());
    if let Some(IpHeader { time_to_live: ttl, flags, precedence, type_of_service: tos }) =
        lan.ip_header
    {
        let text = format!(
            "TTL={ttl:#04x} Flags={flags:#04x} Precedence={precedence:#04x} TOS={tos:#04x}"
        );
        sheet.add("IP Header", text);
    }
    if let Some(Arp { responds, gratuitous }) = lan.arp {
        let [responds, gratuitous] =
            [responds, gratuitous].map(|on| if on { "Enabled" } else { "Disabled" });
        sheet.add(labels::ARP, format!("ARP Responses {responds}, Gratuitous ARP {gratuitous}"));
    }
    let interval = lan.arp_interval_seconds.map(|seconds| format!("{seconds}.0 seconds"));
    add_text(sheet, labels::ARP_INTERVAL, interval);
    add_text(sheet, labels::GATEWAY, lan.gateway);
    add_text(sheet, labels::GATEWAY_MAC, lan.gateway_mac);
    add_text(sheet, labels::BACKUP_GATEWAY, lan.backup_gateway);
    add_text(sheet, labels::BACKUP_GATEWAY_MAC, lan.backup_gateway_mac);
    match lan.vlan {
        Some(Some(id)) => sheet.add(labels::VLAN, id),
        Some(None) => sheet.add_as(labels::VLAN, "Disabled", ()),
        None => {}
    }
    if let Some(priority) = lan.vlan_priority {
        sheet.add(labels::VLAN_PRIORITY, priority);
    }
}

fn security(sheet: &mut Sheet, lan: &LanSettings) {
    if let Some(suites) = lan.cipher_suites.as_deref() {
        let text = suites.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
        sheet.add_as("RMCP+ Cipher Suites", &text, suites);
    }
    if let Some(limits) = lan.suite_limits {
        let letters = limits.map(|limit| LETTERS.chars().nth(limit.0.into()).unwrap_or('X'));
        sheet.add(labels::SUITE_LIMITS, String::from_iter(letters));
        for key in
            ["X=Cipher Suite Unused", "c=CALLBACK", "u=USER", "o=OPERATOR", "a=ADMIN", "O=OEM"]
        {
            sheet.row("", &format!("    {key}"));
        }
    } else {
        sheet.add_as(labels::SUITE_LIMITS, "Not Available", ());
    }
    let label = "Bad Password Threshold";
    let Some(lockout) = &lan.lockout else { return sheet.add_as(label, "Not Available", ()) };
    sheet.add(label, lockout.attempts);
    sheet.flag("Invalid password disable", lockout.logs_event, ["yes", "no"]);
    sheet.add("Attempt Count Reset Int.", lockout.reset_seconds);
    sheet.add("User Lockout Interval", lockout.lockout_seconds);
}
