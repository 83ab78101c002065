//! The long descriptions of one sensor: `sensor get` shows its settings, and `sdr get` its record.

use super::rows::{Sensor, THRESHOLDS};
use crate::{
    bmc::ipmi::sdr::{self, EventMasks},
    ipmitool::{
        events, names,
        report::{Sheet, figure, set_bits},
    },
};

const LEVELS: [&str; 6] = ["lnr", "lcr", "lnc", "unc", "ucr", "unr"];
/// The bit that each of `LEVELS` has in a record's threshold masks.
const LEVEL_BITS: [u8; 6] = [2, 1, 0, 3, 4, 5];
const CROSSINGS: [&str; 12] = [
    "lnc-", "lnc+", "lcr-", "lcr+", "lnr-", "lnr+", "unc-", "unc+", "ucr-", "ucr+", "unr-", "unr+",
];

impl Sensor<'_> {
    pub fn settings(&self) -> String {
        let (record, mut sheet) = (self.record, self.heading(false));
        let absent = " Unable to read sensor: Device Not Present";
        match (record.has_thresholds(), self.reading.is_ok()) {
            (false, true) => self.list_states(&mut sheet, "States Asserted", &self.states()),
            (false, false) => sheet.line(absent),
            (true, false) => sheet.row(" Sensor Reading", &format!("{absent}\n")),
            (true, true) => {
                sheet.row(" Sensor Reading", &self.with_tolerance());
                sheet.row(" Status", self.long_status());
                if let Some(limits) = self.limits {
                    for (label, raw) in THRESHOLDS.into_iter().zip(limits) {
                        sheet.row(&format!(" {label}"), &self.raw_in_units(raw));
                    }
                    self.hysteresis(&mut sheet);
                } else {
                    sheet.line(" Sensor Threshold Settings not available");
                }
            }
        }
        if record.has_thresholds() {
            self.events(&mut sheet);
        }
        sheet.finish().text + "\n"
    }

    pub fn whole_record(&self) -> String {
        let (record, mut sheet) = (self.record, self.heading(true));
        let control =
            ["Per-threshold", "Entire Sensor Only", "Global Disable Only", "No Events From Sensor"];
        let control = control[usize::from(record.byte(11) & 3)];
        let reading = match &self.reading {
            Err(_) => self.in_words(),
            Ok(_) if record.has_thresholds() => self.with_tolerance(),
            Ok(reading) => format!("{:x}h", reading.raw),
        };
        sheet.row(" Sensor Reading", &reading);
        if !record.has_thresholds() {
            sheet.row(" Event Message Control", control);
            self.list_states(&mut sheet, "States Asserted", &self.states());
            self.events(&mut sheet);
            let oem = record.byte(if record.kind() == sdr::FULL { 46 } else { 30 });
            sheet.row(" OEM", &format!("{oem:X}"));
            return sheet.finish().text + "\n";
        }
        sheet.row(" Status", self.long_status());
        if record.kind() == sdr::FULL {
            self.ranges(&mut sheet);
        } else {
            self.hysteresis(&mut sheet);
        }
        sheet.row(" Event Message Control", control);
        let levels = |mask: u8| -> String {
            let set = LEVELS.into_iter().zip(LEVEL_BITS).filter(|(_, bit)| mask >> bit & 1 == 1);
            set.map(|(name, _)| format!("{name} ")).collect()
        };
        for (label, at) in [(" Readable Thresholds", 18), (" Settable Thresholds", 19)] {
            match record.byte(11) >> 2 & 3 {
                0 => sheet.row(label, "No Thresholds"),
                3 => sheet.row(label, "Thresholds Fixed"),
                _ => sheet.row(label, &levels(record.byte(at))),
            }
        }
        let compared = record.byte(15) >> 4 & 7 | (record.byte(17) >> 4 & 7) << 3;
        if compared != 0 {
            sheet.row(" Threshold Read Mask", &levels(compared));
        }
        self.events(&mut sheet);
        sheet.finish().text + "\n"
    }

    fn heading(&self, with_codes: bool) -> Sheet {
        let (record, (id, instance)) = (self.record, self.record.entity());
        let aside = |text: String| if with_codes { format!(" ({text})") } else { String::new() };
        let kind = if record.has_thresholds() { "Threshold)  " } else { "Discrete)" };
        let code = record.sensor_type();
        let mut sheet = Sheet::new(23);
        sheet.row("Sensor ID", &format!("{} ({:#x})", record.name(), record.number()));
        sheet.row(" Entity ID", &format!("{id}.{instance}{}", aside(names::entity(id))));
        let text = format!("{}{}", names::sensor_type(code), aside(format!("{code:#04x}")));
        sheet.row(&format!(" Sensor Type ({kind}"), &text);
        sheet
    }

    fn with_tolerance(&self) -> String {
        let Some((value, tolerance)) = self.value().zip(self.record.tolerance()) else {
            return self.raw_in_units(self.reading.as_ref().ok().map(|it| it.raw));
        };
        format!("{} (+/- {}) {}", figure(value, 3), figure(tolerance, 3), names::unit(self.record))
    }

    fn long_status(&self) -> &'static str {
        let crossed = LEVELS.iter().position(|level| *level == self.status());
        crossed
            .map_or(if self.reading.is_ok() { "ok" } else { "Not Available" }, |at| THRESHOLDS[at])
    }

    /// The row of `-c sdr get` and `-c -v sdr`, for a sensor that measures something.
    pub fn whole_record_csv(&self) -> String {
        let (record, (id, instance)) = (self.record, self.record.entity());
        let reading = match self.value() {
            Some(value) => {
                format!("{},{},{}", figure(value, 3), names::unit(record), self.long_status())
            }
            None => ",,ns".into(),
        };
        let ends = [35, 34].map(|at| Some(record.byte(at)));
        let levels = self.levels().map(|level| level.1).into_iter().chain(ends);
        let levels: Vec<_> =
            levels.map(|raw| raw.map_or(String::new(), |_| self.raw_in_units(raw))).collect();
        format!(
            "{},{reading},{id}.{instance},{},{},{}\n",
            record.name(),
            names::entity(id),
            names::sensor_type(record.sensor_type()),
            levels.join(",")
        )
    }

    /// The raw levels of a full record, where it gives them.
    fn levels(&self) -> [(&'static str, Option<u8>); 9] {
        let record = self.record;
        let given = |at: usize, bit: u8| record.byte(at) >> bit & 1 == 1;
        let threshold = |bit: u8| given(10, 4) && given(18, bit);
        [
            (" Nominal Reading", 31, given(30, 0)),
            (" Normal Minimum", 33, given(30, 2)),
            (" Normal Maximum", 32, given(30, 1)),
            (" Upper non-recoverable", 36, threshold(5)),
            (" Upper critical", 37, threshold(4)),
            (" Upper non-critical", 38, threshold(3)),
            (" Lower non-recoverable", 39, threshold(2)),
            (" Lower critical", 40, threshold(1)),
            (" Lower non-critical", 41, threshold(0)),
        ]
        .map(|(label, at, is_given)| (label, is_given.then(|| record.byte(at))))
    }

    fn ranges(&self, sheet: &mut Sheet) {
        let record = self.record;
        for (label, raw) in self.levels().into_iter().filter(|level| level.1.is_some()) {
            sheet.row(label, &self.raw_in_units(raw));
        }
        self.hysteresis(sheet);
        // The end of the raw scale, in each number format, stands for no limit.
        let ends = [
            (" Minimum sensor range", 35, [0, 0xff, 0x80]),
            (" Maximum sensor range", 34, [0xff, 0, 0x7f]),
        ];
        for (label, at, ends) in ends {
            let raw = record.byte(at);
            let open = ends.get(usize::from(record.byte(20) >> 6)) == Some(&raw)
                || record.convert(raw) == Some(0.0);
            sheet.row(
                label,
                &if open { "Unspecified".into() } else { self.raw_in_units(Some(raw)) },
            );
        }
    }

    fn hysteresis(&self, sheet: &mut Sheet) {
        let first = if self.record.kind() == sdr::FULL { 42 } else { 25 };
        for (label, at) in [(" Positive Hysteresis", first), (" Negative Hysteresis", first + 1)] {
            let text = match (self.record.byte(at), self.record.span(self.record.byte(at))) {
                (0 | 0xff, _) | (_, Some(0.0)) => "Unspecified".into(),
                (_, Some(span)) => format!("{span:.3}"),
                (raw, None) => format!("{raw:#04X}"),
            };
            sheet.row(label, &text);
        }
    }

    /// The events that have happened, and then those that are enabled.
    fn events(&self, sheet: &mut Sheet) {
        let labels = [
            (" Event Status", ["Assertion Events", "Deassertion Events"]),
            (" Event Enable", ["Assertions Enabled", "Deassertions Enabled"]),
        ];
        for ((title, labels), masks) in labels.into_iter().zip(self.events) {
            let Some(EventMasks { flags, masks }) = masks else { continue };
            if flags & 0x20 != 0 {
                sheet.row(title, "Unavailable");
                continue;
            } else if flags & 0x80 == 0 {
                sheet.row(title, "Event Messages Disabled");
            }
            for (label, mask) in labels.into_iter().zip(masks) {
                if !self.record.has_thresholds() {
                    self.list_states(sheet, label, &events::asserted(self.record, mask));
                } else if mask != 0 || label == labels[0] {
                    let crossings =
                        set_bits(mask, &CROSSINGS).into_iter().map(|it| format!("{it} "));
                    sheet.row(&format!(" {label}"), &crossings.collect::<String>());
                }
            }
        }
    }

    fn list_states(&self, sheet: &mut Sheet, label: &str, states: &[String]) {
        if !states.is_empty() {
            sheet.row(&format!(" {label}"), names::sensor_type(self.record.sensor_type()));
            states.iter().for_each(|state| sheet.line(&format!("{:25}[{state}]", "")));
        }
    }
}
