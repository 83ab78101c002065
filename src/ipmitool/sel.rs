//! `sel`.

use serde_json::json;

use super::{
    Context, Options, Outcome, Report, Words, names, note,
    report::{Sheet, Time, figure},
};
use crate::bmc::ipmi::{
    sdr::Record,
    sel::{Crossing, Entry, Event},
};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword_or_first(&["info", "list", "elist", "clear"])? {
        "info" => info(cx, words).await,
        "clear" => {
            words.end()?;
            cx.ipmi().await?.clear_events().await?;
            Ok(Report::new(
                "Clearing SEL.  Please allow a few seconds to erase.\n",
                json!({"cleared": true}),
            ))
        }
        verb => list(cx, words, verb == "elist").await,
    }
}

async fn info(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let info = cx.ipmi().await?.event_log_info().await?;
    let (version, entries, free) = (info.version, info.entries, info.free_bytes);
    let mut sheet = Sheet::new(17);
    sheet.line("SEL Information");
    let compliance = if matches!(version, 0x51 | 0x02) { "v1.5, v2 compliant" } else { "Unknown" };
    sheet.add("Version", format!("{}.{} ({compliance})", version & 0x0f, version >> 4));
    sheet.add("Entries", entries);
    sheet.add_as(
        "Free Space",
        &format!("{free} bytes {}", if free == u16::MAX { "or more" } else { "" }),
        free,
    );
    let used = u32::from(entries) * 16;
    match used + u32::from(free) {
        0xffff.. => sheet.add_as("Percent Used", "unknown", ()),
        total => sheet.add_as(
            "Percent Used",
            &format!("{}%", used * 100 / total.max(1)),
            used * 100 / total.max(1),
        ),
    }
    for (label, time) in
        [("Last Add Time", Time(info.last_addition)), ("Last Del Time", Time(info.last_erasure))]
    {
        let text = if matches!(time.0, 0 | u32::MAX) {
            "Not Available".into()
        } else {
            time.numeric(&cx.options.zone)
        };
        sheet.add_as(label, &text, time.json());
    }
    sheet.add("Overflow", info.has_overflowed);
    let commands = [
        ("Get Alloc Info", info.has_allocation_info),
        ("Reserve", info.can_reserve),
        ("Partial Add", info.can_add_in_parts),
        ("Delete", info.can_delete),
    ];
    let commands =
        Vec::from_iter(commands.into_iter().filter_map(|(name, has)| has.then_some(name)));
    let quoted: String = commands.iter().rev().map(|name| format!("'{name}' ")).collect();
    sheet.add_as("Supported Cmds", if quoted.is_empty() { "None" } else { &quoted }, commands);
    if info.has_allocation_info {
        let allocation = cx.ipmi().await?.event_log_allocation().await?;
        sheet.add("# of Alloc Units", allocation.units);
        sheet.add("Alloc Unit Size", allocation.unit_bytes);
        sheet.add("# Free Units", allocation.free_units);
        sheet.add("Largest Free Blk", allocation.largest_free_block);
        sheet.add("Max Record Size", allocation.largest_record);
    }
    Ok(sheet.finish())
}

async fn list(cx: &mut Context, mut words: Words<'_>, extended: bool) -> Outcome {
    let from_end = words.peek().is_some_and(|it| it.starts_with(char::is_alphabetic))
        && words.keyword(&["first", "last"])? == "last";
    let count = if from_end || words.peek().is_some() { words.number("a count")? } else { 0 };
    let count = if count == 0 { usize::MAX } else { count };
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let entries = ipmi.events(if from_end { usize::MAX } else { count }).await?;
    if entries.is_empty() {
        note("SEL has no entries");
    }
    let records =
        if extended && !entries.is_empty() { ipmi.sensor_records().await? } else { Vec::new() };
    let shown = &entries[entries.len().saturating_sub(count)..];
    Ok(Report::list(shown.iter().map(|entry| row(entry, &records, &cx.options))))
}

fn row(entry: &Entry, records: &[Record], options: &Options) -> Report {
    let (id, kind, time) = (entry.id(), entry.kind(), entry.time().map(Time));
    let mut json = json!({"id": id, "record_type": kind, "raw": hex::encode(entry.0)});
    let cells = if let Some(event) = entry.event() {
        let cells = cells(&event, records);
        (json["sensor"], json["event"]) = (cells[0].as_str().into(), cells[1].trim().into());
        (json["asserted"], json["reading"]) =
            (event.is_asserted.into(), cells.get(3).cloned().into());
        cells
    } else if let Some(text) = entry.panic_text() {
        vec![format!("Linux kernel panic: {text}")]
    } else {
        let cells = [
            Some(format!("OEM record {kind:02x}")),
            maker(entry),
            Some(hex::encode(entry.oem_data())),
        ];
        cells.into_iter().flatten().collect()
    };
    let (bar, zone) = (if options.csv { "," } else { " | " }, &options.zone);
    let when = match (time, options.csv) {
        (None, csv) => if csv { ",," } else { "" }.to_owned(),
        (Some(Time(seconds @ ..Time::SET)), true) => format!(" Pre-Init ,{seconds:010},"),
        (Some(Time(seconds @ ..Time::SET)), false) => format!(" Pre-Init  |{seconds:010}| "),
        (Some(time), _) => format!(
            "{}{bar}{}{bar}",
            time.format("%m/%d/%y", zone),
            time.format("%H:%M:%S %Z", zone)
        ),
    };
    json["time"] = time.map(Time::json).into();
    if options.verbose && !options.csv {
        return Report::new(in_detail(entry, options), json);
    }
    let width = if options.csv { 0 } else { 4 };
    Report::new(format!("{id:width$x}{bar}{when}{}\n", cells.join(bar)), json)
}

fn maker(entry: &Entry) -> Option<String> {
    entry.manufacturer().map(|number| format!("{number:06x}"))
}

fn in_detail(entry: &Entry, options: &Options) -> String {
    let (kind, mut sheet) = (entry.kind(), Sheet::new(23));
    let vendors = |bytes: &[u8]| {
        let letters =
            bytes.iter().map(|it| if (0x40..0x7f).contains(it) { char::from(*it) } else { '.' });
        format!("{} [{}]", hex::encode(bytes), letters.collect::<String>())
    };
    sheet.row("SEL Record ID", &format!("{:04x}", entry.id()));
    let aside = match (entry.time(), entry.event()) {
        (None, _) => "  (OEM non-timestamped)",
        (_, None) => "  (OEM timestamped)",
        _ => "",
    };
    sheet.row(" Record Type", &format!("{kind:02x}{aside}"));
    if let Some(time) = entry.time() {
        sheet.row(" Timestamp", &Time(time).numeric(&options.zone));
    }
    if let Some(maker) = maker(entry) {
        sheet.row(" Manufactacturer ID", &maker);
    }
    let Some(event) = entry.event() else {
        sheet.row(" OEM Defined", &vendors(entry.oem_data()));
        return sheet.finish().text + "\n";
    };
    sheet.row(" Generator ID", &format!("{:04x}", event.generator));
    sheet.row(" EvM Revision", &hex::encode([event.revision]));
    sheet.row(" Sensor Type", names::sensor_type(event.sensor_type));
    sheet.row(" Sensor Number", &hex::encode([event.sensor_number]));
    sheet.row(
        " Event Type",
        match event.event_type {
            0 => "Unspecified",
            1 => "Threshold",
            2..=0x0c => "Generic Discrete",
            0x6f => "Sensor-specific Discrete",
            0x70.. => "OEM",
            _ => "Reserved",
        },
    );
    sheet.row(
        " Event Direction",
        if event.is_asserted { "Assertion Event" } else { "Deassertion Event" },
    );
    sheet.row(" Event Data", &hex::encode(event.data));
    sheet.row(" Description", &event.description());
    sheet.finish().text + "\n"
}

/// The sensor, what happened, its direction, and for a known threshold sensor the reading.
fn cells(event: &Event, records: &[Record]) -> Vec<String> {
    let record = event.sensor(records);
    let name = match (record, event.sensor_number) {
        (Some(record), _) => format!(" {}", record.name()),
        (None, 0) => String::new(),
        (None, number) => format!(" #{number:#04x}"),
    };
    let mut cells = vec![
        format!("{}{name}", names::sensor_type(event.sensor_type)),
        event.description(),
        if event.is_asserted { "Asserted" } else { "Deasserted" }.into(),
    ];
    if let Some(record) = record
        && let Some(Crossing { reading, threshold, is_above }) = event.crossing(record)
    {
        let shown = |value: f64| figure((value as f32).into(), 2);
        let sign = if is_above { '>' } else { '<' };
        let threshold =
            threshold.map(|value| format!(" {sign} Threshold {} {}", shown(value), record.unit()));
        cells.push(format!("Reading {}{}", shown(reading), threshold.unwrap_or_default()));
    }
    cells
}
