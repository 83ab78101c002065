//! Writing a DHCPv4 reply.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use dhcproto::{
    Encodable,
    v4::{Flags, Message, MessageType, Opcode},
};
use ipnet::Ipv4Net;

use super::{CLIENT_PORT, Request, SERVER_PORT, code};
use crate::{
    dhcp::{Context, Destination, Reply, Silence, seconds},
    model::{
        BootClient, Firmware,
        network::{Route, Subnet, address_bytes},
    },
    netboot::{BootFile, Notice},
};

/// BOOTP relays and some ROMs drop anything shorter (RFC 1542, section 2.1).
const MIN_LENGTH: usize = 300;
const IP_AND_UDP_HEADERS: usize = 28;
/// As two relays might add. It fits one frame beside the longest of all else that must be sent.
const MAX_RELAY_AGENT: usize = 2 * 255;
/// Firmware prefers a proxy's file to one that came with its address. Without this, iPXE does not.
const IPXE_PRIORITY: u8 = 1;
/// "Do not wait for a proxy", which saves 2 s.
const IPXE_NO_PROXY: u8 = 176;

pub struct Draft<'a> {
    request: &'a Request<'a>,
    kind: MessageType,
    server: Ipv4Addr,
    header: Message,
    /// In the order in which they are sent: some ROMs look for the message type first.
    options: Vec<(u8, Vec<u8>)>,
    /// Sent after those, as far as the client has room.
    settings: Vec<(u8, Vec<u8>)>,
    /// An iPXE that will have no use for IPv6.
    boots_ipxe: bool,
}

impl<'a> Draft<'a> {
    pub fn new(request: &'a Request<'a>, kind: MessageType, server: Ipv4Addr) -> Self {
        let (asked, none) = (&request.header, Ipv4Addr::UNSPECIFIED);
        let ciaddr = if kind == MessageType::Ack { asked.ciaddr() } else { none };
        let mut header =
            Message::new_with_id(asked.xid(), ciaddr, none, none, asked.giaddr(), &request.mac.0);
        // A relay must broadcast a NAK, because the client's address is the thing that is wrong.
        let relayed_nak = kind == MessageType::Nak && request.relay().is_some();
        let flags = if relayed_nak { Flags::default().set_broadcast() } else { asked.flags() };
        header.set_opcode(Opcode::BootReply).set_flags(flags);

        let id = request.server_override().unwrap_or(server);
        let mut options =
            vec![(code::MESSAGE_TYPE, vec![kind.into()]), (code::SERVER_ID, id.octets().into())];
        // RFC 6842.
        options.extend(request.option(code::CLIENT_ID).map(|id| (code::CLIENT_ID, id.into())));
        // Whoever sent this drops a reply that lacks it (RFC 3011).
        let selected = request.option(code::SUBNET_SELECTION).filter(|_| request.relay().is_some());
        options.extend(selected.map(|subnet| (code::SUBNET_SELECTION, subnet.into())));
        Self { request, kind, server, header, options, settings: Vec::new(), boots_ipxe: false }
    }

    pub fn option(&mut self, code: u8, value: impl Into<Vec<u8>>) -> &mut Self {
        self.options.push((code, value.into()));
        self
    }

    pub fn lease(&mut self, address: Ipv4Addr, time: Duration) -> &mut Self {
        self.header.set_yiaddr(address);
        self.option(code::LEASE_TIME, seconds(time))
            .option(code::RENEWAL_TIME, seconds(time / 2))
            .option(code::REBINDING_TIME, seconds(time * 7 / 8))
    }

    /// The subnet's settings, those that the client asked for first and in its order.
    pub fn settings(&mut self, subnet: &Subnet, hostname: Option<String>) -> &mut Self {
        let wanted = self.request.option(code::PARAMETER_LIST).unwrap_or_default();
        let is_hostname = |name: &String| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        let routes =
            [code::ROUTES, code::MICROSOFT_ROUTES].into_iter().find(|it| wanted.contains(it));
        let mut settings = vec![
            (code::ROUTER, subnet.router.map(|it| it.octets().into()).unwrap_or_default()),
            (code::DNS, address_bytes(&subnet.dns)),
            (code::HOSTNAME, hostname.filter(is_hostname).unwrap_or_default().into()),
            (code::DOMAIN, subnet.domain.clone().unwrap_or_default().into()),
            (code::MTU, subnet.mtu.map(|mtu| mtu.to_be_bytes().into()).unwrap_or_default()),
            (code::NTP, address_bytes(&subnet.ntp)),
        ];
        settings.extend(routes.map(|code| (code, classless_routes(subnet))));
        // The mask must come before the router (RFC 2132, section 3.3).
        let mask = subnet.options.iter().rfind(|it| it.code == u16::from(code::SUBNET_MASK));
        let mask = mask.map(|it| it.value.clone()).filter(|it| it.len() == 4);
        let usual = || address_bytes(&[subnet.network.netmask()]);
        self.option(code::SUBNET_MASK, mask.unwrap_or_else(usual));
        for option in &subnet.options {
            let Ok(code) = u8::try_from(option.code) else { continue };
            settings.retain(|(other, _)| *other != code);
            settings.push((code, option.value.clone()));
        }
        settings.retain(|(_, value)| !value.is_empty());
        settings
            .sort_by_key(|(code, _)| wanted.iter().position(|it| it == code).unwrap_or(usize::MAX));
        self.settings = settings;
        self
    }

    /// Names the boot file. `as_proxy` marks a reply that comes without an address.
    pub fn boot(&mut self, client: &BootClient, file: &BootFile, as_proxy: bool) -> &mut Self {
        // Old ROMs read only the header. Some that read option 67 run on past its end.
        let name = format!("{file}\0");
        if name.len() <= 128 {
            self.header.set_fname(name.as_bytes());
        }
        self.header.set_siaddr(match file {
            BootFile::Tftp { server: IpAddr::V4(server), .. } => *server,
            _ => self.server,
        });
        // Firmware would take a subnet's file name in place of ours.
        self.settings.retain(|(code, _)| *code != code::BOOT_FILE);

        if client.architecture.boots_over_http() && !client.is_ipxe {
            self.option(code::VENDOR_CLASS, "HTTPClient").option(code::BOOT_FILE, name);
        } else if as_proxy {
            // With an address, this would send EDK2 to port 4011 for a name that it already has.
            self.option(code::VENDOR_CLASS, "PXEClient");
            let menu_item = self.request.sub_option(code::VENDOR, 71).filter(|it| it.len() == 4);
            if let Some(item) = menu_item {
                self.option(code::VENDOR, [&[71, 4], &item[..], &[code::END]].concat());
            } else if client.architecture.firmware() == Some(Firmware::Bios) {
                // "Just fetch the file." Some UEFI firmware drops an offer that says so.
                self.option(code::VENDOR, [6, 1, 8, code::END]);
            }
        }
        if let Some(uuid) = self.request.option(code::CLIENT_UUID) {
            self.option(code::CLIENT_UUID, uuid);
        }
        let is_ipxe = self.request.option(code::IPXE).is_some();
        self.boots_ipxe = is_ipxe && !file.to_string().contains("://[");
        if is_ipxe {
            let setting = if as_proxy { IPXE_PRIORITY } else { IPXE_NO_PROXY };
            self.option(code::IPXE, [setting, 1, 1]);
        }
        self
    }

    /// Encodes the reply, and addresses it as RFC 2131, section 4.1 says.
    pub fn finish(&self, context: &Context<'_>) -> Result<Reply, Silence> {
        let Self { request, header, .. } = self;
        let mut bytes = header.to_vec().map_err(|_| Silence::Malformed("cannot be answered"))?;
        let limit = request.option(code::MAX_SIZE).and_then(|size| size.try_into().ok());
        let limit = usize::from(limit.map_or(0, u16::from_be_bytes).clamp(576, 1500));
        self.options.iter().for_each(|(code, value)| bytes.extend(encode(*code, value)));
        // A relay finds the switch port by this, and looks for it last. If it cannot go back
        // whole, the reply goes without it (RFC 3046, section 2.2).
        let relay_agent =
            request.option(code::RELAY_AGENT).filter(|it| it.len() <= MAX_RELAY_AGENT);
        let relay_agent = encode(code::RELAY_AGENT, relay_agent.unwrap_or_default());
        let room = limit.min(1500 - relay_agent.len()) - IP_AND_UDP_HEADERS - 1;
        for (code, value) in &self.settings {
            let option = encode(*code, value);
            if self.options.iter().any(|(sent, _)| sent == code) {
                continue;
            } else if bytes.len() + option.len() <= room {
                bytes.extend(option);
            } else {
                context.backend.notice(Some(request.mac), Notice::OptionDropped(*code));
            }
        }
        bytes.extend(relay_agent);
        bytes.push(code::END);
        bytes.resize(bytes.len().max(MIN_LENGTH), code::PAD);

        let leased = !header.yiaddr().is_unspecified();
        let to = if let Some(relay) = request.relay() {
            // RFC 8357.
            let own_port = request.sub_option(code::RELAY_AGENT, 19).is_some();
            let port = if own_port { context.envelope.from.port() } else { SERVER_PORT };
            Destination::Address((relay, port).into())
        } else if !header.ciaddr().is_unspecified() {
            Destination::Address((header.ciaddr(), CLIENT_PORT).into())
        } else if leased && !header.flags().broadcast() {
            Destination::Frame(request.mac, header.yiaddr())
        } else {
            Destination::Broadcast
        };
        let kind = match self.kind {
            MessageType::Offer => "offer",
            MessageType::Nak => "nak",
            _ => "ack",
        };
        Ok(Reply {
            kind,
            bytes,
            from: if context.envelope.unicast {
                context.envelope.local
            } else {
                self.server.into()
            },
            to_probe: Vec::new(),
            to,
            ready_ipxe: (self.boots_ipxe && request.relay().is_none()).then_some(request.mac),
        })
    }
}

/// A value of more than 255 bytes goes in several parts (RFC 3396).
fn encode(code: u8, value: &[u8]) -> Vec<u8> {
    value.chunks(255).flat_map(|part| [&[code, part.len() as u8], part].concat()).collect()
}

/// RFC 3442. A client that gets these ignores the router option, so it is repeated here.
fn classless_routes(subnet: &Subnet) -> Vec<u8> {
    let needs_default =
        !subnet.routes.is_empty() && subnet.routes.iter().all(|route| route.to.prefix_len() > 0);
    let default = subnet.router.filter(|_| needs_default);
    let default = default.map(|via| Route { to: Ipv4Net::default(), via });
    let encode = |Route { to, via }: &Route| {
        let significant = usize::from(to.prefix_len().div_ceil(8));
        [&[to.prefix_len()], &to.network().octets()[..significant], &via.octets()].concat()
    };
    subnet.routes.iter().chain(&default).flat_map(encode).collect()
}
