//! A request, and then whatever its client sends during the transfer.

use std::time::Duration;

use super::{
    request::{Limits, Request},
    source::to_netascii,
    transfer::{End, Step, Transfer},
};
use crate::{
    dhcp::testing::captures,
    fuzz::{Target, messages, seed},
};

pub const TARGET: Target = Target { name: "tftp", run, seeds };

const LIMITS: Limits = Limits { block: 1468, window: 16 };

/// The request's control byte gives the size of the file.
fn run(input: &[u8]) -> bool {
    let mut messages = messages(input);
    let Some((size, Ok(request))) = messages.next().map(|(it, ask)| (it, Request::parse(ask)))
    else {
        return false;
    };
    let mut file = Vec::from_iter((0..usize::from(size) * 16).map(|at| (at % 251) as u8));
    let terms = request.settle(LIMITS, file.len() as u64);
    if request.netascii {
        file = to_netascii(&file);
    }
    let (block, window) = (terms.block, terms.window);
    assert!(block <= LIMITS.block.into() && window <= LIMITS.window.into());
    let (mut transfer, mut unread) = (Transfer::new(terms), &file[..]);
    let (mut now, mut highest) = (Duration::ZERO, 0);
    loop {
        match transfer.step(now) {
            Step::Read => {
                transfer.feed(unread.split_off(..unread.len().min(1000)).unwrap().to_vec().into())
            }
            Step::Send(burst) => {
                assert!(burst.datagrams().len() as u64 <= window);
                for datagram in burst.datagrams() {
                    let [0, 3, high, low, data @ ..] = datagram else { continue };
                    let number = usize::from(u16::from_be_bytes([*high, *low]));
                    assert_eq!(data, &file[(number - 1) * block..file.len().min(number * block)]);
                    highest = highest.max(number);
                }
            }
            Step::Wait(deadline) => match messages.next() {
                None | Some((1, _)) => now = deadline,
                Some((2, _)) => _ = transfer.asked_again(),
                Some((_, datagram)) => _ = transfer.receive(datagram),
            },
            Step::End(end) => {
                assert!(end != End::Complete || highest * block > file.len(), "it ended early");
                return end == End::Complete;
            }
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let acknowledged = |request| {
        let acks = (0..=8).map(|number| (0, vec![0, 4, 0, number]));
        seed([(200, request)].into_iter().chain(acks))
    };
    captures("_tftp-").into_values().map(acknowledged).collect()
}
