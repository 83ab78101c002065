//! `mc`, `dcmi` and `raw`.

use std::fs;

use serde_json::json;

use super::{
    Context, Outcome, Report, Words,
    report::{Sheet, Time, set_bits, short},
    words::{number, pick},
};
use crate::bmc::{
    Cause,
    rmcp::{Reply, Request},
};

/// Where distributions keep IANA's list of enterprise numbers.
const REGISTRIES: [&str; 2] =
    ["/usr/share/misc/enterprise-numbers.txt", "/usr/share/misc/enterprise-numbers"];

/// The rolling averages of a power reading. The top two bits of each code are its unit.
const PERIODS: [(&str, u8); 9] = [
    ("5_sec", 0x05),
    ("15_sec", 0x0f),
    ("30_sec", 0x1e),
    ("1_min", 0x41),
    ("3_min", 0x43),
    ("7_min", 0x47),
    ("15_min", 0x4f),
    ("30_min", 0x5e),
    ("1_hour", 0x81),
];

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword(&["info", "guid", "reset"])? {
        "info" => info(cx, words).await,
        "guid" => guid(cx, words).await,
        _ => reset(cx, words).await,
    }
}

async fn info(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let data = cx.ipmi().await?.call(Request::app("Get Device ID", 0x01, &[])).await?;
    let (id, auxiliary) =
        data.split_first_chunk::<11>().ok_or(Cause::Malformed("Get Device ID"))?;
    let (maker, product) = (u32::from_le_bytes([id[6], id[7], id[8] & 0x0f, 0]), short(id, 9));
    let mut sheet = Sheet::new(26);
    sheet.add("Device ID", id[0]);
    sheet.add("Device Revision", id[1] & 0x0f);
    sheet.add("Firmware Revision", format!("{}.{:02x}", id[2] & 0x7f, id[3]));
    sheet.add("IPMI Version", format!("{:x}.{:x}", id[4] & 0x0f, id[4] >> 4));
    sheet.add("Manufacturer ID", maker);
    sheet.add("Manufacturer Name", maker_name(maker).unwrap_or(format!("Unknown (0x{maker:02X})")));
    sheet.add_as("Product ID", &format!("{product} ({product:#06x})"), product);
    sheet.row("Product Name", &format!("Unknown (0x{product:02X})"));
    sheet.flag("Device Available", id[2] & 0x80 == 0, ["yes", "no"]);
    sheet.flag("Provides Device SDRs", id[1] & 0x80 != 0, ["yes", "no"]);
    let devices = set_bits(
        id[5],
        &[
            "Sensor Device",
            "SDR Repository Device",
            "SEL Device",
            "FRU Inventory Device",
            "IPMB Event Receiver",
            "IPMB Event Generator",
            "Bridge",
            "Chassis Device",
        ],
    );
    sheet.line("Additional Device Support :");
    devices.iter().for_each(|device| sheet.line(&format!("    {device}")));
    sheet.key("Additional Device Support", devices);
    if auxiliary.len() == 4 {
        sheet.add_as("Aux Firmware Rev Info", "", auxiliary);
        auxiliary.iter().for_each(|byte| sheet.line(&format!("    {byte:#04x}")));
    }
    Ok(sheet.finish())
}

fn maker_name(maker: u32) -> Option<String> {
    let registered = REGISTRIES.iter().find_map(|path| {
        let (bytes, wanted) = (fs::read(path).ok()?, maker.to_string());
        // Each number stands alone on a line, and its owner is on the next.
        let text = String::from_utf8_lossy(&bytes);
        Some(text.lines().skip_while(|line| *line != wanted).nth(1)?.trim().to_owned())
    });
    registered.or_else(|| {
        Some(String::from(match maker {
            11 => "Hewlett-Packard",
            343 => "Intel Corporation",
            674 => "Dell Inc.",
            10876 => "Super Micro Computer Inc.",
            47488 => "Super Micro Computer, Inc.",
            _ => return None,
        }))
    })
}

async fn guid(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let bytes: [u8; 16] =
        cx.ipmi().await?.fetch(Request::app("Get System GUID", 0x37, &[])).await?;
    // BMCs use three byte orders. The right one shows a version, and for version 1 a past time.
    let swapped = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map(|at| bytes[at]);
    let orders = [
        ("RFC4122", u128::from_be_bytes(bytes)),
        ("IPMI", u128::from_le_bytes(bytes)),
        ("SMBIOS", u128::from_be_bytes(swapped)),
    ];
    let version = |guid: u128| (guid >> 76) as usize & 0xf;
    let seconds = |guid: u128| {
        let ticks = (guid >> 64 & 0xfff) << 48 | (guid >> 80 & 0xffff) << 32 | guid >> 96;
        (ticks / 10_000_000) as i64 - 12_219_292_800
    };
    let is_past = |guid| {
        version(guid) == 1 && (0..jiff::Timestamp::now().as_second()).contains(&seconds(guid))
    };
    let likely = orders
        .iter()
        .find(|it| is_past(it.1))
        .or(orders.iter().rfind(|it| (1..=5).contains(&version(it.1))));
    let mut sheet = Sheet::new(14);
    let Some(&(order, guid)) = likely else {
        sheet.add("System GUID", hex::encode_upper(bytes));
        return Ok(sheet.finish());
    };
    let digits = format!("{guid:032x}");
    sheet.add(
        "System GUID",
        [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"),
    );
    let warning = if order == "IPMI" { "" } else { " (WARNING: IPMI Specification violation!)" };
    sheet.add_as("GUID Encoding", &format!("{order}{warning}"), order);
    let versions = [
        "Time-based",
        "DCE Security with POSIX UIDs (not for IPMI)",
        "Name-based using MD5",
        "Random or pseudo-random",
        "Name-based using SHA-1",
    ];
    sheet.add("GUID Version", versions[version(guid) - 1]);
    if version(guid) == 1 {
        let time = Time(seconds(guid) as u32);
        sheet.add_as("Timestamp", &time.numeric(&cx.options.zone), time.json());
    }
    Ok(sheet.finish())
}

async fn reset(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let kind = words.keyword(&["warm", "cold"])?;
    words.end()?;
    let request = Request::app("The BMC's reset", if kind == "cold" { 0x02 } else { 0x03 }, &[]);
    match cx.ipmi().await?.call(request).await {
        // A cold reset often comes before its own reply.
        Err(Cause::Unconfirmed) if kind == "cold" => {}
        outcome => drop(outcome?),
    }
    Ok(Report::new(format!("Sent {kind} reset command to MC\n"), json!({"reset": kind})))
}

pub async fn dcmi(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    words.keyword(&["power"])?;
    words.keyword(&["reading"])?;
    let request = match words.peek() {
        None => [0xdc, 1, 0, 0],
        Some(_) => [0xdc, 2, PERIODS[usize::from(words.choice(&PERIODS.map(|it| it.0))?)].1, 0],
    };
    words.end()?;
    let data: [u8; 18] =
        cx.ipmi().await?.fetch(Request::new("Get Power Reading", 0x2c, 0x02, &request)).await?;
    let mut sheet = Sheet::new(0);
    sheet.line("");
    let mut add = |label: &str, text: String, value: serde_json::Value| {
        sheet.line(&format!("    {:42}{text}", format!("{label}:")));
        sheet.key(label, value);
    };
    let labels = [
        "Instantaneous power reading",
        "Minimum during sampling period",
        "Maximum during sampling period",
        "Average power reading over sample period",
    ];
    for (label, watts) in labels.into_iter().zip([1, 3, 5, 7].map(|at| short(&data, at))) {
        add(label, format!("{watts:8} Watts"), watts.into());
    }
    let (time, period) =
        (Time::at(&data, 9), u32::from_le_bytes([data[13], data[14], data[15], data[16]]) / 1000);
    add("IPMI timestamp", time.numeric(&cx.options.zone), time.json());
    match PERIODS.iter().find(|it| it.1 == request[2]) {
        Some((name, _)) => add("Sampling period", format!("{name} "), (*name).into()),
        None => add("Sampling period", format!("{period:08} Seconds."), period.into()),
    }
    let state = if data[17] & 0x40 != 0 { "activated" } else { "deactivated" };
    add("Power reading state is", state.into(), state.into());
    sheet.line("\n");
    Ok(sheet.finish())
}

pub async fn raw(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let names =
        ["chassis", "bridge", "sensorevent", "application", "firmware", "storage", "transport"];
    let netfn = match words.peek() {
        Some(word) if word.starts_with(char::is_alphabetic) && pick(word, &names, "").is_ok() => {
            words.choice(&names)? * 2
        }
        _ => words.within("a network function", 0, 63)?,
    };
    let command = words.number("a command byte")?;
    let data: Result<Vec<u8>, _> =
        std::iter::from_fn(|| words.take()).map(|it| number(it, "a byte")).collect();
    let request =
        Request { what: "The raw command", netfn, lun: cx.options.lun, command, data: data? };
    if request.data.len() > Request::MAX_DATA {
        return Err(format!("a request holds at most {} bytes", Request::MAX_DATA).into());
    }
    let Reply { code, data } = cx.ipmi().await?.send(&request).await?;
    if code != 0 {
        return Err(Cause::Refused { what: request.what, code }.into());
    }
    let lines: Vec<String> = data
        .chunks(16)
        .map(|line| line.iter().map(|byte| format!(" {byte:02x}")).collect())
        .collect();
    Ok(Report::new(lines.join("\n") + "\n", json!({"data": data})))
}
