mod booting;
mod leasing;
mod weather;

use std::net::Ipv4Addr;

use dhcproto::v4::{MAGIC, MessageType as Kind, borrowed::Message};

use super::{PXE_PORT, SERVER_PORT, code};
use crate::{
    dhcp::{Destination, Mode, Reply, Silence, testing::*},
    model::MacAddr,
};

const POOL: &str = "[{network: 10.77.0.0/24, ranges: [10.77.0.157-10.77.0.159]}]";
const WITH_FAR: &str = "[{network: 10.77.0.0/24, ranges: [10.77.0.157-10.77.0.159]},
    {network: 10.78.0.0/24, ranges: [10.78.0.1-10.78.0.9]}]";
const US: [u8; 4] = [10, 77, 0, 1];
const RELAY: [u8; 4] = [10, 78, 0, 1];

fn mac(client: u8) -> MacAddr {
    MacAddr([2, 0, 0, 0, 0, client])
}

fn near(host: u8) -> [u8; 4] {
    [10, 77, 0, host]
}

fn sent_to(address: &str) -> Destination {
    Destination::Address(address.parse().unwrap())
}

/// A request, up to its end marker.
#[derive(Clone)]
struct Ask(Vec<u8>);

impl Ask {
    fn new(kind: Kind, client: u8) -> Self {
        let header = Self(vec![0; 240]).put(0, &[1, 1, 6, 0, 9, 9, 9, client]).put(236, &MAGIC);
        header.put(28, &mac(client).0).with(code::MESSAGE_TYPE, &[kind.into()])
    }

    fn captured(name: &str) -> Self {
        let mut bytes = capture(name);
        bytes.truncate(bytes.iter().rposition(|byte| *byte == code::END).unwrap());
        Self(bytes)
    }

    fn select(client: u8, address: [u8; 4]) -> Self {
        Self::reboot(client, address).with(code::SERVER_ID, &US)
    }

    fn reboot(client: u8, address: [u8; 4]) -> Self {
        Self::new(Kind::Request, client).with(code::REQUESTED_ADDRESS, &address)
    }

    fn extend(client: u8, address: [u8; 4]) -> Self {
        Self::new(Kind::Request, client).at(address)
    }

    fn put(mut self, at: usize, bytes: &[u8]) -> Self {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }

    fn at(self, address: [u8; 4]) -> Self {
        self.put(12, &address)
    }

    fn via(self, relay: [u8; 4]) -> Self {
        self.put(24, &relay)
    }

    fn with(mut self, code: u8, value: &[u8]) -> Self {
        self.0.extend([&[code, value.len() as u8], value].concat());
        self
    }

    fn bytes(&self) -> Vec<u8> {
        [&self.0[..], &[code::END]].concat()
    }
}

impl Bench {
    fn broadcast(&mut self, ask: Ask) -> Result<Reply, Silence> {
        self.receive(&ask.bytes(), "0.0.0.0:68", SERVER_PORT, false)
    }

    fn unicast(&mut self, from: &str, ask: Ask) -> Result<Reply, Silence> {
        self.receive(&ask.bytes(), from, SERVER_PORT, true)
    }

    fn lease(&mut self, client: u8) -> [u8; 4] {
        let address = self.broadcast(Ask::new(Kind::Discover, client)).unwrap().address();
        assert_eq!(self.broadcast(Ask::select(client, address)).unwrap().kind, "ack");
        address
    }
}

impl Reply {
    fn message(&self) -> Message<'_> {
        Message::new(&self.bytes).unwrap()
    }

    fn address(&self) -> [u8; 4] {
        self.message().yiaddr().octets()
    }

    fn file(&self) -> &str {
        str::from_utf8(&self.bytes[108..236]).unwrap().trim_end_matches('\0')
    }

    fn codes(&self) -> Vec<u8> {
        self.message().opts().map(|option| option.code().into()).collect()
    }

    fn option(&self, code: u8) -> Option<Vec<u8>> {
        let message = self.message();
        let found = message.opts().find(|option| u8::from(option.code()) == code);
        found.map(|option| option.data().into())
    }
}
