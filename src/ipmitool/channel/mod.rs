//! `channel`.

mod access;

use serde_json::json;

use super::{
    Context, Outcome, Report, Words,
    lan::labels::AUTH_TYPES,
    names::{nth, or_unknown},
    report::{ENABLED, Sheet, YES, set_bits},
    words::privilege,
};

const MEDIA: &str = "reserved|IPMB (I2C)|ICMB v1.0|ICMB v0.9|802.3 LAN|Serial/Modem|Other LAN|\
    PCI SMBus|SMBus v1.0/v1.1|SMBus v2.0|USB 1.x|USB 2.x|System Interface";
const PROTOCOLS: &str = "reserved|IPMB-1.0|ICMB-1.0|reserved|IPMI-SMBus|KCS|SMIC|BT-10|BT-15|TMode|\
    ||||||||||||||||||OEM 1|OEM 2|OEM 3|OEM 4";
const ALGORITHMS: [&str; 3] = [
    "none|hmac_sha1|hmac_md5|hmac_sha256",
    "none|hmac_sha1_96|hmac_md5_128|md5_128|sha256_128",
    "none|aes_cbc_128|xrc4_128|xrc4_40",
];

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword(&["info", "authcap", "getciphers", "setaccess", "getaccess"])? {
        "info" => info(cx, words.last_channel()?).await,
        "authcap" => capabilities(cx, words).await,
        "getciphers" => ciphers(cx, words).await,
        verb => access::run(cx, verb, words).await,
    }
}

async fn info(cx: &mut Context, channel: u8) -> Outcome {
    let ipmi = cx.ipmi().await?;
    let (info, mut sheet) = (ipmi.channel_info(channel).await?, Sheet::new(24));
    sheet.line(&format!("Channel {:#x} info:", info.number));
    sheet.key("channel", info.number);
    sheet.add("  Channel Medium Type", or_unknown(nth(MEDIA, info.medium), info.medium));
    sheet.add("  Channel Protocol Type", or_unknown(nth(PROTOCOLS, info.protocol), info.protocol));
    let support = ["session-less", "single-session", "multi-session", "session-based"];
    sheet.add("  Session Support", support[usize::from(info.session_support)]);
    sheet.add("  Active Session Count", info.active_sessions);
    sheet.add("  Protocol Vendor ID", info.protocol_vendor);
    if !info.is_lan() {
        return Ok(sheet.finish());
    }
    let titles = ["  Volatile(active) Settings", "  Non-Volatile Settings"];
    for (title, access) in titles.into_iter().zip(ipmi.channel_access(info.number).await?) {
        let mut part = Sheet::new(24);
        part.flag("    Alerting", access.alerts, ENABLED);
        part.flag("    Per-message Auth", access.signs_each_message, ENABLED);
        part.flag("    User Level Auth", access.signs_at_user_level, ENABLED);
        let mode = nth("disabled|pre-boot only|always available|shared", access.mode);
        part.add("    Access Mode", mode.unwrap_or("unknown"));
        sheet.line(title);
        sheet.nest(title, part.finish());
    }
    Ok(sheet.finish())
}

async fn capabilities(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (channel, level) = (words.channel()?, privilege(words.text("a privilege level")?)?);
    words.end()?;
    let has = cx.ipmi().await?.auth_capabilities(channel, level).await?;
    let (types, mut sheet) = (set_bits(has.auth_types.0, &AUTH_TYPES), Sheet::new(27));
    sheet.add("Channel number", has.channel);
    let spaced: String = types.iter().map(|name| format!("{name} ")).collect();
    sheet.add_as("IPMI v1.5  auth types", &spaced, types);
    if has.versions.is_some() {
        sheet.flag("KG status", has.has_key, ["non-zero", "default (all zeroes)"]);
    }
    sheet.flag("Per message authentication", has.signs_each_message, ENABLED);
    sheet.flag("User level authentication", has.signs_at_user_level, ENABLED);
    sheet.flag("Non-null user names exist", has.has_named_users, YES);
    sheet.flag("Null user names exist", has.has_nameless_users, YES);
    sheet.flag("Anonymous login enabled", has.allows_anonymous, YES);
    for (version, has) in ["1.5", "2.0"].into_iter().zip(has.versions.into_iter().flatten()) {
        sheet.flag(&format!("Channel supports IPMI v{version}"), has, YES);
    }
    if let Some((vendor, data)) = has.oem {
        sheet.add("IANA Number for OEM", vendor);
        sheet.add_as("OEM Auxiliary Data", &format!("{data:#x}"), data);
    }
    Ok(sheet.finish())
}

async fn ciphers(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (for_console, csv) = (words.keyword(&["ipmi", "sol"])? == "sol", cx.options.csv);
    let channel = words.last_channel()?;
    let suites = cx.ipmi().await?.cipher_suites(channel, for_console).await?;
    let mut report = Report::list(suites.iter().map(|suite| {
        let (id, vendor) = (suite.id, suite.vendor.filter(|number| *number != 0));
        let iana = vendor.map_or("N/A".into(), |number| format!("{number:06x}"));
        let name = |at: usize| {
            or_unknown(nth(ALGORITHMS[at], suite.algorithms[at]), suite.algorithms[at])
        };
        let [auth, integrity, cipher] = [0, 1, 2].map(name);
        let text = match csv {
            true => format!("{id},{iana},{auth},{integrity},{cipher}\n"),
            false => format!("{id:<4} {iana:7} {auth:15} {integrity:15} {cipher:15}\n"),
        };
        Report::new(text, json!({"id": id, "iana": vendor, "auth": auth, "integrity": integrity, "confidentiality": cipher}))
    }));
    if !csv {
        let header = "ID   IANA    Auth Alg        Integrity Alg   Confidentiality Alg\n";
        report.text.insert_str(0, header);
    }
    Ok(report)
}
