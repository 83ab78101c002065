//! What the DHCP state machines ask of the rest of the server, and what they tell it.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;

use super::{
    Netboot,
    boot_file::{BootFile, NoBoot},
};
use crate::{
    addresses::Sighting,
    boot::{Action, Request},
    leases::Reservations,
    model::{BootClient, BootMode, EventKind, Firmware, LocalBoot, MacAddr, Outcome, Stage, Topic},
    snapshot::Snapshot,
};

/// Every method answers from memory or from a quick look at a file: iPXE gives a proxy 2 s.
pub trait DhcpBackend: Reservations {
    /// The name of a declared machine or BMC.
    fn host_name(&self, mac: MacAddr) -> Option<String>;
    fn is_first_card(&self, mac: MacAddr) -> bool;
    /// What the client should fetch next. `server` is our address as the client sees it. A
    /// `proxy` shares the network, and leaves alone a machine that no group could match.
    fn boot_file(
        &self,
        client: &BootClient,
        server: IpAddr,
        proxy: bool,
    ) -> Result<BootFile, NoBoot>;
    fn notice(&self, mac: Option<MacAddr>, notice: Notice<'_>);
}

#[derive(Clone, Copy, Debug)]
pub enum Notice<'a> {
    /// A boot client was told what to fetch, with an address if that came from us.
    Booting {
        client: &'a BootClient,
        file: &'a BootFile,
        address: Option<IpAddr>,
    },
    NotBooting {
        client: &'a BootClient,
        why: &'a NoBoot,
    },
    /// A boot client was offered an address, and has yet to ask for it.
    Offered(IpAddr),
    Leased(IpAddr),
    Renewed(IpAddr),
    /// The client is taking this address from another server.
    Using(IpAddr),
    Refused {
        address: IpAddr,
        why: &'a str,
    },
    Declined(IpAddr),
    /// A host with no lease answers at an address of a range. Behind a router, it shows no MAC.
    Conflict {
        address: IpAddr,
        holder: Option<MacAddr>,
    },
    Exhausted(IpNet),
    /// The client's reservation is still held by someone else, so it got another address.
    ReservationInUse(IpAddr),
    /// The client's reservation is not on the link that it asked from.
    ReservationElsewhere(IpAddr),
    /// The boot URL has a host name, which a client of this subnet cannot look up.
    NoNameServer(IpNet),
    /// No subnet holds this address of an interface or a relay.
    NoSubnet(IpAddr),
    /// This option did not fit in the size of message that the client accepts.
    OptionDropped(u8),
}

/// The running server, as one datagram sees it.
struct Live<'a> {
    netboot: &'a Netboot,
    snapshot: Arc<Snapshot>,
}

impl Netboot {
    pub fn backend(&self) -> impl DhcpBackend {
        Live { netboot: self, snapshot: self.records.snapshot() }
    }
}

impl Reservations for Live<'_> {
    fn reserved_for(&self, mac: MacAddr, ipv4: bool) -> Option<IpAddr> {
        let machines = &self.snapshot.machines;
        // An address that is declared twice is nobody's.
        if let Some(machine) = machines.by_mac(mac) {
            return machine.reservation(ipv4).filter(|address| {
                let is_a_bmcs = machines.with_bmc_at(*address).is_some() && !address.is_loopback();
                machines.claiming_ip(*address).len() == 1 && !is_a_bmcs
            });
        }
        let owners = machines.claiming_bmc_mac(mac);
        owners.first()?.bmc_ip().filter(|address| {
            address.is_ipv4() == ipv4
                && machines.claiming_ip(*address).is_empty()
                && owners.iter().all(|owner| owner.bmc_ip() == Some(*address))
        })
    }

    fn is_reserved(&self, address: IpAddr) -> bool {
        let machines = &self.snapshot.machines;
        !machines.claiming_ip(address).is_empty() || machines.with_bmc_at(address).is_some()
    }

    fn is_of_unnamed_bmc(&self, address: IpAddr) -> bool {
        let machines = &self.snapshot.machines;
        let owner = machines.with_bmc_at(address).and_then(|name| machines.get(name));
        owner.is_some_and(|owner| owner.bmc_mac().is_none())
            && machines.claiming_ip(address).is_empty()
    }

    fn are_bonded(&self, cards: [MacAddr; 2]) -> bool {
        let machine = self.snapshot.machines.by_mac(cards[0]);
        machine.and_then(|it| it.network.as_ref()).is_some_and(|network| network.bonds_both(cards))
    }

    fn is_declared(&self, mac: MacAddr) -> bool {
        let machines = &self.snapshot.machines;
        machines.by_mac(mac).is_some() || !machines.claiming_bmc_mac(mac).is_empty()
    }
}

impl DhcpBackend for Live<'_> {
    fn host_name(&self, mac: MacAddr) -> Option<String> {
        let machines = &self.snapshot.machines;
        let bmc = || machines.claiming_bmc_mac(mac).first().map(|machine| machine.bmc_name());
        machines.by_mac(mac).map(|machine| machine.name.clone()).or_else(bmc)
    }

    fn is_first_card(&self, mac: MacAddr) -> bool {
        self.snapshot.machines.by_mac(mac).is_none_or(|machine| machine.macs.first() == Some(&mac))
    }

    fn boot_file(
        &self,
        client: &BootClient,
        server: IpAddr,
        proxy: bool,
    ) -> Result<BootFile, NoBoot> {
        let options = self.netboot.settings.boot_options(&self.snapshot, client.mac);
        if client.mac.is_some_and(|mac| self.netboot.may_be_sought(&self.snapshot, mac)) {
            return self.netboot.next_file(client, &options.loader, server);
        }
        if proxy && client.mac.is_some_and(|mac| !self.netboot.records.may_boot(mac)) {
            return Err(NoBoot::NoGroup);
        }
        let file = self.netboot.next_file(client, &options.loader, server);
        // On its way to the disk, firmware may try a kind of network boot that we have no loader for.
        let may_do_without = options.local_boot == LocalBoot::NoOffer || file.is_err();
        if let Some(mac) = client.mac.filter(|_| may_do_without) {
            let mut request = Request::for_mac(mac);
            request.labels.extend(client.uuid.map(|uuid| ("uuid".into(), uuid.to_string())));
            let decision = self.netboot.records.decide(&request);
            if matches!(decision.action, Action::LocalDisk) {
                return Err(NoBoot::LocalDisk(decision.reason));
            }
        }
        file
    }

    fn notice(&self, mac: Option<MacAddr>, notice: Notice<'_>) {
        let netboot = self.netboot;
        if let Some(mac) = mac {
            if let Notice::Booting { address: Some(it), .. }
            | Notice::Leased(it)
            | Notice::Renewed(it)
            | Notice::Using(it) = notice
            {
                netboot.timeline.note_address(it, mac);
            }
            if let Notice::Using(address) = notice {
                netboot.records.addresses.share(Sighting { card: mac, address, by_dhcp: true });
            }
            if let Notice::Booting { client, .. } = notice
                && let Some(firmware) = client.architecture.firmware()
            {
                let mode = if firmware == Firmware::Bios { BootMode::Bios } else { BootMode::Uefi };
                netboot.note_boot_mode(mac, mode);
            }
        }
        let Some((outcome, detail)) = notice.describe() else { return };
        if let Notice::Conflict { .. } = notice {
            if netboot.metrics.network.is_news(&detail) {
                tracing::warn!("{detail}");
            }
            return;
        }
        // Clients repeat themselves, but a provision that is waiting must hear of its failure.
        let declared = mac.is_some_and(|mac| self.snapshot.machines.by_mac(mac).is_some());
        let routine = outcome == Outcome::Done && !matches!(notice, Notice::NotBooting { .. });
        let always = routine || (outcome == Outcome::Failed && declared);
        if always || netboot.metrics.network.is_news((mac, &detail)) {
            match mac {
                Some(mac) => {
                    netboot.timeline.record(mac, Topic(Stage::Dhcp, notice.mark()), outcome, detail)
                }
                None => netboot.timeline.record_request((None, None), Stage::Dhcp, outcome, detail),
            }
        }
    }
}

impl Notice<'_> {
    fn mark(self) -> Option<EventKind> {
        match self {
            Self::Offered(_) => Some(EventKind::Offer),
            Self::Booting { .. } => Some(EventKind::BootFile),
            Self::NotBooting { why: NoBoot::NoGroup, .. } => Some(EventKind::NoOffer),
            Self::NotBooting { why: NoBoot::LocalDisk(_), .. } => Some(EventKind::LocalDisk),
            _ => None,
        }
    }

    fn describe(self) -> Option<(Outcome, String)> {
        let warning = |detail| (Outcome::Warning, detail);
        Some(match self {
            Self::Renewed(_) | Self::Using(_) => return None,
            Self::Offered(address) => (Outcome::Done, format!("offered {address}")),
            Self::Leased(address) => (Outcome::Done, format!("leased {address}")),
            Self::Booting { client, file, address } => {
                let lease =
                    address.map(|address| format!("leased {address}; ")).unwrap_or_default();
                (Outcome::Done, format!("{lease}{client} is to load {file}"))
            }
            Self::NotBooting { client, why } => {
                let outcome = match why {
                    NoBoot::LocalDisk(_) => Outcome::Done,
                    NoBoot::NoGroup | NoBoot::UnknownArchitecture(_) => Outcome::Warning,
                    NoBoot::Broken(_) => Outcome::Failed,
                };
                (outcome, format!("{client} gets no boot file: {why}"))
            }
            Self::Refused { address, why } => warning(format!("refused {address}: {why}")),
            Self::Declined(address) => warning(format!(
                "it declined {address}, which another host is using; find that host, or take the \
                 address out of the range"
            )),
            Self::Conflict { address, holder } => warning(format!(
                "{address} is in use by {}, which has no lease, so it is not offered; move that \
                 host, or take the address out of the range",
                holder.map_or("a host behind a router".into(), |mac| mac.to_string())
            )),
            Self::Exhausted(network) => warning(format!(
                "the pool of {network} is exhausted; widen its range, or give the machine an `ip` \
                 (see `rackboot lease list`)"
            )),
            Self::ReservationInUse(address) => warning(format!(
                "its reserved address {address} is in use, so it waits for that one to be free \
                 (see `rackboot lease list`)"
            )),
            Self::ReservationElsewhere(address) => warning(format!(
                "its reserved address {address} is not on the network that it asked from; correct \
                 its `ip`, or move its cable"
            )),
            Self::NoNameServer(network) => warning(format!(
                "it cannot look up the host in --public-url, as {network} has no name server; pass \
                 --dhcp-dns or set the subnet's `dns`, or put an address in the URL"
            )),
            Self::NoSubnet(link) => warning(format!(
                "it asked from the network of {link}, which no subnet covers; add one to the \
                 config file"
            )),
            Self::OptionDropped(code) => warning(format!(
                "option {code} was left out, as the reply would be longer than the client accepts"
            )),
        })
    }
}
