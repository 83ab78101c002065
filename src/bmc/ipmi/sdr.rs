//! Sensor data records (IPMI 2.0, chapters 33 and 43).
//!
//! The fields are read here, since ipmi-rs-core's parser panics on short records, and its
//! conversion ignores linearisation and misreads one's complement.

use super::{
    latin1,
    names::{UNITS, nth},
    thresholds::{Threshold, ThresholdSet},
};
use crate::bmc::rmcp::Hop;

pub const FULL: u8 = 0x01;
pub const COMPACT: u8 = 0x02;
pub const EVENT_ONLY: u8 = 0x03;
pub const GENERIC_LOCATOR: u8 = 0x10;
pub const FRU_LOCATOR: u8 = 0x11;
pub const CONTROLLER_LOCATOR: u8 = 0x12;
pub(super) const HEADER: usize = 5;

/// One record, header included. A field beyond its end reads as zero.
#[derive(Clone)]
pub struct Record(pub(super) Vec<u8>);

/// How finely a sensor's events can be turned off.
#[derive(Clone, Copy)]
pub enum EventControl {
    PerThreshold,
    WholeSensor,
    GlobalOnly,
    NoEvents,
}

pub enum ThresholdAccess {
    None,
    Fixed,
    Open { readable: ThresholdSet, settable: ThresholdSet },
}

impl Record {
    fn byte(&self, at: usize) -> u8 {
        self.0.get(at).copied().unwrap_or(0)
    }

    pub fn id(&self) -> u16 {
        u16::from_le_bytes([self.byte(0), self.byte(1)])
    }

    /// As many as its header says.
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        (0..HEADER + usize::from(self.byte(HEADER - 1))).map(|at| self.byte(at))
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

    /// The controller to ask about a sensor or a FRU. `None` if software owns it.
    pub(super) fn controller(&self) -> Option<Hop> {
        let channel = self.byte(if self.kind() == FRU_LOCATOR { 8 } else { 6 }) >> 4;
        (self.owner() & 1 == 0).then_some(Hop { channel, address: self.owner() })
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

    pub fn unit(&self) -> String {
        let [base, modifier] = [21, 22].map(|at| nth(UNITS, self.byte(at)).unwrap_or("invalid"));
        let percent = if self.byte(20) & 1 == 1 { "% " } else { "" };
        match self.byte(20) >> 1 & 3 {
            1 => format!("{percent}{base}/{modifier}"),
            2 => format!("{percent}{base}*{modifier}"),
            _ if self.byte(21) == 0 && !percent.is_empty() => "percent".into(),
            _ => format!("{percent}{base}"),
        }
    }

    /// A locator's device: the id of a FRU, or an address on a bus.
    pub fn address(&self) -> u8 {
        self.byte(6)
    }

    /// Whether a FRU is read through its owner's commands.
    pub fn is_logical(&self) -> bool {
        self.byte(7) & 0x80 != 0
    }

    /// Whether a controller is expected to be there at all times.
    pub fn is_static(&self) -> bool {
        self.byte(6) & 1 == 1
    }

    pub fn oem(&self) -> u8 {
        self.byte(match self.kind() {
            FULL => 46,
            GENERIC_LOCATOR => 14,
            _ => 30,
        })
    }

    pub fn event_control(&self) -> EventControl {
        use EventControl::{GlobalOnly, NoEvents, PerThreshold, WholeSensor};
        [PerThreshold, WholeSensor, GlobalOnly, NoEvents][usize::from(self.byte(11) & 3)]
    }

    pub fn threshold_access(&self) -> ThresholdAccess {
        let [readable, settable] = [18, 19].map(|at| ThresholdSet(self.byte(at)));
        match self.byte(11) >> 2 & 3 {
            0 => ThresholdAccess::None,
            3 => ThresholdAccess::Fixed,
            _ => ThresholdAccess::Open { readable, settable },
        }
    }

    /// Those that each reading is compared with.
    pub fn compared_thresholds(&self) -> ThresholdSet {
        ThresholdSet(self.byte(15) >> 4 & 7 | (self.byte(17) >> 4 & 7) << 3)
    }

    /// The raw value that a full record starts the sensor with.
    pub fn initial_threshold(&self, threshold: Threshold) -> Option<u8> {
        let is_given = self.byte(10) & 0x10 != 0 && ThresholdSet(self.byte(18)).contains(threshold);
        is_given.then(|| self.byte(41 - threshold.bit()))
    }

    /// A full record's raw nominal reading, and its normal minimum and maximum.
    pub fn normal_readings(&self) -> [Option<u8>; 3] {
        [(31, 1), (33, 4), (32, 2)]
            .map(|(at, flag)| (self.byte(30) & flag != 0).then(|| self.byte(at)))
    }

    /// The least and the greatest raw reading of a full record.
    pub fn range(&self) -> [u8; 2] {
        [self.byte(35), self.byte(34)]
    }

    /// The same, where they are limits. The end of the raw scale stands for none.
    pub fn range_limits(&self) -> [Option<u8>; 2] {
        let ends = [[0, 0xff], [0xff, 0], [0x80, 0x7f]].get(usize::from(self.byte(20) >> 6));
        [0, 1].map(|side| {
            let raw = self.range()[side];
            let is_open =
                ends.is_some_and(|ends| ends[side] == raw) || self.convert(raw) == Some(0.0);
            (!is_open).then_some(raw)
        })
    }

    /// Raw, going up and going down.
    pub fn hysteresis(&self) -> [Option<u8>; 2] {
        let first = if self.kind() == FULL { 42 } else { 25 };
        let is_given = |raw: &u8| !matches!(raw, 0 | 0xff) && self.span(*raw) != Some(0.0);
        [first, first + 1].map(|at| Some(self.byte(at)).filter(is_given))
    }

    pub(super) fn lun(&self) -> u8 {
        self.byte(6) & 3
    }

    /// Whether it has other factors for each reading.
    pub(super) fn is_non_linear(&self) -> bool {
        self.is_analog() && self.byte(23) & 0x7f >= 0x70
    }

    /// `None` if the record is too short to have any.
    pub(super) fn with_factors(&self, factors: [u8; 6]) -> Option<Self> {
        let mut record = self.clone();
        record.0.get_mut(24..30)?.copy_from_slice(&factors);
        Some(record)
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

    /// The raw value nearest to one in the sensor's unit. `None` if that is off its scale.
    pub fn nearest_raw(&self, value: f64) -> Option<u8> {
        let level = |raw: u8| (self.convert(raw).unwrap_or(raw.into()), raw);
        let mut levels = Vec::from_iter((0..=255).map(level).filter(|level| level.0.is_finite()));
        levels.sort_by(|a, b| b.0.total_cmp(&a.0));
        levels.dedup_by(|later, earlier| later.0 == earlier.0);
        let [(top, _), (below, _), .., (above, _), (bottom, _)] = levels[..] else { return None };
        let is_on_scale = (bottom - (above - bottom)..=top + (top - below)).contains(&value);
        // Of two that are as near, the higher comes first.
        let nearest =
            levels.iter().min_by(|a, b| (a.0 - value).abs().total_cmp(&(b.0 - value).abs()));
        nearest.filter(|_| is_on_scale).map(|level| level.1)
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

/// Splits records that follow each other, as in a file. `None` if the last is cut short.
pub fn split_records(mut bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let (record, rest) =
            bytes.split_at_checked(HEADER + usize::from(*bytes.get(HEADER - 1)?))?;
        records.push(record.to_vec());
        bytes = rest;
    }
    Some(records)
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
            if let Some(value) = record.convert(raw).filter(|value| value.is_finite()) {
                let back = record.nearest_raw(value).and_then(|raw| record.convert(raw));
                prop_assert!(back.is_none_or(|back| back == value));
            }
            prop_assert_eq!(record.convert(raw).is_some(), record.tolerance().is_some());
        }
    }
}
