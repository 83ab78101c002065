//! Reading a DHCPv4 request.
//!
//! dhcproto's owned decoder stops at the first option that it dislikes, such as a Latin-1 host
//! name, and reports success. So it reads only the header, and options are read here.

use std::{collections::BTreeMap, iter, net::Ipv4Addr};

use dhcproto::v4::{
    HType, MAGIC, MessageType, Opcode,
    borrowed::{DhcpOptionIterator, Message},
};

use super::{Silence, code};
use crate::model::{Architecture, BootClient, MacAddr, SystemUuid, text};

const SNAME: std::ops::Range<usize> = 44..108;
const FILE: std::ops::Range<usize> = 108..236;
const OPTIONS: usize = 240;

/// Sub-options of option 175 by which iPXE lists what it was built with.
const IPXE_HTTP: u8 = 0x13;
const IPXE_BZIMAGE: u8 = 0x18;
const IPXE_EFI: u8 = 0x24;

pub struct Request<'a> {
    pub header: Message<'a>,
    pub kind: MessageType,
    pub mac: MacAddr,
    options: BTreeMap<u8, Vec<u8>>,
}

impl<'a> Request<'a> {
    pub fn parse(datagram: &'a [u8]) -> Result<Self, Silence> {
        let header = Message::new(datagram).map_err(|_| Silence::Malformed("too short"))?;
        if datagram[FILE.end..OPTIONS] != MAGIC {
            return Err(Silence::Malformed("wrong magic cookie"));
        }
        if header.hlen() > 16 {
            return Err(Silence::Malformed("hardware address too long"));
        }
        let ethernet = header.opcode() == Opcode::BootRequest && header.htype() == HType::Eth;
        let mac = header.chaddr().try_into().ok().filter(|_| ethernet);
        let mac = MacAddr(mac.ok_or(Silence::Unsupported)?);
        if mac.0 == [0; 6] || mac.0[0] & 1 == 1 {
            return Err(Silence::Malformed("not one NIC's hardware address"));
        }
        let many = |address: Ipv4Addr| address.is_broadcast() || address.is_multicast();
        if many(header.giaddr()) || many(header.ciaddr()) {
            return Err(Silence::Malformed("not one host's address"));
        }

        // The parts of a long option need not be adjacent, and may go on in `file` and then in
        // `sname` (RFC 3396).
        let mut options = BTreeMap::new();
        read_options(&datagram[OPTIONS..], &mut options)?;
        let overload = options.get(&code::OVERLOAD).and_then(|it| it.first().copied());
        for (bit, field) in [(1, FILE), (2, SNAME)] {
            if overload.is_some_and(|fields| fields & bit != 0) {
                read_options(&datagram[field], &mut options)?;
            }
        }
        let kind = match options.get(&code::MESSAGE_TYPE).map(Vec::as_slice) {
            Some([kind]) => MessageType::from(*kind),
            Some(_) => return Err(Silence::Malformed("bad message type")),
            None => return Err(Silence::Unsupported),
        };
        let addresses = [code::REQUESTED_ADDRESS, code::SERVER_ID, code::SUBNET_SELECTION];
        if addresses.iter().filter_map(|code| options.get(code)).any(|value| value.len() != 4) {
            return Err(Silence::Malformed("an address is not four bytes"));
        }
        // Each of these is echoed.
        let echoed = [code::CLIENT_ID, code::CLIENT_UUID];
        if echoed.iter().filter_map(|code| options.get(code)).any(|value| value.len() > 255) {
            return Err(Silence::Malformed("an identifier is too long"));
        }
        Ok(Self { header, kind, mac, options })
    }

    pub fn option(&self, code: u8) -> Option<&[u8]> {
        self.options.get(&code).map(Vec::as_slice)
    }

    pub fn sub_option(&self, code: u8, sub: u8) -> Option<Vec<u8>> {
        let mut all = DhcpOptionIterator::new(self.option(code)?);
        all.find(|it| u8::from(it.code()) == sub).map(|it| it.data().to_vec())
    }

    pub fn address(&self, code: u8) -> Option<Ipv4Addr> {
        address(self.option(code)?)
    }

    pub fn client_address(&self) -> Option<Ipv4Addr> {
        address(&self.header.ciaddr().octets())
    }

    pub fn relay(&self) -> Option<Ipv4Addr> {
        address(&self.header.giaddr().octets())
    }

    /// An address on the client's link, if a relay names one (RFCs 3527 and 3011).
    pub fn link(&self) -> Option<Ipv4Addr> {
        let relay = self.relay()?;
        self.relay_address(5).or(self.address(code::SUBNET_SELECTION)).or(Some(relay))
    }

    /// The address by which a relay wants clients to know us (RFC 5107).
    pub fn server_override(&self) -> Option<Ipv4Addr> {
        self.relay_address(11)
    }

    fn relay_address(&self, sub: u8) -> Option<Ipv4Addr> {
        self.relay().and(address(&self.sub_option(code::RELAY_AGENT, sub)?))
    }

    pub fn hostname(&self) -> Option<String> {
        let name = self.option(code::HOSTNAME)?.split(|byte| *byte == 0).next()?;
        let name = String::from_utf8_lossy(name);
        (!name.is_empty()).then(|| text::one_line(&name).chars().take(253).collect())
    }

    pub fn boot_client(&self) -> Option<BootClient> {
        let class = self.option(code::VENDOR_CLASS).unwrap_or_default();
        let is_ipxe = self.option(code::USER_CLASS).is_some_and(|classes| {
            // iPXE sends the bare text. RFC 3004 would have a length before each class.
            let mut rest = classes;
            let mut listed = iter::from_fn(|| {
                let (length, tail) = rest.split_first()?;
                let (class, tail) = tail.split_at_checked(usize::from(*length))?;
                rest = tail;
                Some(class)
            });
            classes == b"iPXE" || listed.any(|class| class == b"iPXE")
        });
        let over_http = class.starts_with(b"HTTPClient");
        if !(is_ipxe || over_http || class.starts_with(b"PXEClient")) {
            return None;
        }
        let architecture = (self.option(code::ARCHITECTURE).and_then(Architecture::from_list))
            .or_else(|| Architecture::from_vendor_class(class))
            // PXE 2.0 had no other.
            .unwrap_or(if over_http { Architecture::BIOS_OVER_HTTP } else { Architecture(0) });
        let uuid = self.option(code::CLIENT_UUID).and_then(|value| value.strip_prefix(&[0]));
        let architecture = architecture.corrected(self.mac, uuid);
        let uuid = uuid.and_then(|bytes| bytes.try_into().ok()).map(|it| SystemUuid(it).swapped());
        let has = |feature| self.sub_option(code::IPXE, feature).is_some();
        let runs_scripts = match self.option(code::IPXE) {
            Some(_) => has(IPXE_HTTP) && (has(IPXE_BZIMAGE) || has(IPXE_EFI)),
            None => is_ipxe,
        };
        Some(BootClient { mac: Some(self.mac), architecture, uuid, is_ipxe, runs_scripts })
    }
}

fn address(bytes: &[u8]) -> Option<Ipv4Addr> {
    <[u8; 4]>::try_from(bytes).ok().map(Ipv4Addr::from).filter(|it| !it.is_unspecified())
}

/// dhcproto's iterator ends quietly at an option that is cut short, which could hide a server id.
fn read_options(mut rest: &[u8], options: &mut BTreeMap<u8, Vec<u8>>) -> Result<(), Silence> {
    loop {
        rest = match rest {
            [] | [code::END, ..] => return Ok(()),
            [code::PAD, tail @ ..] => tail,
            [code, length, tail @ ..] if tail.len() >= usize::from(*length) => {
                let (value, tail) = tail.split_at(usize::from(*length));
                options.entry(*code).or_default().extend(value);
                tail
            }
            _ => return Err(Silence::Malformed("an option is cut short")),
        };
    }
}
