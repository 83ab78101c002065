use hickory_proto::{
    op::{Message, OpCode, ResponseCode},
    rr::RecordType::{self, A, AAAA, ANY, AXFR, MX, NS, PTR, SOA},
};

use super::{
    answer::{Client, Outcome, answer},
    testing::{query, zone},
    zone::Zone,
};

fn client(address: &str, over_tcp: bool) -> Client {
    Client { address: address.parse().unwrap(), over_tcp }
}

fn reply(zone: &Zone, query: &Message, over_tcp: bool) -> Message {
    match answer(zone, &query.to_vec().unwrap(), client("10.77.0.9", over_tcp), false) {
        Outcome::Reply(_, bytes) => Message::from_vec(&bytes).unwrap(),
        _ => panic!("no reply to {query}"),
    }
}

/// The answers, or else the status and the zone that says so.
fn ask(zone: &Zone, name: &str, kind: RecordType) -> String {
    let reply = reply(zone, &query(name, kind, None), false);
    let zones = reply.authorities.iter().map(|record| format!(" in {}", record.name));
    match reply.answers.is_empty() {
        true => format!("{:?}{}", reply.metadata.response_code, String::from_iter(zones)),
        false => {
            Vec::from_iter(reply.answers.iter().map(|record| record.data.to_string())).join(" ")
        }
    }
}

#[test]
fn each_kind_of_name_is_answered_and_a_missing_type_is_no_missing_name() {
    let zone = zone(&[]);
    let (no_data, no_name) = ("NoError in lab.example.", "NXDomain in lab.example.");
    for (name, kind, wanted) in [
        ("node1.lab.example", A, "10.77.0.11"),
        ("node1.lab.example", AAAA, "fd77::11"),
        ("node1.lab.example", ANY, "10.77.0.11 fd77::11"),
        ("node1.lab.example", MX, no_data),
        ("node1-bmc.lab.example", A, "10.9.0.1"),
        ("node2.lab.example", A, "10.77.0.102"),
        ("node2.lab.example", AAAA, no_data),
        ("node3.lab.example", A, no_data),
        ("db.rack7.lab.example", A, "10.77.0.14"),
        ("rack7.lab.example", A, no_data),
        ("db\\.rack7.lab.example", A, no_name),
        ("node5.lab.example", A, "10.88.0.15"),
        ("api.lab.example", A, "10.77.0.11 10.77.0.102"),
        ("other.lab.example", A, no_name),
        ("*.lab.example", A, no_name),
        ("lab.example", NS, "rackboot.lab.example."),
        ("rackboot.lab.example", A, "10.77.0.1"),
        ("lab.example", AXFR, "Refused"),
        ("node1.xlab.example", A, "Refused"),
        ("10.77.0.11", PTR, "node1.lab.example."),
        ("fd77::11", PTR, "node1.lab.example."),
        ("10.77.0.102", PTR, "node2.lab.example."),
        ("10.77.0.15", PTR, "node5.lab.example."),
        ("10.88.0.15", PTR, "node5.lab.example."),
        ("10.9.0.1", PTR, "node1-bmc.lab.example."),
        ("10.77.0.99", PTR, "NXDomain in 0.77.10.in-addr.arpa."),
        ("10.77.0.11", A, "NoError in 0.77.10.in-addr.arpa."),
        ("10.9.0.2", PTR, "Refused"),
        ("77.10.in-addr.arpa", SOA, "Refused"),
    ] {
        assert_eq!(ask(&zone, name, kind), wanted, "{name} {kind}");
    }
    let faults = Vec::from_iter(&zone.faults);
    assert!(faults[0].contains("\"node1.lab.example\" is taken") && faults[1].contains("bad name"));
}

#[test]
fn a_groups_name_lists_the_members_that_are_in_touch_if_any_is() {
    assert_eq!(ask(&zone(&["Node2"]), "api.lab.example", A), "10.77.0.102");
}

#[test]
fn the_question_comes_back_in_its_own_letter_case() {
    let reply = reply(&zone(&[]), &query("NoDe1.LAB.example", A, None), false);
    let names = [&reply.queries[0].name, &reply.answers[0].name].map(ToString::to_string);
    assert_eq!(names, ["NoDe1.LAB.example."; 2]);
    assert!(reply.metadata.authoritative && !reply.metadata.recursion_available);
}

#[test]
fn a_long_answer_is_cut_to_what_the_client_takes() {
    let zone = zone(&[]);
    for (payload, over_tcp, count) in
        [(None, false, 29), (Some(4096), false, 74), (None, true, 200)]
    {
        let reply = reply(&zone, &query("many.lab.example", A, payload), over_tcp);
        assert_eq!((reply.answers.len(), reply.metadata.truncation), (count, !over_tcp));
    }
}

#[test]
fn only_our_own_clients_have_other_names_forwarded() {
    let zone = zone(&[]);
    let is_forwarded = |name, from| {
        let bytes = query(name, A, None).to_vec().unwrap();
        matches!(answer(&zone, &bytes, client(from, false), true), Outcome::Forward(_))
    };
    for from in ["10.77.0.9", "fd77::9", "10.88.0.200", "10.9.0.1", "127.0.0.1"] {
        assert!(
            is_forwarded("example.com", from) && !is_forwarded("no.lab.example", from),
            "{from}"
        );
    }
    assert!(!is_forwarded("example.com", "10.9.0.2"));
}

#[test]
fn an_update_a_later_edns_and_a_reply_are_not_served() {
    let (zone, mut update) = (zone(&[]), query("lab.example", SOA, None));
    update.metadata.op_code = OpCode::Update;
    assert_eq!(reply(&zone, &update, false).metadata.response_code, ResponseCode::NotImp);
    let mut later = query("node1.lab.example", A, Some(512));
    later.edns.as_mut().unwrap().set_version(1);
    assert_eq!(u16::from(reply(&zone, &later, false).metadata.response_code), 16);
    let echo = reply(&zone, &query("node1.lab.example", A, None), false).to_vec().unwrap();
    let outcome = answer(&zone, &echo, client("10.77.0.9", false), true);
    assert!(matches!(outcome, Outcome::Silence("malformed")));
}
