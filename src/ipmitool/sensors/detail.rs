//! The long descriptions of one sensor: `sensor get` shows its settings, and `sdr get` its record.

use super::rows::{LEVELS, Sensor, THRESHOLDS};
use crate::{
    bmc::ipmi::{
        event_names,
        sdr::{self, ThresholdAccess},
        sensors::EventMasks,
        thresholds::{Threshold, ThresholdSet},
    },
    ipmitool::{
        names,
        report::{Sheet, figure, set_bits},
    },
};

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
        let control = control[record.event_control() as usize];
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
            sheet.row(" OEM", &format!("{:X}", record.oem()));
            return sheet.finish().text + "\n";
        }
        sheet.row(" Status", self.long_status());
        if record.kind() == sdr::FULL {
            self.ranges(&mut sheet);
        } else {
            self.hysteresis(&mut sheet);
        }
        sheet.row(" Event Message Control", control);
        let levels = |set: ThresholdSet| -> String {
            let members = Threshold::ALL.into_iter().filter(|threshold| set.contains(*threshold));
            members.map(|threshold| format!("{} ", LEVELS[threshold as usize])).collect()
        };
        let [readable, settable] = match record.threshold_access() {
            ThresholdAccess::None => ["No Thresholds"; 2].map(String::from),
            ThresholdAccess::Fixed => ["Thresholds Fixed"; 2].map(String::from),
            ThresholdAccess::Open { readable, settable } => [readable, settable].map(levels),
        };
        sheet.row(" Readable Thresholds", &readable);
        sheet.row(" Settable Thresholds", &settable);
        let compared = levels(record.compared_thresholds());
        if !compared.is_empty() {
            sheet.row(" Threshold Read Mask", &compared);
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
        format!("{} (+/- {}) {}", figure(value, 3), figure(tolerance, 3), self.record.unit())
    }

    fn long_status(&self) -> &'static str {
        let Ok(reading) = &self.reading else { return "Not Available" };
        reading.crossed.map_or("ok", |threshold| THRESHOLDS[threshold as usize])
    }

    /// The row of `-c sdr get` and `-c -v sdr`, for a sensor that measures something.
    pub fn whole_record_csv(&self) -> String {
        let (record, (id, instance)) = (self.record, self.record.entity());
        let reading = match self.value() {
            Some(value) => {
                format!("{},{},{}", figure(value, 3), record.unit(), self.long_status())
            }
            None => ",,ns".into(),
        };
        let ends = record.range().map(Some);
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
        let [nominal, minimum, maximum] = self.record.normal_readings();
        let threshold = |threshold| self.record.initial_threshold(threshold);
        [
            (" Nominal Reading", nominal),
            (" Normal Minimum", minimum),
            (" Normal Maximum", maximum),
            (" Upper non-recoverable", threshold(Threshold::UpperNonRecoverable)),
            (" Upper critical", threshold(Threshold::UpperCritical)),
            (" Upper non-critical", threshold(Threshold::UpperNonCritical)),
            (" Lower non-recoverable", threshold(Threshold::LowerNonRecoverable)),
            (" Lower critical", threshold(Threshold::LowerCritical)),
            (" Lower non-critical", threshold(Threshold::LowerNonCritical)),
        ]
    }

    fn ranges(&self, sheet: &mut Sheet) {
        for (label, raw) in self.levels().into_iter().filter(|level| level.1.is_some()) {
            sheet.row(label, &self.raw_in_units(raw));
        }
        self.hysteresis(sheet);
        let labels = [" Minimum sensor range", " Maximum sensor range"];
        for (label, raw) in labels.into_iter().zip(self.record.range_limits()) {
            sheet.row(label, &raw.map_or("Unspecified".into(), |_| self.raw_in_units(raw)));
        }
    }

    fn hysteresis(&self, sheet: &mut Sheet) {
        let text =
            |raw| self.record.span(raw).map_or(format!("{raw:#04X}"), |span| format!("{span:.3}"));
        let labels = [" Positive Hysteresis", " Negative Hysteresis"];
        for (label, raw) in labels.into_iter().zip(self.record.hysteresis()) {
            sheet.row(label, &raw.map_or("Unspecified".into(), text));
        }
    }

    /// The events that have happened, and then those that are enabled.
    fn events(&self, sheet: &mut Sheet) {
        let labels = [
            (" Event Status", ["Assertion Events", "Deassertion Events"]),
            (" Event Enable", ["Assertions Enabled", "Deassertions Enabled"]),
        ];
        for ((title, labels), masks) in labels.into_iter().zip(self.events) {
            let Some(EventMasks { is_unavailable, sends_messages, masks }) = masks else {
                continue;
            };
            if is_unavailable {
                sheet.row(title, "Unavailable");
                continue;
            } else if !sends_messages {
                sheet.row(title, "Event Messages Disabled");
            }
            for (label, mask) in labels.into_iter().zip(masks) {
                if !self.record.has_thresholds() {
                    self.list_states(sheet, label, &event_names::asserted(self.record, mask));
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
