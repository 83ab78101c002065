//! The watchdog timer (IPMI 2.0, chapter 27).

use super::{Ipmi, fields::u16_at};
use crate::bmc::{Cause, rmcp::Request};

/// The codes are those of table 27-3, and each is below 8.
#[derive(Clone, Copy, Default)]
pub struct Watchdog {
    pub timer_use: u8,
    /// When it is set, this keeps a timer that runs from stopping.
    pub is_running: bool,
    pub is_unlogged: bool,
    pub action: u8,
    pub interrupt: u8,
    pub pretimeout_seconds: u8,
    /// A bit for each use that has expired. When it is set, those to clear.
    pub expired: u8,
    pub countdown_tenths: u16,
}

impl Watchdog {
    /// The system's timer, stopped and with no action.
    pub fn harmless() -> Self {
        Self { timer_use: 4, expired: 1 << 4, countdown_tenths: 3000, ..Self::default() }
    }

    pub fn use_byte(self) -> u8 {
        u8::from(self.is_unlogged) << 7 | u8::from(self.is_running) << 6 | self.timer_use
    }

    pub fn action_byte(self) -> u8 {
        self.interrupt << 4 | self.action
    }
}

impl Ipmi {
    /// Also returns the tenths of a second that are left, which OpenIPMI leaves out.
    pub async fn watchdog(&mut self) -> Result<(Watchdog, Option<u16>), Cause> {
        let what = "Get Watchdog Timer";
        let reply = self.call(Request::app(what, 0x25, &[])).await?;
        let (data, left) = reply.split_first_chunk::<6>().ok_or(Cause::Malformed(what))?;
        let watchdog = Watchdog {
            timer_use: data[0] & 7,
            is_running: data[0] & 0x40 != 0,
            is_unlogged: data[0] & 0x80 != 0,
            action: data[1] & 7,
            interrupt: data[1] >> 4 & 7,
            pretimeout_seconds: data[2],
            expired: data[3],
            countdown_tenths: u16_at(data, 4),
        };
        Ok((watchdog, left.first_chunk().copied().map(u16::from_le_bytes)))
    }

    pub async fn set_watchdog(&mut self, watchdog: Watchdog) -> Result<(), Cause> {
        let Watchdog { pretimeout_seconds, expired, countdown_tenths, .. } = watchdog;
        let [low, high] = countdown_tenths.to_le_bytes();
        let data =
            [watchdog.use_byte(), watchdog.action_byte(), pretimeout_seconds, expired, low, high];
        self.call(Request::app("Set Watchdog Timer", 0x24, &data)).await.map(drop)
    }

    /// Starts the countdown, or starts it again.
    pub async fn restart_watchdog(&mut self) -> Result<(), Cause> {
        match self.call(Request::app("Reset Watchdog Timer", 0x22, &[])).await {
            Err(Cause::Refused { code: 0x80, .. }) => {
                Err(Cause::Other("the watchdog timer was never set; set it first".into()))
            }
            outcome => outcome.map(drop),
        }
    }
}
