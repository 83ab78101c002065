//! A login to a BMC that knows the password, so that damage also gets past the signatures.

use std::time::Instant;

use super::{
    AuthType, Event, Login, Request, Session, Sol, SolInput, Suite,
    crypto::Keys,
    wire::{self, Envelope, Packet},
};
use crate::{
    fuzz::{Target, messages, seed},
    model::IpmiInterface,
};

pub const TARGET: Target = Target { name: "rmcp", run, seeds };

/// The id that a login picks when all its randomness is zero.
const OURS: u32 = 1;
const THEIRS: u32 = 9;
const PASSWORD: &[u8; 16] = b"sixteen letters.";
/// The role, and an empty name.
const IDENTITY: [u8; 2] = [0x14, 0];
/// `None` is IPMI 1.5.
const SUITES: [Option<u8>; 6] = [None, Some(0), Some(1), Some(2), Some(3), Some(17)];

// What a message's bytes are for.
const DAMAGE_PAYLOAD: u8 = 0;
const DAMAGE_DATAGRAM: u8 = 1;
const DATAGRAM: u8 = 2;
const CONSOLE_PACKET: u8 = 3;
const WAIT: u8 = 4;
const REQUEST: u8 = 5;
const TYPE: u8 = 6;
/// With either kind of damage, cuts what is damaged to the length of the message.
const CUT: u8 = 8;

fn zeros(bytes: &mut [u8]) {
    bytes.fill(0);
}

struct Bmc {
    suite: Suite,
    key: Vec<u8>,
    envelope: Envelope,
    sequence: u32,
}

impl Bmc {
    fn new(suite: Suite) -> Self {
        let key = suite.mac(PASSWORD, &[&[0; 32], &IDENTITY]);
        let envelope =
            Envelope::Plus { ours: THEIRS, theirs: OURS, keys: Keys::derive(suite, &key) };
        Self { suite, key, envelope, sequence: 0 }
    }

    /// A true answer to a datagram, and the envelope that it goes in.
    fn answer(&self, datagram: &[u8]) -> Option<(Envelope, u8, Vec<u8>)> {
        let (envelope, Packet { kind, id, payload, .. }) = [&self.envelope, &Envelope::Bare]
            .into_iter()
            .find_map(|it| Some((it.clone(), it.open(datagram).ok()?)))?;
        let head = [[payload[0], 0, 0, 0], OURS.to_le_bytes()].concat();
        let (suite, theirs) = (self.suite, THEIRS.to_le_bytes());
        let rest = match kind {
            wire::IPMI if datagram[4] == AuthType::Md5 as u8 => {
                let (auth, password) = (AuthType::Md5, *PASSWORD);
                let signed = Envelope::Legacy { id, auth, password, optional: false };
                return Some((signed, kind, reply(&payload)));
            }
            wire::IPMI => return Some((envelope, kind, reply(&payload))),
            wire::SOL => return Some((envelope, kind, vec![0, payload[0], 0, 0])),
            wire::OPEN_SESSION => [&theirs, &payload[8..]].concat(),
            wire::RAKP_1 => {
                let proof = suite.mac(PASSWORD, &[&head[4..], &theirs, &[0; 48], &IDENTITY]);
                [vec![0; 32], proof].concat()
            }
            _ => suite.mac(&self.key, &[&[0; 16], &theirs, &[0; 16]]),
        };
        Some((envelope, kind + 1, [head, rest].concat()))
    }

    fn seal(&mut self, envelope: &Envelope, kind: u8, payload: &[u8]) -> Vec<u8> {
        self.sequence += 1;
        envelope.seal(kind, self.sequence, payload, zeros)
    }
}

/// Its checksums are left at zero, for [`mend`].
fn reply(message: &[u8]) -> Vec<u8> {
    let data = if message[5] == 0x38 { &[1, 0x85, 0, 3][..] } else { &[2; 20] };
    [&[0x81, message[1] | 4, 0, 0x20, message[4], message[5], 0], data, &[0]].concat()
}

/// Adds to the checksums, so that they are right unless they themselves were damaged.
fn mend(message: &mut [u8]) {
    let Some((head, body)) = message.split_at_mut_checked(3) else { return };
    for part in [head, body] {
        if let Some((checksum, covered)) = part.split_last_mut() {
            *checksum = covered.iter().fold(*checksum, |sum, byte| sum.wrapping_sub(*byte));
        }
    }
}

fn damage(bytes: &mut Vec<u8>, control: u8, flips: &[u8]) {
    let length = if control & CUT == 0 { bytes.len().max(flips.len()) } else { flips.len() };
    bytes.resize(length, 0);
    bytes.iter_mut().zip(flips).for_each(|(byte, flip)| *byte ^= flip);
}

/// Our side: what `ipmi::lan` keeps around a session.
struct Client {
    session: Session,
    sol: Sol,
    now: Instant,
    sent: Vec<u8>,
    ready: bool,
    unanswered: usize,
    answered: bool,
    ended: bool,
}

impl Client {
    fn settle(&mut self) {
        self.session.tick(self.now);
        _ = self.sol.tick(self.now);
        while let Some(event) = self.session.poll() {
            assert!(!self.ended, "{event:?} follows the end");
            match event {
                Event::Send(datagram) => self.sent = datagram,
                Event::Ready(_) => self.ready = true,
                Event::Answer(answer) => {
                    self.unanswered = self.unanswered.checked_sub(1).expect("nobody asked");
                    self.answered |= answer.is_ok();
                }
                Event::Sol(packet) => _ = self.sol.receive(&packet, self.now, |it| it[0] != 0),
                Event::Ended(_) => self.ended = true,
            }
        }
    }
}

/// The first message picks the suite and the size of console packets.
fn run(input: &[u8]) -> bool {
    let mut messages = messages(input);
    let Some((choice, size)) = messages.next() else { return false };
    let id = SUITES[usize::from(choice) % SUITES.len()];
    let suite = Suite::from_id(id.unwrap_or(0)).unwrap();
    let login = Login {
        interface: if id.is_some() { IpmiInterface::Lanplus } else { IpmiInterface::Lan },
        suites: [suite]
            .into_iter()
            .chain(Suite::DEFAULTS.into_iter().filter(|it| *it != suite))
            .collect(),
        password: PASSWORD.into(),
        ..Login::default()
    };
    let (mut bmc, now) = (Bmc::new(suite), Instant::now());
    let mut us = Client {
        session: Session::new(login, zeros, now),
        sol: Sol::new(u16::from_le_bytes(size.first_chunk().copied().unwrap_or_default())),
        now,
        sent: Vec::new(),
        ready: false,
        unanswered: 0,
        answered: false,
        ended: false,
    };
    for (control, bytes) in messages {
        us.settle();
        if us.ended {
            break;
        }
        match (control & 7, bytes) {
            (action @ (DAMAGE_PAYLOAD | DAMAGE_DATAGRAM), _) => {
                let Some((envelope, kind, mut payload)) = bmc.answer(&us.sent) else { continue };
                if action == DAMAGE_PAYLOAD {
                    damage(&mut payload, control, bytes);
                }
                if kind == wire::IPMI {
                    mend(&mut payload);
                }
                let mut datagram = bmc.seal(&envelope, kind, &payload);
                if action == DAMAGE_DATAGRAM {
                    damage(&mut datagram, control, bytes);
                }
                _ = us.session.receive(&datagram, us.now);
            }
            (DATAGRAM, _) => _ = us.session.receive(bytes, us.now),
            (CONSOLE_PACKET, _) => {
                _ = us.session.receive(&bmc.seal(&bmc.envelope.clone(), wire::SOL, bytes), us.now)
            }
            (WAIT, _) => us.now = us.sol.deadline().unwrap_or(us.session.deadline()).max(us.now),
            (REQUEST, [netfn, command, data @ ..])
                if us.ready && data.len() <= Request::MAX_DATA =>
            {
                us.unanswered += 1;
                us.session.request(Request::new("Raw", netfn & 0x3e, *command, data), us.now);
            }
            (TYPE, _) if us.ready && id.is_some() && us.sol.is_idle() => {
                let keys =
                    if bytes.is_empty() { SolInput::Break } else { SolInput::Bytes(bytes.into()) };
                us.sol.write(keys, us.now);
            }
            (REQUEST | TYPE, _) => {}
            _ => us.session.close(None, us.now),
        }
        while let Some(packet) = us.sol.poll() {
            assert!((4..=259).contains(&packet.len()));
            if us.ready && id.is_some() && packet != [1, 0, 0, 0] {
                us.session.send_sol(&packet);
            }
        }
    }
    us.settle();
    us.session.close(None, us.now);
    for _ in 0..20 {
        us.now = us.session.deadline();
        us.settle();
    }
    assert!(us.ended, "a login that is closed must end");
    us.answered
}

fn seeds() -> Vec<Vec<u8>> {
    let exchange = |choice| {
        let answer = (DAMAGE_PAYLOAD, &[0; 8][..]);
        let uses: [(u8, &[u8]); 7] = [
            (REQUEST, &[0, 2, 1]),
            (WAIT, &[]),
            answer,
            (CONSOLE_PACKET, b"\x01\0\0\0login: "),
            (TYPE, b"root\r"),
            (DAMAGE_DATAGRAM, &[0; 20]),
            (DATAGRAM, &[6, 0, 0xff, 7, 6]),
        ];
        seed([(choice, &[200, 0][..])].into_iter().chain([answer; 5]).chain(uses))
    };
    (0..SUITES.len() as u8).map(exchange).collect()
}
