//! `sel`.

use serde_json::json;

use super::{
    Context, Options, Outcome, Report, Words, events, names, note,
    report::{Sheet, Time, figure, set_bits, short},
};
use crate::bmc::{
    ipmi::{
        latin1,
        sdr::{self, Record},
    },
    rmcp::Request,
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
    let data: [u8; 14] =
        cx.ipmi().await?.fetch(Request::storage("Get SEL Info", 0x40, &[])).await?;
    let (version, entries, free, flags) = (data[0], short(&data, 1), short(&data, 3), data[13]);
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
        [("Last Add Time", Time::at(&data, 5)), ("Last Del Time", Time::at(&data, 9))]
    {
        let text = if matches!(time.0, 0 | u32::MAX) {
            "Not Available".into()
        } else {
            time.numeric(&cx.options.zone)
        };
        sheet.add_as(label, &text, time.json());
    }
    sheet.add("Overflow", flags & 0x80 != 0);
    let commands = set_bits(flags, &["Get Alloc Info", "Reserve", "Partial Add", "Delete"]);
    let quoted: String = commands.iter().rev().map(|name| format!("'{name}' ")).collect();
    sheet.add_as("Supported Cmds", if quoted.is_empty() { "None" } else { &quoted }, commands);
    if flags & 1 == 1 {
        let data: [u8; 9] =
            cx.ipmi().await?.fetch(Request::storage("Get SEL Allocation Info", 0x41, &[])).await?;
        for (label, at) in [
            ("# of Alloc Units", 0),
            ("Alloc Unit Size", 2),
            ("# Free Units", 4),
            ("Largest Free Blk", 6),
        ] {
            sheet.add(label, short(&data, at));
        }
        sheet.add("Max Record Size", data[8]);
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

fn row(entry: &[u8; 16], records: &[Record], options: &Options) -> Report {
    let (id, kind, time) = (short(entry, 0), entry[2], Time::at(entry, 3));
    let mut json = json!({"id": id, "record_type": kind, "raw": hex::encode(entry)});
    let cells = match kind {
        0xf0 => vec![format!("Linux kernel panic: {}", latin1(&entry[5..]))],
        0xe0.. => vec![format!("OEM record {kind:02x}"), hex::encode(&entry[3..])],
        0xc0.. => vec![format!("OEM record {kind:02x}"), maker(entry), hex::encode(&entry[10..])],
        _ => {
            let cells = event(entry, records);
            (json["sensor"], json["event"]) = (cells[0].as_str().into(), cells[1].trim().into());
            (json["asserted"], json["reading"]) =
                ((entry[12] & 0x80 == 0).into(), cells.get(3).cloned().into());
            cells
        }
    };
    let (bar, zone) = (if options.csv { "," } else { " | " }, &options.zone);
    let when = match (kind, time.0 < Time::SET, options.csv) {
        (0xe0.., _, csv) => if csv { ",," } else { "" }.to_owned(),
        (_, true, true) => format!(" Pre-Init ,{:010},", time.0),
        (_, true, false) => format!(" Pre-Init  |{:010}| ", time.0),
        _ => format!(
            "{}{bar}{}{bar}",
            time.format("%m/%d/%y", zone),
            time.format("%H:%M:%S %Z", zone)
        ),
    };
    json["time"] = (kind < 0xe0).then(|| time.json()).into();
    if options.verbose && !options.csv {
        return Report::new(in_detail(entry, options), json);
    }
    let width = if options.csv { 0 } else { 4 };
    Report::new(format!("{id:width$x}{bar}{when}{}\n", cells.join(bar)), json)
}

/// The enterprise number in a vendor's record.
fn maker(entry: &[u8; 16]) -> String {
    hex::encode([entry[9], entry[8], entry[7]])
}

fn in_detail(entry: &[u8; 16], options: &Options) -> String {
    let (kind, mut sheet) = (entry[2], Sheet::new(23));
    let vendors = |bytes: &[u8]| {
        let letters =
            bytes.iter().map(|it| if (0x40..0x7f).contains(it) { char::from(*it) } else { '.' });
        format!("{} [{}]", hex::encode(bytes), letters.collect::<String>())
    };
    sheet.row("SEL Record ID", &format!("{:04x}", short(entry, 0)));
    if kind >= 0xe0 {
        sheet.row(" Record Type", &format!("{kind:02x}  (OEM non-timestamped)"));
        sheet.row(" OEM Defined", &vendors(&entry[3..]));
        return sheet.finish().text + "\n";
    }
    let aside = if kind >= 0xc0 { "  (OEM timestamped)" } else { "" };
    sheet.row(" Record Type", &format!("{kind:02x}{aside}"));
    sheet.row(" Timestamp", &Time::at(entry, 3).numeric(&options.zone));
    if kind >= 0xc0 {
        sheet.row(" Manufactacturer ID", &maker(entry));
        sheet.row(" OEM Defined", &vendors(&entry[10..]));
        return sheet.finish().text + "\n";
    }
    let cells = event(entry, &[]);
    sheet.row(" Generator ID", &format!("{:04x}", short(entry, 7)));
    sheet.row(" EvM Revision", &hex::encode([entry[9]]));
    sheet.row(" Sensor Type", names::sensor_type(entry[10]));
    sheet.row(" Sensor Number", &hex::encode([entry[11]]));
    sheet.row(
        " Event Type",
        match entry[12] & 0x7f {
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
        if entry[12] & 0x80 == 0 { "Assertion Event" } else { "Deassertion Event" },
    );
    sheet.row(" Event Data", &hex::encode(&entry[13..]));
    sheet.row(" Description", &cells[1]);
    sheet.finish().text + "\n"
}

/// The sensor, what happened, its direction, and for a known threshold sensor the reading.
fn event(entry: &[u8; 16], records: &[Record]) -> Vec<String> {
    let [.., owner, _, _, sensor_type, number, kind, first, second, third] = *entry;
    let (deasserted, event_type, offset) = (kind & 0x80 != 0, kind & 0x7f, first & 0x0f);
    let mut sensors = records.iter().filter(|record| record.kind() <= sdr::EVENT_ONLY);
    let record = sensors
        .find(|it| (it.owner(), it.number(), it.sensor_type()) == (owner, number, sensor_type));
    let name = match record {
        Some(record) => format!(" {}", record.name()),
        None if number == 0 => String::new(),
        None => format!(" #{number:#04x}"),
    };
    let mut cells = vec![
        format!("{}{name}", names::sensor_type(sensor_type)),
        events::describe(sensor_type, event_type, offset, (first & 0xc0 != 0).then_some(second)),
        if deasserted { "Deasserted" } else { "Asserted" }.into(),
    ];
    if let Some(record) = record.filter(|_| event_type == 1) {
        let shown = |given: bool, raw| {
            Some(figure((record.convert(raw).filter(|_| given)? as f32).into(), 2))
        };
        let sign = if (offset % 2 == 1) != deasserted { '>' } else { '<' };
        let threshold = shown(first >> 4 & 3 == 1, third)
            .map(|it| format!(" {sign} Threshold {it} {}", names::unit(record)));
        cells.extend(
            shown(first >> 6 == 1, second)
                .map(|it| format!("Reading {it}{}", threshold.unwrap_or_default())),
        );
    }
    cells
}
