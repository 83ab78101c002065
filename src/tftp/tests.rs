use std::{collections::BTreeMap, time::Duration};

use proptest::prelude::*;
use tftpd::Packet;

use super::{
    encode,
    request::{Limits, NotARequest, Request},
    source::to_netascii,
    transfer::{End, Step, Transfer},
};

const LIMITS: Limits = Limits { block: 1468, window: 16 };
const SECOND: Duration = Duration::from_secs(1);

fn request(options: &str) -> Request {
    Request::parse(format!("\0\x01file\0octet\0{}\0", options.replace(' ', "\0")).as_bytes())
        .unwrap()
}

fn granted(request: &Request, limits: Limits, size: u64) -> String {
    let accepted = request.settle(limits, size).accepted.into_iter();
    accepted.map(|it| format!("{} {}", it.option.as_str(), it.value)).collect::<Vec<_>>().join(" ")
}

fn contents(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

/// A transfer, with its file and its clock.
struct Sender<'a> {
    transfer: Transfer,
    unread: &'a [u8],
    now: Duration,
    state: Step,
}

impl<'a> Sender<'a> {
    fn new(options: &str, file: &'a [u8]) -> Self {
        let transfer = Transfer::new(request(options).settle(LIMITS, file.len() as u64));
        Self { transfer, unread: file, now: Duration::ZERO, state: Step::Read }
    }

    /// Runs until the transfer waits or ends, and returns what it sent.
    fn run(&mut self) -> Vec<Vec<u8>> {
        let mut sent = Vec::new();
        loop {
            match self.transfer.step(self.now) {
                Step::Read => {
                    let piece = self.unread.split_off(..self.unread.len().min(1000));
                    self.transfer.feed(piece.unwrap().to_vec().into());
                }
                Step::Send(burst) => sent.extend(burst.datagrams().map(Vec::from)),
                state => {
                    self.state = state;
                    return sent;
                }
            }
        }
    }

    /// The numbers of the blocks that an ACK brings.
    fn ack(&mut self, number: u16) -> Vec<u16> {
        assert!(self.transfer.receive(&encode(&Packet::Ack(number))));
        self.run().iter().map(|data| u16::from_be_bytes([data[2], data[3]])).collect()
    }

    /// How many datagrams go to a client that says nothing more.
    fn time_out(&mut self) -> usize {
        let mut sent = self.run().len();
        while let Step::Wait(deadline) = self.state {
            self.now = deadline;
            sent += self.run().len();
        }
        assert_eq!(self.state, Step::End(End::TimedOut));
        sent
    }
}

#[test]
fn options_are_lowered_or_passed_over_and_never_refused() {
    for (asked, answer) in [
        ("tsize 0 blksize 1468 windowsize 4", "tsize 9000 blksize 1468 windowsize 4"),
        ("BLKSIZE 65464 WindowSize 65535", "blksize 1468 windowsize 16"),
        ("blksize 99999999999 timeout 255", "blksize 1468 timeout 255"),
        ("blksize 7 timeout 0 windowsize 0", ""),
        ("timeout 256 blksize many multicast  tsize 0", "tsize 9000"),
        ("blksize 600 blksize 700 windowsize", "blksize 600"),
    ] {
        assert_eq!(granted(&request(asked), LIMITS, 9000), answer, "{asked}");
    }
    assert_eq!(granted(&request("windowsize 4"), Limits { window: 1, ..LIMITS }, 1), "");
    assert_eq!(granted(&request("tsize 0"), LIMITS, 0), "");
    let plain = request("").settle(LIMITS, 9000);
    assert_eq!((plain.block, plain.window, plain.timeout), (512, 1, SECOND));
}

#[test]
fn a_request_is_read_as_bytes() {
    assert_eq!(Request::parse(b"\0\x01a.efi\xff\0OCTET\0\0\0junk").unwrap().name, b"a.efi\xff");
    assert_eq!(Request::parse(b"\0\x02a\0octet\0"), Err(NotARequest::Write));
    for bad in
        [&b""[..], b"\0\x01", b"\0\x01\0octet\0", b"\0\x01a\0octet", b"\0\x01a\0mail\0", b"\0\x09"]
    {
        assert_eq!(Request::parse(bad), Err(NotARequest::Malformed), "{bad:?}");
    }
}

#[test]
fn text_has_its_line_ends_converted_and_no_size() {
    assert_eq!(to_netascii(b"a\nb\r\n"), b"a\r\nb\r\0\r\n");
    assert_eq!(
        granted(&Request::parse(b"\0\x01a\0netascii\0tsize\x000\0").unwrap(), LIMITS, 5),
        ""
    );
}

#[test]
fn any_error_ends_a_transfer_at_once() {
    for error in
        [&b"\0\x05\0\x08User aborted\0"[..], b"\0\x05\0\0", b"\0\x05\x7f\x7f\xff", b"\0\x05"]
    {
        let mut sender = Sender::new("tsize 0", b"abc");
        assert_eq!(sender.run(), [b"\0\x06tsize\x003\0"]);
        sender.transfer.receive(error);
        assert!(sender.run().is_empty());
        assert_eq!(sender.state, Step::End(End::Aborted));
    }
}

#[test]
fn a_window_resumes_after_the_block_that_was_acknowledged() {
    let file = contents(8 * 20);
    let mut sender = Sender::new("blksize 8 windowsize 4", &file);
    sender.run();
    assert_eq!(sender.ack(0), [1, 2, 3, 4]);
    assert_eq!(sender.ack(4), [5, 6, 7, 8]);
    assert_eq!(sender.ack(4), [5, 6, 7, 8], "block 5 was lost");
    assert!(sender.ack(4).is_empty(), "blocks 6 to 8 each bring the same complaint");
    assert_eq!(sender.ack(6), [7, 8, 9, 10]);
    assert!(sender.ack(11).is_empty() && sender.ack(2).is_empty());
    assert_eq!(sender.ack(10), [11, 12, 13, 14]);
    assert!(sender.ack(10).is_empty(), "that answers a block that came twice");
}

#[test]
fn a_repeated_ack_brings_no_repeated_block() {
    let file = contents(2000);
    let mut sender = Sender::new("", &file);
    sender.run();
    assert_eq!(sender.ack(1), [2]);
    assert!(sender.ack(1).is_empty());
}

#[test]
fn block_numbers_wrap_to_zero_inside_a_window() {
    let file = contents(8 * 65_540);
    let mut sender = Sender::new("blksize 8 windowsize 7", &file);
    sender.run();
    (0..65_534).step_by(7).for_each(|block| _ = sender.ack(block));
    assert_eq!(sender.ack(65_534), [65_535, 0, 1, 2, 3, 4, 5]);
    assert_eq!(sender.ack(0), [1, 2, 3, 4, 5]);
    assert!(sender.ack(5).is_empty());
    assert_eq!(sender.state, Step::End(End::Complete));
}

#[test]
fn a_peer_that_never_answers_gets_three_datagrams() {
    let file = contents(100_000);
    for options in ["", "blksize 1468 windowsize 16 timeout 255"] {
        let mut sender = Sender::new(options, &file);
        assert_eq!(sender.time_out(), 3);
        assert!(sender.now <= 12 * SECOND);
    }
}

#[test]
fn a_peer_that_falls_silent_is_given_up_after_backing_off() {
    let file = contents(100_000);
    let mut sender = Sender::new("tsize 0", &file);
    sender.run();
    sender.ack(0);
    assert_eq!((sender.time_out(), sender.now), (11, 43 * SECOND));
}

#[test]
fn a_repeated_request_starts_over_only_once_the_transfer_has_stalled() {
    let file = contents(2000);
    let mut sender = Sender::new("", &file);
    let first = sender.run();
    assert!(!sender.transfer.asked_again());
    assert_eq!(sender.run(), first);
    sender.ack(1);
    assert!(!sender.transfer.asked_again());
    assert!(sender.run().is_empty());
    sender.now += SECOND;
    sender.run();
    assert!(sender.transfer.asked_again());
}

/// A client as RFC 7440 describes it, on a network that loses, repeats and reorders one datagram
/// in ten. Returns what it received, and how many datagrams the server sent.
fn fetch(seed: u64, file: &[u8], block: usize, window: u16) -> (Vec<u8>, usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut sender = Sender::new(&format!("blksize {block} windowsize {window}"), file);
    // Keyed by arrival. `true` is towards the client.
    let mut wire = BTreeMap::<(Duration, usize), (bool, Vec<u8>)>::new();
    let (mut received, mut last, mut in_window) = (Vec::new(), 0u16, 0);
    let (mut started, mut finished, mut patience) = (false, false, SECOND);
    let (mut serial, mut sent, mut replies) = (0, 0, Vec::new());
    while !finished {
        let data = sender.run();
        sent += data.len();
        for datagram in data.into_iter().map(|it| (true, it)).chain(replies.drain(..)) {
            for _ in 0..[0, 2, 1, 1, 1, 1, 1, 1, 1, 1][random.usize(..10)] {
                let delay = if random.u8(..10) == 0 { random.u64(2..1500) } else { 1 };
                serial += 1;
                wire.insert((sender.now + Duration::from_millis(delay), serial), datagram.clone());
            }
        }
        let Step::Wait(deadline) = sender.state else {
            assert!(!started, "the server gave up on a client that was there");
            // Every OACK was lost, so the client's next request starts afresh.
            return fetch(seed + 1, file, block, window);
        };
        let arrival = wire.first_key_value().map_or(Duration::MAX, |((at, _), _)| *at);
        sender.now = deadline.min(patience).min(arrival);
        let mut acknowledge = false;
        if sender.now == arrival {
            let (to_client, datagram) = wire.pop_first().unwrap().1;
            match Packet::deserialize(&datagram).unwrap() {
                _ if !to_client => assert!(sender.transfer.receive(&datagram)),
                Packet::Data { block_num, data } if block_num == last.wrapping_add(1) => {
                    received.extend(&data);
                    (last, in_window, finished) = (block_num, in_window + 1, data.len() < block);
                    acknowledge = in_window == window;
                }
                _ => (started, acknowledge) = (true, true),
            }
        } else if sender.now == patience {
            (acknowledge, patience) = (started, sender.now + SECOND);
        }
        if acknowledge {
            (in_window, patience) = (0, sender.now + SECOND);
            replies.push((false, encode(&Packet::Ack(last))));
        }
    }
    sender.ack(last);
    assert_eq!(sender.state, Step::End(End::Complete));
    (received, sent)
}

#[test]
fn a_bad_network_delivers_exact_bytes_without_a_storm() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let block = [8, 512, 1468][random.usize(..3)];
        let window = [1, 2, 4, 16][random.usize(..4)];
        let blocks = random.usize(..200);
        let file = contents(blocks * block + [0, 1, block - 1][random.usize(..3)]);
        let (received, sent) = fetch(seed, &file, block, window);
        assert!(received == file, "seed {seed}");
        assert!(sent <= (blocks + 10) * (2 + usize::from(window) / 2), "seed {seed}: {sent}");
    }
}

#[test]
fn a_bad_network_delivers_exact_bytes_across_the_wrap() {
    let file = contents(8 * 66_000 + 3);
    assert!(fetch(1, &file, 8, 4).0 == file);
}

proptest! {
    #[test]
    fn no_datagram_makes_a_transfer_panic(
        tail in prop::collection::vec(prop::sample::select(&b"\0\0\0blksize18\xff"[..]), 0..40),
        datagrams in prop::collection::vec(prop::collection::vec(0..7u8, 0..6), 0..60),
    ) {
        let request = Request::parse(&[b"\0\x01a\0octet\0windowsize\x003\0", &tail[..]].concat());
        let file = contents(1500);
        let transfer = Transfer::new(request.unwrap().settle(LIMITS, 1500));
        let mut sender = Sender { transfer, ..Sender::new("", &file) };
        for datagram in datagrams {
            prop_assert!(sender.run().len() <= 3);
            sender.transfer.receive(&datagram);
            sender.transfer.receive(&[&[0, 4, 0], &datagram[..]].concat());
        }
    }
}
