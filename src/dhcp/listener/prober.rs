//! Finds the hosts that use an address of a range, before that address is offered.
//!
//! The addresses that will be offered next are probed ahead, and further ahead the faster they go.
//! An offer of any other waits for its probe, beside all other offers.

use std::{
    collections::{HashMap, HashSet},
    io, mem,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use ipnet::IpNet;
use parking_lot::Mutex;

use super::probes::Probes;
use crate::{
    dhcp::Interface,
    leases::Leases,
    metrics::Metrics,
    model::Timestamp,
    netboot::{DhcpBackend, Netboot, Notice},
    settings::Settings,
};

/// How often [`Prober::look_ahead`] is due.
pub const TURN: Duration = Duration::from_millis(100);
/// How long a host has to answer. Behind a router, that must find it first.
const ON_LINK: Duration = Duration::from_millis(50);
const ROUTED: Duration = Duration::from_millis(200);
/// An older probe is repeated with the offer, for a host that has only just come.
const FRESH: Duration = Duration::from_secs(1);
/// What the offer waits for that. A later answer still stops the ACK.
const GLANCE: Duration = Duration::from_millis(5);
/// How often an idle range is probed.
const ROUND: Duration = Duration::from_secs(30);
/// How many addresses of a subnet are probed ahead.
const LEAST_AHEAD: usize = 32;
const MOST_AHEAD: usize = 4096;
/// How many of a subnet's known conflicts a round asks again.
const MOST_RECHECKED: usize = 1024;

pub struct Prober {
    pub leases: Arc<Leases>,
    pub metrics: Arc<Metrics>,
    pub netboot: Arc<Netboot>,
    pub settings: Arc<Settings>,
    pub probes: Probes,
    pub progress: Mutex<Progress>,
}

#[derive(Default)]
pub struct Progress {
    /// When each address was first and last probed.
    asked: HashMap<IpAddr, (Instant, Instant)>,
    /// Offers since the last turn. A subnet is here while its next addresses may be unprobed.
    demand: HashMap<IpNet, usize>,
    /// The subnets that are probed in each round: those of our link, and those that a relay has
    /// asked for here.
    subnets: HashSet<IpNet>,
    collected: Option<Instant>,
    round: Option<Instant>,
    swept: Option<Instant>,
}

fn own_address(interface: &Interface, address: IpAddr) -> Option<IpAddr> {
    let mut networks = interface.addresses(address.is_ipv4());
    networks.find(|network| network.contains(&address)).map(|network| network.addr())
}

impl Prober {
    /// Probes an address that is about to be offered. Returns how long the offer must wait, if it
    /// must, before [`Self::collect`] can tell.
    pub fn probe(&self, interface: &Interface, address: IpAddr) -> Option<Duration> {
        let (mut progress, now) = (self.progress.lock(), Instant::now());
        self.note_demand(&mut progress, address, 1);
        let (first, last) = self.ask(&mut progress, interface, address, (now, FRESH));
        let patience = if own_address(interface, address).is_some() { ON_LINK } else { ROUTED };
        let due = (first + patience).max(last + GLANCE);
        progress.collected.is_none_or(|at| at < due).then(|| due.saturating_duration_since(now))
    }

    fn note_demand(&self, progress: &mut Progress, address: IpAddr, offers: usize) {
        let settings = self.settings.network.load();
        if let Some(subnet) =
            settings.subnets.iter().find(|subnet| subnet.network.contains(&address))
        {
            *progress.demand.entry(subnet.network).or_default() += offers;
        }
    }

    /// Sends a probe, unless one went within `fresh`. Returns when the first and the last went.
    fn ask(
        &self,
        progress: &mut Progress,
        interface: &Interface,
        address: IpAddr,
        (now, fresh): (Instant, Duration),
    ) -> (Instant, Instant) {
        let known = progress.asked.get(&address).copied();
        if let Some(times) = known.filter(|(_, last)| now - *last < fresh) {
            return times;
        }
        // This host answers for all of loopback.
        if !address.is_loopback()
            && let Err(error) =
                self.probes.send(interface, address, own_address(interface, address))
            && error.kind() != io::ErrorKind::NetworkDown
        {
            let what = format_args!("cannot ask whether {address} is in use: {error}");
            self.metrics.network.warn("probe", "send_failed", what);
        }
        let times = (known.map_or(now, |(first, _)| first), now);
        progress.asked.insert(address, times);
        times
    }

    /// Takes the addresses that have answered out of the pool.
    pub fn collect(&self) {
        let mut progress = self.progress.lock();
        progress.collected = Some(Instant::now());
        for (address, holder) in self.probes.answers() {
            if progress.asked.contains_key(&address)
                && self.leases.with_table(|table| table.conflict(address, holder, Timestamp::now()))
            {
                self.note_demand(&mut progress, address, 0);
                self.metrics.network.add("probe", "conflict");
                self.netboot.backend().notice(None, Notice::Conflict { address, holder });
            }
        }
    }

    pub fn look_ahead(&self, interface: &Interface) {
        self.collect();
        let (mut progress, now) = (self.progress.lock(), Instant::now());
        let is_due = |last: &mut Option<Instant>, period| {
            last.is_none_or(|last| now - last >= period).then(|| *last = Some(now)).is_some()
        };
        // A flood would otherwise grow it for a whole round.
        let is_crowded = progress.asked.len() > 16 * MOST_AHEAD;
        if is_due(&mut progress.swept, FRESH) {
            let age = if is_crowded { FRESH } else { 2 * ROUND };
            progress.asked.retain(|_, (_, last)| now - *last < age);
        }
        let is_round = is_due(&mut progress.round, ROUND);
        let (demand, ipv4) =
            (mem::take(&mut progress.demand), matches!(self.probes, Probes::V4 { .. }));
        for subnet in &self.settings.network.load().subnets {
            let (network, offers) = (subnet.network, demand.get(&subnet.network).copied());
            let is_ours = || interface.addresses(ipv4).any(|ours| network.contains(&ours.addr()));
            let is_new = (offers.is_some() || is_ours()) && progress.subnets.insert(network);
            if !(is_new || offers.is_some() || (is_round && progress.subnets.contains(&network))) {
                continue;
            }
            // Enough for the turns that pass before an answer is overdue.
            let count = (LEAST_AHEAD + 4 * offers.unwrap_or_default()).min(MOST_AHEAD);
            let (catalog, time) = (self.netboot.backend(), Timestamp::now());
            let addresses = self.leases.with_table(|table| {
                let mut addresses = table.upcoming(subnet, &catalog, count, time);
                let known = table.conflicts(time).map(|conflict| conflict.address);
                let known = known.filter(|address| subnet.pools(*address));
                addresses.extend(known.take(if is_round { MOST_RECHECKED } else { 0 }));
                addresses
            });
            for address in addresses {
                self.ask(&mut progress, interface, address, (now, ROUND / 2));
            }
        }
    }
}
