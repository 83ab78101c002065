//! DHCPv6 (RFC 8415), with the boot URL of RFC 5970.

mod message;
mod reply;
#[cfg(test)]
mod tests;

use std::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use dhcproto::v6::MessageType;
use message::{ASSOCIATIONS, Association, Request, code, option};
use reply::{Status, address, association_option, subnet_options};

use super::{Context, Destination, Reply, Silence};
use crate::{
    leases::{Asking, Claim, Grant, LeaseTable, Verdict},
    model::{MacAddr, network::ClientId},
    netboot::{BootFile, Notice},
};

pub const SERVER_PORT: u16 = 547;
const CLIENT_PORT: u16 = 546;
/// Where clients send, and where relays may.
pub const GROUPS: [Ipv6Addr; 2] =
    [Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 1, 2), Ipv6Addr::new(0xff05, 0, 0, 0, 0, 0, 1, 3)];
/// The enterprise number that UEFI's vendor classes go under.
const INTEL: u32 = 343;

/// Answers a datagram that came to port 547.
pub(super) fn answer(
    datagram: &[u8],
    context: &Context<'_>,
    leases: &mut LeaseTable,
) -> Result<Reply, Silence> {
    use MessageType as M;
    let request = Request::parse(datagram)?;
    let (kind, mut to) = (request.kind, context.envelope.from);
    let IpAddr::V6(source) = to.ip() else { return Err(Silence::Unsupported) };

    // Section 16 says which messages must name a server, and which must not.
    let our_id = [&[0, 3, 0, 1][..], &context.interface.mac.0].concat();
    let names_server = match kind {
        M::Solicit | M::Confirm | M::Rebind => false,
        M::Request | M::Renew | M::Release | M::Decline => true,
        M::InformationRequest
            if ASSOCIATIONS.iter().any(|it| request.options.get(*it).is_some()) =>
        {
            return Err(Silence::Malformed("an information request asks for an address"));
        }
        M::InformationRequest => request.options.get(code::SERVER_ID).is_some(),
        _ => return Err(Silence::Unsupported),
    };
    let client_id = request.options.get(code::CLIENT_ID);
    match request.options.get(code::SERVER_ID) {
        id if id.is_some() != names_server => return Err(Silence::Malformed("server identifier")),
        Some(id) if id != our_id => return Err(Silence::ForAnotherServer),
        _ if client_id.is_none() && kind != M::InformationRequest => {
            return Err(Silence::Malformed("no client identifier"));
        }
        _ => {}
    }

    let (duid, mac) = (client_id.unwrap_or_default(), request.mac(source));
    let link = request.link().map(IpAddr::from);
    let mut claim = context.claim(ClientId::Association(duid.into()), mac, link)?;
    claim.taken.extend(link);
    claim.is_firmware = request.boot_client(mac).is_some();
    let mut exchange =
        Exchange { request: &request, context, duid, claim, granted: None, to_probe: Vec::new() };

    let direct = context.envelope.unicast && request.relays.is_empty();
    let body = match kind {
        // Sections 16 and 18.4. We never invite a client to use unicast.
        M::Request | M::Renew | M::Release | M::Decline if direct => Status::UseMulticast.option(),
        _ if direct => return Err(Silence::Unsupported),
        M::Confirm => exchange.confirm()?,
        M::Release | M::Decline => exchange.end(leases)?,
        M::InformationRequest => exchange.settings()?,
        _ => [exchange.addresses(leases)?, exchange.settings()?].concat(),
    };

    let (reply, name) =
        if kind == M::Solicit { (M::Advertise, "advertise") } else { (M::Reply, "reply") };
    let mut bytes = [&[reply.into()], &request.transaction[..]].concat();
    bytes.extend(client_id.map(|id| option(code::CLIENT_ID, id)).unwrap_or_default());
    bytes.extend(option(code::SERVER_ID, &our_id));
    bytes.extend(body);
    if !request.relay_has_own_port() {
        to.set_port(if request.relays.is_empty() { CLIENT_PORT } else { SERVER_PORT });
    }
    Ok(Reply {
        kind: name,
        bytes: request.wrap(bytes),
        from: context.envelope.local,
        to: Destination::Address(to),
        ready_ipxe: None,
        to_probe: exchange.to_probe,
    })
}

struct Exchange<'a> {
    request: &'a Request<'a>,
    context: &'a Context<'a>,
    duid: &'a [u8],
    claim: Claim<'a>,
    granted: Option<Grant<'a>>,
    to_probe: Vec<(IpAddr, Option<MacAddr>)>,
}

impl<'a> Exchange<'a> {
    fn notice(&self, notice: Notice<'_>) {
        self.context.backend.notice(self.claim.mac, notice);
    }

    fn client(&self, association: &Association) -> ClientId {
        ClientId::Association([self.duid, &association.id].concat())
    }

    fn on_link(&self, address: &Ipv6Addr) -> bool {
        self.claim.subnets.iter().any(|subnet| subnet.has_host((*address).into()))
    }

    /// The answer to each association in a Solicit, Request, Renew or Rebind.
    fn addresses(&mut self, leases: &mut LeaseTable) -> Result<Vec<u8>, Silence> {
        let (kind, no_binding) = (self.request.kind, Status::NoBinding.option());
        let extending = matches!(kind, MessageType::Renew | MessageType::Rebind);
        let (mut answers, mut lifetimes) = (Vec::new(), Vec::new());
        for asked in self.request.associations()? {
            self.claim.client = self.client(&asked);
            let (grant, mut contents) = match asked.kind {
                code::IA_NA if extending => self.extend(&asked, leases),
                _ if extending => (None, no_binding.clone()),
                code::IA_PD => (None, Status::NoPrefixAvailable.option()),
                _ => self.assign(&asked, leases),
            };
            if let Some(grant) = grant {
                contents.extend(address(grant.address, grant.subnet.lease_time()));
                lifetimes.push(grant.subnet.lease_time());
                self.to_probe.extend(self.context.to_probe(leases, &self.claim, grant));
                // Its next association must not take the same reservation.
                self.claim.is_firmware = false;
            }
            self.granted = self.granted.or(grant);
            answers.push((asked, contents));
        }
        // Every server hears a Rebind, and this one is about another's leases (section 18.3.5).
        if kind == MessageType::Rebind && answers.iter().all(|(_, it)| *it == no_binding) {
            return Err(Silence::NotOurLease);
        }
        // All are renewed together (section 18.3.2).
        let shortest = lifetimes.into_iter().min().unwrap_or_default();
        Ok(answers.iter().flat_map(|(asked, it)| association_option(asked, shortest, it)).collect())
    }

    fn assign(&self, asked: &Association, leases: &mut LeaseTable) -> (Option<Grant<'a>>, Vec<u8>) {
        let binding = self.request.kind == MessageType::Request;
        if binding && !asked.addresses.iter().all(|address| self.on_link(address)) {
            return (None, Status::NotOnLink.option());
        }
        if asked.kind == code::IA_TA {
            return (None, Status::NoAddressesAvailable.option());
        }
        // Unlike in DHCPv4, the address that a client names is only a hint.
        let wish = asked.addresses.first().map(|address| IpAddr::from(*address));
        let grant = self.context.offer(leases, &self.claim, wish).filter(|grant| {
            !binding
                || leases.request(&self.claim, grant.address, Asking::Selecting)
                    == Verdict::Granted(*grant)
        });
        (grant, if grant.is_some() { Vec::new() } else { Status::NoAddressesAvailable.option() })
    }

    fn extend(&self, asked: &Association, leases: &mut LeaseTable) -> (Option<Grant<'a>>, Vec<u8>) {
        let (mut grant, mut refused) = (None, Vec::new());
        for held in asked.addresses.iter().map(|address| IpAddr::from(*address)) {
            match leases.request(&self.claim, held, Asking::Extending) {
                Verdict::Granted(granted) => grant = Some(granted),
                Verdict::Refused(why) => {
                    self.notice(Notice::Refused { address: held, why });
                    refused.extend(address(held, Duration::ZERO));
                }
                Verdict::NotOurs => {}
            }
        }
        let is_unknown = grant.is_none() && refused.is_empty();
        (grant, if is_unknown { Status::NoBinding.option() } else { refused })
    }

    fn confirm(&self) -> Result<Vec<u8>, Silence> {
        let associations = self.request.associations()?;
        let mut addresses = associations.iter().flat_map(|it| &it.addresses).peekable();
        addresses.peek().ok_or(Silence::NotOurLease)?;
        let fits = addresses.all(|address| self.on_link(address));
        Ok(if fits { Status::Success } else { Status::NotOnLink }.option())
    }

    fn end(&self, leases: &mut LeaseTable) -> Result<Vec<u8>, Silence> {
        let mut body = Status::Success.option();
        for association in self.request.associations()? {
            let (client, now) = (self.client(&association), self.context.now);
            let mut known = false;
            let leased = association.addresses.iter().filter(|_| association.kind == code::IA_NA);
            for address in leased.map(|address| IpAddr::from(*address)) {
                if self.request.kind == MessageType::Release {
                    known |= leases.release(&client, address, now);
                } else if leases.decline(&client, address, now) {
                    known = true;
                    self.notice(Notice::Declined(address));
                }
            }
            if !known {
                let status = Status::NoBinding.option();
                body.extend(association_option(&association, Duration::ZERO, &status));
            }
        }
        Ok(body)
    }

    /// The options that the client asked for, and its boot URL.
    fn settings(&self) -> Result<Vec<u8>, Silence> {
        let Self { request, context, .. } = self;
        let subnet = self.granted.map(|grant| grant.subnet).or(self.claim.subnets.first().copied());
        let server = context.server_address(subnet)?;
        let subnet = subnet.map(|subnet| context.with_our_names(subnet, server));
        let subnet = subnet.as_deref();
        let wanted = subnet.map(subnet_options).unwrap_or_default().into_iter();
        let wanted = wanted.filter(|(code, value)| request.wants(*code) && !value.is_empty());
        let mut settings: Vec<_> = wanted.collect();
        // With a lease, its renewal brings new settings (section 21.23).
        let stateless = request.kind == MessageType::InformationRequest;
        settings.retain(|(code, _)| stateless || *code != code::REFRESH_TIME);

        let client = request.boot_client(self.claim.mac);
        let file = context.boot_file(client.as_ref(), server, subnet);
        let boot = client.as_ref().zip(file.as_ref());
        if let Some((client, file)) = boot {
            let url = match file {
                BootFile::Tftp { server, name } => format!("tftp://[{server}]/{name}"),
                BootFile::Url(url) => url.clone(),
            };
            settings.retain(|(code, _)| ![code::BOOT_URL, code::VENDOR_CLASS].contains(code));
            settings.push((code::BOOT_URL, url.into()));
            // As in DHCPv4, HTTP boot needs its class back, and `PXEClient` would cost a detour.
            if client.architecture.boots_over_http() && !client.is_ipxe {
                let class = [&INTEL.to_be_bytes()[..], &[0, 10], b"HTTPClient"].concat();
                settings.push((code::VENDOR_CLASS, class));
            }
            if request.kind == MessageType::Solicit && self.granted.is_some() {
                // The client then waits for no other advertisement (section 18.2.1).
                settings.push((code::PREFERENCE, vec![255]));
            }
        }

        let address = self.granted.map(|grant| grant.address);
        match (request.kind, boot, address) {
            (MessageType::Renew | MessageType::Rebind, _, Some(it)) => {
                self.notice(Notice::Renewed(it))
            }
            (MessageType::Request | MessageType::InformationRequest, Some((client, file)), _) => {
                self.notice(Notice::Booting { client, file, address });
            }
            (MessageType::Solicit, Some(_), Some(address)) => self.notice(Notice::Offered(address)),
            (MessageType::Request, None, Some(it)) => self.notice(Notice::Leased(it)),
            _ => {}
        }
        Ok(settings.iter().flat_map(|(code, value)| option(*code, value)).collect())
    }
}
