//! Power readings (DCMI 1.5, section 6.6.1).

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

impl Ipmi {
    /// With no `period`, over one that the BMC chooses.
    pub async fn power_reading(&mut self, period: Option<Period>) -> Result<PowerReading, Cause> {
        let (mode, period) = match period {
            None => (1, 0),
            Some(Period::Seconds(count)) => (2, count),
            Some(Period::Minutes(count)) => (2, 0x40 | count),
            Some(Period::Hours(count)) => (2, 0x80 | count),
        };
        let request = Request::new("Get Power Reading", 0x2c, 0x02, &[0xdc, mode, period, 0]);
        let data: [u8; 18] = self.fetch(request).await?;
        let [current, minimum, maximum, average] = [1, 3, 5, 7].map(|at| u16_at(&data, at));
        let (time, period_ms, is_measuring) =
            (u32_at(&data, 9), u32_at(&data, 13), data[17] & 0x40 != 0);
        Ok(PowerReading { current, minimum, maximum, average, time, period_ms, is_measuring })
    }
}
