//! DHCPv4 (RFC 2131), and the PXE proxy.

mod code;
mod ports;
mod reply;
mod request;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr};

use dhcproto::v4::MessageType;
pub use ports::{CLIENT_PORT, PXE_PORT, SERVER_PORT};
use reply::Draft;
use request::Request;

use super::{Context, Destination, Mode, Reply, Silence};
use crate::{
    leases::{Asking, Claim, Grant, LeaseTable, Verdict},
    model::{
        MacAddr,
        network::{ClientId, Subnet},
    },
    netboot::Notice,
};

/// Whose it is, if this is the first word of firmware that will go on to TFTP.
pub(super) fn begins_boot(datagram: &[u8]) -> Option<MacAddr> {
    // Spares every other client a second parsing.
    datagram.get(240..)?.windows(9).find(|it| it == b"PXEClient")?;
    let request = Request::parse(datagram).ok().filter(|it| it.kind == MessageType::Discover)?;
    request.boot_client().filter(|client| !client.is_ipxe).map(|_| request.mac)
}

/// Answers a datagram that came to port 67.
pub(super) fn answer(
    datagram: &[u8],
    context: &Context<'_>,
    leases: &mut LeaseTable,
) -> Result<Reply, Silence> {
    let request = Request::parse(datagram)?;
    let exchange = Exchange { request: &request, context };
    match (context.mode, request.kind) {
        _ if request.mac == super::rivals::MAC => Err(Silence::ForAnotherServer),
        (Mode::Server, MessageType::Discover) => exchange.discover(leases),
        (Mode::Server, MessageType::Request) => exchange.request(leases),
        (Mode::Server, MessageType::Inform) => exchange.inform(),
        (Mode::Server, MessageType::Release | MessageType::Decline) => Err(exchange.end(leases)),
        (Mode::Server, _) => Err(Silence::Unsupported),
        (_, MessageType::Discover) => exchange.proxy(MessageType::Offer),
        // The rest is for the real server, but it shows us which address the client takes.
        (_, kind) => {
            let address = request.address(code::REQUESTED_ADDRESS).or(request.client_address());
            if let Some(address) = address.filter(|_| kind == MessageType::Request) {
                exchange.notice(Notice::Using(address.into()));
            }
            Err(Silence::ForAnotherServer)
        }
    }
}

/// Answers a datagram that came to port 4011, from a client that has an address and wants a file.
pub(super) fn answer_pxe(datagram: &[u8], context: &Context<'_>) -> Result<Reply, Silence> {
    let request = Request::parse(datagram)?;
    if !matches!(request.kind, MessageType::Request | MessageType::Inform) {
        return Err(Silence::Unsupported);
    }
    let exchange = Exchange { request: &request, context };
    let mut reply = exchange.proxy(MessageType::Ack)?;
    // OVMF sends from port 4011, and iPXE from port 68.
    let from = context.envelope.from;
    if !from.ip().is_unspecified() {
        reply.to = Destination::Address(from);
    }
    if let Some(address) = request.client_address().filter(|_| context.mode != Mode::Server) {
        exchange.notice(Notice::Using(address.into()));
    }
    Ok(reply)
}

struct Exchange<'a> {
    request: &'a Request<'a>,
    context: &'a Context<'a>,
}

impl<'a> Exchange<'a> {
    fn notice(&self, notice: Notice<'_>) {
        self.context.backend.notice(Some(self.request.mac), notice);
    }

    fn server(&self, subnet: Option<&Subnet>) -> Result<Ipv4Addr, Silence> {
        ipv4(self.context.server_address(subnet)?)
    }

    fn claim(&self) -> Result<Claim<'a>, Silence> {
        let Self { request, context } = self;
        // A client renews by unicast, past its relay, so only its address tells where it is.
        let renewing = request.client_address().filter(|_| context.envelope.unicast);
        let link = request.link().or(renewing).map(IpAddr::from);
        let mut claim = context.claim(ClientId::Mac(request.mac), Some(request.mac), link)?;
        claim.hostname = request.hostname();
        claim.taken.extend(request.relay().map(IpAddr::from));
        Ok(claim)
    }

    fn names_another_server(&self) -> bool {
        self.request.address(code::SERVER_ID).is_some_and(|id| {
            Some(id) != self.request.server_override()
                && id != self.context.envelope.local
                && self.context.interface.addresses(true).all(|ours| ours.addr() != id)
        })
    }

    fn discover(&self, leases: &mut LeaseTable) -> Result<Reply, Silence> {
        let wish = self.request.address(code::REQUESTED_ADDRESS).map(IpAddr::from);
        let claim = self.claim()?;
        let grant = self.context.offer(leases, &claim, wish).ok_or(Silence::PoolExhausted)?;
        let to_probe = Vec::from_iter(self.context.to_probe(leases, &claim, grant));
        Ok(Reply { to_probe, ..self.grant(MessageType::Offer, grant)? })
    }

    fn request(&self, leases: &mut LeaseTable) -> Result<Reply, Silence> {
        let (request, claim) = (self.request, self.claim()?);
        if self.names_another_server() {
            leases.withdraw(&claim);
            return Err(Silence::ForAnotherServer);
        }
        let chose_us = request.address(code::SERVER_ID).is_some();
        let (address, why) =
            match (request.client_address(), request.address(code::REQUESTED_ADDRESS)) {
                (_, Some(address)) if chose_us => (address, Asking::Selecting),
                (Some(address), _) => (address, Asking::Extending),
                (None, Some(address)) => (address, Asking::Rebooting),
                (None, None) => return Err(Silence::Malformed("a request for no address")),
            };
        let address = address.into();
        match leases.request(&claim, address, why) {
            Verdict::Granted(grant) => self.grant(MessageType::Ack, grant),
            Verdict::NotOurs => Err(Silence::NotOurLease),
            Verdict::Refused(why) => {
                self.notice(Notice::Refused { address, why });
                let server = self.server(claim.subnets.first().copied())?;
                let mut draft = Draft::new(request, MessageType::Nak, server);
                let mut nak = draft.option(code::MESSAGE, why).finish(self.context)?;
                // A broadcast would not reach a client that renews from another network.
                let from = self.context.envelope.from;
                let local =
                    self.context.interface.addresses(true).any(|it| it.contains(&from.ip()));
                if nak.to == Destination::Broadcast
                    && !local
                    && address == from.ip()
                    && self.context.envelope.unicast
                {
                    nak.to = Destination::Address((address, CLIENT_PORT).into());
                }
                Ok(nak)
            }
        }
    }

    fn grant(
        &self,
        kind: MessageType,
        Grant { address, subnet }: Grant<'_>,
    ) -> Result<Reply, Silence> {
        let Self { request, context } = self;
        let server = self.server(Some(subnet))?;
        let subnet = &*context.with_our_names(subnet, server.into());
        let mut draft = Draft::new(request, kind, server);
        draft.lease(ipv4(address)?, subnet.lease_time());
        draft.settings(subnet, context.backend.host_name(request.mac));

        let client = request.boot_client();
        let file = context.boot_file(client.as_ref(), server.into(), Some(subnet));
        let boot = client.as_ref().zip(file.as_ref());
        if let Some((client, file)) = boot {
            draft.boot(client, file, false);
        }
        if kind == MessageType::Ack {
            self.notice(match boot {
                _ if request.client_address().is_some() => Notice::Renewed(address),
                Some((client, file)) => Notice::Booting { client, file, address: Some(address) },
                None => Notice::Leased(address),
            });
        } else if boot.is_some() {
            self.notice(Notice::Offered(address));
        }
        draft.finish(context)
    }

    /// Settings for a host that has an address already, with no lease.
    fn inform(&self) -> Result<Reply, Silence> {
        let Self { request, context } = self;
        let address = request.client_address().ok_or(Silence::Malformed("no client address"))?;
        let mut subnets = self.claim()?.subnets.into_iter();
        let subnet = subnets.find(|it| it.has_host(address.into())).ok_or(Silence::NoSubnet)?;
        let server = self.server(Some(subnet))?;
        let subnet = &context.with_our_names(subnet, server.into());
        let mut draft = Draft::new(request, MessageType::Ack, server);
        draft.settings(subnet, context.backend.host_name(request.mac)).finish(context)
    }

    fn end(&self, leases: &mut LeaseTable) -> Silence {
        let Self { request, context } = self;
        if self.names_another_server() {
            return Silence::ForAnotherServer;
        }
        let client = ClientId::Mac(request.mac);
        match (request.kind, request.client_address(), request.address(code::REQUESTED_ADDRESS)) {
            (MessageType::Release, Some(it), _)
                if leases.release(&client, it.into(), context.now) =>
            {
                Silence::Released
            }
            (MessageType::Decline, _, Some(it))
                if leases.decline(&client, it.into(), context.now) =>
            {
                self.notice(Notice::Declined(it.into()));
                Silence::Declined
            }
            _ => Silence::NotOurLease,
        }
    }

    /// A reply with a boot file and no address.
    fn proxy(&self, kind: MessageType) -> Result<Reply, Silence> {
        let Self { request, context } = self;
        let client = &request.boot_client().ok_or(Silence::NotABootClient)?;
        if context.settings.known_only && !context.knows(client.mac) {
            return Err(Silence::UnknownMachine);
        }
        let server = self.server(None)?;
        let file =
            &context.boot_file(Some(client), server.into(), None).ok_or(Silence::NothingToBoot)?;
        // Otherwise the offer has said it already.
        if kind == MessageType::Offer || context.mode == Mode::Proxy4011 {
            self.notice(Notice::Booting { client, file, address: None });
        }
        Draft::new(request, kind, server).boot(client, file, true).finish(context)
    }
}

fn ipv4(address: IpAddr) -> Result<Ipv4Addr, Silence> {
    match address {
        IpAddr::V4(address) => Ok(address),
        IpAddr::V6(_) => Err(Silence::NoServerAddress),
    }
}
