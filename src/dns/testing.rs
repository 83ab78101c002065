//! A small zone, and queries for it.

use hickory_proto::{
    op::{Edns, Message, MessageType, OpCode, Query},
    rr::{Name, RecordType},
};

use super::zone::{Facts, Listing, Site, Zone};
use crate::{
    model::{MacAddr, Machine},
    snapshot::Snapshot,
};

const MACHINES: [(&str, &str); 7] = [
    ("node1", "ip: 10.77.0.11, ip6: 'fd77::11', bmc: {address: 'ipmi://10.9.0.1', username: a}"),
    ("Node2", ""),
    ("node3", ""),
    ("db.rack7.lab.example", "ip: 10.77.0.14"),
    ("node5", "ip: 10.77.0.15, network: {vlans: {prod: {addresses: [10.88.0.15/24]}}}"),
    ("bad name", "ip: 10.77.0.16"),
    ("node1-bmc.x", ""),
];

/// `api` lists the first two machines, and `many` two hundred more.
pub fn zone(online: &[&str]) -> Zone {
    let mut snapshot = Snapshot::default();
    let many = (0..200).map(|number| (format!("many{number}"), format!("ip: 10.66.0.{number}")));
    let machines = MACHINES.map(|(name, keys)| (name.to_owned(), keys.to_owned()));
    for (number, (name, keys)) in (1..).zip(machines.into_iter().chain(many)) {
        let machine: Machine = serde_saphyr::from_str(&format!("{{{keys}}}")).unwrap();
        let macs = vec![MacAddr([2, 0, 0, 0, 0, number])];
        snapshot.machines.insert(Machine { name, macs, ..machine });
    }
    let listing = |machine: &std::sync::Arc<Machine>| match machine.name.as_str() {
        "node1" | "Node2" => Some(("api".into(), machine.clone())),
        "node3" => Some(("node1".into(), machine.clone())),
        name => name.starts_with("many").then(|| ("many".into(), machine.clone())),
    };
    let listings: Vec<Listing> = snapshot.machines.iter().filter_map(listing).collect();
    let facts = Facts {
        site: Site { addresses: vec![[10, 77, 0, 1].into()], networks: Vec::new() },
        subnets: ["10.77.0.0/24", "fd77::/64"].map(|subnet| subnet.parse().unwrap()).into(),
        leases: vec![(MacAddr([2, 0, 0, 0, 0, 2]), [10, 77, 0, 102].into())],
        stale: Default::default(),
        online: online.iter().map(ToString::to_string).collect(),
    };
    Zone::new("lab.example", &snapshot, &listings, &facts, 1)
}

/// An address stands for its reverse name. A `payload` turns EDNS on.
pub fn query(name: &str, kind: RecordType, payload: Option<u16>) -> Message {
    let reverse = name.parse::<std::net::IpAddr>().map(Name::from);
    let name = reverse.unwrap_or_else(|_| Name::from_ascii(format!("{name}.")).unwrap());
    let mut query = Message::new(0, MessageType::Query, OpCode::Query);
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(name, kind));
    query.edns = payload.map(|payload| Edns::new().set_max_payload(payload).clone());
    query
}
