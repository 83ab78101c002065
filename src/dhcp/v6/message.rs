//! The DHCPv6 wire format.
//!
//! dhcproto's decoder reads a relayed message as another relay header, and panics on a short
//! vendor class, so options are read here.

use std::net::Ipv6Addr;

use dhcproto::v6::MessageType;

use crate::{
    dhcp::Silence,
    model::{Architecture, BootClient, MacAddr, SystemUuid},
};

pub mod code {
    pub const CLIENT_ID: u16 = 1;
    pub const SERVER_ID: u16 = 2;
    pub const IA_NA: u16 = 3;
    pub const IA_TA: u16 = 4;
    pub const IA_ADDRESS: u16 = 5;
    pub const OPTION_REQUEST: u16 = 6;
    pub const PREFERENCE: u16 = 7;
    pub const RELAY_MESSAGE: u16 = 9;
    pub const STATUS: u16 = 13;
    pub const USER_CLASS: u16 = 15;
    pub const VENDOR_CLASS: u16 = 16;
    pub const INTERFACE_ID: u16 = 18;
    pub const DNS: u16 = 23;
    pub const DOMAINS: u16 = 24;
    pub const IA_PD: u16 = 25;
    pub const SNTP: u16 = 31;
    pub const REFRESH_TIME: u16 = 32;
    pub const NTP: u16 = 56;
    pub const BOOT_URL: u16 = 59;
    pub const ARCHITECTURE: u16 = 61;
    pub const CLIENT_MAC: u16 = 79;
    pub const RELAY_PORT: u16 = 135;
}

/// For lasting addresses, temporary addresses and prefixes. We give only the first.
pub const ASSOCIATIONS: [u16; 3] = [code::IA_NA, code::IA_TA, code::IA_PD];
/// HOP_COUNT_LIMIT in RFC 8415, and the first relay's count is zero.
const MAX_RELAYS: usize = 9;
/// One datagram must not be able to empty a pool.
const MAX_ASSOCIATIONS: usize = 4;
const CUT_SHORT: Silence = Silence::Malformed("cut short");

pub struct Options<'a>(Vec<(u16, &'a [u8])>);

impl<'a> Options<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Silence> {
        let mut options = Vec::new();
        while !bytes.is_empty() {
            let (code, rest) = bytes.split_first_chunk().ok_or(CUT_SHORT)?;
            let (value, rest) = counted(rest).ok_or(CUT_SHORT)?;
            options.push((u16::from_be_bytes(*code), value));
            bytes = rest;
        }
        Ok(Self(options))
    }

    pub fn all(&self, code: u16) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |option| option.0 == code).map(|option| option.1)
    }

    pub fn get(&self, code: u16) -> Option<&'a [u8]> {
        self.all(code).next()
    }
}

/// Splits off a value that follows its 16-bit length.
fn counted(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*length).into())
}

pub fn option(code: u16, value: &[u8]) -> Vec<u8> {
    let length = u16::try_from(value.len()).unwrap_or(u16::MAX);
    [&code.to_be_bytes()[..], &length.to_be_bytes(), &value[..length.into()]].concat()
}

pub struct Relay<'a> {
    hops: u8,
    link: Ipv6Addr,
    peer: Ipv6Addr,
    options: Options<'a>,
}

/// A client's request for one address or prefix.
pub struct Association {
    /// One of [`ASSOCIATIONS`].
    pub kind: u16,
    pub id: [u8; 4],
    pub addresses: Vec<Ipv6Addr>,
}

pub struct Request<'a> {
    pub kind: MessageType,
    pub transaction: [u8; 3],
    pub options: Options<'a>,
    /// The one nearest to us first.
    pub relays: Vec<Relay<'a>>,
}

impl<'a> Request<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Silence> {
        let mut relays = Vec::new();
        while bytes.first().is_some_and(|kind| MessageType::from(*kind) == MessageType::RelayForw) {
            if relays.len() == MAX_RELAYS {
                return Err(Silence::Malformed("too many relays"));
            }
            let (&[_, hops], rest) = bytes.split_first_chunk().ok_or(CUT_SHORT)?;
            let (link, rest) = rest.split_first_chunk::<16>().ok_or(CUT_SHORT)?;
            let (peer, rest) = rest.split_first_chunk::<16>().ok_or(CUT_SHORT)?;
            let options = Options::parse(rest)?;
            bytes =
                options.get(code::RELAY_MESSAGE).ok_or(Silence::Malformed("nothing relayed"))?;
            relays.push(Relay { hops, link: (*link).into(), peer: (*peer).into(), options });
        }
        let (&[kind, transaction @ ..], rest) = bytes.split_first_chunk::<4>().ok_or(CUT_SHORT)?;
        let options = Options::parse(rest)?;
        if options.get(code::CLIENT_ID).is_some_and(|duid| !(3..=130).contains(&duid.len())) {
            return Err(Silence::Malformed("bad client identifier"));
        }
        Ok(Self { kind: kind.into(), transaction, options, relays })
    }

    /// Wraps a reply for the way back through the relays.
    pub fn wrap(&self, reply: Vec<u8>) -> Vec<u8> {
        self.relays.iter().rev().fold(reply, |inner, relay| {
            let mut outer = vec![MessageType::RelayRepl.into(), relay.hops];
            outer.extend([relay.link.octets(), relay.peer.octets()].concat());
            for code in [code::INTERFACE_ID, code::RELAY_PORT] {
                outer
                    .extend(relay.options.get(code).map(|it| option(code, it)).unwrap_or_default());
            }
            outer.extend(option(code::RELAY_MESSAGE, &inner));
            outer
        })
    }

    /// Whether the relay that sent this listens on the port that it sent from (RFC 8357).
    pub fn relay_has_own_port(&self) -> bool {
        self.relays.first().is_some_and(|relay| relay.options.get(code::RELAY_PORT).is_some())
    }

    /// An address on the client's link. A relay in a switch gives none (RFC 6221).
    pub fn link(&self) -> Option<Ipv6Addr> {
        let mut links = self.relays.iter().rev().map(|relay| relay.link);
        links.find(|link| !link.is_unspecified() && !link.is_unicast_link_local())
    }

    /// The MAC of the NIC that asked, which DHCPv6 has no field for.
    pub fn mac(&self, source: Ipv6Addr) -> Option<MacAddr> {
        let nearest = self.relays.last();
        let ethernet = |value: &[u8]| value.strip_prefix(&[0, 1])?.try_into().ok();
        let from_relay = nearest.and_then(|it| ethernet(it.options.get(code::CLIENT_MAC)?));
        // Firmware and iPXE build their link-local address from it.
        let from_source = match nearest.map_or(source, |relay| relay.peer).octets() {
            [0xfe, 0x80, .., a, b, c, 0xff, 0xfe, d, e, f] => Some([a ^ 2, b, c, d, e, f]),
            _ => None,
        };
        // A DUID may hold the MAC of any of the host's NICs, so it comes last.
        let from_duid = match self.options.get(code::CLIENT_ID) {
            Some([0, 1, 0, 1, _, _, _, _, mac @ ..] | [0, 3, 0, 1, mac @ ..]) => {
                mac.try_into().ok()
            }
            _ => None,
        };
        from_relay.or(from_source).or(from_duid).map(MacAddr)
    }

    pub fn associations(&self) -> Result<Vec<Association>, Silence> {
        let read = |kind: u16, value: &[u8]| {
            let (id, rest) = value.split_first_chunk().ok_or(CUT_SHORT)?;
            let timers = if kind == code::IA_TA { 0 } else { 8 };
            let options = Options::parse(rest.get(timers..).ok_or(CUT_SHORT)?)?;
            let address = |value: &[u8]| value.first_chunk::<16>().map(|it| Ipv6Addr::from(*it));
            let addresses = options.all(code::IA_ADDRESS).take(MAX_ASSOCIATIONS).map(address);
            let addresses = addresses.collect::<Option<_>>().ok_or(CUT_SHORT)?;
            Ok(Association { kind, id: *id, addresses })
        };
        let of = |kind| self.options.all(kind).take(MAX_ASSOCIATIONS).map(move |it| read(kind, it));
        ASSOCIATIONS.into_iter().flat_map(of).collect()
    }

    pub fn wants(&self, code: u16) -> bool {
        let wanted = self.options.get(code::OPTION_REQUEST).unwrap_or_default();
        wanted.as_chunks().0.contains(&code.to_be_bytes())
    }

    pub fn boot_client(&self, mac: Option<MacAddr>) -> Option<BootClient> {
        let first_class = |value: Option<&'a [u8]>| Some(counted(value?)?.0);
        let vendor = first_class(self.options.get(code::VENDOR_CLASS).and_then(|it| it.get(4..)));
        let architecture = (self.options.get(code::ARCHITECTURE).and_then(Architecture::from_list))
            .or_else(|| Architecture::from_vendor_class(vendor?))
            .filter(|_| self.wants(code::BOOT_URL))?;
        let is_ipxe = first_class(self.options.get(code::USER_CLASS)) == Some(b"iPXE");
        let uuid = self.options.get(code::CLIENT_ID).and_then(|duid| duid.strip_prefix(&[0, 4]));
        let uuid = uuid.and_then(|bytes| bytes.try_into().ok()).map(SystemUuid);
        // EDK2 sends the bytes as SMBIOS has them, and iPXE as they print.
        let uuid = uuid.map(|uuid| if is_ipxe { uuid } else { uuid.swapped() });
        Some(BootClient { mac, architecture, uuid, is_ipxe, runs_scripts: is_ipxe })
    }
}
