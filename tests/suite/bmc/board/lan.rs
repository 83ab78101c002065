//! The board's side of RMCP+: logins, their signed and encrypted packets, and the console.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    time::{Duration, Instant},
};

use aes::{
    Aes128,
    cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit, block_padding::NoPadding},
};
use ring::hmac;

use super::{State, commands::GUID};

const SUITES: [(u8, [u8; 3]); 3] = [(0, [0, 0, 0]), (3, [1, 1, 1]), (17, [3, 4, 1])];
const RESEND: Duration = Duration::from_millis(100);

pub struct Login {
    peer: SocketAddr,
    console_id: [u8; 4],
    suite: u8,
    opened_as: u8,
    password: Vec<u8>,
    /// The console's nonce, then ours.
    nonces: [[u8; 16]; 2],
    /// The role, the name's length and the name.
    identity: Vec<u8>,
    /// For signing and for encrypting, once the handshake is over.
    keys: Option<[Vec<u8>; 2]>,
    pub limit: u8,
    pub privilege: u8,
    seen: BTreeSet<u32>,
    sent: u32,
}

#[derive(Default)]
pub struct Console {
    pub login: u32,
    number: u8,
    /// The length of the packet that awaits its acknowledgement, and when it was last sent.
    in_flight: Option<(usize, Instant)>,
    last_received: u8,
}

impl Console {
    pub fn new(login: u32) -> Self {
        Self { login, ..Self::default() }
    }
}

impl Login {
    fn mac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let hash = match self.suite {
            0 => return Vec::new(),
            3 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            _ => hmac::HMAC_SHA256,
        };
        hmac::sign(&hmac::Key::new(hash, key), &parts.concat()).as_ref().into()
    }

    fn short_mac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        self.mac(key, parts).into_iter().take(if self.suite == 3 { 12 } else { 16 }).collect()
    }

    fn seal(&mut self, kind: u8, payload: &[u8]) -> Option<Vec<u8>> {
        self.sent += 1;
        if self.suite == 0 {
            return Some(frame(kind, self.console_id, self.sent, payload));
        }
        let [signing, cipher] = self.keys.as_ref()?;
        let (iv, mut body) = (fastrand::u128(..).to_le_bytes(), payload.to_vec());
        body.extend(1..=15 - (payload.len() % 16) as u8);
        body.push((body.len() - payload.len()) as u8);
        let length = body.len();
        let aes = cbc::Encryptor::<Aes128>::new_from_slices(&cipher[..16], &iv).unwrap();
        aes.encrypt_padded::<NoPadding>(&mut body, length).unwrap();
        let mut bytes = frame(kind | 0xc0, self.console_id, self.sent, &[&iv, &body[..]].concat());
        // An encrypted payload is whole blocks, so the padding never varies.
        bytes.extend([0xff, 0xff, 2, 7]);
        bytes.extend(self.short_mac(signing, &[&bytes[4..]]));
        Some(bytes)
    }

    fn open(&mut self, datagram: &[u8], payload: &[u8]) -> Option<Vec<u8>> {
        let [signing, cipher] = self.keys.as_ref()?;
        let mut body = payload.to_vec();
        if self.suite != 0 {
            let (signed, signature) =
                datagram.split_at(datagram.len() - self.short_mac(&[], &[]).len());
            (self.short_mac(signing, &[signed.get(4..)?]) == signature).then_some(())?;
            body = payload.get(16..)?.to_vec();
            let aes =
                cbc::Decryptor::<Aes128>::new_from_slices(&cipher[..16], &payload[..16]).unwrap();
            aes.decrypt_padded::<NoPadding>(&mut body).ok()?;
            let pad = body.pop()?;
            body.truncate(body.len() - usize::from(pad));
        }
        // The specification's window: no repeat, and nothing over 16 behind. A request that is
        // sent again under a new number runs again.
        let (sequence, newest) = (word(&datagram[10..])?, self.seen.last().copied().unwrap_or(0));
        (sequence + 16 >= newest && self.seen.insert(sequence)).then_some(body)
    }
}

impl State {
    pub(super) fn receive(&mut self, datagram: &[u8], from: SocketAddr) -> Option<Vec<u8>> {
        if *datagram.get(4)? == 0 {
            let reply =
                self.message(None, datagram.get(14..14 + usize::from(*datagram.get(13)?))?)?;
            return Some([&datagram[..13], &[reply.len() as u8], &reply].concat());
        }
        let (head, rest) = datagram.split_first_chunk::<16>()?;
        let payload = rest.get(..usize::from(u16::from_le_bytes([head[14], head[15]])))?;
        let (kind, id) = (head[5] & 0x3f, word(&head[6..])?);
        if id == 0 {
            let (kind, reply) = match kind {
                0 => (0, self.message(None, payload)?),
                0x10 => (0x11, self.open_session(payload.first_chunk()?, from)?),
                0x12 => (0x13, self.rakp_1(payload)?),
                0x14 => (0x15, self.rakp_3(payload)?),
                _ => return None,
            };
            return Some(frame(kind, [0; 4], 0, &reply));
        }
        let payload = self.logins.get_mut(&id)?.open(datagram, payload)?;
        let was_on = self.on;
        let reply = match kind {
            0 => self.message(Some(id), &payload),
            _ => self.console_input(id, &payload),
        };
        let reply = reply.and_then(|reply| self.logins.get_mut(&id)?.seal(kind, &reply));
        if kind == 0 && (payload[1] >> 2, payload[5]) == (6, 0x3c) {
            self.logins.remove(&id);
        }
        if self.quirks.shared_nic && self.on != was_on {
            self.logins.clear();
        }
        self.console.take_if(|console| !self.logins.contains_key(&console.login));
        reply
    }

    fn message(&mut self, login: Option<u32>, message: &[u8]) -> Option<Vec<u8>> {
        let &[bmc, netfn, _, console, number, command, ref data @ .., _] = message else {
            return None;
        };
        (sum(&message[..3]) == 0 && sum(&message[3..]) == 0).then_some(())?;
        let outcome = self.run(login, [netfn >> 2, command], data);
        if self.quirks.mute == Some([netfn >> 2, command]) {
            return None;
        }
        let mut reply = vec![console, netfn | 4, sum(&[console, netfn | 4]), bmc, number, command];
        let usual = self.settings.code_of([netfn >> 2, command]);
        reply.extend(outcome.map_or_else(|code| vec![code], |data| [vec![usual], data].concat()));
        reply.push(sum(&reply[3..]) ^ u8::from(self.quirks.bad_checksums && login.is_some()));
        Some(reply)
    }

    fn open_session(&mut self, request: &[u8; 32], peer: SocketAddr) -> Option<Vec<u8>> {
        let console_id = *request[4..].first_chunk()?;
        let head = |status, privilege| [[request[0], status, privilege, 0], console_id].concat();
        let algorithms = [request[12], request[20], request[28]];
        let suite = SUITES.iter().find(|it| it.1 == algorithms).map_or(0xff, |it| it.0);
        self.offers.push(suite);
        if !self.quirks.suites.contains(&suite) {
            return Some(head(self.quirks.suite_refusal?, 0));
        }
        if self.logins.len() >= self.quirks.slots {
            self.refused_logins += 1;
            return Some(head(0x01, 0));
        }
        let id = fastrand::u32(1..);
        let login = Login {
            peer,
            console_id,
            suite,
            opened_as: request[1],
            password: Vec::new(),
            nonces: Default::default(),
            identity: Vec::new(),
            keys: None,
            limit: 0,
            privilege: 2,
            seen: BTreeSet::new(),
            sent: 0,
        };
        self.logins.insert(id, login);
        let granted = if request[1] == 0 { 4 } else { request[1] };
        Some([&head(0, granted)[..], &id.to_le_bytes(), &request[8..]].concat())
    }

    fn rakp_1(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let (id, length) = (word(request.get(4..)?)?, *request.get(27)?);
        let (role, name) = (request[24], request.get(28..28 + usize::from(length))?);
        let login = self.logins.get_mut(&id).filter(|login| login.keys.is_none())?;
        let user = self.users.iter().find(|user| user.enabled && user.name == name);
        let status =
            user.map_or(0x0d, |user| if role & 0x0f > user.access & 0x0f { 0x0a } else { 0 });
        let head = [[request[0], status, 0, 0], login.console_id].concat();
        let Some(user) = user.filter(|_| status == 0) else {
            self.logins.remove(&id);
            return Some(head);
        };
        let hashed = if self.quirks.x8 { role & 0x10 | login.opened_as } else { role };
        (login.limit, login.password) = (role & 0x0f, user.password.clone());
        login.identity = [&[hashed, length], name].concat();
        login.nonces = [*request[8..].first_chunk()?, fastrand::u128(..).to_le_bytes()];
        let parts = [
            &login.console_id,
            &request[4..8],
            login.nonces.as_flattened(),
            &GUID,
            &login.identity,
        ];
        Some([&head[..], &login.nonces[1], &GUID, &login.mac(&login.password, &parts)].concat())
    }

    fn rakp_3(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let id = word(request.get(4..)?)?;
        let login = self.logins.get_mut(&id)?;
        let proof =
            login.mac(&login.password, &[&login.nonces[1], &login.console_id, &login.identity]);
        let mut reply = [[request[0], 0, 0, 0], login.console_id].concat();
        if request[1] != 0 || request[8..] != proof {
            self.logins.remove(&id);
            self.wrong_passwords += 1;
            reply[1] = 0x0f;
            return (request[1] == 0).then_some(reply);
        }
        let key = if self.quirks.kg.is_empty() { &login.password } else { &self.quirks.kg };
        let key = login.mac(key, &[login.nonces.as_flattened(), &login.identity]);
        login.keys = Some([1, 2].map(|constant| login.mac(&key, &[&[constant; 20]])));
        reply.extend(login.short_mac(&key, &[&login.nonces[0], &request[4..8], &GUID]));
        Some(reply)
    }

    fn console_input(&mut self, login: u32, payload: &[u8]) -> Option<Vec<u8>> {
        let console = self.console.as_mut().filter(|console| console.login == login)?;
        let &[number, acknowledged, _, operation, ref text @ ..] = payload else { return None };
        if let Some((length, _)) = console.in_flight.take_if(|_| acknowledged == console.number) {
            self.printed.drain(..length);
        }
        if number == 0 {
            return None;
        }
        if self.quirks.takes_no_keys {
            return Some(vec![0, number, 0, 0x60]);
        }
        if std::mem::replace(&mut console.last_received, number) != number {
            self.typed.extend(text);
            self.breaks += usize::from(operation & 0x10 != 0);
        }
        Some(vec![0, number, text.len() as u8, 0])
    }

    pub(super) fn console_output(&mut self) -> Option<(Vec<u8>, SocketAddr)> {
        let console = self.console.as_mut().filter(|_| !self.printed.is_empty())?;
        let length = match console.in_flight {
            Some((length, sent)) => (sent.elapsed() >= RESEND).then_some(length)?,
            None => {
                console.number = console.number % 15 + 1;
                self.printed.len().min(200)
            }
        };
        console.in_flight = Some((length, Instant::now()));
        let text = self.printed.iter().take(length).copied();
        let payload: Vec<u8> = [console.number, 0, 0, 0].into_iter().chain(text).collect();
        let login = self.logins.get_mut(&console.login)?;
        Some((login.seal(1, &payload)?, login.peer))
    }
}

fn frame(kind: u8, id: [u8; 4], sequence: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u16).to_le_bytes();
    [&[6, 0, 0xff, 7, 6, kind][..], &id, &sequence.to_le_bytes(), &length, payload].concat()
}

fn word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_le_bytes)
}

fn sum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte)).wrapping_neg()
}
