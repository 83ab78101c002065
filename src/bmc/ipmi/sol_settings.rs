//! The parameters of Serial-over-LAN (IPMI 2.0, table 26-5).

use super::{Ipmi, Privilege, Progress};
use crate::bmc::{Cause, rmcp::Request};

/// What the BMC lacks reads as zero.
pub struct SolSettings {
    pub progress: Progress,
    pub is_enabled: bool,
    pub forces_encryption: bool,
    pub forces_authentication: bool,
    pub privilege: Privilege,
    pub accumulate_ms: u16,
    pub send_threshold: u8,
    pub retries: u8,
    pub retry_ms: u16,
    /// The codes of two bit rates.
    pub stored_rate: u8,
    pub live_rate: u8,
    pub channel: u8,
    pub port: Option<u16>,
}

impl Ipmi {
    pub async fn sol_settings(&mut self, channel: u8) -> Result<SolSettings, Cause> {
        let mut get = async |number| {
            let data = [channel, number, 0, 0];
            match self
                .call(Request::new("Get SOL Configuration Parameters", 0x0c, 0x22, &data))
                .await
            {
                Err(Cause::Refused { code: 0x80, .. }) => Ok([None; 2]),
                outcome => outcome.map(|reply| [1, 2].map(|at| reply.get(at).copied())),
            }
        };
        let mut values = [[0; 2]; 7];
        for (number, value) in (0..).zip(&mut values) {
            *value = get(number).await?.map(Option::unwrap_or_default);
        }
        let [progress, enabled, security, accumulate, retry, stored, live] = values;
        let ([payload_channel, _], [low, high]) = (get(7).await?, get(8).await?);
        Ok(SolSettings {
            progress: Progress::of(progress[0]),
            is_enabled: enabled[0] & 1 != 0,
            forces_encryption: security[0] & 0x80 != 0,
            forces_authentication: security[0] & 0x40 != 0,
            privilege: Privilege(security[0] & 0x0f),
            accumulate_ms: u16::from(accumulate[0]) * 5,
            send_threshold: accumulate[1],
            retries: retry[0] & 7,
            retry_ms: u16::from(retry[1]) * 10,
            stored_rate: stored[0] & 0x0f,
            live_rate: live[0] & 0x0f,
            channel: payload_channel.unwrap_or(channel),
            port: low.zip(high).map(|(low, high)| u16::from_le_bytes([low, high])),
        })
    }
}
