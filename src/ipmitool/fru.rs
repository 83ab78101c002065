//! `fru print`.

use super::{
    Context, Outcome, Report, Words, names,
    report::{Sheet, Time},
};
use crate::bmc::{Cause, ipmi::sdr, rmcp::Request};

/// A board's date counts minutes from the start of 1996.
const EPOCH: u32 = 820_454_400;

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
    let ipmi = cx.ipmi().await?;
    let [.., support] = ipmi.fetch::<6>(Request::device_id()).await?;
    let mut devices =
        Vec::from_iter((support & 0x08 != 0).then(|| (0, "Builtin FRU Device".to_owned())));
    // A device behind another controller would need a bridged request.
    let is_ours = |it: &&sdr::Record| {
        it.kind() == sdr::FRU_LOCATOR && it.owner() == 0x20 && it.byte(7) & 0x80 != 0
    };
    let records = ipmi.sensor_records().await?;
    devices.extend(
        records.iter().filter(is_ours).map(|it| (it.byte(6), it.name())).filter(|it| it.0 != 0),
    );
    let mut reports = Vec::new();
    for (id, name) in devices {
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
        match (title, &area.fixed[..]) {
            ("Chassis", &[kind]) => sheet.add(" Chassis Type", names::chassis_type(kind)),
            (_, &[_, a, b, c]) => {
                let minutes = u32::from_le_bytes([a, b, c, 0]);
                let time = Time(if minutes == 0 { u32::MAX } else { EPOCH + minutes * 60 });
                sheet.add_as(
                    " Board Mfg Date",
                    &time.format("%a %b %e %H:%M:%S %Y %Z", &cx.options.zone),
                    time.json(),
                );
            }
            _ => {}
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
