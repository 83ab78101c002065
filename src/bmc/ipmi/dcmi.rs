//! What DCMI reads: capabilities, power and temperatures (DCMI 1.5, chapter 6).

use super::{
    Ipmi,
    fields::{u16_at, u32_at},
};
use crate::bmc::{Cause, rmcp::Request};

/// The length of a rolling average. Each count is below 64.
#[derive(Clone, Copy)]
pub enum Period {
    Seconds(u8),
    Minutes(u8),
    Hours(u8),
}

/// In watts.
pub struct PowerReading {
    pub current: u16,
    pub minimum: u16,
    pub maximum: u16,
    pub average: u16,
    /// By the BMC's clock.
    pub time: u32,
    pub period_ms: u32,
    pub is_measuring: bool,
}

/// Where a temperature is measured.
#[derive(Clone, Copy)]
pub enum Place {
    Inlet = 0x40,
    Processor = 0x41,
    Baseboard = 0x42,
}

pub struct Temperature {
    pub instance: u8,
    pub degrees: i8,
}

pub(super) fn request(what: &'static str, command: u8, data: &[u8]) -> Request {
    Request::new(what, 0x2c, command, &[&[0xdc], data].concat())
}

impl Ipmi {
    /// With no `period`, over one that the BMC chooses.
    pub async fn power_reading(&mut self, period: Option<Period>) -> Result<PowerReading, Cause> {
        let (mode, period) = match period {
            None => (1, 0),
            Some(Period::Seconds(count)) => (2, count),
            Some(Period::Minutes(count)) => (2, 0x40 | count),
            Some(Period::Hours(count)) => (2, 0x80 | count),
        };
        let request = request("Get Power Reading", 0x02, &[mode, period, 0]);
        let data: [u8; 18] = self.fetch(request).await?;
        let [current, minimum, maximum, average] = [1, 3, 5, 7].map(|at| u16_at(&data, at));
        let (time, period_ms, is_measuring) =
            (u32_at(&data, 9), u32_at(&data, 13), data[17] & 0x40 != 0);
        Ok(PowerReading { current, minimum, maximum, average, time, period_ms, is_measuring })
    }

    /// The first four bytes of a parameter of table 6-3. What it lacks reads as zero.
    pub async fn dcmi_capabilities(&mut self, parameter: u8) -> Result<[u8; 4], Cause> {
        let what = "Get DCMI Capabilities Info";
        let reply = self.call(request(what, 0x01, &[parameter])).await?;
        let [_, 1, _, _, ref data @ ..] = reply[..] else { return Err(Cause::Malformed(what)) };
        Ok(std::array::from_fn(|at| data.get(at).copied().unwrap_or(0)))
    }

    pub async fn temperatures(&mut self, place: Place) -> Result<Vec<Temperature>, Cause> {
        let pairs = self.per_sensor("Get Temperature Readings", 0x10, place).await?;
        let reading = |[value, instance]: [u8; 2]| {
            let size = (value & 0x7f) as i8;
            Temperature { instance, degrees: if value & 0x80 == 0 { size } else { -size } }
        };
        Ok(pairs.into_iter().map(reading).collect())
    }

    /// The ids of the records of its temperature sensors.
    pub async fn temperature_records(&mut self, place: Place) -> Result<Vec<u16>, Cause> {
        let pairs = self.per_sensor("Get DCMI Sensor Info", 0x07, place).await?;
        Ok(pairs.into_iter().map(u16::from_le_bytes).collect())
    }

    /// Two bytes for each sensor, of which a reply holds up to eight.
    async fn per_sensor(
        &mut self,
        what: &'static str,
        command: u8,
        place: Place,
    ) -> Result<Vec<[u8; 2]>, Cause> {
        let (mut pairs, mut first) = (Vec::new(), 0);
        loop {
            let reply = self.call(request(what, command, &[1, place as u8, 0, first])).await?;
            let [_, total, count, ref data @ ..] = reply[..] else {
                return Err(Cause::Malformed(what));
            };
            let before = pairs.len();
            pairs.extend(data.as_chunks::<2>().0.iter().take(count.into()));
            if pairs.len() == before || pairs.len() >= total.into() {
                return Ok(pairs);
            }
            // Instances are counted from 1.
            first = pairs.len() as u8 + 1;
        }
    }
}
