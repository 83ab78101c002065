//! Queries against one zone, from a client of ours and from a stranger, over UDP and TCP.

use hickory_proto::{op::Message, rr::RecordType};

use super::{
    answer::{Client, Outcome, answer},
    testing::{query, zone},
    zone::Zone,
};
use crate::fuzz::{Target, messages, seed};

pub const TARGET: Target = Target { name: "dns", run, seeds };

const TCP: u8 = 1;
const STRANGER: u8 = 2;

thread_local!(static ZONE: Zone = zone(&[]));

fn run(input: &[u8]) -> bool {
    let answered = messages(input).filter(|(control, bytes)| {
        let (over_tcp, is_stranger) = (control & TCP != 0, control & STRANGER != 0);
        let address = if is_stranger { [203, 0, 113, 9] } else { [10, 77, 0, 9] }.into();
        match ZONE.with(|zone| answer(zone, bytes, Client { address, over_tcp }, true)) {
            Outcome::Reply(counter, reply) => {
                assert!(over_tcp || reply.len() <= 1232, "it must fit one frame");
                assert!(reply[..2] == bytes[..2] && reply[2] & 0x80 != 0 && bytes[2] & 0x80 == 0);
                counter != "malformed" && Message::from_vec(&reply).is_ok()
            }
            Outcome::Forward(exchange) => {
                assert!(!is_stranger, "only our own clients' queries are forwarded");
                exchange.is_answered_by(bytes, 0);
                exchange.forwarded(0).is_some()
            }
            Outcome::Silence(_) => false,
        }
    });
    answered.count() > 0
}

fn seeds() -> Vec<Vec<u8>> {
    let ours = ["node1.lab.example", "many.lab.example", "lab.example", "no.lab.example"];
    let names =
        ours.into_iter().chain(["10.77.0.11", "fd77::11", "0.77.10.in-addr.arpa", "example.com"]);
    let kinds = [
        (0, RecordType::A, None),
        (TCP, RecordType::ANY, None),
        (STRANGER, RecordType::PTR, Some(4096)),
    ];
    let each = |name| {
        kinds.map(|(control, kind, payload)| {
            seed([(control, query(name, kind, payload).to_vec().unwrap())])
        })
    };
    names.flat_map(each).collect()
}
