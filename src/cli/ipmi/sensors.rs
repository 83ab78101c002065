//! `sdr` and `sensor`.

use serde_json::{Value, json};

use super::{
    Context, Outcome, Report, Words, events, names, note,
    report::{Sheet, Time, short},
    words::number,
};
use crate::bmc::{
    ipmi::sdr::{self, EventMasks, Reading, Record, Unread},
    rmcp::Request,
};

pub const THRESHOLDS: [&str; 6] = [
    "Lower Non-Recoverable",
    "Lower Critical",
    "Lower Non-Critical",
    "Upper Non-Critical",
    "Upper Critical",
    "Upper Non-Recoverable",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Brief,
    Extended,
    /// `sensor list`, with thresholds.
    Table,
    /// `sensor get`.
    Settings,
    /// `sdr get`.
    Record,
    Value,
}

pub async fn sdr(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb = words.keyword_or_first(&["list", "elist", "type", "entity", "get", "info"])?;
    let is_sensor = |record: &Record| record.kind() <= sdr::EVENT_ONLY;
    match verb {
        "get" => named(cx, words, Layout::Record).await,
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
    match words.keyword_or_first(&["list", "get", "reading"])? {
        "get" => named(cx, words, Layout::Settings).await,
        "reading" => named(cx, words, Layout::Value).await,
        _ => {
            words.end()?;
            list(cx, Layout::Table, Record::is_readable).await
        }
    }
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
    let first = words.text("a sensor's name")?;
    let records = cx.ipmi().await?.sensor_records().await?;
    let (mut rows, mut failed) = (Vec::new(), false);
    for name in std::iter::once(first).chain(std::iter::from_fn(|| words.take())) {
        match records.iter().find(|record| record.is_readable() && record.name() == name) {
            Some(record) => rows.push(row(cx, record, layout).await?),
            None => {
                note(&format!("error: there is no sensor {name:?}; see sensor list"));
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

/// A number with `places` decimals, or none if it is whole.
pub fn figure(value: f64, places: usize) -> String {
    format!("{value:.*}", if value.fract() == 0.0 { 0 } else { places })
}

pub struct Sensor<'a> {
    pub record: &'a Record,
    pub reading: Result<Reading, Unread>,
    pub limits: Option<[Option<u8>; 6]>,
    pub events: [Option<EventMasks>; 2],
}

impl Sensor<'_> {
    pub fn value(&self) -> Option<f64> {
        self.reading.as_ref().ok()?.value
    }

    /// The worst threshold that is crossed, such as `ucr`; or `ok`, or `ns` with no reading.
    pub fn status(&self) -> &'static str {
        let Ok(reading) = &self.reading else { return "ns" };
        let worst_first = [(2, "lnr"), (5, "unr"), (1, "lcr"), (4, "ucr"), (0, "lnc"), (3, "unc")];
        let crossed = worst_first.into_iter().find(|(bit, _)| reading.states[0] >> bit & 1 == 1);
        crossed.filter(|_| self.record.has_thresholds()).map_or("ok", |it| it.1)
    }

    fn short_status(&self) -> &'static str {
        &self.status()[self.status().len() - 2..]
    }

    pub fn states(&self) -> Vec<String> {
        let reading = self.reading.as_ref().ok().filter(|it| it.value.is_none());
        events::asserted(self.record, reading.map_or(0, |it| u16::from_le_bytes(it.states)))
    }

    /// The reading's byte. That of a discrete sensor means nothing, so its states stand in.
    fn shown_byte(&self) -> Option<u8> {
        let reading = self.reading.as_ref().ok()?;
        Some(if self.record.has_thresholds() { reading.raw } else { reading.states[0] })
    }

    fn measured(&self) -> Option<String> {
        // ipmitool has room for 15 characters here.
        Some(format!(
            "{:.15}",
            format!("{} {}", figure(self.value()?, 2), names::unit(self.record))
        ))
    }

    pub fn in_words(&self) -> String {
        match self.reading {
            Ok(_) => self.measured().unwrap_or(self.states().join(", ")),
            Err(Unread::Disabled) => "Disabled".into(),
            Err(Unread::Absent) => "No Reading".into(),
        }
    }

    fn brief(&self) -> String {
        let value = match self.shown_byte() {
            Some(byte) => self.measured().unwrap_or(format!("{byte:#04x}")),
            None if self.record.kind() == sdr::COMPACT => "Not Readable".into(),
            None => self.in_words().to_lowercase(),
        };
        format!("{:16} | {value:17} | {}\n", self.record.name(), self.short_status())
    }

    fn extended(&self) -> String {
        extended(self.record, self.record.number(), self.status(), &self.in_words())
    }

    fn csv(&self, extended: bool) -> String {
        let (record, name, (id, instance)) =
            (self.record, self.record.name(), self.record.entity());
        match self.value() {
            Some(value) => format!(
                "{name},{},{},{}\n",
                figure(value, 3),
                names::unit(record),
                if extended { self.status() } else { self.short_status() }
            ),
            None if record.has_thresholds() && self.reading.is_err() => format!("{name},,,ns\n"),
            None => {
                let (status, states) = if self.reading.is_ok() {
                    ("ok", self.in_words())
                } else {
                    ("ns", "No Reading".into())
                };
                format!("{name},{:02X}h,{status},{id}.{instance},{states}\n", record.number())
            }
        }
    }

    pub fn raw_in_units(&self, raw: Option<u8>) -> String {
        let text =
            |raw| self.record.convert(raw).map_or(format!("{raw:#x}"), |it| format!("{it:.3}"));
        raw.map_or("na".into(), text)
    }

    fn table(&self, csv: bool) -> String {
        let (record, name) = (self.record, self.record.name());
        let raw = if csv { self.reading.as_ref().ok().map(|it| it.raw) } else { self.shown_byte() };
        let value = self.value().map_or(self.raw_in_units(raw), |it| format!("{it:.3}"));
        let unit = match record.has_thresholds() {
            false => "discrete".into(),
            true if record.is_analog() && self.reading.is_ok() => names::unit(record),
            true => String::new(),
        };
        let status = match &self.reading {
            Err(_) => "na".into(),
            Ok(_) if record.has_thresholds() => self.short_status().into(),
            Ok(reading) => format!("0x{}", hex::encode(reading.states)),
        };
        let limits = self
            .limits
            .unwrap_or_default()
            .map(|raw| self.raw_in_units(raw.filter(|_| record.kind() == sdr::FULL)));
        if csv {
            return format!("{name},{value},{unit},{status},{}\n", limits.join(","));
        }
        format!(
            "{name:16} | {value:10} | {unit:10} | {status:6}{}\n",
            limits.map(|it| format!("| {it:10}")).concat()
        )
    }

    fn json(&self) -> Value {
        let record = self.record;
        let rounded = |value: f64| (value * 1e6).round() / 1e6;
        let mut limits = Sheet::new(0);
        for (label, raw) in THRESHOLDS.into_iter().zip(self.limits.unwrap_or_default()) {
            limits.key(label, raw.and_then(|raw| record.convert(raw)).map(rounded));
        }
        json!({
            "name": record.name(),
            "number": record.number(),
            "type": names::sensor_type(record.sensor_type()),
            "entity": record.entity(),
            "status": self.status(),
            "value": self.value().map(rounded),
            "unit": record.is_analog().then(|| names::unit(record)),
            "states": self.states(),
            "thresholds": limits.finish().json,
        })
    }
}

fn extended(record: &Record, number: u8, status: &str, text: &str) -> String {
    let (id, instance) = record.entity();
    format!("{:16} | {number:02X}h | {status:3} | {id:2}.{instance} | {text}\n", record.name())
}

/// A record that has no reading. `None` for the kinds that have no name either.
fn locator(record: &Record, layout: Layout, csv: bool) -> Option<Report> {
    let (name, (id, instance), address) = (record.name(), record.entity(), record.byte(6));
    let (number, status, brief, long) = match record.kind() {
        sdr::EVENT_ONLY => {
            (record.number(), "ns", "Event-Only        | ns".into(), "Event-Only".into())
        }
        sdr::CONTROLLER_LOCATOR => {
            let long = format!(
                "{} MC @ {:02X}h",
                if address & 1 == 1 { "Static" } else { "Dynamic" },
                record.owner()
            );
            (0, "ok", format!("{long:17} | ok"), long)
        }
        sdr::FRU_LOCATOR => {
            let kind = if record.byte(7) & 0x80 != 0 { "Logical" } else { "Physical" };
            (
                0,
                "ns",
                format!("{kind:.3} FRU @{address:02X}h {id:02x}.{instance:x} | ok"),
                format!("{kind} FRU @{address:02X}h"),
            )
        }
        sdr::GENERIC_LOCATOR => {
            let (owner, oem) = (record.owner(), record.byte(14));
            let brief = format!("Generic @{owner:02X}:{address:02X}.{oem:<2} | ok");
            (0, "ns", brief, format!("Generic Device @{owner:02X}h:{address:02X}h.{oem}"))
        }
        _ => return None,
    };
    let text = match layout {
        _ if csv && record.kind() == sdr::EVENT_ONLY => {
            format!("{name},{number:02X}h,ns,{id}.{instance},{long}\n")
        }
        _ if csv => format!("{name},00h,{status},{id}.{instance}\n"),
        Layout::Brief => format!("{name:16} | {brief}\n"),
        _ => extended(record, number, status, &long),
    };
    Some(Report::new(text, json!({"name": name, "entity": record.entity(), "description": long})))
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
    let data: [u8; 14] =
        cx.ipmi().await?.fetch(Request::storage("Get SDR Repository Info", 0x20, &[])).await?;
    let (flags, yes_no) = (data[13], ["yes", "no"]);
    let mut sheet = Sheet::new(36);
    sheet.add("SDR Version", format!("{:#x}", data[0]));
    sheet.add("Record Count", short(&data, 1));
    sheet.add(
        "Free Space",
        match short(&data, 3) {
            0 => "none (full)".into(),
            0xffff => "unspecified".into(),
            0xfffe => "> 64Kb - 2 bytes".into(),
            bytes => format!("{bytes} bytes"),
        },
    );
    // ipmitool gives each time only if the repository can add, or delete.
    for (label, at, bit) in [("Most recent Addition", 5, 4), ("Most recent Erase", 9, 8)] {
        let time = Time::at(&data, at);
        sheet.add_as(
            label,
            &if flags & bit != 0 { time.numeric(&cx.options.zone) } else { "NA".into() },
            time.json(),
        );
    }
    sheet.flag("SDR overflow", flags & 0x80 != 0, yes_no);
    sheet.add(
        "SDR Repository Update Support",
        ["unspecified", "non-modal", "modal", "modal and non-modal"][usize::from(flags >> 5 & 3)],
    );
    for (label, bit) in [
        ("Delete SDR", 8),
        ("Partial Add SDR", 4),
        ("Reserve SDR repository", 2),
        ("SDR Repository Alloc info", 1),
    ] {
        sheet.flag(&format!("{label} supported"), flags & bit != 0, yes_no);
    }
    Ok(sheet.finish())
}
