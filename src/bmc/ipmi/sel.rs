//! The system event log (IPMI 2.0, chapters 31 and 32).

use std::collections::HashSet;

use super::{
    Ipmi, event_names,
    fields::{u16_at, u32_at},
    latin1,
    repository::RepositoryInfo,
    sdr::{self, Record},
};
use crate::bmc::{Cause, rmcp::Request};

/// The kinds of entry from here up are a vendor's, and from the next up they have no time.
const OEM: u8 = 0xc0;
const OEM_UNTIMED: u8 = 0xe0;
const LINUX_PANIC: u8 = 0xf0;

pub struct Entry(pub [u8; 16]);

impl Entry {
    pub fn id(&self) -> u16 {
        u16_at(&self.0, 0)
    }

    pub fn kind(&self) -> u8 {
        self.0[2]
    }

    /// By the BMC's clock.
    pub fn time(&self) -> Option<u32> {
        (self.kind() < OEM_UNTIMED).then(|| u32_at(&self.0, 3))
    }

    /// The enterprise number in a vendor's entry that has a time.
    pub fn manufacturer(&self) -> Option<u32> {
        (OEM..OEM_UNTIMED).contains(&self.kind()).then(|| u32_at(&self.0, 7) & 0xff_ffff)
    }

    /// The bytes that a vendor defines, in an entry that is no event.
    pub fn oem_data(&self) -> &[u8] {
        &self.0[if self.kind() < OEM_UNTIMED { 10 } else { 3 }..]
    }

    /// A piece of the kernel's last words.
    pub fn panic_text(&self) -> Option<String> {
        (self.kind() == LINUX_PANIC).then(|| latin1(&self.0[5..]))
    }

    pub fn event(&self) -> Option<Event> {
        let [.., revision, sensor_type, sensor_number, kind, first, second, third] = self.0;
        (self.kind() < OEM).then(|| Event {
            generator: u16_at(&self.0, 7),
            revision,
            sensor_type,
            sensor_number,
            event_type: kind & 0x7f,
            is_asserted: kind & 0x80 == 0,
            data: [first, second, third],
        })
    }
}

/// A change in a sensor's state.
pub struct Event {
    pub generator: u16,
    pub revision: u8,
    pub sensor_type: u8,
    pub sensor_number: u8,
    pub event_type: u8,
    pub is_asserted: bool,
    pub data: [u8; 3],
}

/// What a threshold's event says, in its sensor's unit.
pub struct Crossing {
    pub reading: f64,
    pub threshold: Option<f64>,
    pub is_above: bool,
}

impl Event {
    pub fn description(&self) -> String {
        let [first, second, _] = self.data;
        let detail = (first & 0xc0 != 0).then_some(second);
        event_names::describe(self.sensor_type, self.event_type, first & 0x0f, detail)
    }

    pub fn sensor<'a>(&self, records: &'a [Record]) -> Option<&'a Record> {
        let wanted = (self.generator.to_le_bytes()[0], self.sensor_number, self.sensor_type);
        let mut sensors = records.iter().filter(|record| record.kind() <= sdr::EVENT_ONLY);
        sensors.find(|record| (record.owner(), record.number(), record.sensor_type()) == wanted)
    }

    pub fn crossing(&self, sensor: &Record) -> Option<Crossing> {
        let [first, second, third] = self.data;
        let has_reading = self.event_type == 1 && first >> 6 == 1;
        Some(Crossing {
            reading: sensor.convert(second).filter(|_| has_reading)?,
            threshold: sensor.convert(third).filter(|_| first >> 4 & 3 == 1),
            is_above: (first % 2 == 1) == self.is_asserted,
        })
    }
}

/// How the log's space is divided. All but `unit_bytes` count units.
pub struct Allocation {
    pub units: u16,
    pub unit_bytes: u16,
    pub free_units: u16,
    pub largest_free_block: u16,
    pub largest_record: u8,
}

impl Ipmi {
    pub async fn event_log_info(&mut self) -> Result<RepositoryInfo, Cause> {
        self.fetch(Request::storage("Get SEL Info", 0x40, &[])).await.map(RepositoryInfo::of)
    }

    pub async fn event_log_allocation(&mut self) -> Result<Allocation, Cause> {
        let data: [u8; 9] =
            self.fetch(Request::storage("Get SEL Allocation Info", 0x41, &[])).await?;
        let [units, unit_bytes, free_units, largest_free_block] =
            [0, 2, 4, 6].map(|at| u16_at(&data, at));
        Ok(Allocation {
            units,
            unit_bytes,
            free_units,
            largest_free_block,
            largest_record: data[8],
        })
    }

    /// The oldest `limit` entries.
    pub async fn events(&mut self, limit: usize) -> Result<Vec<Entry>, Cause> {
        let (mut entries, mut seen, mut id) = (Vec::new(), HashSet::new(), [0, 0]);
        // A broken log may link back to itself.
        while id != [0xff, 0xff] && entries.len() < limit && seen.insert(id) {
            let request = Request::storage("Get SEL Entry", 0x43, &[0, 0, id[0], id[1], 0, 0xff]);
            match self.fetch::<18>(request).await {
                Ok([low, high, entry @ ..]) => {
                    entries.push(Entry(entry));
                    id = [low, high];
                }
                Err(Cause::Refused { code: 0xcb, .. }) if entries.is_empty() => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(entries)
    }

    pub async fn clear_events(&mut self) -> Result<(), Cause> {
        let mut tries = 3;
        loop {
            let reserved = self.call_optional(Request::storage("Reserve SEL", 0x42, &[])).await?;
            let id: [u8; 2] = reserved.and_then(|it| it.first_chunk().copied()).unwrap_or_default();
            match self
                .call(Request::storage("Clear SEL", 0x47, &[&id[..], b"CLR\xaa"].concat()))
                .await
            {
                // A new event cancels the reservation, and so does a clear whose reply was lost.
                Err(Cause::Refused { code: 0xc5, .. }) if tries > 0 => tries -= 1,
                outcome => return outcome.map(drop),
            }
        }
    }
}
