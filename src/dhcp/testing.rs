//! A server with no sockets, no disk and a clock that the test moves.

use std::{cell::RefCell, collections::BTreeMap, fs, net::IpAddr, time::Duration};

use super::{Context, Interface, Mode, Reply, Silence, v4, v6};
use crate::{
    leases::{LeaseTable, Reservations},
    model::{
        BootClient, MacAddr, Timestamp,
        network::{Lease, LeaseChange},
    },
    netboot::{BootFile, DhcpBackend, NoBoot, Notice},
    settings::NetworkSettings,
    transport::udp::Envelope,
};

/// The MAC in every capture.
pub const GUEST: MacAddr = MacAddr([0x52, 0x54, 0, 0x12, 0x34, 0x56]);

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// The captured datagrams whose names hold `part`, by name.
pub fn captures(part: &str) -> BTreeMap<String, Vec<u8>> {
    let dir = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/packets")).unwrap();
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().unwrap();
        let bytes = || hex::decode(fs::read_to_string(entry.path()).unwrap().trim()).unwrap();
        name.contains(part).then(|| (name, bytes()))
    };
    let found: BTreeMap<_, _> = dir.map(Result::unwrap).filter_map(read).collect();
    assert!(!found.is_empty(), "no capture is named {part}");
    found
}

pub fn capture(name: &str) -> Vec<u8> {
    captures(&format!("{name}.hex")).pop_first().unwrap().1
}

/// Cuts a datagram short, or overwrites some of its bytes from `start` on.
pub fn damage(random: &mut fastrand::Rng, datagram: &[u8], start: usize) -> Vec<u8> {
    let mut bytes = datagram.to_vec();
    for _ in 0..random.usize(1..6) {
        let at = random.usize(start..bytes.len());
        bytes[at] = [0, 1, 255, random.u8(..), random.u8(..16)][random.usize(..5)];
    }
    if random.u8(..4) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

#[derive(Default)]
pub(super) struct Catalog {
    /// Each is named `node1`, and may have an address.
    pub machines: Vec<(MacAddr, Option<IpAddr>)>,
    pub boots_nothing: bool,
    pub clients: RefCell<Vec<BootClient>>,
    notices: RefCell<Vec<String>>,
}

impl Reservations for Catalog {
    fn reserved_for(&self, mac: MacAddr, ipv4: bool) -> Option<IpAddr> {
        self.machines.iter().find(|machine| machine.0 == mac)?.1.filter(|ip| ip.is_ipv4() == ipv4)
    }

    fn is_of_unnamed_bmc(&self, _: IpAddr) -> bool {
        false
    }

    fn are_bonded(&self, _: [MacAddr; 2]) -> bool {
        false
    }

    fn is_declared(&self, mac: MacAddr) -> bool {
        self.machines.iter().any(|machine| machine.0 == mac)
    }

    fn is_reserved(&self, address: IpAddr) -> bool {
        self.machines.iter().any(|machine| machine.1 == Some(address))
    }
}

impl DhcpBackend for Catalog {
    fn host_name(&self, mac: MacAddr) -> Option<String> {
        self.is_declared(mac).then(|| "node1".into())
    }

    fn is_first_card(&self, _: MacAddr) -> bool {
        true
    }

    fn boot_file(&self, client: &BootClient, server: IpAddr, _: bool) -> Result<BootFile, NoBoot> {
        self.clients.borrow_mut().push(client.clone());
        match client {
            _ if self.boots_nothing => Err(NoBoot::NoGroup),
            _ if client.runs_scripts => Ok(BootFile::Url("http://server/script".into())),
            _ if client.architecture.boots_over_http() => {
                Ok(BootFile::Url("http://server/loader".into()))
            }
            _ => Ok(BootFile::Tftp { server, name: "loader".into() }),
        }
    }

    fn notice(&self, _: Option<MacAddr>, notice: Notice<'_>) {
        self.notices.borrow_mut().push(format!("{notice:?}"));
    }
}

pub(super) struct Bench {
    pub mode: Mode,
    pub interface: Interface,
    pub settings: NetworkSettings,
    pub catalog: Catalog,
    pub now: Timestamp,
    pub leases: LeaseTable,
    pub disk: BTreeMap<IpAddr, Lease>,
}

impl Bench {
    /// `subnets` is as in the config file. The interface has 10.77.0.1/24 and fd77::1/64.
    pub fn new(subnets: &str) -> Self {
        let networks = ["10.77.0.1/24", "fd77::1/64"].map(|it| it.parse().unwrap()).into();
        // The server that the DHCPv6 captures name.
        let mac = MacAddr([0x86, 0x89, 0x2a, 0x12, 0x62, 0xdd]);
        let mut bench = Self {
            mode: Mode::Server,
            interface: Interface { name: "rack".into(), index: 2, mac, link: None, networks },
            settings: NetworkSettings::default(),
            catalog: Catalog::default(),
            now: Timestamp(1_000_000),
            leases: LeaseTable::default(),
            disk: BTreeMap::new(),
        };
        bench.configure(subnets);
        bench
    }

    pub fn configure(&mut self, subnets: &str) {
        self.settings.subnets = serde_saphyr::from_str(subnets).unwrap();
    }

    pub fn pass(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
    }

    /// Forgets all that was not saved.
    pub fn crash(&mut self) {
        self.leases = LeaseTable::new(self.disk.values().cloned().collect());
    }

    /// Whether the operator has been told this since the last look.
    pub fn noticed(&self, text: &str) -> bool {
        self.catalog.notices.take().iter().any(|notice| notice.contains(text))
    }

    /// Takes a datagram that was sent to our address and `port`, or else to everyone.
    pub fn receive(
        &mut self,
        datagram: &[u8],
        from: &str,
        port: u16,
        unicast: bool,
    ) -> Result<Reply, Silence> {
        let local = ip(if port == v6::SERVER_PORT { "fd77::1" } else { "10.77.0.1" });
        let context = Context {
            mode: self.mode,
            interface: &self.interface,
            envelope: Envelope { from: from.parse().unwrap(), local, unicast, interface: 2 },
            settings: &self.settings,
            backend: &self.catalog,
            now: self.now,
        };
        let answer = match port {
            v4::SERVER_PORT => v4::answer(datagram, &context, &mut self.leases),
            v4::PXE_PORT => v4::answer_pxe(datagram, &context),
            _ => v6::answer(datagram, &context, &mut self.leases),
        };
        for LeaseChange { address, lease, .. } in self.leases.take_unsaved() {
            self.disk.remove(&address);
            self.disk.extend(lease.map(|lease| (address, lease)));
        }
        answer
    }
}
