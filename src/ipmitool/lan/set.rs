//! `lan set`.

use std::{fmt::Display, net::Ipv4Addr};

use serde_json::json;

use super::labels::{self, AUTH_TYPES, LETTERS, LEVELS};
use crate::{
    bmc::{
        Cause,
        ipmi::{
            Privilege,
            lan_settings::{AddressSource, Applied, AuthTypes, Community, LanChange},
            passwords::{Password, PasswordSize},
        },
    },
    ipmitool::{
        Context, Failure, Outcome, Report, Words, note,
        words::{pick, position},
    },
    model::MacAddr,
};

fn parse_change(setting: &str, words: &mut Words<'_>) -> Result<LanChange, Failure> {
    let ip = |words: &mut Words| -> Result<Ipv4Addr, Failure> {
        let text = words.text("an IPv4 address")?;
        Ok(text.parse().map_err(|_| format!("{text:?} is not an IPv4 address"))?)
    };
    let mac = |words: &mut Words| -> Result<MacAddr, Failure> {
        let text = words.text("a MAC address")?;
        Ok(text.parse().map_err(|_| format!("{text:?} is not a MAC address"))?)
    };
    Ok(match setting {
        "ipsrc" => {
            let source = words.choice(&["none", "static", "dhcp", "bios"])?;
            LanChange::Source(AddressSource::ALL[usize::from(source)])
        }
        "ipaddr" => LanChange::Address(ip(words)?),
        "netmask" => LanChange::Netmask(ip(words)?),
        "macaddr" => LanChange::Mac(mac(words)?),
        "defgw" | "bakgw" => match (setting, words.keyword(&["ipaddr", "macaddr"])?) {
            ("defgw", "ipaddr") => LanChange::Gateway(ip(words)?),
            ("defgw", _) => LanChange::GatewayMac(mac(words)?),
            (_, "ipaddr") => LanChange::BackupGateway(ip(words)?),
            _ => LanChange::BackupGatewayMac(mac(words)?),
        },
        "snmp" => {
            let name = Community::new(words.text("a community string")?);
            LanChange::Community(name.ok_or("a community string holds at most 18 bytes")?)
        }
        "vlan" => match words.keyword(&["id", "priority"])? {
            "priority" => LanChange::VlanPriority(words.within("a priority", 0, 7)?),
            _ if words.peek() == Some("off") => {
                words.keyword(&["off"]).map(|_| LanChange::Vlan(None))?
            }
            _ => match words.number("a VLAN id")? {
                id @ 1..=4094 => LanChange::Vlan(Some(id)),
                _ => return Err("a VLAN id must be from 1 to 4094, or off".into()),
            },
        },
        "arp" => match words.keyword(&["generate", "respond", "interval"])? {
            "generate" => LanChange::GratuitousArp(is_on(words)?),
            "respond" => LanChange::ArpResponses(is_on(words)?),
            _ => LanChange::ArpIntervalSeconds(words.within("an interval in seconds", 1, 127)?),
        },
        "auth" => {
            let levels = mask(words.text("privilege levels")?, &LEVELS, "the privilege level")?;
            let types =
                mask(words.text("authentication types")?, &AUTH_TYPES, "the authentication type")?;
            let for_level = |level| (levels >> level & 1 == 1).then_some(AuthTypes(types));
            LanChange::AuthEnabled(std::array::from_fn(for_level))
        }
        _ => {
            let letters = words.text("15 letters, one for each cipher suite")?;
            let limit = |letter| LETTERS.find(letter).map(|level| Privilege(level as u8));
            let limits: Option<Vec<_>> = letters.chars().map(limit).collect();
            let limits = limits.and_then(|limits| limits.try_into().ok());
            LanChange::SuiteLimits(limits.ok_or("cipher_privs needs 15 of the letters XcuoaO")?)
        }
    })
}

fn is_on(words: &mut Words<'_>) -> Result<bool, Failure> {
    Ok(words.keyword(&["off", "on"])? == "on")
}

/// A bit for each of `names` that is in a list with commas.
fn mask(list: &str, names: &[&'static str], what: &str) -> Result<u8, String> {
    let known: Vec<_> = names.iter().copied().filter(|name| !name.is_empty()).collect();
    list.split(',')
        .try_fold(0, |bits, word| Ok(bits | 1 << position(pick(word, &known, what)?, names)))
}

/// The parameter's label, and what ipmitool prints once it is set.
fn describe(change: &LanChange) -> (&'static str, String) {
    let echo = |label, value: &dyn Display| (label, format!("Setting LAN {label} to {value}\n"));
    let arp = |on: bool, what: &str| {
        let verb = if on { "Enabling" } else { "Disabling" };
        (labels::ARP, format!("{verb} BMC-generated {what}\n"))
    };
    match change {
        LanChange::Address(address) => echo(labels::ADDRESS, address),
        LanChange::Netmask(mask) => echo(labels::NETMASK, mask),
        LanChange::Mac(mac) => echo(labels::MAC, mac),
        LanChange::Gateway(address) => echo(labels::GATEWAY, address),
        LanChange::GatewayMac(mac) => echo(labels::GATEWAY_MAC, mac),
        LanChange::BackupGateway(address) => echo(labels::BACKUP_GATEWAY, address),
        LanChange::BackupGatewayMac(mac) => echo(labels::BACKUP_GATEWAY_MAC, mac),
        LanChange::Community(name) => echo(labels::COMMUNITY, &name.text()),
        LanChange::GratuitousArp(on) => arp(*on, "Gratuitous ARPs"),
        LanChange::ArpResponses(on) => arp(*on, "ARP responses"),
        LanChange::ArpIntervalSeconds(seconds) => (
            labels::ARP_INTERVAL,
            format!("BMC-generated Gratuitous ARP interval:  {seconds}.0 seconds\n"),
        ),
        LanChange::Source(_) => (labels::SOURCE, String::new()),
        LanChange::Vlan(_) => (labels::VLAN, String::new()),
        LanChange::VlanPriority(_) => (labels::VLAN_PRIORITY, String::new()),
        LanChange::AuthEnabled(_) => (labels::AUTH_ENABLED, String::new()),
        LanChange::SuiteLimits(_) => (labels::SUITE_LIMITS, String::new()),
    }
}

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let channel = words.channel()?;
    let setting = words.keyword(&[
        "ipsrc",
        "ipaddr",
        "netmask",
        "macaddr",
        "defgw",
        "bakgw",
        "snmp",
        "vlan",
        "arp",
        "auth",
        "cipher_privs",
        "access",
        "user",
        "password",
    ])?;
    match setting {
        "access" => return set_access(cx, channel, words).await,
        "user" | "password" => return set_default_user(cx, channel, setting, words).await,
        _ => {}
    }
    let change = parse_change(setting, &mut words)?;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    ipmi.lan_channel(Some(channel)).await?;
    let (label, text) = describe(&change);
    let text = match ipmi.change_lan(channel, &change).await? {
        Applied::Confirmed => text,
        Applied::Needless => format!("VLAN is already disabled for channel {channel}\n"),
        Applied::Unanswered => {
            note("the BMC may have taken the change and moved; look for it at its new address");
            return Err(Cause::NoAnswer.into());
        }
    };
    Ok(Report::new(text, json!({"channel": channel, "set": label})))
}

async fn set_default_user(
    cx: &mut Context,
    channel: u8,
    setting: &str,
    mut words: Words<'_>,
) -> Outcome {
    // ipmitool clears the password if none is given, which an unset shell variable would do.
    let password = (setting == "password").then(|| words.text("a password")).transpose()?;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    ipmi.lan_channel(Some(channel)).await?;
    let Some(password) = password else {
        // The nameless user 1 becomes an administrator.
        ipmi.set_privilege(channel, 1, Privilege::ADMINISTRATOR).await?;
        let text = format!("Set User Access for channel {channel} was successful.");
        let json = json!({"id": 1, "privilege": Privilege::ADMINISTRATOR.to_string()});
        return Ok(Report::new(text, json));
    };
    ipmi.set_password(1, &Password::new(password.into(), PasswordSize::Short)?).await?;
    Ok(Report::new("Password set for user 1\n", json!({"id": 1, "password_size": 16})))
}

async fn set_access(cx: &mut Context, channel: u8, mut words: Words<'_>) -> Outcome {
    let on = is_on(&mut words)?;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    ipmi.lan_channel(Some(channel)).await?;
    ipmi.set_channel_enabled(channel, on).await?;
    Ok(Report::new(
        format!("Set Channel Access for channel {channel} was successful.\n"),
        json!({"channel": channel, "access": on}),
    ))
}
