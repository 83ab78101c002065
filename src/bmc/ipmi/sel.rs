//! The system event log (IPMI 2.0, chapters 31 and 32).

use std::collections::HashSet;

use super::{
    Ipmi, channels,
    event_names::{self, SENSOR_SPECIFIC},
    fields::{u16_at, u32_at},
    latin1,
    repository::RepositoryInfo,
    sdr::{self, Record},
    supermicro::{BMC_RESET, MEMORY, SUPERMICRO, Supermicro},
};
use crate::bmc::{Cause, rmcp::Request};

/// The kinds of entry from here up are a vendor's, and from the next up they have no time.
const OEM: u8 = 0xc0;
const OEM_UNTIMED: u8 = 0xe0;
/// The id that asks for the last entry, and that follows it.
const LAST: u16 = 0xffff;
const LINUX_PANIC: u8 = 0xf0;
/// The id under which the host's management software raises events.
const SOFTWARE: u8 = 0x41;

pub struct Entry(pub [u8; 16]);

/// An event as it is sent: its revision, its sensor's type and number, its type, and its data.
pub type EventMessage = [u8; 7];

impl Entry {
    /// One that software raises, before the BMC gives it an id and a time.
    pub fn of(message: EventMessage) -> Self {
        let mut bytes = [0; 16];
        (bytes[2], bytes[7]) = (2, SOFTWARE);
        bytes[9..].copy_from_slice(&message);
        Self(bytes)
    }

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
    pub fn description(&self, board: Option<Supermicro>) -> String {
        let [first, second, _] = self.data;
        let detail = (first & 0xc0 != 0).then_some(second);
        let name = event_names::describe(self.sensor_type, self.event_type, first & 0x0f, detail);
        let board = board.filter(|_| self.event_type == SENSOR_SPECIFIC);
        match board.and_then(|board| board.detail(self.sensor_type, self.data)) {
            Some(detail) if self.sensor_type == BMC_RESET => detail,
            // Scripts expect the brackets from ipmitool, even with nothing in them.
            Some(detail) if !name.is_empty() => format!("{name} ({detail})"),
            _ => name,
        }
    }

    /// The processor and the module of a memory event, as some boards give them.
    pub fn memory_module(&self) -> Option<(u8, u8)> {
        let [first, _, third] = self.data;
        let kind = (self.event_type, self.sensor_type, self.sensor_number, first & 0x30);
        (kind == (SENSOR_SPECIFIC, MEMORY, 0, 0x20)).then_some((third & 0x0f, third >> 4))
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
            match self.entry_and_next(id).await {
                Ok((entry, next)) => {
                    entries.push(entry);
                    id = next;
                }
                Err(Cause::Refused { code: 0xcb, .. }) if entries.is_empty() => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(entries)
    }

    /// The latest `limit` entries, oldest first.
    pub async fn last_events(&mut self, limit: usize) -> Result<Vec<Entry>, Cause> {
        let count = usize::from(self.event_log_info().await?.entries);
        let mut entries = match limit < count {
            true => self.latest_entries(limit, |_| false).await?,
            false => self.events(usize::MAX).await?,
        };
        Ok(entries.split_off(entries.len().saturating_sub(limit)))
    }

    /// At least the latest `count` entries, or those back to one that `is_old`. It reads backwards,
    /// and reads the whole log only if its ids have gaps.
    pub(super) async fn latest_entries(
        &mut self,
        count: usize,
        is_old: impl Fn(&Entry) -> bool,
    ) -> Result<Vec<Entry>, Cause> {
        let (mut entries, mut id) = (Vec::<Entry>::new(), LAST);
        while entries.len() < count && !entries.last().is_some_and(&is_old) {
            let follower = entries.last().map_or(LAST, Entry::id);
            match self.entry_and_next(id.to_le_bytes()).await {
                Ok((entry, next)) if next == follower.to_le_bytes() => {
                    id = entry.id().wrapping_sub(1);
                    entries.push(entry);
                }
                Ok(_) | Err(Cause::Refused { .. }) => return self.events(usize::MAX).await,
                Err(cause) => return Err(cause),
            }
        }
        entries.reverse();
        Ok(entries)
    }

    pub async fn clear_events(&mut self) -> Result<(), Cause> {
        let mut tries = 3;
        loop {
            let id = self.reserve_events().await?;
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

    async fn reserve_events(&mut self) -> Result<[u8; 2], Cause> {
        let reserved = self.call_optional(Request::storage("Reserve SEL", 0x42, &[])).await?;
        Ok(reserved.and_then(|id| id.first_chunk().copied()).unwrap_or_default())
    }

    async fn entry_and_next(&mut self, id: [u8; 2]) -> Result<(Entry, [u8; 2]), Cause> {
        let request = Request::storage("Get SEL Entry", 0x43, &[0, 0, id[0], id[1], 0, 0xff]);
        let [low, high, entry @ ..] = self.fetch::<18>(request).await?;
        Ok((Entry(entry), [low, high]))
    }

    pub async fn event(&mut self, id: u16) -> Result<Entry, Cause> {
        Ok(self.entry_and_next(id.to_le_bytes()).await?.0)
    }

    /// A lost reservation is not renewed, since 0 and 0xffff name another entry each time.
    pub async fn delete_event(&mut self, id: u16) -> Result<(), Cause> {
        let data = [self.reserve_events().await?, id.to_le_bytes()].concat();
        self.call(Request::storage("Delete SEL Entry", 0x46, &data)).await.map(drop)
    }

    /// Writes to the log, and sets nothing off.
    pub async fn add_event(&mut self, entry: &Entry) -> Result<(), Cause> {
        self.call(Request::storage("Add SEL Entry", 0x44, &entry.0)).await.map(drop)
    }

    /// Has the BMC act as if a sensor had raised it, so it may send alerts or change the power.
    pub async fn raise_event(&mut self, message: EventMessage) -> Result<(), Cause> {
        // On the host's own interfaces, the request must say who sends it.
        let is_host = matches!(self.channel_info(channels::CURRENT).await?.medium, 7..=9 | 0x0c);
        let data = Vec::from_iter(is_host.then_some(SOFTWARE).into_iter().chain(message));
        self.call(Request::new("Platform Event", 0x04, 0x02, &data)).await.map(drop)
    }

    /// The BMC's clock, in seconds since 1970.
    pub async fn clock(&mut self) -> Result<u32, Cause> {
        self.fetch(Request::storage("Get SEL Time", 0x48, &[])).await.map(u32::from_le_bytes)
    }

    pub async fn set_clock(&mut self, time: u32) -> Result<(), Cause> {
        self.call(Request::storage("Set SEL Time", 0x49, &time.to_le_bytes())).await.map(drop)
    }

    /// The board, if it is one whose own events have names here.
    pub async fn supermicro(&mut self) -> Result<Option<Supermicro>, Cause> {
        match self.device_id().await {
            Ok(id) if SUPERMICRO.contains(&id.manufacturer) => {}
            Ok(_) | Err(Cause::Refused { .. } | Cause::Malformed(_)) => return Ok(None),
            Err(cause) => return Err(cause),
        }
        let id = self.fetch(Request::new("Get Board ID", 0x30, 0x21, &[])).await;
        Ok(Some(Supermicro(id.map_or(0, u16::from_le_bytes))))
    }
}
