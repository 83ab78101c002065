//! IPMI messages, and the two envelopes that carry them (sections 13.6 and 13.8).

use md5::{Digest, Md5};

use super::{
    AuthType, Ignored, Random,
    crypto::{Keys, same},
};

const RMCP: [u8; 4] = [6, 0, 0xff, 7];
const FORMAT_PLUS: u8 = 6;
const ENCRYPTED: u8 = 0x80;
const SIGNED: u8 = 0x40;
const BMC: u8 = 0x20;
const CONSOLE: u8 = 0x81;
const DCMI: u8 = 0xdc;
const SEND_MESSAGE: (u8, u8) = (0x06, 0x34);
/// Asks a controller to pass the answer back too.
const TRACKED: u8 = 0x40;
const DESTINATION_UNAVAILABLE: u8 = 0xd3;

// Payload types.
pub const IPMI: u8 = 0;
pub const SOL: u8 = 1;
pub const OPEN_SESSION: u8 = 0x10;
pub const RAKP_1: u8 = 0x12;
pub const RAKP_3: u8 = 0x14;

/// It has no `Debug`, because its data may be a password.
#[derive(Clone)]
pub struct Request {
    /// The command's name, for errors.
    pub what: &'static str,
    pub netfn: u8,
    pub lun: u8,
    pub command: u8,
    pub data: Vec<u8>,
    /// The controllers that it passes after the BMC. It is for the last.
    pub route: Vec<Hop>,
}

/// A controller, and the channel on which the one before it finds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Hop {
    pub channel: u8,
    pub address: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub code: u8,
    pub data: Vec<u8>,
}

impl Request {
    /// The most data that fits IPMI 1.5's one-byte message length.
    pub const MAX_DATA: usize = 248;

    /// What each hop takes away from that.
    pub const HOP_BYTES: usize = 8;

    /// Every BMC answers it, and it changes nothing.
    pub fn device_id() -> Self {
        Self::app("Get Device ID", 0x01, &[])
    }

    pub fn chassis(what: &'static str, command: u8, data: &[u8]) -> Self {
        Self::new(what, 0x00, command, data)
    }

    pub fn app(what: &'static str, command: u8, data: &[u8]) -> Self {
        Self::new(what, 0x06, command, data)
    }

    pub fn storage(what: &'static str, command: u8, data: &[u8]) -> Self {
        Self::new(what, 0x0a, command, data)
    }

    pub fn new(what: &'static str, netfn: u8, command: u8, data: &[u8]) -> Self {
        Self { what, netfn, lun: 0, command, data: data.to_vec(), route: Vec::new() }
    }

    /// Whether running it twice is the same as running it once.
    pub fn is_repeatable(&self) -> bool {
        match (self.netfn, self.command) {
            // Of the power commands, only off and on name a state rather than an act.
            (0x00, 0x02) => matches!(self.data.first(), Some(0 | 1)),
            // Chassis reset, the BMC's two resets, and adding an event.
            (0x00, 0x03) | (0x06, 0x02 | 0x03) | (0x04, 0x02) | (0x0a, 0x44) => false,
            // A message for another controller, or bytes for a bus, may hold any of those.
            (0x06, 0x34 | 0x52) | (0x02, _) => false,
            // Adding a record, or part of one, and writing firmware.
            (0x0a, 0x24 | 0x25 | 0x45) | (0x08, _) => false,
            // Of the groups that share this function, PICMG's and VITA's can reset a blade.
            (0x2c, _) => self.data.first() == Some(&DCMI),
            // A vendor's own command may do anything.
            (0x2e.., _) => false,
            _ => true,
        }
    }

    pub(super) fn encode(&self, number: u8) -> Vec<u8> {
        let message = |to: u8, (netfn, command): (u8, u8), lun: u8, data: &[u8]| {
            let mut bytes = vec![to, netfn << 2 | lun];
            bytes.push(checksum(&bytes));
            bytes.extend([CONSOLE, number << 2, command]);
            bytes.extend(data);
            bytes.push(checksum(&bytes[3..]));
            bytes
        };
        let (mut kind, mut lun, mut data) =
            ((self.netfn, self.command), self.lun, self.data.clone());
        for Hop { channel, address } in self.route.iter().rev() {
            data = [vec![TRACKED | channel], message(*address, kind, lun, &data)].concat();
            (kind, lun) = (SEND_MESSAGE, 0);
        }
        message(BMC, kind, lun, &data)
    }

    /// Reads `bytes` as the answer to this request, which was sent under `number`.
    pub(super) fn answer(&self, number: u8, bytes: &[u8], lax: bool) -> Result<Reply, Ignored> {
        let [_, _, _, _, echoed, _, _, _, ..] = bytes else { return Err(Ignored::Malformed) };
        if echoed >> 2 != number {
            return Err(Ignored::Stale);
        }
        let reply = self.unwrap_answer(bytes, self.route.len())?;
        if !lax && (checksum(&bytes[..3]) != 0 || checksum(&bytes[3..]) != 0) {
            return Err(Ignored::BadChecksum);
        }
        Ok(reply)
    }

    /// A hop's answer holds the next one's, or only says that the request was passed on. The
    /// target's then follows by itself.
    fn unwrap_answer(&self, bytes: &[u8], hops: usize) -> Result<Reply, Ignored> {
        let [_, netfn, _, _, _, command, code, data @ .., _] = bytes else {
            return Err(Ignored::Malformed);
        };
        let answers = |(asked, number): (u8, u8)| (netfn >> 2, *command) == (asked | 1, number);
        match code {
            _ if hops == 0 || !answers(SEND_MESSAGE) => answers((self.netfn, self.command))
                .then(|| Reply { code: *code, data: data.to_vec() })
                .ok_or(Ignored::Stale),
            0 if data.is_empty() => Err(Ignored::Stale),
            0 => self.unwrap_answer(data, hops - 1),
            // The bus's own faults, which the target's command would read as codes of its own.
            0x80..=0x83 => Ok(Reply { code: DESTINATION_UNAVAILABLE, data: Vec::new() }),
            code => Ok(Reply { code: *code, data: Vec::new() }),
        }
    }
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum.wrapping_sub(*byte))
}

/// How packets are wrapped at one stage of a login.
#[derive(Clone)]
pub enum Envelope {
    /// Before there is a login.
    Bare,
    /// IPMI 1.5. `optional` is set when the BMC says that it does not sign every message.
    Legacy {
        id: u32,
        auth: AuthType,
        password: [u8; 16],
        optional: bool,
    },
    Plus {
        ours: u32,
        theirs: u32,
        keys: Keys,
    },
}

pub struct Packet {
    pub kind: u8,
    pub id: u32,
    pub sequence: u32,
    pub payload: Vec<u8>,
}

impl Envelope {
    pub fn seal(&self, kind: u8, sequence: u32, payload: &[u8], random: Random) -> Vec<u8> {
        match self {
            Self::Bare if kind == IPMI => legacy(AuthType::None, 0, 0, &[], payload),
            Self::Bare => plus(kind, 0, 0, payload),
            Self::Legacy { id, auth, password, .. } => {
                let code = auth_code(*auth, password, *id, sequence, payload);
                legacy(*auth, *id, sequence, &code, payload)
            }
            Self::Plus { theirs, keys, .. } => {
                let kind = if keys.suite.signs() { kind | SIGNED } else { kind };
                let mut bytes = if keys.suite.encrypts() {
                    let mut iv = [0; 16];
                    random(&mut iv);
                    plus(kind | ENCRYPTED, *theirs, sequence, &keys.encrypt(iv, payload))
                } else {
                    plus(kind, *theirs, sequence, payload)
                };
                if keys.suite.signs() {
                    let pad = (4 - (bytes.len() + 2) % 4) % 4;
                    bytes.resize(bytes.len() + pad, 0xff);
                    bytes.extend([pad as u8, 7]);
                    bytes.extend(keys.sign(&bytes[RMCP.len()..]));
                }
                bytes
            }
        }
    }

    pub fn open(&self, datagram: &[u8]) -> Result<Packet, Ignored> {
        let [6, _, _, 7, body @ ..] = datagram else { return Err(Ignored::Malformed) };
        if body.first() == Some(&FORMAT_PLUS) {
            self.open_plus(body)
        } else {
            self.open_legacy(body)
        }
    }

    fn open_plus(&self, body: &[u8]) -> Result<Packet, Ignored> {
        let (head, rest) = body.split_first_chunk::<12>().ok_or(Ignored::Malformed)?;
        let length = u16::from_le_bytes([head[10], head[11]]).into();
        let (payload, trailer) = rest.split_at_checked(length).ok_or(Ignored::Malformed)?;
        let (kind, id, sequence) = (head[1] & 0x3f, word(head, 2), word(head, 6));
        let mut payload = payload.to_vec();
        match self {
            Self::Bare if head[1] == kind => {}
            Self::Plus { ours, keys, .. } if id == *ours => {
                if keys.suite.signs() {
                    let size = keys.suite.short_mac_len();
                    if trailer.len() < size + 2 {
                        return Err(Ignored::NotAuthentic);
                    }
                    let (signed, signature) = body.split_at(body.len() - size);
                    if !same(&keys.sign(signed), signature) {
                        return Err(Ignored::NotAuthentic);
                    }
                }
                if head[1] & ENCRYPTED != 0 {
                    payload = keys.decrypt(&payload).ok_or(Ignored::Malformed)?;
                }
            }
            _ => return Err(Ignored::Stale),
        }
        Ok(Packet { kind, id, sequence, payload })
    }

    fn open_legacy(&self, body: &[u8]) -> Result<Packet, Ignored> {
        let (head, rest) = body.split_first_chunk::<9>().ok_or(Ignored::Malformed)?;
        let (sequence, id) = (word(head, 1), word(head, 5));
        let signed = head[0] != 0;
        let (code, rest) =
            rest.split_at_checked(if signed { 16 } else { 0 }).ok_or(Ignored::Malformed)?;
        let (length, rest) = rest.split_first().ok_or(Ignored::Malformed)?;
        let payload = rest.get(..usize::from(*length)).ok_or(Ignored::Malformed)?;
        match self {
            Self::Bare => {}
            Self::Legacy { auth, password, optional, .. } => {
                let expected = auth_code(*auth, password, id, sequence, payload);
                if (signed || !optional) && !same(&expected, code) {
                    return Err(Ignored::NotAuthentic);
                }
            }
            Self::Plus { .. } => return Err(Ignored::Stale),
        }
        Ok(Packet { kind: IPMI, id, sequence, payload: payload.to_vec() })
    }
}

/// The little-endian word at `at`, which the caller has checked is within `bytes`.
pub fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn plus(kind: u8, id: u32, sequence: u32, payload: &[u8]) -> Vec<u8> {
    let (id, sequence) = (id.to_le_bytes(), sequence.to_le_bytes());
    let length = (payload.len() as u16).to_le_bytes();
    [&RMCP[..], &[FORMAT_PLUS, kind], &id, &sequence, &length, payload].concat()
}

fn legacy(auth: AuthType, id: u32, sequence: u32, code: &[u8], payload: &[u8]) -> Vec<u8> {
    let (id, sequence) = (id.to_le_bytes(), sequence.to_le_bytes());
    let mut bytes =
        [&RMCP[..], &[auth as u8], &sequence, &id, code, &[payload.len() as u8], payload].concat();
    // Early LAN controllers mishandle these frame sizes, so the specification pads them.
    if [56, 84, 112, 128, 156].contains(&bytes.len()) {
        bytes.push(0);
    }
    bytes
}

fn auth_code(auth: AuthType, password: &[u8; 16], id: u32, sequence: u32, data: &[u8]) -> Vec<u8> {
    match auth {
        AuthType::None => Vec::new(),
        AuthType::Password => password.to_vec(),
        AuthType::Md5 => {
            let parts = [password, &id.to_le_bytes()[..], data, &sequence.to_le_bytes(), password];
            Md5::digest(parts.concat()).to_vec()
        }
    }
}
