//! `sdr` and `sensor`.

mod detail;
mod rows;
mod thresh;

use serde_json::json;

use self::rows::{Layout, Sensor, locator};
use super::{
    Context, Failure, Outcome, Report, Words, files, names, note,
    report::{Sheet, Time, figure},
    words::number,
};
use crate::bmc::ipmi::sdr::{self, Record};

pub async fn sdr(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb =
        words.keyword_or_first(&["list", "elist", "type", "entity", "get", "info", "dump"])?;
    let is_sensor = |record: &Record| record.kind() <= sdr::EVENT_ONLY;
    match verb {
        "get" => named(cx, words, Layout::Record).await,
        "dump" => dump(cx, words.path()?).await,
        "info" => info(cx, words).await,
        "type" => {
            let word = words.take().unwrap_or("list");
            words.end()?;
            let known = (0..)
                .zip(names::SENSOR_TYPES.split('|'))
                .find(|it| it.1.eq_ignore_ascii_case(word));
            match known.map(|it| it.0).or(number(word, "").ok()) {
                Some(code) => {
                    list(cx, Layout::Extended, |it| is_sensor(it) && it.sensor_type() == code).await
                }
                None if word == "list" || word == "help" => Ok(sensor_types()),
                None => Err(format!("{word:?} is not a sensor type; see sdr type list").into()),
            }
        }
        "entity" => {
            let word = words.text("an entity such as 7 or 7.1")?;
            words.end()?;
            let (id, instance) = word.split_once('.').map_or((word, None), |it| (it.0, Some(it.1)));
            let id: u8 = number(id, "an entity")?;
            let instance: Option<u8> = instance.map(|it| number(it, "an instance")).transpose()?;
            list(cx, Layout::Extended, |it| it.entity() == (id, instance.unwrap_or(it.entity().1)))
                .await
        }
        _ => {
            let kinds: &[u8] = match words.keyword_or_first(&[
                "sensors", "all", "full", "compact", "event", "mcloc", "fru", "generic",
            ])? {
                "sensors" => &[sdr::FULL, sdr::COMPACT],
                "full" => &[sdr::FULL],
                "compact" => &[sdr::COMPACT],
                "event" => &[sdr::EVENT_ONLY],
                "mcloc" => &[sdr::CONTROLLER_LOCATOR],
                "fru" => &[sdr::FRU_LOCATOR],
                "generic" => &[sdr::GENERIC_LOCATOR],
                _ => &[],
            };
            words.end()?;
            let layout = if verb == "list" { Layout::Brief } else { Layout::Extended };
            list(cx, layout, |it| kinds.is_empty() || kinds.contains(&it.kind())).await
        }
    }
}

pub async fn sensor(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword_or_first(&["list", "get", "reading", "thresh"])? {
        "thresh" => thresh::run(cx, words).await,
        "get" => named(cx, words, Layout::Settings).await,
        "reading" => named(cx, words, Layout::Value).await,
        _ => {
            words.end()?;
            list(cx, Layout::Table, Record::is_readable).await
        }
    }
}

async fn dump(cx: &mut Context, path: &str) -> Outcome {
    let records = cx.ipmi().await?.read_sensor_records().await?;
    files::write(path, &Vec::from_iter(records.iter().flat_map(Record::bytes))).await?;
    let text = format!("Dumping Sensor Data Repository to '{path}'\n");
    Ok(Report::new(text, json!({"records": records.len()})))
}

/// One sensor, as `sdr list` has it.
pub async fn brief(cx: &mut Context, record: &Record) -> Outcome {
    row(cx, record, Layout::Brief).await
}

/// One sensor, as `sensor get` has it.
pub async fn settings(cx: &mut Context, record: &Record) -> Result<String, Failure> {
    if record.is_readable() {
        return Ok(row(cx, record, Layout::Settings).await?.text);
    }
    let ((id, instance), code, mut sheet) = (record.entity(), record.sensor_type(), Sheet::new(23));
    sheet.row("Sensor ID", &format!("{} ({:#x})", record.name(), record.number()));
    sheet.row("Entity ID", &format!("{id}.{instance} ({})", names::entity(id)));
    sheet.row("Sensor Type", &format!("{} ({code:#04x})", names::sensor_type(code)));
    Ok(sheet.finish().text + "\n")
}

async fn list(cx: &mut Context, layout: Layout, wanted: impl Fn(&Record) -> bool) -> Outcome {
    let layout = match (layout, cx.options.verbose && !cx.options.csv) {
        (Layout::Table, true) => Layout::Settings,
        (_, true) => Layout::Record,
        _ => layout,
    };
    let mut rows = Vec::new();
    for record in cx.ipmi().await?.sensor_records().await?.iter().filter(|it| wanted(it)) {
        if record.is_readable() {
            rows.push(row(cx, record, layout).await?);
        } else {
            rows.extend(locator(record, layout, cx.options.csv));
        }
    }
    Ok(Report::list(rows))
}

async fn named(cx: &mut Context, mut words: Words<'_>, layout: Layout) -> Outcome {
    let wanted = words.one_or_more("a sensor's name")?;
    let wanted = Vec::from_iter(wanted.iter().map(String::as_str));
    let records = cx.ipmi().await?.sensors_named(&wanted).await?;
    let (mut rows, mut failed) = (Vec::new(), false);
    for (name, record) in wanted.into_iter().zip(&records) {
        match record {
            Some(record) => rows.push(row(cx, record, layout).await?),
            None => {
                note(format_args!("error: there is no sensor {name:?}; see sensor list"));
                failed = true;
            }
        }
    }
    failed |= rows.iter().any(|row| row.failed);
    let mut report = Report { failed, ..Report::list(rows) };
    if layout == Layout::Settings {
        report.text.insert_str(0, "Locating sensor record...\n");
    }
    Ok(report)
}

async fn row(cx: &mut Context, record: &Record, layout: Layout) -> Outcome {
    let wants_limits = cx.options.json || matches!(layout, Layout::Table | Layout::Settings);
    let ipmi = cx.ipmi().await?;
    let reading = ipmi.read_sensor(record).await?;
    let mut sensor = Sensor { record, reading, limits: None, events: [None; 2] };
    if wants_limits && record.has_thresholds() {
        sensor.limits = ipmi.thresholds(record).await?;
    }
    if matches!(layout, Layout::Settings | Layout::Record) {
        sensor.events = ipmi.sensor_events(record).await?;
    }
    let text = match (layout, cx.options.csv) {
        (Layout::Table, csv) | (Layout::Settings, csv @ true) => sensor.table(csv),
        (Layout::Value, csv) => sensor.value().map_or(String::new(), |value| {
            let (name, value) = (record.name(), figure(value, 3));
            if csv { format!("{name},{value}\n") } else { format!("{name:16} | {value}\n") }
        }),
        (_, true) if record.is_analog() && (layout == Layout::Record || cx.options.verbose) => {
            sensor.whole_record_csv()
        }
        (_, true) => sensor.csv(layout == Layout::Extended),
        (Layout::Brief, _) => sensor.brief(),
        (Layout::Extended, _) => sensor.extended(),
        (Layout::Settings, _) => sensor.settings(),
        (Layout::Record, _) => sensor.whole_record(),
    };
    let failed = layout == Layout::Settings && sensor.reading.is_err();
    Ok(Report { failed, ..Report::new(text, sensor.json()) })
}

fn sensor_types() -> Report {
    let types: Vec<_> = (0u8..).zip(names::SENSOR_TYPES.split('|')).skip(1).collect();
    let cell = |(code, name): &(u8, &str)| format!("{name:25} ({code:#04x})");
    let rows = types
        .chunks(2)
        .map(|pair| format!("\t{}\n", pair.iter().map(cell).collect::<Vec<_>>().join("   ")));
    Report::new(
        format!("Sensor Types:\n{}", rows.collect::<String>()),
        types.iter().map(|it| it.1).collect::<Vec<_>>(),
    )
}

async fn info(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let (info, yes_no) = (cx.ipmi().await?.repository_info().await?, ["yes", "no"]);
    let mut sheet = Sheet::new(36);
    sheet.add("SDR Version", format!("{:#x}", info.version));
    sheet.add("Record Count", info.entries);
    sheet.add(
        "Free Space",
        match info.free_bytes {
            0 => "none (full)".into(),
            0xffff => "unspecified".into(),
            0xfffe => "> 64Kb - 2 bytes".into(),
            bytes => format!("{bytes} bytes"),
        },
    );
    // ipmitool gives each time only if the repository can add, or delete.
    for (label, time, is_shown) in [
        ("Most recent Addition", Time(info.last_addition), info.can_add_in_parts),
        ("Most recent Erase", Time(info.last_erasure), info.can_delete),
    ] {
        sheet.add_as(
            label,
            &if is_shown { time.numeric(&cx.options.zone) } else { "NA".into() },
            time.json(),
        );
    }
    sheet.flag("SDR overflow", info.has_overflowed, yes_no);
    sheet.add(
        "SDR Repository Update Support",
        ["unspecified", "non-modal", "modal", "modal and non-modal"]
            [usize::from(info.update_modes)],
    );
    for (label, is_supported) in [
        ("Delete SDR", info.can_delete),
        ("Partial Add SDR", info.can_add_in_parts),
        ("Reserve SDR repository", info.can_reserve),
        ("SDR Repository Alloc info", info.has_allocation_info),
    ] {
        sheet.flag(&format!("{label} supported"), is_supported, yes_no);
    }
    Ok(sheet.finish())
}
