//! `fru print`.

use super::{
    Context, Outcome, Report, Words, names,
    report::{Sheet, Time},
};
use crate::bmc::Cause;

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
    words.keyword_or_first(&["print", "list"])?;
    let only = words.peek().map(|_| words.within("a FRU id", 0, 254)).transpose()?;
    words.end()?;
    if let Some(id) = only {
        return device(cx, id, Sheet::new(23)).await;
    }
    let mut reports = Vec::new();
    for (id, name) in cx.ipmi().await?.fru_devices().await? {
        let mut sheet = Sheet::new(23);
        sheet.add_as("FRU Device Description", &format!("{name} (ID {id})"), name);
        let mut report = device(cx, id, sheet).await?;
        report.text.push('\n');
        reports.push(report);
    }
    Ok(Report::list(reports))
}

async fn device(cx: &mut Context, id: u8, mut sheet: Sheet) -> Outcome {
    sheet.key("id", id);
    let areas = match cx.ipmi().await?.inventory(id).await {
        Ok(areas) => areas,
        Err(cause) => {
            let why = match cause {
                Cause::Refused { code, .. } => {
                    format!("Device not present ({})", crate::bmc::completion_text(code))
                }
                Cause::Other(why) => why,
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
    Ok(sheet.finish())
}
