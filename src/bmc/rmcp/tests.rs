//! A login in virtual time, against a scripted BMC. Suite 0 keeps its packets readable.

use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::*;
use crate::{bmc::Cause, model::IpmiInterface};

/// The id that a login picks when all its randomness is zero.
const OURS: [u8; 4] = [1, 0, 0, 0];
const THEIRS: [u8; 4] = [9, 0, 0, 0];

struct Script {
    session: Session,
    now: Instant,
    sequence: u32,
    /// Everything but the datagrams.
    events: Vec<Event>,
}

impl Script {
    fn new(interface: IpmiInterface, suite: u8) -> Self {
        let login =
            Login { interface, suites: vec![Suite::from_id(suite).unwrap()], ..Login::default() };
        let now = Instant::now();
        Self {
            session: Session::new(login, |bytes| bytes.fill(0), now),
            now,
            sequence: 0,
            events: Vec::new(),
        }
    }

    fn logged_in() -> Self {
        let mut script = Self::new(IpmiInterface::Lanplus, 0);
        script.answer_all();
        assert!(matches!(script.events.drain(..).as_slice(), [Event::Ready(_)]));
        script
    }

    fn sent(&mut self) -> Option<Vec<u8>> {
        loop {
            match self.session.poll()? {
                Event::Send(datagram) => return Some(datagram),
                event => self.events.push(event),
            }
        }
    }

    fn wait(&mut self) -> Duration {
        let start = std::mem::replace(&mut self.now, self.session.deadline());
        self.session.tick(self.now);
        self.now - start
    }

    /// Returns how many datagrams it answered.
    fn answer_all(&mut self) -> usize {
        let mut count = 0;
        while let Some(request) = self.sent() {
            let reply = self.reply(&request);
            self.session.receive(&reply, self.now).unwrap();
            count += 1;
        }
        count
    }

    fn reply(&mut self, request: &[u8]) -> Vec<u8> {
        self.sequence += 1;
        let sequence = self.sequence.to_le_bytes();
        if request[4] != 6 {
            let message = answer(&request[if request[4] == 0 { 14 } else { 30 }..]);
            return [
                &request[..4],
                &[0],
                &sequence,
                &request[9..13],
                &[message.len() as u8],
                &message,
            ]
            .concat();
        }
        let (kind, body) = (request[5], &request[16..]);
        let head = [[body[0], 0, 0, 0], OURS].concat();
        let (kind, payload) = match kind {
            0 => (0, answer(body)),
            0x10 => (0x11, [&head[..], &THEIRS, &body[8..]].concat()),
            _ => (kind + 1, [&head[..], &[0; 64]].concat()),
        };
        [&request[..5], &[kind], &OURS, &sequence, &[payload.len() as u8, 0], &payload].concat()
    }
}

fn answer(message: &[u8]) -> Vec<u8> {
    let sum = |bytes: &[u8]| bytes.iter().fold(0u8, |sum, byte| sum.wrapping_sub(*byte));
    let data = if message[5] == 0x38 { &[1, 0x81, 0, 3][..] } else { &[7; 20] };
    let mut reply =
        vec![0x81, message[1] | 4, sum(&[0x81, message[1] | 4]), 0x20, message[4], message[5], 0];
    reply.extend(data);
    reply.push(sum(&reply[3..]));
    reply
}

fn power(control: u8) -> Request {
    Request::chassis("Chassis Control", 0x02, &[control])
}

#[test]
fn a_silent_bmc_is_asked_four_times_in_ten_seconds() {
    let (mut script, mut waits) = (Script::new(IpmiInterface::Lanplus, 17), Vec::new());
    while script.sent().is_some() {
        waits.push(script.wait().as_secs());
    }
    assert_eq!(
        (waits, script.events),
        (vec![1, 2, 3, 4], vec![Event::Ended(Some(Cause::NoAnswer))])
    );
}

#[test]
fn the_silence_that_means_a_wrong_password_in_ipmi_1_5_is_lasting() {
    let mut script = Script::new(IpmiInterface::Lan, 0);
    for _ in ["capabilities", "challenge"] {
        let request = script.sent().unwrap();
        let reply = script.reply(&request);
        script.session.receive(&reply, script.now).unwrap();
    }
    while script.sent().is_some() {
        script.wait();
    }
    assert!(matches!(&script.events[..], [Event::Ended(Some(cause))] if cause.is_lasting()));
}

#[test]
fn an_idle_login_is_kept_alive() {
    let mut script = Script::logged_in();
    assert_eq!((script.wait().as_secs(), script.answer_all(), script.events.len()), (15, 1, 0));
}

#[test]
fn a_reply_is_not_taken_again_when_its_number_comes_round() {
    let mut script = Script::logged_in();
    script.session.request(power(1), script.now);
    let first = script.sent().unwrap();
    let late = script.reply(&first);
    script.session.receive(&late, script.now).unwrap();
    for _ in 0..70 {
        script.session.request(power(1), script.now);
        assert_eq!(script.session.receive(&late, script.now), Err(Ignored::Stale));
        assert_eq!(script.answer_all(), 1);
    }
}

#[test]
fn a_repeated_off_is_pushed_out_of_the_window_before_the_next_command() {
    let mut script = Script::logged_in();
    script.session.request(power(0), script.now);
    script.session.request(power(1), script.now);
    script.sent().unwrap();
    script.wait();
    assert_eq!(script.answer_all(), 1 + 16 + 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn damaged_replies_end_a_login_with_no_panic(
        lan: bool,
        suite in prop::sample::select(&[0, 0, 3, 17][..]),
        damage in prop::collection::vec(prop::option::weighted(0.3, any::<(u8, u8, bool)>()), 12),
    ) {
        let mut script = Script::new(if lan { IpmiInterface::Lan } else { IpmiInterface::Lanplus }, suite);
        for damage in damage {
            let Some(request) = script.sent() else {
                script.wait();
                continue;
            };
            let mut reply = script.reply(&request);
            if let Some((at, byte, cut)) = damage {
                let at = usize::from(at) % reply.len();
                reply[at] = byte;
                reply.truncate(if cut { at } else { usize::MAX });
            }
            let _ = script.session.receive(&reply, script.now);
        }
        script.session.close(None, script.now);
        for _ in 0..40 {
            while script.sent().is_some() {}
            script.wait();
        }
        prop_assert_eq!(script.events.iter().filter(|it| matches!(it, Event::Ended(_))).count(), 1);
    }

    #[test]
    fn any_console_packets_are_survived(size: u16, packets in prop::collection::vec(prop::collection::vec(0u8..=0x4f, 0..9), 0..30)) {
        let (mut sol, now) = (Sol::new(size), Instant::now());
        for packet in packets {
            sol.write(SolInput::Bytes(vec![0; 300]), now);
            let _ = sol.receive(&packet, now, |text| packet.ends_with(text));
            while let Some(payload) = sol.poll() {
                prop_assert!((4..=259).contains(&payload.len()));
            }
        }
    }
}

#[test]
fn a_bridged_answer_may_come_inside_each_hop_s_or_after_it() {
    use super::{Hop, Ignored, Reply};
    let hops = [Hop { channel: 0, address: 0x82 }, Hop { channel: 7, address: 0x72 }];
    let request = Request { route: hops.into(), ..Request::device_id() };
    // Three heads, each with its channel or its command, and then their three checksums.
    let expected = "2018c8810434 40 821866810434 47 721876810401 7a 00 07";
    assert_eq!(hex::encode(request.encode(1)), expected.replace(' ', ""));

    let from = |command: u8, rest: &[u8]| [&[0x81, 0x1c, 0, 0x20, 4, command], rest, &[0]].concat();
    let passed = |inner: &[u8]| from(0x34, &[&[0], inner].concat());
    let (own, answer) = (from(1, &[0, 7]), |bytes: &[u8]| request.answer(1, bytes, true));
    for bytes in [own.clone(), passed(&own), passed(&passed(&own))] {
        assert_eq!(answer(&bytes), Ok(Reply { code: 0, data: vec![7] }));
    }
    for bytes in [passed(&[]), passed(&passed(&[])), passed(&from(2, &[0]))] {
        assert_eq!(answer(&bytes), Err(Ignored::Stale));
    }
    assert_eq!(answer(&passed(&from(0x34, &[0x83]))), Ok(Reply { code: 0xd3, data: vec![] }));
}
