//! One file on its way to one client. Pure.

use std::{collections::VecDeque, slice::Chunks, time::Duration};

use bytes::{Buf, Bytes};
use tftpd::{Opcode, Packet};

use super::{
    encode,
    request::{Terms, opcode},
};

/// A peer that has never answered may be the victim of a forged request.
const SENDS_TO_A_STRANGER: u32 = 3;
/// With the back-off, about 40 s. GRUB stops acknowledging while it digests what it has.
const SENDS: u32 = 12;
const DATA_HEADER: usize = 4;
const MAX_BACKOFF: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Complete,
    /// The client sent an error, as firmware does when it only wanted the size.
    Aborted,
    TimedOut,
}

/// What the driver must do next. Times count from any fixed moment.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Call [`Transfer::feed`] with more of the file.
    Read,
    Send(Burst),
    /// Wait for a datagram until this time.
    Wait(Duration),
    End(End),
}

/// Datagrams, end to end. Each is `size` bytes long, but for the last.
#[derive(Debug, PartialEq, Eq)]
pub struct Burst {
    pub bytes: Vec<u8>,
    pub size: usize,
}

impl Burst {
    pub fn of_one(bytes: Vec<u8>) -> Self {
        Self { size: bytes.len().max(1), bytes }
    }

    pub fn datagrams(&self) -> Chunks<'_, u8> {
        self.bytes.chunks(self.size)
    }
}

pub struct Transfer {
    block: usize,
    window: u64,
    timeout: Duration,
    /// The OACK, until the client has acknowledged it.
    options: Option<Vec<u8>>,
    /// The file from the first block that is not acknowledged, as far as it has been read.
    unacknowledged: VecDeque<Bytes>,
    read_all: bool,
    /// Blocks are counted in 64 bits, and only their numbers on the wire wrap.
    acknowledged: u64,
    sent: u64,
    /// When to send again. `None` means now.
    deadline: Option<Duration>,
    sends: u32,
    /// Whether the latest window repeated a block, and the one before it.
    repeated: [bool; 2],
    answered: bool,
    end: Option<End>,
}

impl Transfer {
    pub fn new(Terms { block, window, timeout, accepted }: Terms) -> Self {
        Self {
            block,
            window,
            timeout,
            options: (!accepted.is_empty()).then(|| encode(&Packet::Oack(accepted))),
            unacknowledged: VecDeque::new(),
            read_all: false,
            acknowledged: 0,
            sent: 0,
            deadline: None,
            sends: 0,
            repeated: [false; 2],
            answered: false,
            end: None,
        }
    }

    /// Whether the client has shown that it is there.
    pub fn answered(&self) -> bool {
        self.answered
    }

    /// Whether what was last sent answers an acknowledgement, and repeats nothing for lack of one.
    pub fn has_just_moved(&self) -> bool {
        self.answered && self.sends == 1
    }

    /// Adds the next bytes of the file. None at all mark its end.
    pub fn feed(&mut self, bytes: Bytes) {
        self.read_all = bytes.is_empty();
        self.unacknowledged.push_back(bytes);
    }

    pub fn step(&mut self, now: Duration) -> Step {
        if let Some(end) = self.end {
            return Step::End(end);
        }
        if let Some(deadline) = self.deadline.filter(|deadline| now < *deadline) {
            return Step::Wait(deadline);
        }
        if self.sends >= if self.answered { SENDS } else { SENDS_TO_A_STRANGER } {
            return Step::End(End::TimedOut);
        }
        let burst = match &self.options {
            Some(options) => Burst::of_one(options.clone()),
            None if !self.read_all && self.whole_blocks() < self.window => return Step::Read,
            None => self.next_window(),
        };
        let backoff = self.timeout * (1 << self.sends.min(2));
        // A stranger does not get to choose how long it holds a transfer.
        let longest = if self.answered { MAX_BACKOFF.max(self.timeout) } else { MAX_BACKOFF };
        self.deadline = Some(now + backoff.min(longest));
        self.sends += 1;
        Step::Send(burst)
    }

    fn whole_blocks(&self) -> u64 {
        (self.unacknowledged.iter().map(Bytes::len).sum::<usize>() / self.block) as u64
    }

    fn next_window(&mut self) -> Burst {
        // The last block is short, and may be empty.
        let count = self.window.min(self.whole_blocks() + 1);
        self.repeated = [self.sent > self.acknowledged, self.repeated[0]];
        self.sent = self.acknowledged + count;
        let size = DATA_HEADER + self.block;
        let mut bytes = Vec::with_capacity(size * count as usize);
        let (mut pieces, mut piece) = (self.unacknowledged.iter(), &[][..]);
        for number in self.acknowledged + 1..=self.sent {
            let end = bytes.len() + size;
            bytes.extend(Opcode::Data.as_bytes());
            bytes.extend((number as u16).to_be_bytes());
            while bytes.len() < end {
                let (taken, rest) = piece.split_at(piece.len().min(end - bytes.len()));
                bytes.extend_from_slice(taken);
                piece = rest;
                if piece.is_empty() {
                    let Some(next) = pieces.next() else { break };
                    piece = next;
                }
            }
        }
        Burst { bytes, size }
    }

    fn forget(&mut self, mut length: usize) {
        while let Some(piece) = self.unacknowledged.pop_front_if(|piece| piece.len() <= length) {
            length -= piece.len();
        }
        if let Some(piece) = self.unacknowledged.front_mut() {
            piece.advance(length);
        }
    }

    /// Takes a datagram from the client. Returns `false` if it has no place in a transfer.
    pub fn receive(&mut self, datagram: &[u8]) -> bool {
        match (opcode(datagram), datagram) {
            (Some(Opcode::Ack), [_, _, high, low, ..]) => {
                self.acknowledge(u16::from_be_bytes([*high, *low]));
            }
            (Some(Opcode::Error), _) => _ = self.end.get_or_insert(End::Aborted),
            _ => return false,
        }
        true
    }

    fn acknowledge(&mut self, number: u16) {
        let blocks = u64::from(number.wrapping_sub(self.acknowledged as u16));
        if self.end.is_some() || blocks > self.sent - self.acknowledged {
            return;
        }
        if blocks == 0 && self.options.take().is_none() {
            // In a window, this says that the first block was lost. But it is also how a client
            // answers a block that came twice, and to repeat ourselves then would double every
            // window to the end of the file (RFC 1123, section 4.2.3.1).
            if self.window > 1 && self.repeated == [false; 2] {
                self.deadline = None;
            }
            return;
        }
        if blocks > self.whole_blocks() {
            self.end = Some(End::Complete);
        } else {
            self.forget(blocks as usize * self.block);
        }
        self.acknowledged += blocks;
        (self.deadline, self.sends, self.answered) = (None, 0, true);
    }

    /// The client sent its request again. Returns whether it has started over, as a machine does
    /// that was reset, and needs a new transfer.
    pub fn asked_again(&mut self) -> bool {
        if !self.answered && self.sends < SENDS_TO_A_STRANGER {
            self.deadline = None;
            return false;
        }
        self.sends > 1
    }
}
