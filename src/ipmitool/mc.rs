//! `mc`.

use std::fs;

use serde_json::json;

use super::{
    Context, Outcome, Report, Words,
    report::{Sheet, Time, set_bits, short},
};
use crate::bmc::{Cause, rmcp::Request};

/// Where distributions keep IANA's list of enterprise numbers.
const REGISTRIES: [&str; 2] =
    ["/usr/share/misc/enterprise-numbers.txt", "/usr/share/misc/enterprise-numbers"];

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword(&["info", "guid", "reset"])? {
        "info" => info(cx, words).await,
        "guid" => guid(cx, words).await,
        _ => reset(cx, words).await,
    }
}

async fn info(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let data = cx.ipmi().await?.call(Request::device_id()).await?;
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
