//! From a zone and a query to a reply.

use std::net::IpAddr;

use hickory_proto::{
    op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode},
    rr::{
        DNSClass, Name, RData, Record, RecordType,
        rdata::{A, AAAA, NS, PTR, SOA},
    },
    serialize::binary::{BinDecodable, BinDecoder},
};
use ipnet::IpNet;

use super::zone::Zone;

/// Short, since a lease or a group's members may change at any time.
const TTL: u32 = 30;
/// A machine that is declared next should not wait long for its name.
const NEGATIVE_TTL: u32 = 5;
/// It crosses any IPv6 path unfragmented.
const MAX_DATAGRAM: u16 = 1232;
/// Longer than any honest query, and short enough that none is costly to read.
pub const MAX_QUERY: usize = 4096;
/// The bytes of an IPv4 address's record.
const LEAST_RECORD: usize = 16;

#[derive(Clone, Copy)]
pub struct Client {
    pub address: IpAddr,
    pub over_tcp: bool,
}

pub enum Outcome {
    /// With the name of its counter.
    Reply(&'static str, Vec<u8>),
    Silence(&'static str),
    Forward(Box<Exchange>),
}

/// A query that is sound, and how long its reply may be.
pub struct Exchange {
    pub query: Message,
    pub room: usize,
    may_forward: bool,
}

/// `forwards` says that there are servers to ask for other names.
pub fn answer(zone: &Zone, bytes: &[u8], client: Client, forwards: bool) -> Outcome {
    let Ok(Header { metadata, counts }) = Header::read(&mut BinDecoder::new(bytes)) else {
        return Outcome::Silence("malformed");
    };
    // Two servers would answer each other for ever.
    if metadata.message_type == MessageType::Response {
        return Outcome::Silence("malformed");
    }
    if metadata.op_code != OpCode::Query {
        return bare(&metadata, "unsupported", ResponseCode::NotImp);
    }
    let records =
        u32::from(counts.answers) + u32::from(counts.authorities) + u32::from(counts.additionals);
    let is_plausible = counts.queries == 1 && records <= 3 && bytes.len() <= MAX_QUERY;
    let Some(query) = is_plausible.then(|| Message::from_vec(bytes).ok()).flatten() else {
        return bare(&metadata, "malformed", ResponseCode::FormErr);
    };
    let room = if client.over_tcp { u16::MAX } else { query.max_payload().min(MAX_DATAGRAM) };
    let may_forward = forwards && zone.is_own_client(client.address);
    let exchange = Exchange { query, room: room.into(), may_forward };
    let Some(question) = exchange.query.queries.first() else {
        return Outcome::Silence("malformed");
    };

    if exchange.query.version() > 0 {
        return exchange.fail("unsupported", ResponseCode::BADVERS);
    }
    let is_transfer = matches!(question.query_type, RecordType::AXFR | RecordType::IXFR);
    if is_transfer || !matches!(question.query_class, DNSClass::IN | DNSClass::ANY) {
        return exchange.fail("refused", ResponseCode::Refused);
    }
    match look_up(zone, question, metadata.id) {
        Some(found) => exchange.authoritative(zone, found),
        None if may_forward && metadata.recursion_desired => Outcome::Forward(exchange.into()),
        None => exchange.fail("refused", ResponseCode::Refused),
    }
}

/// A header alone.
fn bare(asked: &Metadata, counter: &'static str, code: ResponseCode) -> Outcome {
    encoded(counter, &Message::error_msg(asked.id, asked.op_code, code))
}

fn encoded(counter: &'static str, reply: &Message) -> Outcome {
    reply.to_vec().map_or(Outcome::Silence("cannot_encode"), |bytes| Outcome::Reply(counter, bytes))
}

/// What a zone of ours holds for a question.
struct Found {
    /// `None` if the name does not exist.
    data: Option<Vec<RData>>,
    /// How many of the name's labels make up the zone's own.
    apex_labels: usize,
}

/// `None` if the name is not ours. `turn` chooses which of several addresses comes first.
fn look_up(zone: &Zone, question: &Query, turn: u16) -> Option<Found> {
    let (name, wanted) = (&question.name, question.query_type);
    let (mut data, apex_labels) = if zone.apex.zone_of(name) {
        let record = |address: &IpAddr| match *address {
            IpAddr::V4(address) => RData::A(A(address)),
            IpAddr::V6(address) => RData::AAAA(AAAA(address)),
        };
        let data =
            zone.addresses(name).map(|addresses| Vec::from_iter(addresses.iter().map(record)));
        (data, zone.apex.iter().len())
    } else {
        reverse(zone, name)?
    };
    if let Some(data) = &mut data {
        if name.iter().len() == apex_labels {
            data.extend([soa(zone), RData::NS(NS(zone.server.clone()))]);
        }
        data.retain(|record| wanted == RecordType::ANY || record.record_type() == wanted);
        let first = usize::from(turn).checked_rem(data.len()).unwrap_or_default();
        data.rotate_left(first);
    }
    Some(Found { data, apex_labels })
}

/// We speak for the addresses that the catalog names, and for the subnets that we lease.
fn reverse(zone: &Zone, name: &Name) -> Option<(Option<Vec<RData>>, usize)> {
    let network = name.parse_arpa_name().ok()?;
    let bits = if matches!(network, IpNet::V4(_)) { 8 } else { 4 };
    // Each label is one byte or one digit, and two more name the tree.
    let labels = |network: IpNet| usize::from(network.prefix_len().div_ceil(bits)) + 2;
    let is_address = network.prefix_len() == network.max_prefix_len();
    let host = zone.host_at(network.addr()).filter(|_| is_address);
    let apex = zone.subnet_of(network).or(host.map(|_| network))?;
    let data = match host {
        Some(host) => Some(vec![RData::PTR(PTR(host.clone()))]),
        None => (!is_address).then(Vec::new),
    };
    Some((data, labels(apex)))
}

fn soa(zone: &Zone) -> RData {
    // Nobody copies the zone, so only the last of these times has a use.
    let (server, mailbox) = (zone.server.clone(), zone.server.clone());
    RData::SOA(SOA::new(server, mailbox, zone.serial, 3600, 600, 86_400, NEGATIVE_TTL))
}

impl Exchange {
    /// It repeats the question, in the letter case that it came in.
    fn reply(self, code: ResponseCode) -> Message {
        let Self { query, may_forward, .. } = self;
        let mut reply = Message::response(query.metadata.id, OpCode::Query);
        reply.metadata = Metadata::response_from_request(&query.metadata);
        (reply.metadata.response_code, reply.metadata.recursion_available) = (code, may_forward);
        reply.edns = query.edns.as_ref().map(own_edns);
        reply.queries = query.queries;
        reply
    }

    pub fn fail(self, counter: &'static str, code: ResponseCode) -> Outcome {
        encoded(counter, &self.reply(code))
    }

    /// Tells the client to ask over TCP.
    pub fn truncated(self) -> Outcome {
        let mut reply = self.reply(ResponseCode::NoError);
        reply.metadata.truncation = true;
        encoded("truncated", &reply)
    }

    fn authoritative(self, zone: &Zone, Found { data, apex_labels }: Found) -> Outcome {
        let (counter, code) = match &data {
            None => ("no_such_name", ResponseCode::NXDomain),
            Some(data) if data.is_empty() => ("no_data", ResponseCode::NoError),
            Some(_) => ("answered", ResponseCode::NoError),
        };
        let (room, mut reply) = (self.room, self.reply(code));
        reply.metadata.authoritative = true;
        let Some(Query { name, .. }) = reply.queries.first() else {
            return Outcome::Silence("malformed");
        };
        let records =
            data.into_iter().flatten().map(|data| Record::from_rdata(name.clone(), TTL, data));
        reply.answers = records.collect();
        if reply.answers.is_empty() {
            reply.authorities.push(Record::from_rdata(
                name.trim_to(apex_labels),
                NEGATIVE_TTL,
                soa(zone),
            ));
        }
        // A resolver with no TCP uses what fits.
        let mut fitting = room / LEAST_RECORD;
        loop {
            reply.metadata.truncation |= reply.answers.len() > fitting;
            reply.answers.truncate(fitting);
            let counter = if reply.metadata.truncation { "truncated" } else { counter };
            match encoded(counter, &reply) {
                Outcome::Reply(_, bytes) if bytes.len() > room && !reply.answers.is_empty() => {
                    fitting = reply
                        .answers
                        .len()
                        .saturating_sub((bytes.len() - room).div_ceil(LEAST_RECORD));
                }
                // A name may be so long that its zone's does not fit beside it.
                Outcome::Reply(_, bytes) if bytes.len() > room && !reply.authorities.is_empty() => {
                    reply.authorities.clear();
                }
                outcome => return outcome,
            }
        }
    }

    /// The query to send on. It has none of the client's options, such as its cookie.
    pub fn forwarded(&self, id: u16) -> Option<Vec<u8>> {
        let mut query = Message::new(id, MessageType::Query, OpCode::Query);
        query.metadata = self.query.metadata;
        (query.metadata.id, query.metadata.response_code) = (id, ResponseCode::NoError);
        query.queries.clone_from(&self.query.queries);
        query.edns = self.query.edns.as_ref().map(own_edns);
        query.to_vec().ok()
    }

    /// Whether this answers what was sent on with `id`.
    pub fn is_answered_by(&self, bytes: &[u8], id: u16) -> bool {
        let mut decoder = BinDecoder::new(bytes);
        Header::read(&mut decoder).is_ok_and(|Header { metadata, counts }| {
            (metadata.id, metadata.message_type, counts.queries) == (id, MessageType::Response, 1)
                && Query::read(&mut decoder).ok().as_ref() == self.query.queries.first()
        })
    }
}

fn own_edns(asked: &Edns) -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(MAX_DATAGRAM).set_dnssec_ok(asked.flags().dnssec_ok);
    edns
}
