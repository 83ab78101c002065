//! `lan print`, and the parameters that `lan set` changes (IPMI 2.0, table 23-4).

mod set;

use std::net::Ipv4Addr;

use super::{
    Context, Failure, Outcome, Words,
    report::{Sheet, set_bits},
};
use crate::bmc::{
    Cause,
    ipmi::{Ipmi, latin1},
    rmcp::Request,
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
        return set::run(cx, words).await;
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
