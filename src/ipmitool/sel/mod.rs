//! `sel`.

mod rows;
mod transfer;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde_json::json;
pub use transfer::raise;

use self::rows::Reader;
use super::{
    Context, Failure, Outcome, Report, Words, fru,
    report::{Sheet, Time},
    sensors,
    words::number,
};
use crate::bmc::{Cause, ipmi::fru::Device};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword_or_first(&[
        "info", "list", "elist", "clear", "get", "delete", "time", "save", "add", "writeraw",
        "readraw", "ereadraw",
    ])? {
        "info" => info(cx, words).await,
        "clear" => {
            words.end()?;
            cx.ipmi().await?.clear_events().await?;
            Ok(Report::new(
                "Clearing SEL.  Please allow a few seconds to erase.\n",
                json!({"cleared": true}),
            ))
        }
        "get" => get(cx, ids(words)?).await,
        "delete" => delete(cx, ids(words)?).await,
        "time" => clock(cx, words).await,
        "add" => transfer::add(cx, words.path()?).await,
        verb @ ("save" | "writeraw") => transfer::save(cx, words.path()?, verb != "save").await,
        verb @ ("readraw" | "ereadraw") => {
            transfer::read_raw(cx, words.path()?, verb != "readraw").await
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
    let entries =
        if from_end { ipmi.last_events(count).await? } else { ipmi.events(count).await? };
    let reader = Reader::naming(cx, if extended { &entries } else { &[] }).await?;
    Ok(reader.list(&entries, &cx.options))
}

fn ids(mut words: Words<'_>) -> Result<Vec<u16>, Failure> {
    let words = words.one_or_more("an entry's id, such as 0x1a")?;
    words.iter().map(|word| Ok(number(word, "an entry's id")?)).collect()
}

/// Each entry, then its sensor, and the inventory of that sensor's part.
async fn get(cx: &mut Context, ids: Vec<u16>) -> Outcome {
    let (reader, mut reports, mut failed) =
        (Reader::with_all_records(cx).await?, Vec::new(), false);
    for (left, id) in (0..ids.len()).rev().zip(ids) {
        let entry = match cx.ipmi().await?.event(id).await {
            Err(cause @ Cause::Refused { .. }) => {
                cx.complain(cause);
                failed = true;
                continue;
            }
            outcome => outcome?,
        };
        let mut report = reader.row(&entry, &cx.options);
        let sensor = entry.event().and_then(|event| event.sensor(&reader.records));
        report.text = reader.in_detail(&entry, sensor, &cx.options);
        if let Some(sensor) = sensor {
            report.text += &sensors::settings(cx, sensor).await?;
            let same_part =
                reader.records.iter().filter(|record| record.entity() == sensor.entity());
            for device in same_part.filter_map(Device::located_by) {
                report.text += &fru::describe(cx, &device).await?.text;
            }
            report.text += if left > 0 { "----------------------\n\n" } else { "" };
        }
        reports.push(report);
    }
    Ok(Report { failed, ..Report::list(reports) })
}

async fn delete(cx: &mut Context, ids: Vec<u16>) -> Outcome {
    let (mut reports, mut failed) = (Vec::new(), false);
    // The last goes first, since some BMCs renumber the entries that follow one.
    for id in ids.into_iter().rev() {
        match cx.ipmi().await?.delete_event(id).await {
            Ok(()) => reports.push(Report::new(format!("Deleted entry {id}\n"), id)),
            Err(cause) => {
                cx.complain(cause);
                failed = true;
            }
        }
    }
    Ok(Report { failed, ..Report::list(reports) })
}

async fn clock(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let text = match words.keyword(&["get", "set"])? {
        "set" => Some(words.text("now, or a time such as \"12/31/26 23:59:00\"")?),
        _ => None,
    };
    words.end()?;
    if let Some(text) = text {
        let time = parse_time(text, &cx.options.zone);
        let time =
            time.ok_or(format!("{text:?} is not a time; write \"MM/DD/YY HH:MM:SS\", or now"))?;
        cx.ipmi().await?.set_clock(time).await?;
    }
    let time = Time(cx.ipmi().await?.clock().await?);
    Ok(Report::new(time.numeric(&cx.options.zone) + "\n", json!({"time": time.json()})))
}

fn parse_time(text: &str, zone: &TimeZone) -> Option<u32> {
    let time = if text.eq_ignore_ascii_case("now") {
        Timestamp::now()
    } else {
        let patterns = ["%m/%d/%y %H:%M:%S", "%m/%d/%Y %H:%M:%S"];
        let civil = patterns.iter().find_map(|pattern| DateTime::strptime(pattern, text).ok())?;
        zone.to_timestamp(civil).ok()?
    };
    time.as_second().try_into().ok()
}
