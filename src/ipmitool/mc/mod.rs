//! `mc`.

pub mod self_test;
mod settings;
mod watchdog;

use serde_json::json;

use super::{
    Context, Outcome, Report, Words, makers,
    report::{Sheet, Time, set_bits},
};
use crate::bmc::ipmi::mc::{ByteOrder, Reset};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword(&[
        "info",
        "guid",
        "reset",
        "watchdog",
        "selftest",
        "getenables",
        "setenables",
        "getsysinfo",
        "setsysinfo",
    ])? {
        "info" => info(cx, words).await,
        "guid" => guid(cx, words).await,
        "reset" => reset(cx, words).await,
        "watchdog" => watchdog::run(cx, words).await,
        "selftest" => self_test::of_controller(cx, words).await,
        "getenables" => settings::enables(cx, words).await,
        "setenables" => settings::set_enables(cx, words).await,
        verb => settings::system_info(cx, verb == "setsysinfo", words).await,
    }
}

async fn info(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let device = cx.ipmi().await?.device_id().await?;
    let (maker, product) = (device.manufacturer, device.product);
    let mut sheet = Sheet::new(26);
    sheet.add("Device ID", device.id);
    sheet.add("Device Revision", device.revision);
    sheet.add("Firmware Revision", device.firmware);
    sheet.add("IPMI Version", device.ipmi_version);
    sheet.add("Manufacturer ID", maker);
    sheet.add("Manufacturer Name", makers::name(maker));
    sheet.add_as("Product ID", &format!("{product} ({product:#06x})"), product);
    sheet.row("Product Name", &format!("Unknown (0x{product:02X})"));
    sheet.flag("Device Available", device.is_available, ["yes", "no"]);
    sheet.flag("Provides Device SDRs", device.has_device_records, ["yes", "no"]);
    let devices = set_bits(
        device.roles,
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
    if let Some(auxiliary) = device.auxiliary_firmware {
        sheet.add_as("Aux Firmware Rev Info", "", &auxiliary[..]);
        auxiliary.iter().for_each(|byte| sheet.line(&format!("    {byte:#04x}")));
    }
    Ok(sheet.finish())
}

async fn guid(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let mode = words.keyword_or_first(&["auto", "smbios", "ipmi", "rfc4122", "dump"])?;
    words.end()?;
    let raw = cx.ipmi().await?.system_guid().await?;
    let mut sheet = Sheet::new(14);
    let guid = match mode {
        "auto" => raw.decode(jiff::Timestamp::now().as_second()),
        "smbios" => Some(raw.read_as(ByteOrder::Smbios)),
        "ipmi" => Some(raw.read_as(ByteOrder::Ipmi)),
        "rfc4122" => Some(raw.read_as(ByteOrder::Rfc4122)),
        _ => None,
    };
    let Some(guid) = guid else {
        sheet.add("System GUID", hex::encode_upper(raw.0));
        return Ok(sheet.finish());
    };
    let digits = format!("{:032x}", guid.value);
    sheet.add(
        "System GUID",
        [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"),
    );
    let order = match guid.order {
        ByteOrder::Rfc4122 => "RFC4122",
        ByteOrder::Ipmi => "IPMI",
        ByteOrder::Smbios => "SMBIOS",
    };
    let warning = if guid.order == ByteOrder::Ipmi {
        ""
    } else {
        " (WARNING: IPMI Specification violation!)"
    };
    if mode == "auto" {
        sheet.add_as("GUID Encoding", &format!("{order}{warning}"), order);
    }
    let versions = [
        "Time-based",
        "DCE Security with POSIX UIDs (not for IPMI)",
        "Name-based using MD5",
        "Random or pseudo-random",
        "Name-based using SHA-1",
    ];
    let version = versions.get(guid.version().wrapping_sub(1)).map(|name| name.to_string());
    sheet.add(
        "GUID Version",
        version.unwrap_or(format!("Unknown/unsupported ({})", guid.version())),
    );
    if let Some(made) = guid.made() {
        let time = Time(made as u32);
        sheet.add_as("Timestamp", &time.numeric(&cx.options.zone), time.json());
    }
    Ok(sheet.finish())
}

async fn reset(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let kind = words.keyword(&["warm", "cold"])?;
    words.end()?;
    cx.ipmi().await?.reset_bmc(if kind == "cold" { Reset::Cold } else { Reset::Warm }).await?;
    Ok(Report::new(format!("Sent {kind} reset command to MC\n"), json!({"reset": kind})))
}
