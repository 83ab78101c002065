//! `fru`.

mod multirecords;

use serde_json::json;

use super::{
    Context, Outcome, Report, Words, files, names,
    report::{Sheet, Time},
};
use crate::bmc::{
    Cause,
    ipmi::fru::{Device, Inventory},
};

/// Each area, and the fields that it always has. Any that follow are extras.
const AREAS: [(&str, &[&str]); 3] = [
    ("Chassis", &["Part Number", "Serial"]),
    ("Board", &["Mfg", "Product", "Serial", "Part Number", "FRU ID"]),
    (
        "Product",
        &["Manufacturer", "Name", "Part Number", "Version", "Serial", "Asset Tag", "FRU ID"],
    ),
];

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    if let verb @ ("read" | "write") =
        words.keyword_or_first(&["print", "list", "read", "write"])?
    {
        let id = words.within("a FRU id", 0, 254)?;
        return copy(cx, id, words.path()?, verb == "write").await;
    }
    let only = words.peek().map(|_| words.within("a FRU id", 0, 254)).transpose()?;
    words.end()?;
    if let Some(id) = only {
        return contents(cx, &Device::numbered(id), Sheet::new(23)).await;
    }
    let mut reports = Vec::new();
    for device in cx.ipmi().await?.fru_devices().await? {
        reports.push(describe(cx, &device).await?);
    }
    Ok(Report::list(reports))
}

async fn copy(cx: &mut Context, id: u8, path: &str, is_write: bool) -> Outcome {
    let (size, end) = if is_write {
        let bytes = files::read(path).await?;
        let size = cx.ipmi().await?.write_fru(id, &bytes).await?;
        (size, format!("Size to Write    : {} bytes", bytes.len()))
    } else {
        let bytes = cx.ipmi().await?.read_fru(id).await?;
        files::write(path, &bytes).await?;
        (bytes.len(), "Done".into())
    };
    let text = format!("Fru Size         : {size} bytes\n{end}\n");
    Ok(Report::new(text, json!({"id": id, "size": size})))
}

pub async fn describe(cx: &mut Context, device: &Device) -> Outcome {
    let (Device { id, name, .. }, mut sheet) = (device, Sheet::new(23));
    sheet.add_as("FRU Device Description", &format!("{name} (ID {id})"), name.as_str());
    let mut report = contents(cx, device, sheet).await?;
    report.text.push('\n');
    Ok(report)
}

async fn contents(cx: &mut Context, device: &Device, mut sheet: Sheet) -> Outcome {
    sheet.key("id", device.id);
    let is_whole = cx.options.verbose || cx.options.json;
    let Inventory { areas, multirecords } = match cx.ipmi().await?.inventory(device, is_whole).await
    {
        Ok(inventory) => inventory,
        Err(cause) => {
            let why = match cause {
                Cause::Refused { code, .. } => {
                    format!("Device not present ({})", crate::bmc::completion_text(code))
                }
                Cause::Other(why) => why,
                // Only another controller is silent, if the BMC still answers.
                Cause::NoAnswer if cx.ipmi().await?.device_id().await.is_ok() => {
                    "Device not present (No Response)".into()
                }
                cause => return Err(cause.into()),
            };
            sheet.line(&format!(" {why}"));
            sheet.key("error", why);
            return Ok(Report { failed: true, ..sheet.finish() });
        }
    };
    for ((title, labels), area) in AREAS.into_iter().zip(areas) {
        let Some(area) = area else { continue };
        if let Some(kind) = area.chassis_type().filter(|_| title == "Chassis") {
            sheet.add(" Chassis Type", names::chassis_type(kind));
        }
        if let Some(time) = area.made().map(Time) {
            let text = time.format("%a %b %e %H:%M:%S %Y %Z", &cx.options.zone);
            sheet.add_as(" Board Mfg Date", &text, time.json());
        }
        let mut extras = Vec::new();
        for (at, text) in area.fields.into_iter().enumerate().filter(|it| !it.1.is_empty()) {
            match labels.get(at) {
                Some(&"FRU ID") if !cx.options.verbose => {}
                Some(label) => sheet.add(&format!(" {title} {label}"), text),
                None => {
                    sheet.row(&format!(" {title} Extra"), &text);
                    extras.push(text);
                }
            }
        }
        sheet.key(&format!("{title} Extra"), extras);
    }
    sheet.nest("multirecords", Report::list(multirecords.iter().map(multirecords::describe)));
    Ok(sheet.finish())
}
