//! A LAN channel's parameters (IPMI 2.0, table 23-4).

use std::net::Ipv4Addr;

use super::{Ipmi, Privilege, Progress, fields::Padded, latin1};
use crate::{
    bmc::{Cause, rmcp::Request},
    model::MacAddr,
};

const PROGRESS: u8 = 0;
const AUTH_SUPPORTED: u8 = 1;
const AUTH_ENABLED: u8 = 2;
const ADDRESS: u8 = 3;
const SOURCE: u8 = 4;
const MAC: u8 = 5;
const NETMASK: u8 = 6;
const IP_HEADER: u8 = 7;
const ARP: u8 = 10;
const ARP_INTERVAL: u8 = 11;
const GATEWAY: u8 = 12;
const GATEWAY_MAC: u8 = 13;
const BACKUP_GATEWAY: u8 = 14;
const BACKUP_GATEWAY_MAC: u8 = 15;
const COMMUNITY: u8 = 16;
const VLAN: u8 = 20;
const VLAN_PRIORITY: u8 = 21;
const SUITE_COUNT: u8 = 22;
const SUITES: u8 = 23;
const SUITE_LIMITS: u8 = 24;
const LOCKOUT: u8 = 26;

const GRATUITOUS_ARP: u8 = 1;
const ARP_RESPONSES: u8 = 2;

pub type Community = Padded<18>;

#[derive(Clone, Copy)]
pub enum AddressSource {
    Unspecified,
    Static,
    Dhcp,
    Bios,
    Other,
}

impl AddressSource {
    pub const ALL: [Self; 5] =
        [Self::Unspecified, Self::Static, Self::Dhcp, Self::Bios, Self::Other];
}

/// IPMI 1.5's ways to log in. From bit 0: none, MD2, MD5, a gap, a plain password, and a vendor's.
#[derive(Clone, Copy)]
pub struct AuthTypes(pub u8);

pub struct IpHeader {
    pub time_to_live: u8,
    pub flags: u8,
    pub precedence: u8,
    pub type_of_service: u8,
}

pub struct Arp {
    pub responds: bool,
    pub gratuitous: bool,
}

/// What wrong passwords lead to.
pub struct Lockout {
    pub attempts: u8,
    pub logs_event: bool,
    pub reset_seconds: u32,
    pub lockout_seconds: u32,
}

/// Each is `None` if the BMC lacks the parameter.
pub struct LanSettings {
    pub progress: Option<Progress>,
    pub auth_supported: Option<AuthTypes>,
    /// For each privilege level, from callback up.
    pub auth_enabled: Option<Vec<AuthTypes>>,
    pub source: Option<AddressSource>,
    pub address: Option<Ipv4Addr>,
    pub netmask: Option<Ipv4Addr>,
    pub mac: Option<MacAddr>,
    pub community: Option<String>,
    pub ip_header: Option<IpHeader>,
    pub arp: Option<Arp>,
    pub arp_interval_seconds: Option<u8>,
    pub gateway: Option<Ipv4Addr>,
    pub gateway_mac: Option<MacAddr>,
    pub backup_gateway: Option<Ipv4Addr>,
    pub backup_gateway_mac: Option<MacAddr>,
    /// `Some(None)` if it is turned off.
    pub vlan: Option<Option<u16>>,
    pub vlan_priority: Option<u8>,
    pub cipher_suites: Option<Vec<u8>>,
    /// The highest level for each of those, or 0 for one that is not used.
    pub suite_limits: Option<[Privilege; 15]>,
    pub lockout: Option<Lockout>,
}

pub enum LanChange {
    Source(AddressSource),
    Address(Ipv4Addr),
    Netmask(Ipv4Addr),
    Mac(MacAddr),
    Gateway(Ipv4Addr),
    GatewayMac(MacAddr),
    BackupGateway(Ipv4Addr),
    BackupGatewayMac(MacAddr),
    Community(Community),
    Vlan(Option<u16>),
    VlanPriority(u8),
    GratuitousArp(bool),
    ArpResponses(bool),
    ArpIntervalSeconds(u8),
    /// For each privilege level, from callback up. `None` leaves one as it is.
    AuthEnabled([Option<AuthTypes>; 5]),
    SuiteLimits([Privilege; 15]),
}

impl LanChange {
    /// The parameter, its new bits, and a mask of the old bits to keep beside them.
    fn encode(&self) -> (u8, Vec<u8>, Vec<u8>) {
        let whole = |number, data: &[u8]| (number, data.to_vec(), Vec::new());
        let arp = |bit: u8, on: bool| (ARP, vec![if on { bit } else { 0 }], vec![!bit]);
        match self {
            Self::Source(source) => whole(SOURCE, &[*source as u8]),
            Self::Address(address) => whole(ADDRESS, &address.octets()),
            Self::Netmask(mask) => whole(NETMASK, &mask.octets()),
            Self::Mac(mac) => whole(MAC, &mac.0),
            Self::Gateway(address) => whole(GATEWAY, &address.octets()),
            Self::GatewayMac(mac) => whole(GATEWAY_MAC, &mac.0),
            Self::BackupGateway(address) => whole(BACKUP_GATEWAY, &address.octets()),
            Self::BackupGatewayMac(mac) => whole(BACKUP_GATEWAY_MAC, &mac.0),
            Self::Community(name) => whole(COMMUNITY, &name.0),
            Self::Vlan(id) => whole(VLAN, &id.map_or(0, |id| id | 0x8000).to_le_bytes()),
            Self::VlanPriority(priority) => whole(VLAN_PRIORITY, &[*priority]),
            Self::GratuitousArp(on) => arp(GRATUITOUS_ARP, *on),
            Self::ArpResponses(on) => arp(ARP_RESPONSES, *on),
            // In half seconds, counted from 0.
            Self::ArpIntervalSeconds(seconds) => {
                whole(ARP_INTERVAL, &[seconds.saturating_mul(2).saturating_sub(1)])
            }
            Self::AuthEnabled(levels) => {
                let new_and_kept =
                    |types: &Option<AuthTypes>| types.map_or((0, 0xff), |types| (types.0, 0));
                let (data, keep) = levels.iter().map(new_and_kept).unzip();
                (AUTH_ENABLED, data, keep)
            }
            Self::SuiteLimits(limits) => {
                let pack =
                    |pair: &[Privilege]| pair.iter().rfold(0, |byte, limit| byte << 4 | limit.0);
                (
                    SUITE_LIMITS,
                    [0].into_iter().chain(limits.chunks(2).map(pack)).collect(),
                    Vec::new(),
                )
            }
        }
    }
}

#[must_use]
#[derive(PartialEq, Eq)]
pub enum Applied {
    Confirmed,
    /// There was no VLAN to turn off.
    Needless,
    /// The BMC may have taken the change, and so moved out of reach.
    Unanswered,
}

impl Ipmi {
    /// Empty if the BMC lacks the parameter.
    async fn lan_parameter(&mut self, channel: u8, number: u8) -> Result<Vec<u8>, Cause> {
        let data = [channel, number, 0, 0];
        match self.call(Request::new("Get LAN Configuration Parameters", 0x0c, 0x02, &data)).await {
            Err(Cause::Refused { code: 0x80 | 0xc9 | 0xcc, .. }) => Ok(Vec::new()),
            outcome => Ok(outcome?.get(1..).unwrap_or_default().to_vec()),
        }
    }

    pub async fn lan_mac(&mut self, channel: u8) -> Result<Option<MacAddr>, Cause> {
        Ok(self.lan_parameter(channel, MAC).await?.first_chunk().copied().map(MacAddr))
    }

    /// Only these two, since each parameter is a slow call from inside the machine.
    pub async fn lan_addresses(
        &mut self,
        channel: u8,
    ) -> Result<(Option<Ipv4Addr>, Option<MacAddr>), Cause> {
        let address = self.lan_parameter(channel, ADDRESS).await?.first_chunk::<4>().copied();
        Ok((address.map(Ipv4Addr::from), self.lan_mac(channel).await?))
    }

    pub async fn lan_settings(&mut self, channel: u8) -> Result<LanSettings, Cause> {
        let mut get = async |number| self.lan_parameter(channel, number).await;
        let given = |data: Vec<u8>| Some(data).filter(|data| !data.is_empty());
        let byte = |data: Vec<u8>| data.first().copied();
        let ip = |data: Vec<u8>| data.first_chunk::<4>().copied().map(Ipv4Addr::from);
        let mac = |data: Vec<u8>| data.first_chunk().copied().map(MacAddr);
        Ok(LanSettings {
            progress: byte(get(PROGRESS).await?).map(Progress::of),
            auth_supported: byte(get(AUTH_SUPPORTED).await?).map(AuthTypes),
            auth_enabled: given(get(AUTH_ENABLED).await?)
                .map(|levels| levels.into_iter().take(5).map(AuthTypes).collect()),
            source: byte(get(SOURCE).await?)
                .map(|source| AddressSource::ALL[usize::from(source & 0x0f).min(4)]),
            address: ip(get(ADDRESS).await?),
            netmask: ip(get(NETMASK).await?),
            mac: mac(get(MAC).await?),
            community: given(get(COMMUNITY).await?).map(|name| latin1(&name)),
            ip_header: ip_header(&get(IP_HEADER).await?),
            arp: byte(get(ARP).await?).map(|flags| Arp {
                responds: flags & ARP_RESPONSES != 0,
                gratuitous: flags & GRATUITOUS_ARP != 0,
            }),
            arp_interval_seconds: byte(get(ARP_INTERVAL).await?).map(|halves| halves.div_ceil(2)),
            gateway: ip(get(GATEWAY).await?),
            gateway_mac: mac(get(GATEWAY_MAC).await?),
            backup_gateway: ip(get(BACKUP_GATEWAY).await?),
            backup_gateway_mac: mac(get(BACKUP_GATEWAY_MAC).await?),
            vlan: vlan(&get(VLAN).await?),
            vlan_priority: byte(get(VLAN_PRIORITY).await?).map(|priority| priority & 7),
            cipher_suites: cipher_suites(&get(SUITES).await?, &get(SUITE_COUNT).await?),
            suite_limits: suite_limits(&get(SUITE_LIMITS).await?),
            lockout: lockout(&get(LOCKOUT).await?),
        })
    }

    pub async fn change_lan(&mut self, channel: u8, change: &LanChange) -> Result<Applied, Cause> {
        let (number, mut data, keep) = change.encode();
        // Some BMCs refuse the id 0, even beside the flag that turns it off.
        if matches!(change, LanChange::Vlan(None))
            && let [low, high, ..] = self.lan_parameter(channel, VLAN).await?[..]
        {
            data = vec![low, high & 0x0f];
            if data == [0, 0] {
                return Ok(Applied::Needless);
            }
        }
        if !keep.is_empty() {
            let old = self.lan_parameter(channel, number).await?;
            for ((new, old), keep) in data.iter_mut().zip(old).zip(keep) {
                *new |= old & keep;
            }
        }
        let data = [&[channel, number], &data[..]].concat();
        match self.call(Request::new("Set LAN Configuration Parameters", 0x0c, 0x01, &data)).await {
            Err(Cause::NoAnswer) => Ok(Applied::Unanswered),
            outcome => outcome.map(|_| Applied::Confirmed),
        }
    }

    /// The nine counters of table 23-9, which with `clear` start again from 0.
    pub async fn lan_statistics(&mut self, channel: u8, clear: bool) -> Result<[u16; 9], Cause> {
        let request =
            Request::new("Get IP/UDP/RMCP Statistics", 0x0c, 0x04, &[channel, clear.into()]);
        let data: [u8; 18] = self.fetch(request).await?;
        // As ipmitool reads them, with the high byte first.
        Ok(std::array::from_fn(|at| u16::from_be_bytes([data[at * 2], data[at * 2 + 1]])))
    }
}

fn ip_header(data: &[u8]) -> Option<IpHeader> {
    let &[time_to_live, flags, service] = data.first_chunk()?;
    let (precedence, type_of_service) = (service & 0xe0, service & 0x1e);
    Some(IpHeader { time_to_live, flags: flags & 0xe0, precedence, type_of_service })
}

fn vlan(data: &[u8]) -> Option<Option<u16>> {
    let bits = u16::from_le_bytes(*data.first_chunk()?);
    Some((bits & 0x8000 != 0).then_some(bits & 0x0fff))
}

fn cipher_suites(data: &[u8], count: &[u8]) -> Option<Vec<u8>> {
    let (ids, count) = (data.get(1..)?, *count.first()?);
    Some(ids.iter().take(count.min(16).into()).copied().collect())
}

fn suite_limits(data: &[u8]) -> Option<[Privilege; 15]> {
    let [_, pairs @ ..] = <[u8; 9]>::try_from(data).ok()?;
    Some(std::array::from_fn(|at| Privilege(pairs[at / 2] >> (at % 2 * 4) & 0x0f)))
}

fn lockout(data: &[u8]) -> Option<Lockout> {
    let &[flags, attempts, a, b, c, d] = data else { return None };
    let seconds = |tens: [u8; 2]| u32::from(u16::from_le_bytes(tens)) * 10;
    let (reset_seconds, lockout_seconds) = (seconds([a, b]), seconds([c, d]));
    Some(Lockout { attempts, logs_event: flags & 1 != 0, reset_seconds, lockout_seconds })
}
