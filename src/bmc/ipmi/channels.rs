//! Channels (IPMI 2.0, sections 22.22 to 22.24).

use super::Ipmi;
use crate::bmc::{Cause, rmcp::Request};

const STORED: u8 = 0x40;
const LIVE: u8 = 0x80;
const ALWAYS_AVAILABLE: u8 = 2;

impl Ipmi {
    /// Checks that `named` is a LAN channel, or with none, finds the first.
    pub async fn lan_channel(&mut self, named: Option<u8>) -> Result<u8, Cause> {
        for channel in named.map_or(1..=11, |channel| channel..=channel) {
            let info =
                self.call_optional(Request::app("Get Channel Info", 0x42, &[channel])).await?;
            if matches!(info.as_deref(), Some([_, 4 | 6, ..])) {
                return Ok(channel);
            }
        }
        Err(Cause::Other(named.map_or("it has no LAN channel".into(), |channel| {
            format!("channel {channel} is not a LAN channel; try 1")
        })))
    }

    pub async fn set_channel_enabled(&mut self, channel: u8, enabled: bool) -> Result<(), Cause> {
        // The stored setting goes first, because turning off the live one may end this login.
        for which in [STORED, LIVE] {
            let [access] =
                self.fetch(Request::app("Get Channel Access", 0x41, &[channel, which])).await?;
            let access = which | access & 0x38 | if enabled { ALWAYS_AVAILABLE } else { 0 };
            self.call(Request::app("Set Channel Access", 0x40, &[channel, access, 0])).await?;
        }
        Ok(())
    }
}
