//! One entry of the event log, as a line and in detail.

use serde_json::json;

use crate::{
    bmc::ipmi::{
        Ipmi,
        sdr::{self, Record},
        sel::{Crossing, Entry, Event},
        supermicro::Supermicro,
    },
    ipmitool::{
        Context, Failure, Options, Report, names, note,
        report::{Sheet, Time, figure},
    },
};

/// What it takes to understand one BMC's entries.
pub struct Reader {
    pub records: Vec<Record>,
    pub board: Option<Supermicro>,
}

impl Reader {
    /// With the records of the sensors that these entries are about, and perhaps others.
    pub async fn naming(cx: &mut Context, entries: &[Entry]) -> Result<Self, Failure> {
        let ipmi = cx.ipmi().await?;
        let mut unnamed = Vec::from_iter(entries.iter().filter_map(Entry::event));
        if unnamed.is_empty() {
            return Self::new(ipmi, Vec::new()).await;
        }
        let is_last = |record: &Record| {
            unnamed.retain(|event| event.sensor(std::slice::from_ref(record)).is_none());
            unnamed.is_empty()
        };
        let records = ipmi.records_until(|kind| kind <= sdr::EVENT_ONLY, is_last).await?;
        Self::new(ipmi, records).await
    }

    pub async fn with_all_records(cx: &mut Context) -> Result<Self, Failure> {
        let ipmi = cx.ipmi().await?;
        let records = ipmi.sensor_records().await?;
        Self::new(ipmi, records).await
    }

    async fn new(ipmi: &mut Ipmi, records: Vec<Record>) -> Result<Self, Failure> {
        Ok(Self { records, board: ipmi.supermicro().await? })
    }

    pub fn list(&self, entries: &[Entry], options: &Options) -> Report {
        if entries.is_empty() {
            note("SEL has no entries");
        }
        Report::list(entries.iter().map(|entry| self.row(entry, options)))
    }

    pub fn row(&self, entry: &Entry, options: &Options) -> Report {
        let (id, kind, time) = (entry.id(), entry.kind(), entry.time().map(Time));
        let mut json = json!({"id": id, "record_type": kind, "raw": hex::encode(entry.0)});
        let cells = if let Some(event) = entry.event() {
            let cells = self.cells(&event);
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
            return Report::new(self.in_detail(entry, None, options), json);
        }
        let width = if options.csv { 0 } else { 4 };
        Report::new(format!("{id:width$x}{bar}{when}{}\n", cells.join(bar)), json)
    }

    pub fn in_detail(&self, entry: &Entry, sensor: Option<&Record>, options: &Options) -> String {
        let (kind, mut sheet) = (entry.kind(), Sheet::new(23));
        let vendors = |bytes: &[u8]| {
            let letters = bytes
                .iter()
                .map(|it| if (0x40..0x7f).contains(it) { char::from(*it) } else { '.' });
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
        match sensor {
            Some(sensor) => interpret(&mut sheet, &event, sensor),
            None => sheet.row(" Event Data", &hex::encode(event.data)),
        }
        sheet.row(" Description", &event.description(self.board));
        sheet.finish().text + "\n"
    }

    /// The sensor, what happened, its direction, and for a known threshold sensor the reading.
    fn cells(&self, event: &Event) -> Vec<String> {
        let record = event.sensor(&self.records);
        let name = match (record, event.sensor_number) {
            (Some(record), _) => format!(" {}", record.name()),
            (None, 0) => String::new(),
            (None, number) => format!(" #{number:#04x}"),
        };
        let mut cells = vec![
            format!("{}{name}", names::sensor_type(event.sensor_type)),
            event.description(self.board),
            if event.is_asserted { "Asserted" } else { "Deasserted" }.into(),
        ];
        if let Some(record) = record
            && let Some(Crossing { reading, threshold, is_above }) = event.crossing(record)
        {
            let shown = |value: f64| figure((value as f32).into(), 2);
            let sign = if is_above { '>' } else { '<' };
            let threshold = threshold
                .map(|value| format!(" {sign} Threshold {} {}", shown(value), record.unit()));
            cells.push(format!("Reading {}{}", shown(reading), threshold.unwrap_or_default()));
        } else if let Some(module) = memory_module(event).filter(|_| self.board.is_none()) {
            cells.push(module);
        }
        cells
    }
}

fn maker(entry: &Entry) -> Option<String> {
    entry.manufacturer().map(|number| format!("{number:06x}"))
}

fn memory_module(event: &Event) -> Option<String> {
    event.memory_module().map(|(processor, module)| format!("CPU {processor} DIMM {module}"))
}

/// What the data of an event means for its sensor.
fn interpret(sheet: &mut Sheet, event: &Event, sensor: &Record) {
    let [first, second, third] = event.data;
    sheet.row(" Event Data (RAW)", &hex::encode(event.data));
    match (event.event_type, memory_module(event)) {
        (1, _) if sensor.kind() == sdr::FULL => {
            let bytes = [
                (" Trigger Reading", first >> 6, second),
                (" Trigger Threshold", first >> 4 & 3, third),
            ];
            for (label, meaning, byte) in bytes {
                let value = sensor.convert(byte).unwrap_or_default();
                match meaning {
                    1 => sheet.row(label, &format!("{value:.3}{}", sensor.unit())),
                    2 => sheet.row(" OEM Data", &hex::encode([byte])),
                    3 => sheet.row(" Sensor Extension Code", &hex::encode([byte])),
                    _ => {}
                }
            }
        }
        (_, Some(module)) => sheet.row(" Event Data", &module),
        (0x6f, _) => sheet.row(" Event Interpretation", "Missing"),
        (2..=0x0c | 0x70.., _) => {}
        _ => sheet.row(" Event Data", &hex::encode(event.data)),
    }
}
