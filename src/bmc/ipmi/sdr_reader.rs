//! Reading sensor records with few requests (IPMI 2.0, chapter 33).
//!
//! A remembered record is used unread only while the BMC's firmware and the dates of its repository
//! are as they were. Many BMCs give no dates, and their records are read each time.

use std::{collections::HashSet, mem};

use super::{
    Ipmi,
    repository::RepositoryInfo,
    sdr::{HEADER, Record},
};
use crate::bmc::{
    Cause,
    rmcp::Request,
    sdr_cache::{MOST_ENTRIES, SdrCache, SdrEntry},
};

const FIRST: u16 = 0;
const END: u16 = 0xffff;

fn get_repository_info() -> Request {
    Request::storage("Get SDR Repository Info", 0x20, &[])
}

fn is_sensor_named(record: &Record, name: &str) -> bool {
    record.is_readable() && record.name() == name
}

impl Ipmi {
    pub fn sdr_cache(&self) -> SdrCache {
        self.lock.memory().sdr.clone()
    }

    pub fn set_sdr_cache(&self, cache: SdrCache) {
        self.lock.memory().sdr = cache;
    }

    pub async fn repository_info(&mut self) -> Result<RepositoryInfo, Cause> {
        self.fetch(get_repository_info()).await.map(RepositoryInfo::of)
    }

    pub async fn sensor_records(&mut self) -> Result<Vec<Record>, Cause> {
        self.records_until(|_| true, |_| false).await
    }

    /// The records of the kinds that are wanted, up to the one that `is_last`. They are the stored ones,
    /// if it was given any.
    pub async fn records_until(
        &mut self,
        is_wanted: fn(u8) -> bool,
        is_last: impl FnMut(&Record) -> bool,
    ) -> Result<Vec<Record>, Cause> {
        if let Some(stored) = &self.stored_records {
            let all = stored.iter().cloned().map(Record);
            return Ok(all.filter(|record| is_wanted(record.kind())).collect());
        }
        let stamp = self.stamp().await?;
        Reader::new().walk(self, stamp, is_wanted, is_last).await
    }

    /// Every record, from the BMC itself.
    pub async fn read_sensor_records(&mut self) -> Result<Vec<Record>, Cause> {
        Reader::new().walk(self, None, |_| true, |_| false).await
    }

    /// The sensor of each name. What is remembered only says where to look.
    pub async fn sensors_named(&mut self, names: &[&str]) -> Result<Vec<Option<Record>>, Cause> {
        let mut records = Vec::new();
        if self.stored_records.is_some() {
            records = self.sensor_records().await?;
        } else {
            let mut reader = Reader::new();
            for name in names {
                records.extend(reader.look_again(self, name).await?);
            }
            if records.len() < names.len() {
                let mut missing = names.to_vec();
                let is_last = |record: &Record| {
                    missing.retain(|name| !is_sensor_named(record, name));
                    missing.is_empty()
                };
                records = reader.walk(self, None, |_| true, is_last).await?;
            }
        }
        let find = |name: &&str| records.iter().find(|it| is_sensor_named(it, name)).cloned();
        Ok(names.iter().map(find).collect())
    }

    /// What changes whenever a record does, if the BMC tells that.
    async fn stamp(&mut self) -> Result<Option<Vec<u8>>, Cause> {
        let info = self.call_optional(get_repository_info()).await?;
        let info = info.and_then(|data| data.first_chunk().copied());
        let is_dated = |info: &_| !matches!(RepositoryInfo::of(*info).last_addition, 0 | u32::MAX);
        let Some(info) = info.filter(is_dated) else { return Ok(None) };
        let route = self.addressing.route().into_iter().flat_map(|hop| [hop.channel, hop.address]);
        let device = self.call_optional(Request::device_id()).await?;
        Ok(device.map(|device| info.into_iter().chain(device).chain(route).collect()))
    }
}

struct Reader {
    reservation: Option<[u8; 2]>,
    /// How much the BMC has been willing to return at once.
    chunk: usize,
}

/// How long a record is that begins with these bytes. An offset is one byte, and no field that we read
/// lies further in.
fn length_of(bytes: &[u8]) -> usize {
    (HEADER + bytes.get(HEADER - 1).copied().map_or(0, usize::from)).min(256)
}

impl Reader {
    fn new() -> Self {
        Self { reservation: None, chunk: 64 }
    }

    async fn walk(
        &mut self,
        ipmi: &mut Ipmi,
        stamp: Option<Vec<u8>>,
        is_wanted: fn(u8) -> bool,
        mut is_last: impl FnMut(&Record) -> bool,
    ) -> Result<Vec<Record>, Cause> {
        let old = mem::take(&mut ipmi.lock.memory().sdr);
        let is_current = stamp.is_some() && old.stamp == stamp;
        self.chunk = old.chunk.unwrap_or(self.chunk).clamp(4, self.chunk);
        let (mut known, mut entries, mut records) =
            (old.entries.into_iter(), Vec::new(), Vec::new());
        let (mut seen, mut id) = (HashSet::new(), FIRST);
        // A broken repository may link back to itself.
        while id != END && seen.insert(id) {
            let earlier = known.next().unwrap_or_default();
            let is_needed = |bytes: &[u8]| bytes.get(3).is_some_and(|kind| is_wanted(*kind));
            let expected =
                if is_needed(&earlier.bytes) { length_of(&earlier.bytes) } else { HEADER };
            let mut entry = if is_current { earlier } else { SdrEntry::default() };
            if entry.bytes.len() < HEADER {
                entry = match self.begin(ipmi, id, expected).await {
                    Err(Cause::Refused { code: 0xcb, .. }) if id == FIRST => break,
                    outcome => outcome?,
                };
            }
            if is_needed(&entry.bytes) {
                self.complete(ipmi, id, &mut entry, length_of).await?;
                records.push(Record(entry.bytes.clone()));
            }
            let ends = is_needed(&entry.bytes) && records.last().is_some_and(&mut is_last);
            id = if ends { END } else { entry.next };
            entries.push(entry);
        }
        entries.extend(known.filter(|_| is_current));
        if entries.len() <= MOST_ENTRIES {
            ipmi.set_sdr_cache(SdrCache { stamp, chunk: Some(self.chunk), entries });
        }
        Ok(records)
    }

    /// Reads the record that had this name, and returns it if it still has.
    async fn look_again(&mut self, ipmi: &mut Ipmi, name: &str) -> Result<Option<Record>, Cause> {
        let SdrCache { chunk, entries, .. } = ipmi.sdr_cache();
        self.chunk = chunk.unwrap_or(self.chunk).clamp(4, self.chunk);
        let mut known = entries.into_iter().map(|entry| Record(entry.bytes));
        let Some(known) = known.find(|it| is_sensor_named(it, name)) else { return Ok(None) };
        let read = async {
            let mut entry = self.begin(ipmi, known.id(), length_of(&known.0)).await?;
            self.complete(ipmi, known.id(), &mut entry, length_of).await.map(|()| entry.bytes)
        };
        let bytes = match read.await {
            Err(Cause::Refused { .. }) => Vec::new(),
            outcome => outcome?,
        };
        if bytes != known.0 {
            ipmi.lock.memory().sdr.stamp = None;
        }
        Ok(Some(Record(bytes)).filter(|record| is_sensor_named(record, name)))
    }

    /// Reads a record's header, and with it as much as the record is expected to hold.
    async fn begin(
        &mut self,
        ipmi: &mut Ipmi,
        id: u16,
        expected: usize,
    ) -> Result<SdrEntry, Cause> {
        let mut entry = SdrEntry::default();
        if expected > HEADER {
            match self.read(ipmi, id, &mut entry, expected).await {
                // It may have become shorter.
                Ok(()) | Err(Cause::Refused { .. }) => {}
                Err(cause) => return Err(cause),
            }
        }
        self.complete(ipmi, id, &mut entry, |_| HEADER).await?;
        entry.bytes.truncate(length_of(&entry.bytes));
        Ok(entry)
    }

    /// Reads on until the entry has the `length` that its bytes so far call for.
    async fn complete(
        &mut self,
        ipmi: &mut Ipmi,
        id: u16,
        entry: &mut SdrEntry,
        length: fn(&[u8]) -> usize,
    ) -> Result<(), Cause> {
        let mut lost = 0;
        while entry.bytes.len() < length(&entry.bytes) {
            // Only a read from a record's start needs no reservation.
            if self.reservation.is_none() && (lost > 0 || !entry.bytes.is_empty()) {
                let reserve = Request::storage("Reserve SDR Repository", 0x22, &[]);
                let reply = ipmi.call_optional(reserve).await?.unwrap_or_default();
                self.reservation = Some(reply.first_chunk().copied().unwrap_or_default());
            }
            match self.read(ipmi, id, entry, length(&entry.bytes)).await {
                Err(Cause::Refused { code: 0xc7 | 0xc8 | 0xca | 0xff, .. }) if self.chunk > 4 => {
                    self.chunk /= 2
                }
                // Another reader took the reservation, and the record may have changed.
                Err(Cause::Refused { code: 0xc5, .. }) if lost < 8 => {
                    (lost, self.reservation) = (lost + 1, None);
                    entry.bytes.clear();
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// One request, for the bytes that follow those that the entry has.
    async fn read(
        &self,
        ipmi: &mut Ipmi,
        id: u16,
        entry: &mut SdrEntry,
        length: usize,
    ) -> Result<(), Cause> {
        let (offset, reservation) = (entry.bytes.len(), self.reservation.unwrap_or_default());
        let count = (length - offset).min(self.chunk);
        let data = [reservation, id.to_le_bytes(), [offset as u8, count as u8]].concat();
        match &ipmi.call(Request::storage("Get SDR", 0x23, &data)).await?[..] {
            [low, high, part @ ..] if !part.is_empty() => {
                entry.next = u16::from_le_bytes([*low, *high]);
                entry.bytes.extend(part.iter().take(count));
                Ok(())
            }
            _ => Err(Cause::Malformed("Get SDR")),
        }
    }
}
