//! The listeners, and the task that keeps their zone current.

use std::{
    collections::{HashMap, HashSet},
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use hickory_proto::op::ResponseCode;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::{net::TcpStream, task::JoinSet, time::timeout};

use super::{
    answer::{Client, MAX_QUERY, Outcome, answer},
    forward::{Forwarder, read_message, write_message},
    recent::RecentReplies,
    zone::{Facts, Listing, Site, Zone},
};
use crate::{
    boot::{self, MachineRef, Request},
    leases::Leases,
    metrics::Metrics,
    model::{MacAddr, Timestamp},
    presence::Presence,
    records::Records,
    settings::Settings,
    snapshot::Snapshot,
    transport::{Listener, PerAddressLimit, udp::ServerSocket},
};

/// TCP connections, in all and from one address.
const MOST_CONNECTIONS: usize = 1024;
const MOST_CONNECTIONS_EACH: usize = 32;
/// How long a connection may take to send a query, or to take a reply.
const TCP_PATIENCE: Duration = Duration::from_secs(5);

pub struct ServiceParts {
    pub leases: Arc<Leases>,
    pub metrics: Arc<Metrics>,
    pub presence: Arc<Presence>,
    pub records: Arc<Records>,
    pub settings: Arc<Settings>,
}

pub struct Service {
    domain: String,
    parts: ServiceParts,
    forwarder: Forwarder,
    connections: PerAddressLimit,
    zone: ArcSwap<Zone>,
    /// What the zone was built from.
    sources: Mutex<(Arc<Snapshot>, Vec<Listing>, Option<Facts>)>,
}

fn listings(snapshot: &Snapshot) -> Vec<Listing> {
    if snapshot.groups.list().iter().all(|entry| entry.group.rackboot.dns_names.is_empty()) {
        return Vec::new();
    }
    let (now, mut listings) = (Timestamp::now(), Vec::new());
    for machine in snapshot.machines.iter() {
        let key = machine
            .macs
            .first()
            .and_then(|mac| boot::loaded_group(snapshot, &Request::for_mac(*mac), now));
        let group = key.and_then(|key| snapshot.groups.get(&key));
        let names = group.iter().flat_map(|entry| &entry.group.rackboot.dns_names);
        listings.extend(names.map(|name| (name.clone(), machine.clone())));
    }
    listings
}

/// Firmware does not give its lease back, so of a machine's leases in one subnet the latest counts.
fn stale_addresses(
    snapshot: &Snapshot,
    leases: &[(MacAddr, IpAddr, Timestamp)],
    subnets: &[IpNet],
) -> HashSet<IpAddr> {
    let (mut stale, mut latest) = (HashSet::new(), HashMap::new());
    for &(mac, address, expires) in leases {
        let Some(machine) = snapshot.machines.by_mac(mac) else {
            stale.extend(snapshot.machines.claiming_ip(address).first().map(|_| address));
            continue;
        };
        let subnet = subnets.iter().position(|subnet| subnet.contains(&address));
        let own = (expires, address);
        let other = *latest.entry((&machine.name, subnet)).or_insert(own);
        latest.insert((&machine.name, subnet), own.max(other));
        stale.extend((own != other).then_some(own.min(other).1));
    }
    stale
}

impl Service {
    /// `domain` is in lower case, with no final dot. It has no names until [`Self::refresh`].
    pub fn new(domain: String, forward_to: Vec<SocketAddr>, parts: ServiceParts) -> Arc<Self> {
        let zone = Zone::new(&domain, &Snapshot::default(), &[], &Facts::default(), 0);
        Arc::new(Self {
            domain,
            parts,
            forwarder: Forwarder::new(forward_to),
            connections: PerAddressLimit::new(MOST_CONNECTIONS, MOST_CONNECTIONS_EACH),
            zone: ArcSwap::from_pointee(zone),
            sources: Mutex::default(),
        })
    }

    /// Builds the zone again if anything has changed. It blocks.
    pub fn refresh(&self, site: Site) {
        let (built_from, listed, known) = &mut *self.sources.lock();
        let (snapshot, now) = (self.parts.records.snapshot(), Timestamp::now());
        if !Arc::ptr_eq(&snapshot, built_from) {
            (*listed, *known) = (listings(&snapshot), None);
            *built_from = snapshot.clone();
        }
        let running = self.parts.leases.with_table(|table| {
            let running = table.iter().filter(|lease| lease.is_running(now));
            Vec::from_iter(
                running.filter_map(|lease| Some((lease.mac?, lease.address, lease.expires))),
            )
        });
        let subnets: Vec<_> = self
            .parts
            .settings
            .network
            .load()
            .subnets
            .iter()
            .map(|subnet| subnet.network)
            .collect();
        let stale = stale_addresses(&snapshot, &running, &subnets);
        let declared =
            running.into_iter().filter(|(mac, ..)| snapshot.machines.by_mac(*mac).is_some());
        let leases = declared.map(|(mac, address, _)| (mac, address)).collect();
        let facts = Facts { site, subnets, leases, stale, online: self.online(&snapshot, listed) };
        if known.as_ref() == Some(&facts) {
            return;
        }
        let old = self.zone.load_full();
        let serial =
            u32::try_from(now.seconds()).unwrap_or_default().max(old.serial.wrapping_add(1));
        let zone = Zone::new(&self.domain, &snapshot, listed, &facts, serial);
        zone.faults.difference(&old.faults).take(20).for_each(|fault| tracing::warn!("{fault}"));
        self.zone.store(zone.into());
        *known = Some(facts);
    }

    fn online(&self, snapshot: &Snapshot, listings: &[Listing]) -> HashSet<String> {
        let ServiceParts { presence, records, .. } = &self.parts;
        let is_online = |subject: &MachineRef| {
            let record = records.record_from_memory(snapshot, subject);
            record.is_ok_and(|record| record.is_stored() && presence.is_online(record.id()))
        };
        let has_agents = !listings.is_empty() && presence.count_online() > 0;
        let members = listings
            .iter()
            .filter(|_| has_agents)
            .map(|(_, machine)| MachineRef::of_machine(machine));
        members.filter(is_online).map(|subject| subject.name).collect()
    }

    /// Counts an outcome, and gives what there is to send.
    fn count(&self, outcome: Outcome) -> Option<Vec<u8>> {
        let (counter, bytes) = match outcome {
            Outcome::Reply(counter, bytes) => (counter, Some(bytes)),
            Outcome::Silence(counter) => (counter, None),
            Outcome::Forward(_) => return None,
        };
        self.parts.metrics.network.add("dns", counter);
        bytes
    }

    /// Serves until it is dropped.
    pub async fn serve(self: Arc<Self>, udp: ServerSocket, tcp: Listener) {
        // As two tasks, so that a flood of one kind does not hold up the other.
        let mut tasks = JoinSet::new();
        tasks.spawn(self.clone().serve_udp(udp.into()));
        tasks.spawn(self.serve_tcp(tcp));
        tasks.join_all().await;
    }

    async fn serve_udp(self: Arc<Self>, socket: Arc<ServerSocket>) {
        let mut buffer = vec![0; MAX_QUERY + 1];
        let mut recent = RecentReplies::new(self.zone.load_full());
        loop {
            let Ok((length, envelope)) = socket.receive(&mut buffer).await else {
                tokio::task::yield_now().await;
                continue;
            };
            let client = Client { address: envelope.from.ip(), over_tcp: false };
            let send = move |service: &Self, socket: &ServerSocket, outcome| {
                if let Some(reply) = service.count(outcome)
                    && socket.send(&reply, envelope.local, envelope.from).is_err()
                {
                    service.parts.metrics.network.add("dns", "send_failed");
                }
            };
            let outcome =
                recent.answer(&self.zone.load(), &buffer[..length], client, self.forwarder.is_on());
            match outcome {
                Outcome::Forward(exchange) => match self
                    .forwarder
                    .admit(client.address, Instant::now())
                {
                    Some(permit) => {
                        let (service, socket) = (self.clone(), socket.clone());
                        tokio::spawn(async move {
                            send(
                                &service,
                                &socket,
                                service.forwarder.forward(*exchange, client).await,
                            );
                            drop(permit);
                        });
                    }
                    None => {
                        send(&self, &socket, exchange.fail("overloaded", ResponseCode::ServFail))
                    }
                },
                outcome => send(&self, &socket, outcome),
            }
        }
    }

    async fn serve_tcp(self: Arc<Self>, listener: Listener) {
        loop {
            let (stream, peer, _) = listener.accept().await;
            let Some(permit) = self.connections.admit(peer.ip()) else {
                self.parts.metrics.network.add("dns", "overloaded");
                continue;
            };
            let service = self.clone();
            tokio::spawn(async move {
                let ended =
                    service.converse(stream, Client { address: peer.ip(), over_tcp: true }).await;
                if ended.is_err_and(|error| error.kind() == io::ErrorKind::InvalidData) {
                    service.parts.metrics.network.add("dns", "malformed");
                }
                drop(permit);
            });
        }
    }

    async fn converse(&self, mut stream: TcpStream, client: Client) -> io::Result<()> {
        loop {
            let query = timeout(TCP_PATIENCE, read_message(&mut stream, MAX_QUERY)).await??;
            let answered = answer(&self.zone.load(), &query, client, self.forwarder.is_on());
            let outcome = match answered {
                Outcome::Forward(exchange) => {
                    match self.forwarder.admit(client.address, Instant::now()) {
                        Some(_permit) => self.forwarder.forward(*exchange, client).await,
                        None => exchange.fail("overloaded", ResponseCode::ServFail),
                    }
                }
                outcome => outcome,
            };
            let Some(reply) = self.count(outcome) else { return Ok(()) };
            timeout(TCP_PATIENCE, write_message(&mut stream, &reply)).await??;
        }
    }
}
