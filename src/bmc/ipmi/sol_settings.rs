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

#[derive(Clone, Copy)]
pub enum SolChange {
    Progress(Progress),
    Enabled(bool),
    ForcesEncryption(bool),
    ForcesAuthentication(bool),
    Privilege(Privilege),
    /// In steps of 5 ms.
    Accumulate(u8),
    SendThreshold(u8),
    Retries(u8),
    /// In steps of 10 ms.
    RetryInterval(u8),
    StoredRate(u8),
    LiveRate(u8),
}

impl SolChange {
    /// The parameter, and for each of its bytes the new bits and a mask of the old ones to keep.
    fn encode(self) -> (u8, Vec<(u8, u8)>) {
        const KEPT: (u8, u8) = (0, 0xff);
        match self {
            Self::Progress(progress) => (0, vec![(progress as u8, 0)]),
            Self::Enabled(on) => (1, vec![(on.into(), 0)]),
            Self::ForcesEncryption(on) => (2, vec![(u8::from(on) << 7, 0x4f)]),
            Self::ForcesAuthentication(on) => (2, vec![(u8::from(on) << 6, 0x8f)]),
            Self::Privilege(level) => (2, vec![(level.0, 0xc0)]),
            Self::Accumulate(steps) => (3, vec![(steps, 0), KEPT]),
            Self::SendThreshold(count) => (3, vec![KEPT, (count, 0)]),
            Self::Retries(count) => (4, vec![(count, 0), KEPT]),
            Self::RetryInterval(steps) => (4, vec![KEPT, (steps, 0)]),
            Self::StoredRate(code) => (5, vec![(code, 0)]),
            Self::LiveRate(code) => (6, vec![(code, 0)]),
        }
    }
}

/// In kbit/s.
pub fn rate_name(code: u8) -> Option<&'static str> {
    super::names::nth("IPMI-Over-Serial-Setting||||||9.6|19.2|38.4|57.6|115.2", code)
}

/// Serial-over-LAN's bit among the standard payloads.
const PAYLOAD: u8 = 0x02;

impl Ipmi {
    /// Its first two bytes, where the BMC has them.
    async fn sol_parameter(&mut self, channel: u8, number: u8) -> Result<[Option<u8>; 2], Cause> {
        let data = [channel, number, 0, 0];
        match self.call(Request::new("Get SOL Configuration Parameters", 0x0c, 0x22, &data)).await {
            Err(Cause::Refused { code: 0x80, .. }) => Ok([None; 2]),
            outcome => outcome.map(|reply| [1, 2].map(|at| reply.get(at).copied())),
        }
    }

    pub async fn sol_settings(&mut self, channel: u8) -> Result<SolSettings, Cause> {
        let mut get = async |number| self.sol_parameter(channel, number).await;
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

    /// Changes one setting, without claiming the parameters first.
    pub async fn write_sol(&mut self, channel: u8, change: SolChange) -> Result<(), Cause> {
        let (number, bytes) = change.encode();
        let keeps_some = bytes.iter().any(|(_, keep)| *keep != 0);
        let old = if keeps_some { self.sol_parameter(channel, number).await? } else { [None; 2] };
        let new = bytes.iter().zip(old).map(|((new, keep), old)| new | old.unwrap_or(0) & keep);
        let data = Vec::from_iter([channel, number].into_iter().chain(new));
        let request = Request::new("Set SOL Configuration Parameters", 0x0c, 0x21, &data);
        self.call(request).await.map(drop)
    }

    /// Changes one setting, and keeps others from changing any meanwhile.
    pub async fn change_sol(&mut self, channel: u8, change: SolChange) -> Result<(), Cause> {
        match self.write_sol(channel, SolChange::Progress(Progress::Changing)).await {
            // A BMC need not have the claim.
            Err(Cause::Refused { code: 0x80, .. }) => return self.write_sol(channel, change).await,
            Err(Cause::Refused { code: 0x81, .. }) => {
                return Err(Cause::Other(
                    "someone is changing Serial-over-LAN; if not, run sol set set-in-progress set-complete".into(),
                ));
            }
            outcome => outcome?,
        }
        let written = self.write_sol(channel, change).await;
        if written.is_ok() {
            // Most BMCs write at once, and refuse this.
            drop(self.write_sol(channel, SolChange::Progress(Progress::Committing)).await);
        }
        written.and(self.write_sol(channel, SolChange::Progress(Progress::Complete)).await)
    }

    pub async fn may_use_sol(&mut self, channel: u8, user: u8) -> Result<bool, Cause> {
        let request = Request::app("Get User Payload Access", 0x4d, &[channel, user]);
        self.fetch(request).await.map(|[payloads]| payloads & PAYLOAD != 0)
    }

    pub async fn allow_sol(&mut self, channel: u8, user: u8, allow: bool) -> Result<(), Cause> {
        let data = [channel, u8::from(!allow) << 6 | user, PAYLOAD, 0, 0, 0];
        self.call(Request::app("Set User Payload Access", 0x4c, &data)).await.map(drop)
    }
}
