//! `lan set`.

use std::net::Ipv4Addr;

use serde_json::json;

use super::{AUTH_TYPES, LETTERS, LEVELS, PARAMETERS, find_channel, get, plain};
use crate::{
    bmc::{Cause, rmcp::Request},
    ipmitool::{
        Context, Failure, Outcome, Report, Words, note, user,
        words::{pick, position},
    },
    model::MacAddr,
};

/// New bits for a parameter, and the old bits to keep beside them.
struct Change {
    number: u8,
    data: Vec<u8>,
    keep: Vec<u8>,
}

fn parse_change(setting: &str, words: &mut Words<'_>) -> Result<Change, Failure> {
    let ip = |words: &mut Words| -> Result<Vec<u8>, Failure> {
        let text = words.text("an IPv4 address")?;
        Ok(text
            .parse::<Ipv4Addr>()
            .map_err(|_| format!("{text:?} is not an IPv4 address"))?
            .octets()
            .into())
    };
    let mac = |words: &mut Words| -> Result<Vec<u8>, Failure> {
        let text = words.text("a MAC address")?;
        Ok(text.parse::<MacAddr>().map_err(|_| format!("{text:?} is not a MAC address"))?.0.into())
    };
    let mut keep = Vec::new();
    let (number, data) = match setting {
        "ipsrc" => (4, vec![words.choice(&["none", "static", "dhcp", "bios"])?]),
        "ipaddr" => (3, ip(words)?),
        "netmask" => (6, ip(words)?),
        "macaddr" => (5, mac(words)?),
        "defgw" | "bakgw" => {
            let first = if setting == "defgw" { 12 } else { 14 };
            if words.choice(&["ipaddr", "macaddr"])? == 0 {
                (first, ip(words)?)
            } else {
                (first + 1, mac(words)?)
            }
        }
        "snmp" => {
            let mut name = words.text("a community string")?.as_bytes().to_vec();
            if name.len() > 18 {
                return Err("a community string holds at most 18 bytes".into());
            }
            name.resize(18, 0);
            (16, name)
        }
        "vlan" => match words.keyword(&["id", "priority"])? {
            "priority" => (21, vec![words.within("a priority", 0, 7)?]),
            _ if words.peek() == Some("off") => (20, vec![words.choice(&["off"])?, 0]),
            _ => match words.number::<u16>("a VLAN id")? {
                id @ 1..=4094 => (20, (id | 0x8000).to_le_bytes().into()),
                _ => return Err("a VLAN id must be from 1 to 4094, or off".into()),
            },
        },
        "arp" => match words.choice(&["generate", "respond", "interval"])? {
            2 => (11, vec![words.within("an interval in seconds", 1, 127)? * 2 - 1]),
            bit => {
                keep = vec![!(1 << bit)];
                (10, vec![words.choice(&["off", "on"])? << bit])
            }
        },
        "auth" => {
            let mask = |list: &str, names: &[&'static str], what| -> Result<u8, String> {
                let known: Vec<_> = names.iter().copied().filter(|name| !name.is_empty()).collect();
                list.split(',').try_fold(0, |bits, word| {
                    let name = pick(word, &known, what)?;
                    Ok(bits | 1 << position(name, names))
                })
            };
            let levels = mask(words.text("privilege levels")?, &LEVELS, "the privilege level")?;
            let types =
                mask(words.text("authentication types")?, &AUTH_TYPES, "the authentication type")?;
            keep = (0..5).map(|level| if levels >> level & 1 == 1 { 0 } else { 0xff }).collect();
            (2, keep.iter().map(|kept| types & !kept).collect())
        }
        _ => {
            let letters = words.text("15 letters, one for each cipher suite")?;
            let levels: Option<Vec<_>> = letters.chars().map(|it| LETTERS.find(it)).collect();
            let levels = levels
                .filter(|it| it.len() == 15)
                .ok_or("cipher_privs needs 15 of the letters XcuoaO")?;
            let pairs = levels
                .chunks(2)
                .map(|pair| pair.iter().rfold(0, |byte, level| byte << 4 | *level as u8));
            (24, [0].into_iter().chain(pairs).collect())
        }
    };
    Ok(Change { number, data, keep })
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
    let Change { number, mut data, keep } = parse_change(setting, &mut words)?;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    find_channel(ipmi, Some(channel)).await?;
    if !keep.is_empty() {
        let old = get(ipmi, channel, number).await?.unwrap_or_default();
        data.iter_mut()
            .zip(old.iter().zip(&keep))
            .for_each(|(new, (old, keep))| *new |= old & keep);
    }
    let request = [&[channel, number], &data[..]].concat();
    match ipmi.call(Request::new("Set LAN Configuration Parameters", 0x0c, 0x01, &request)).await {
        Err(Cause::NoAnswer) => {
            note("the BMC may have taken the change and moved; look for it at its new address");
            return Err(Cause::NoAnswer.into());
        }
        outcome => drop(outcome?),
    }
    let label = PARAMETERS.iter().find(|it| it.0 == number).map_or("", |it| it.1);
    let text = match (plain(number, &data), &keep[..]) {
        (Some(value), _) => format!("Setting LAN {label} to {value}\n"),
        (_, [others]) => {
            let verb = if data[0] & !others != 0 { "Enabling" } else { "Disabling" };
            let what = if others & 1 == 0 { "Gratuitous ARPs" } else { "ARP responses" };
            format!("{verb} BMC-generated {what}\n")
        }
        _ if number == 11 => {
            format!("BMC-generated Gratuitous ARP interval:  {}.0 seconds\n", data[0].div_ceil(2))
        }
        _ => String::new(),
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
    find_channel(cx.ipmi().await?, Some(channel)).await?;
    let Some(password) = password else { return user::allow_default(cx, channel).await };
    user::password::change(cx, 1, password, 16).await?;
    Ok(Report::new("Password set for user 1\n", json!({"id": 1, "password_size": 16})))
}

async fn set_access(cx: &mut Context, channel: u8, mut words: Words<'_>) -> Outcome {
    let on = words.choice(&["off", "on"])? == 1;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    find_channel(ipmi, Some(channel)).await?;
    // The stored setting goes first, because turning off the live one may end this login.
    for which in [0x40, 0x80] {
        let [access] =
            ipmi.fetch(Request::app("Get Channel Access", 0x41, &[channel, which])).await?;
        let access = which | access & 0x38 | if on { 2 } else { 0 };
        ipmi.call(Request::app("Set Channel Access", 0x40, &[channel, access, 0])).await?;
    }
    Ok(Report::new(
        format!("Set Channel Access for channel {channel} was successful.\n"),
        json!({"channel": channel, "access": on}),
    ))
}
