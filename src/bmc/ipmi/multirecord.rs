//! A power supply's records in its inventory data (FRU Information Storage Definition, chapter 18).

use super::fields::u16_at;

pub enum Multirecord {
    PowerSupply(PowerSupply),
    Output { rail: Rail, is_on_standby: bool },
    Load(Rail),
}

pub struct PowerSupply {
    pub watts: u16,
    pub peak_volt_amperes: u16,
    pub inrush_amperes: u8,
    pub inrush_ms: u8,
    /// Two ranges, each from its low end to its high one.
    pub input_volts: [[u16; 2]; 2],
    pub input_hertz: [u8; 2],
    pub dropout_ms: u8,
    /// From bit 0: it predicts failure, corrects the power factor, switches its input by itself,
    /// can be swapped hot, and signals failure in the second of two ways.
    pub flags: u8,
    pub peak_watts: u16,
    pub peak_seconds: u16,
    /// The codes of two voltages, and what they give together.
    pub combined: ([u8; 2], u16),
    pub least_fan_speed: u8,
}

/// One voltage that is given or drawn.
pub struct Rail {
    pub number: u8,
    /// The nominal value, and its lower and upper limit.
    pub volts: [f64; 3],
    pub ripple_millivolts: u16,
    /// The least and the most.
    pub amperes: [f64; 2],
}

impl Multirecord {
    /// `None` for another kind, and for one that is too short.
    pub(super) fn of(kind: u8, data: &[u8]) -> Option<Self> {
        Some(match kind {
            0 => Self::PowerSupply(PowerSupply::of(data.first_chunk()?)),
            1 => {
                let rail = Rail::of(data.first_chunk()?);
                Self::Output { rail, is_on_standby: data[0] & 0x80 != 0 }
            }
            2 => Self::Load(Rail::of(data.first_chunk()?)),
            _ => return None,
        })
    }
}

impl PowerSupply {
    fn of(data: &[u8; 24]) -> Self {
        Self {
            watts: u16_at(data, 0) & 0x0fff,
            peak_volt_amperes: u16_at(data, 2),
            inrush_amperes: data[4],
            inrush_ms: data[5],
            input_volts: [[6, 8], [10, 12]].map(|ends| ends.map(|at| u16_at(data, at) / 100)),
            input_hertz: [data[14], data[15]],
            dropout_ms: data[16],
            flags: data[17],
            peak_watts: u16_at(data, 18) & 0x0fff,
            peak_seconds: u16_at(data, 18) >> 12,
            combined: ([data[20] >> 4, data[20] & 0x0f], u16_at(data, 21)),
            least_fan_speed: data[23],
        }
    }
}

impl Rail {
    fn of(data: &[u8; 13]) -> Self {
        Self {
            number: data[0] & 0x0f,
            volts: [1, 3, 5].map(|at| f64::from(u16_at(data, at) as i16) / 100.0),
            ripple_millivolts: u16_at(data, 7),
            amperes: [9, 11].map(|at| f64::from(u16_at(data, at)) / 1000.0),
        }
    }
}
