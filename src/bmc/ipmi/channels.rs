//! Channels (IPMI 2.0, sections 22.13, 22.15 and 22.22 to 22.24).

use super::{Ipmi, Privilege, fields::u32_at, lan_settings::AuthTypes};
use crate::bmc::{Cause, rmcp::Request};

/// The channel that a request arrives on.
pub const CURRENT: u8 = 0x0e;
const STORED: u8 = 0x40;
const LIVE: u8 = 0x80;
const ALWAYS_AVAILABLE: u8 = 2;

/// The codes are those of tables 6-2, 6-3 and 22-29.
pub struct ChannelInfo {
    pub number: u8,
    pub medium: u8,
    pub protocol: u8,
    pub session_support: u8,
    pub active_sessions: u8,
    pub protocol_vendor: u32,
}

impl ChannelInfo {
    pub fn is_lan(&self) -> bool {
        matches!(self.medium, 4 | 6)
    }
}

pub struct ChannelAccess {
    pub alerts: bool,
    pub signs_each_message: bool,
    pub signs_at_user_level: bool,
    /// From 0: disabled, before the boot only, always available, and shared.
    pub mode: u8,
}

/// How one may log in on a channel.
pub struct AuthCapabilities {
    pub channel: u8,
    pub auth_types: AuthTypes,
    /// Whether it takes IPMI 1.5 and 2.0. Only a BMC that knows 2.0 says.
    pub versions: Option<[bool; 2]>,
    pub has_key: bool,
    pub signs_each_message: bool,
    pub signs_at_user_level: bool,
    pub has_named_users: bool,
    pub has_nameless_users: bool,
    pub allows_anonymous: bool,
    /// The enterprise number and the byte of a vendor's own way.
    pub oem: Option<(u32, u8)>,
}

pub struct CipherSuite {
    pub id: u8,
    /// The enterprise number, for a vendor's own.
    pub vendor: Option<u32>,
    /// Those for logging in, signing and encrypting.
    pub algorithms: [u8; 3],
}

/// Each record begins with a byte that has both top bits set, which no algorithm has.
fn cipher_suites(mut bytes: &[u8]) -> Vec<CipherSuite> {
    let mut suites = Vec::new();
    loop {
        let (id, vendor, rest) = match *bytes {
            [0xc0, id, ref rest @ ..] => (id, None, rest),
            [0xc1, id, a, b, c, ref rest @ ..] => {
                (id, Some(u32::from_le_bytes([a, b, c, 0])), rest)
            }
            _ => return suites,
        };
        let (tagged, rest) = rest.split_at(rest.iter().take_while(|byte| **byte < 0xc0).count());
        let tag = |tag| tagged.iter().find(|byte| **byte >> 6 == tag).map_or(0, |byte| byte & 0x3f);
        suites.push(CipherSuite { id, vendor, algorithms: [0, 1, 2].map(tag) });
        bytes = rest;
    }
}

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
            let access = self.access_byte(channel, which).await?;
            let access = which | access & 0x38 | if enabled { ALWAYS_AVAILABLE } else { 0 };
            self.call(Request::app("Set Channel Access", 0x40, &[channel, access, 0])).await?;
        }
        Ok(())
    }

    pub async fn channel_info(&mut self, channel: u8) -> Result<ChannelInfo, Cause> {
        let data: [u8; 9] = self.fetch(Request::app("Get Channel Info", 0x42, &[channel])).await?;
        Ok(ChannelInfo {
            number: data[0] & 0x0f,
            medium: data[1] & 0x7f,
            protocol: data[2] & 0x1f,
            session_support: data[3] >> 6,
            active_sessions: data[3] & 0x3f,
            protocol_vendor: u32_at(&data, 4) & 0xff_ffff,
        })
    }

    async fn access_byte(&mut self, channel: u8, which: u8) -> Result<u8, Cause> {
        let request = Request::app("Get Channel Access", 0x41, &[channel, which]);
        self.fetch(request).await.map(|[access]| access)
    }

    /// The settings in force, and then the stored ones.
    pub async fn channel_access(&mut self, channel: u8) -> Result<[ChannelAccess; 2], Cause> {
        let both =
            [self.access_byte(channel, LIVE).await?, self.access_byte(channel, STORED).await?];
        Ok(both.map(|bits| ChannelAccess {
            alerts: bits & 0x20 == 0,
            signs_each_message: bits & 0x10 == 0,
            signs_at_user_level: bits & 0x08 == 0,
            mode: bits & 7,
        }))
    }

    pub async fn auth_capabilities(
        &mut self,
        channel: u8,
        level: Privilege,
    ) -> Result<AuthCapabilities, Cause> {
        let what = "Get Channel Authentication Capabilities";
        let request = |channel| Request::app(what, 0x38, &[channel, level.0]);
        let data: [u8; 8] = match self.fetch(request(0x80 | channel)).await {
            // A BMC that knows only IPMI 1.5 refuses to be asked about 2.0.
            Err(Cause::Refused { .. }) => self.fetch(request(channel)).await?,
            outcome => outcome?,
        };
        let [channel, types, status, versions, ..] = data;
        Ok(AuthCapabilities {
            channel,
            auth_types: AuthTypes(types & 0x3f),
            versions: (types & 0x80 != 0).then_some([versions & 1 != 0, versions & 2 != 0]),
            has_key: status & 0x20 != 0,
            signs_each_message: status & 0x10 == 0,
            signs_at_user_level: status & 0x08 == 0,
            has_named_users: status & 4 != 0,
            has_nameless_users: status & 2 != 0,
            allows_anonymous: status & 1 != 0,
            oem: (types & 0x20 != 0).then_some((u32_at(&data, 4) & 0xff_ffff, data[7])),
        })
    }

    /// Those for commands, or else for Serial-over-LAN.
    pub async fn cipher_suites(
        &mut self,
        channel: u8,
        for_console: bool,
    ) -> Result<Vec<CipherSuite>, Cause> {
        let mut bytes = Vec::new();
        for part in 0x80..0xc0 {
            let data = [channel, for_console.into(), part];
            let reply = self.call(Request::app("Get Channel Cipher Suites", 0x54, &data)).await?;
            bytes.extend(reply.iter().skip(1));
            if reply.len() != 17 {
                break;
            }
        }
        Ok(cipher_suites(&bytes))
    }
}
