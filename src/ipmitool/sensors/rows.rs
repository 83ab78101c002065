//! One sensor, as a line of each listing and as JSON.

use serde_json::{Value, json};

use crate::{
    bmc::ipmi::{
        sdr::{self, Record},
        sensors::{EventMasks, Reading, Unread},
    },
    ipmitool::{
        Report, names,
        report::{Sheet, figure},
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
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

/// In the order of `Threshold::ALL`, as are the names that follow.
pub const LEVELS: [&str; 6] = ["lnr", "lcr", "lnc", "unc", "ucr", "unr"];
pub const THRESHOLDS: [&str; 6] = [
    "Lower Non-Recoverable",
    "Lower Critical",
    "Lower Non-Critical",
    "Upper Non-Critical",
    "Upper Critical",
    "Upper Non-Recoverable",
];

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
        reading.crossed.map_or("ok", |threshold| LEVELS[threshold as usize])
    }

    fn short_status(&self) -> &'static str {
        &self.status()[self.status().len() - 2..]
    }

    pub fn states(&self) -> Vec<String> {
        self.reading.as_ref().map(|reading| reading.asserted(self.record)).unwrap_or_default()
    }

    /// The reading's byte. That of a discrete sensor means nothing, so its states stand in.
    fn shown_byte(&self) -> Option<u8> {
        let reading = self.reading.as_ref().ok()?;
        Some(if self.record.has_thresholds() { reading.raw } else { reading.states[0] })
    }

    fn measured(&self) -> Option<String> {
        // ipmitool has room for 15 characters here.
        Some(format!("{:.15}", format!("{} {}", figure(self.value()?, 2), self.record.unit())))
    }

    pub fn in_words(&self) -> String {
        match self.reading {
            Ok(_) => self.measured().unwrap_or(self.states().join(", ")),
            Err(Unread::Disabled) => "Disabled".into(),
            Err(Unread::Absent) => "No Reading".into(),
        }
    }

    pub fn brief(&self) -> String {
        let value = match self.shown_byte() {
            Some(byte) => self.measured().unwrap_or(format!("{byte:#04x}")),
            None if self.record.kind() == sdr::COMPACT => "Not Readable".into(),
            None => self.in_words().to_lowercase(),
        };
        format!("{:16} | {value:17} | {}\n", self.record.name(), self.short_status())
    }

    pub fn extended(&self) -> String {
        extended(self.record, self.record.number(), self.status(), &self.in_words())
    }

    pub fn csv(&self, extended: bool) -> String {
        let (record, name, (id, instance)) =
            (self.record, self.record.name(), self.record.entity());
        match self.value() {
            Some(value) => format!(
                "{name},{},{},{}\n",
                figure(value, 3),
                record.unit(),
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

    pub fn table(&self, csv: bool) -> String {
        let (record, name) = (self.record, self.record.name());
        let raw = if csv { self.reading.as_ref().ok().map(|it| it.raw) } else { self.shown_byte() };
        let value = self.value().map_or(self.raw_in_units(raw), |it| format!("{it:.3}"));
        let unit = match record.has_thresholds() {
            false => "discrete".into(),
            true if record.is_analog() && self.reading.is_ok() => record.unit(),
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

    pub fn json(&self) -> Value {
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
            "unit": record.is_analog().then(|| record.unit()),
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
pub(super) fn locator(record: &Record, layout: Layout, csv: bool) -> Option<Report> {
    let (name, (id, instance), address) = (record.name(), record.entity(), record.address());
    let (number, status, brief, long) = match record.kind() {
        sdr::EVENT_ONLY => {
            (record.number(), "ns", "Event-Only        | ns".into(), "Event-Only".into())
        }
        sdr::CONTROLLER_LOCATOR => {
            let long = format!(
                "{} MC @ {:02X}h",
                if record.is_static() { "Static" } else { "Dynamic" },
                record.owner()
            );
            (0, "ok", format!("{long:17} | ok"), long)
        }
        sdr::FRU_LOCATOR => {
            let kind = if record.is_logical() { "Logical" } else { "Physical" };
            (
                0,
                "ns",
                format!("{kind:.3} FRU @{address:02X}h {id:02x}.{instance:x} | ok"),
                format!("{kind} FRU @{address:02X}h"),
            )
        }
        sdr::GENERIC_LOCATOR => {
            let (owner, oem) = (record.owner(), record.oem());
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
