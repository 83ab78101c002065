//! `lan print` and `lan set` (IPMI 2.0, table 23-4).

use std::net::Ipv4Addr;

use serde_json::json;

use super::{
    Context, Failure, Outcome, Report, Words, note,
    report::{Sheet, set_bits},
    user,
    words::pick,
};
use crate::{
    bmc::{
        Cause,
        ipmi::{Ipmi, fru::latin1},
        rmcp::Request,
    },
    model::MacAddr,
};

const AUTH_TYPES: [&str; 6] = ["NONE", "MD2", "MD5", "", "PASSWORD", "OEM"];
const LEVELS: [&str; 5] = ["Callback", "User", "Operator", "Admin", "OEM"];
/// A cipher suite's highest privilege, by level.
const LETTERS: &str = "XcuoaO";

/// The parameters in the order that they are printed.
const PARAMETERS: [(u8, &str); 20] = [
    (0, "Set in Progress"),
    (1, "Auth Type Support"),
    (2, "Auth Type Enable"),
    (4, "IP Address Source"),
    (3, "IP Address"),
    (6, "Subnet Mask"),
    (5, "MAC Address"),
    (16, "SNMP Community String"),
    (7, "IP Header"),
    (10, "BMC ARP Control"),
    (11, "Gratituous ARP Intrvl"),
    (12, "Default Gateway IP"),
    (13, "Default Gateway MAC"),
    (14, "Backup Gateway IP"),
    (15, "Backup Gateway MAC"),
    (20, "802.1q VLAN ID"),
    (21, "802.1q VLAN Priority"),
    (23, "RMCP+ Cipher Suites"),
    (24, "Cipher Suite Priv Max"),
    (26, "Bad Password Threshold"),
];

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    if words.keyword(&["print", "set"])? == "set" {
        return set(cx, words).await;
    }
    let named = words.peek().map(|_| words.channel()).transpose()?;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let channel = find_channel(ipmi, named).await?;
    let mut sheet = Sheet::new(24);
    for (number, label) in PARAMETERS {
        let mut data = get(ipmi, channel, number).await?.unwrap_or_default();
        if number == 23 {
            let count = get(ipmi, channel, 22).await?.and_then(|it| it.first().copied());
            data.truncate(count.map_or(0, |count| usize::from(count.min(16)) + 1));
        }
        describe(&mut sheet, number, label, &data);
    }
    Ok(sheet.finish())
}

async fn find_channel(ipmi: &mut Ipmi, named: Option<u8>) -> Result<u8, Failure> {
    for channel in named.map_or(1..=11, |channel| channel..=channel) {
        let info = ipmi.call_optional(Request::app("Get Channel Info", 0x42, &[channel])).await?;
        if matches!(info.as_deref(), Some([_, 4 | 6, ..])) {
            return Ok(channel);
        }
    }
    let which = named.map_or("it has no LAN channel".into(), |it| {
        format!("channel {it} is not a LAN channel; try 1")
    });
    Err(Cause::Other(which).into())
}

/// `None` if the BMC lacks the parameter.
async fn get(ipmi: &mut Ipmi, channel: u8, number: u8) -> Result<Option<Vec<u8>>, Cause> {
    match ipmi
        .call(Request::new(
            "Get LAN Configuration Parameters",
            0x0c,
            0x02,
            &[channel, number, 0, 0],
        ))
        .await
    {
        Err(Cause::Refused { code: 0x80 | 0xc9 | 0xcc, .. }) => Ok(None),
        outcome => Ok(outcome?.get(1..).map(<[u8]>::to_vec)),
    }
}

fn describe(sheet: &mut Sheet, number: u8, label: &str, data: &[u8]) {
    let spaced = |bits| {
        set_bits(bits, &AUTH_TYPES).iter().map(|name| format!("{name} ")).collect::<String>()
    };
    let enabled = |bit: u8| if bit != 0 { "Enabled" } else { "Disabled" };
    match (number, data) {
        (0, [state, ..]) => sheet.add(
            label,
            ["Set Complete", "Set In Progress", "Commit Write", "Reserved"][usize::from(state & 3)],
        ),
        (1, [types, ..]) => sheet.add_as(label, &spaced(*types), set_bits(*types, &AUTH_TYPES)),
        (2, [_, ..]) => {
            for (level, types) in LEVELS.into_iter().zip(data) {
                sheet.row(
                    if level == LEVELS[0] { label } else { "" },
                    &format!("{level:8} : {}", spaced(*types)),
                );
                sheet.key(&format!("{label} {level}"), set_bits(*types, &AUTH_TYPES));
            }
        }
        (4, [source, ..]) => {
            let sources =
                ["Unspecified", "Static Address", "DHCP Address", "BIOS Assigned Address"];
            sheet.add(label, *sources.get(usize::from(source & 0x0f)).unwrap_or(&"Other"));
        }
        (7, [ttl, flags, service, ..]) => sheet.add(
            label,
            format!(
                "TTL={ttl:#04x} Flags={:#04x} Precedence={:#04x} TOS={:#04x}",
                flags & 0xe0,
                service & 0xe0,
                service & 0x1e
            ),
        ),
        (10, [arp, ..]) => sheet.add(
            label,
            format!("ARP Responses {}, Gratuitous ARP {}", enabled(arp & 2), enabled(arp & 1)),
        ),
        (11, [halves, ..]) => sheet.add(label, format!("{}.0 seconds", halves.div_ceil(2))),
        (20, [low, high, ..]) if high & 0x80 != 0 => {
            sheet.add(label, u16::from_le_bytes([*low, high & 0x0f]))
        }
        (20, [_, _, ..]) => sheet.add_as(label, "Disabled", ()),
        (21, [priority, ..]) => sheet.add(label, priority & 7),
        (23, [_, suites @ ..]) => sheet.add_as(
            label,
            &suites.iter().map(u8::to_string).collect::<Vec<_>>().join(","),
            suites,
        ),
        (24, [_, levels @ ..]) if levels.len() == 8 => {
            let levels = levels.iter().flat_map(|pair| [pair & 0x0f, pair >> 4]).take(15);
            sheet.add(
                label,
                levels.map(|it| LETTERS.chars().nth(it.into()).unwrap_or('X')).collect::<String>(),
            );
            for key in
                ["X=Cipher Suite Unused", "c=CALLBACK", "u=USER", "o=OPERATOR", "a=ADMIN", "O=OEM"]
            {
                sheet.row("", &format!("    {key}"));
            }
        }
        (26, &[flags, threshold, a, b, c, d]) => {
            sheet.add(label, threshold);
            sheet.flag("Invalid password disable", flags & 1 != 0, ["yes", "no"]);
            sheet.add("Attempt Count Reset Int.", u32::from_le_bytes([a, b, 0, 0]) * 10);
            sheet.add("User Lockout Interval", u32::from_le_bytes([c, d, 0, 0]) * 10);
        }
        (24 | 26, _) => sheet.add_as(label, "Not Available", ()),
        _ => plain(number, data).into_iter().for_each(|text| sheet.add(label, text)),
    }
}

/// The addresses and the community string, which `lan set` echoes too.
fn plain(number: u8, data: &[u8]) -> Option<String> {
    match number {
        3 | 6 | 12 | 14 => Some(Ipv4Addr::from(*data.first_chunk::<4>()?).to_string()),
        5 | 13 | 15 => Some(data.first_chunk::<6>()?.map(|byte| format!("{byte:02x}")).join(":")),
        16 if !data.is_empty() => Some(latin1(data)),
        _ => None,
    }
}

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
                    Ok(bits | 1 << names.iter().take_while(|it| **it != name).count())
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

async fn set(cx: &mut Context, mut words: Words<'_>) -> Outcome {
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
    user::change_password(cx, 1, password, 16).await?;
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
