//! Sensor data records and readings (IPMI 2.0, chapters 33, 35 and 43).
//!
//! The fields are read here, since ipmi-rs-core's parser panics on short records, and its
//! conversion ignores linearisation and misreads one's complement.

use std::collections::HashSet;

use super::{Ipmi, latin1};
use crate::bmc::{
    Cause,
    rmcp::{Reply, Request},
};

pub const FULL: u8 = 0x01;
pub const COMPACT: u8 = 0x02;
pub const EVENT_ONLY: u8 = 0x03;
pub const GENERIC_LOCATOR: u8 = 0x10;
pub const FRU_LOCATOR: u8 = 0x11;
pub const CONTROLLER_LOCATOR: u8 = 0x12;
const BMC: u8 = 0x20;
const HEADER: usize = 5;

/// One record, header included. A field beyond its end reads as zero.
#[derive(Clone)]
pub struct Record(Vec<u8>);

pub struct Reading {
    pub raw: u8,
    /// The asserted states, or the thresholds that are crossed.
    pub states: [u8; 2],
    /// In the sensor's unit, if it measures something.
    pub value: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unread {
    Disabled,
    Absent,
}

/// A reply about a sensor's events.
#[derive(Clone, Copy)]
pub struct EventMasks {
    pub flags: u8,
    /// The assertions, then the deassertions.
    pub masks: [u16; 2],
}

impl Record {
    pub fn byte(&self, at: usize) -> u8 {
        self.0.get(at).copied().unwrap_or(0)
    }

    pub fn kind(&self) -> u8 {
        self.byte(3)
    }

    pub fn is_readable(&self) -> bool {
        matches!(self.kind(), FULL | COMPACT)
    }

    pub fn owner(&self) -> u8 {
        self.byte(5)
    }

    pub fn number(&self) -> u8 {
        self.byte(7)
    }

    /// The kind of part that it belongs to, and which one.
    pub fn entity(&self) -> (u8, u8) {
        let at = if self.kind() <= EVENT_ONLY { 8 } else { 12 };
        (self.byte(at), self.byte(at + 1) & 0x7f)
    }

    pub fn sensor_type(&self) -> u8 {
        self.byte(if self.kind() == EVENT_ONLY { 10 } else { 12 })
    }

    pub fn event_type(&self) -> u8 {
        self.byte(if self.kind() == EVENT_ONLY { 11 } else { 13 })
    }

    pub fn has_thresholds(&self) -> bool {
        self.event_type() == 1
    }

    pub fn is_analog(&self) -> bool {
        self.kind() == FULL && self.has_thresholds() && self.byte(20) >> 6 != 3
    }

    pub fn name(&self) -> String {
        let at = match self.kind() {
            FULL => 47,
            COMPACT => 31,
            EVENT_ONLY => 16,
            _ => 15,
        };
        let rest = self.0.get(at + 1..).unwrap_or_default();
        latin1(&rest[..rest.len().min(usize::from(self.byte(at) & 0x1f))])
    }

    /// Converts a raw reading or threshold to the sensor's unit (section 36.3).
    pub fn convert(&self, raw: u8) -> Option<f64> {
        let x = match self.byte(20) >> 6 {
            0 => f64::from(raw),
            1 => f64::from(raw as i8) + f64::from(raw >> 7),
            _ => f64::from(raw as i8),
        };
        let offset = self.factor(26) * 10f64.powi(((self.byte(29) << 4) as i8 >> 4).into());
        self.scale(self.factor(24) * x + offset)
    }

    /// Converts a difference between two raw readings.
    pub fn span(&self, raw: u8) -> Option<f64> {
        self.scale(self.factor(24) * f64::from(raw))
    }

    pub fn tolerance(&self) -> Option<f64> {
        self.scale(self.factor(24) * f64::from(self.byte(25) & 0x3f) / 2.0)
    }

    /// A signed ten-bit number whose top bits are in the byte that follows.
    fn factor(&self, at: usize) -> f64 {
        f64::from(i16::from(self.byte(at + 1) as i8 >> 6) << 8 | i16::from(self.byte(at)))
    }

    fn scale(&self, y: f64) -> Option<f64> {
        let y = y * 10f64.powi((self.byte(29) as i8 >> 4).into());
        self.is_analog().then(|| match self.byte(23) & 0x7f {
            1 => y.ln(),
            2 => y.log10(),
            3 => y.log2(),
            4 => y.exp(),
            5 => 10f64.powf(y),
            6 => y.exp2(),
            7 => y.recip(),
            8 => y.powi(2),
            9 => y.powi(3),
            10 => y.sqrt(),
            11 => y.cbrt(),
            _ => y,
        })
    }
}

impl Ipmi {
    pub async fn sensor_records(&mut self) -> Result<Vec<Record>, Cause> {
        let mut reader = Reader { reservation: self.reserve_records().await?, chunk: 64 };
        let (mut records, mut seen, mut id) = (Vec::new(), HashSet::new(), 0);
        // A broken repository may link back to itself.
        while id != 0xffff && seen.insert(id) {
            match reader.record(self, id).await {
                Ok((next, record)) => {
                    records.push(record);
                    id = next;
                }
                Err(Cause::Refused { code: 0xcb, .. }) if id == 0 => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(records)
    }

    async fn reserve_records(&mut self) -> Result<[u8; 2], Cause> {
        let reply =
            self.call_optional(Request::storage("Reserve SDR Repository", 0x22, &[])).await?;
        Ok(reply.and_then(|data| data.first_chunk().copied()).unwrap_or_default())
    }

    /// Asks about one sensor. `None` if the BMC has nothing to say, as for an empty socket.
    async fn ask_sensor(
        &mut self,
        record: &Record,
        what: &'static str,
        command: u8,
        extra: &[u8],
    ) -> Result<Option<Vec<u8>>, Cause> {
        // The BMC would answer for its own sensor of that number.
        if record.owner() != BMC {
            return Ok(None);
        }
        let data = [&[record.number()], extra].concat();
        let request =
            Request { lun: record.byte(6) & 3, ..Request::new(what, 0x04, command, &data) };
        let Reply { code, data } = self.send(&request).await?;
        Ok((code == 0).then_some(data))
    }

    pub async fn read_sensor(&mut self, record: &Record) -> Result<Result<Reading, Unread>, Cause> {
        let reply = self.ask_sensor(record, "Get Sensor Reading", 0x2d, &[]).await?;
        let Some(&[raw, flags, ref states @ ..]) = reply.as_deref() else {
            return Ok(Err(Unread::Absent));
        };
        if flags & 0x40 == 0 {
            return Ok(Err(Unread::Disabled));
        } else if flags & 0x20 != 0 {
            return Ok(Err(Unread::Absent));
        }
        let mut record = record.clone();
        // A non-linear sensor has other factors for each reading.
        if record.is_analog() && record.byte(23) & 0x7f >= 0x70 {
            let reply =
                self.ask_sensor(&record, "Get Sensor Reading Factors", 0x23, &[raw]).await?;
            match (reply.as_ref().and_then(|data| data.get(1..7)), record.0.get_mut(24..30)) {
                (Some(factors), Some(place)) => place.copy_from_slice(factors),
                _ => return Ok(Err(Unread::Absent)),
            }
        }
        let states = [0, 1].map(|at| states.get(at).copied().unwrap_or(0));
        Ok(Ok(Reading { raw, states, value: record.convert(raw) }))
    }

    /// The raw thresholds, from lower non-recoverable up to upper non-recoverable.
    pub async fn thresholds(&mut self, record: &Record) -> Result<Option<[Option<u8>; 6]>, Cause> {
        let reply = self.ask_sensor(record, "Get Sensor Thresholds", 0x27, &[]).await?;
        let Some([given, values @ ..]) = reply.as_deref() else { return Ok(None) };
        Ok(Some(
            [2, 1, 0, 3, 4, 5]
                .map(|bit| values.get(bit).copied().filter(|_| given >> bit & 1 == 1)),
        ))
    }

    /// The events that a sensor has raised, and those that it may raise.
    pub async fn sensor_events(
        &mut self,
        record: &Record,
    ) -> Result<[Option<EventMasks>; 2], Cause> {
        let raised = self.ask_sensor(record, "Get Sensor Event Status", 0x2b, &[]).await?;
        let enabled = self.ask_sensor(record, "Get Sensor Event Enable", 0x29, &[]).await?;
        Ok([raised, enabled].map(|reply| {
            let (&flags, rest) = reply.as_deref()?.split_first()?;
            let byte = |at: usize| rest.get(at).copied().unwrap_or(0);
            Some(EventMasks {
                flags,
                masks: [0, 2].map(|at| u16::from_le_bytes([byte(at), byte(at + 1)])),
            })
        }))
    }
}

struct Reader {
    reservation: [u8; 2],
    /// How much the BMC has been willing to return at once.
    chunk: usize,
}

impl Reader {
    /// Reads a record, and the id of the next.
    async fn record(&mut self, ipmi: &mut Ipmi, id: u16) -> Result<(u16, Record), Cause> {
        let (mut bytes, mut next, mut lost) = (Vec::new(), 0xffff, 0);
        loop {
            let total = HEADER + bytes.get(HEADER - 1).copied().map_or(0, usize::from);
            // An offset is one byte, and no field that we read lies that far in.
            if bytes.len() >= total.min(256) {
                return Ok((next, Record(bytes)));
            }
            let count = (total - bytes.len()).min(self.chunk);
            let data =
                [self.reservation, id.to_le_bytes(), [bytes.len() as u8, count as u8]].concat();
            match ipmi.call(Request::storage("Get SDR", 0x23, &data)).await.as_deref() {
                Ok([low, high, part @ ..]) if !part.is_empty() => {
                    next = u16::from_le_bytes([*low, *high]);
                    bytes.extend(part.iter().take(count));
                }
                Ok(_) => return Err(Cause::Malformed("Get SDR")),
                Err(Cause::Refused { code: 0xc7 | 0xc8 | 0xca | 0xff, .. }) if self.chunk > 4 => {
                    self.chunk /= 2
                }
                // Another reader took the reservation, and the record may have changed.
                Err(Cause::Refused { code: 0xc5, .. }) if lost < 8 => {
                    lost += 1;
                    bytes.clear();
                    self.reservation = ipmi.reserve_records().await?;
                }
                Err(cause) => return Err(cause.clone()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_record_causes_a_panic(kind in 1u8..4, mut bytes in prop::collection::vec(any::<u8>(), 14..70), cut in 0usize..70, raw: u8) {
            (bytes[3], bytes[13]) = (kind, 1);
            bytes.truncate(cut);
            let record = Record(bytes);
            prop_assert!(record.name().chars().count() < 32 * 8);
            prop_assert_eq!(record.convert(raw).is_some(), record.tolerance().is_some());
        }
    }
}
