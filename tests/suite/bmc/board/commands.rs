//! What the board answers to each command.

use std::time::Instant;

use super::{Peer, Quirks, State, User, lan::Console};

pub const GUID: [u8; 16] = *b"\x01\x00\x00\x7a\xc4\x0c\x34\x92\xea\x11\x10\x6e\x00\x3c\x5a\x7b";
const INVALID_COMMAND: u8 = 0xc1;
const INVALID_DATA: u8 = 0xcc;
const WRONG_STATE: u8 = 0xd5;
const NO_SUCH_PARAMETER: u8 = 0x80;

type Outcome = Result<Vec<u8>, u8>;

impl State {
    pub(super) fn new(quirks: Quirks, peer: Peer) -> Self {
        let boot_options = [(0, 1), (1, 1), (2, 1), (3, 1), (4, 2), (5, 5), (6, 9)];
        let lan_options: [(u8, &[u8]); 21] = [
            (0, &[0]),
            (1, &[0x17]),
            (2, &[0x16, 0x16, 0x16, 0x14, 0]),
            (3, &[192, 0, 2, 111]),
            (4, &[2]),
            (5, &[0x0c, 0xc4, 0x7a, 0, 0, 0xb1]),
            (6, &[255, 255, 255, 0]),
            (7, &[0x40, 0x40, 0x10]),
            (10, &[2]),
            (11, &[3]),
            (12, &[192, 0, 2, 1]),
            (13, &[0; 6]),
            (14, &[0; 4]),
            (15, &[0; 6]),
            (16, b"public\0\0\0\0\0\0\0\0\0\0\0\0"),
            (20, &[0, 0]),
            (21, &[0]),
            (22, &[2]),
            (23, &[0, 3, 17]),
            (24, &[0, 0x44, 0, 0, 0, 0, 0, 0, 0]),
            (26, &[0, 3, 30, 0, 30, 0]),
        ];
        let mut state = Self {
            quirks,
            port: peer.port,
            boot_options: boot_options.map(|(number, size)| (number, vec![0; size])).into(),
            lan_options: lan_options.map(|(number, data)| (number, data.into())).into(),
            ..Self::default()
        };
        state.users[1] = User {
            name: peer.user.into(),
            password: peer.password.into(),
            enabled: true,
            access: 0x14,
        };
        state
    }

    pub(super) fn run(&mut self, login: Option<u32>, command: [u8; 2], data: &[u8]) -> Outcome {
        let step = [[6, 0x38], [6, 0x3b]].iter().position(|it| *it == command);
        if let Some(code) = step.and_then(|step| self.quirks.busy_at_login[step].pop_front()) {
            return Err(code);
        }
        match (command, data) {
            // IPMI 2.0 alone, as on Supermicro's X11 and H12.
            ([6, 0x38], [channel, _]) if channel & 0x80 == 0 => {
                return Ok(vec![1, 0, 4, 0, 0, 0, 0, 0]);
            }
            ([6, 0x38], _) => {
                return Ok(vec![
                    1,
                    0x80,
                    4 | u8::from(!self.quirks.kg.is_empty()) << 5,
                    2,
                    0,
                    0,
                    0,
                    0,
                ]);
            }
            // Both suites are advertised, whichever are accepted.
            ([6, 0x54], _) => return Ok(vec![1, 0xc0, 3, 1, 0x41, 0x81, 0xc0, 17, 3, 0x44, 0x81]),
            _ => {}
        }
        let id = login.ok_or(0xd4)?;
        let whole = [&command, data].concat();
        let refusal = self.quirks.refusals.iter().position(|it| whole.starts_with(it.0));
        self.commands.push((Instant::now(), whole));
        if let Some(at) = refusal {
            return Err(self.quirks.refusals.remove(at).1);
        }
        if let Some(random) =
            self.quirks.babble.as_mut().filter(|_| !matches!(command, [6, 0x3b | 0x3c]))
        {
            return babble(random);
        }
        let login = self.logins.get_mut(&id).unwrap();
        match (command, data) {
            ([6, 0x3b], [level]) if *level > login.limit => Err(0x81),
            ([6, 0x3b], [level]) => {
                login.privilege = *level;
                Ok(vec![*level])
            }
            ([0, 0x02 | 0x08], _) if login.privilege < 3 => Err(0xd4),
            ([0, 0x07 | 0x0f], _) | ([0, 0x08 | 0x09], [7, ..]) => self.settings.run(command, data),
            ([0, number], _) => {
                self.quirks.busy.pop_front().map_or_else(|| self.chassis(number, data), Err)
            }
            ([6, 0x01], []) => {
                let vendor = &self.quirks.vendor.to_le_bytes()[..3];
                Ok([&[0x20, 1, 1, 0x73, 2, 0xbf], vendor, &[0x37, 0x19, 6, 0, 0, 0]].concat())
            }
            ([6, 0x02 | 0x03 | 0x3c | 0x40], _) => Ok(vec![]),
            ([6, 0x37], []) => Ok(GUID.into()),
            ([6, 0x41], [_, 0x40]) => Ok(vec![0x1a, 4]),
            ([6, 0x41], _) => Ok(vec![0x22, 4]),
            ([6, 0x42], [1 | 0x0e]) => Ok(vec![1, 4, 1, 0x81, 0xf2, 0x1b, 0, 0, 0]),
            ([6, 0x42], _) => Err(INVALID_DATA),
            ([6, number @ 0x43..=0x47], _) => self.user(number, data),
            ([6, number @ 0x48..=0x4a], _) => self.payload(id, number),
            ([0x0c, 0x01], [_, number, value @ ..]) => {
                *self.lan_options.get_mut(number).ok_or(NO_SUCH_PARAMETER)? = value.into();
                Ok(vec![])
            }
            ([0x0c, 0x02], [_, number, ..]) => {
                Ok([&[0x11], &self.lan_options.get(number).ok_or(NO_SUCH_PARAMETER)?[..]].concat())
            }
            // ipmitool expects a rolling period's code back. The average shows which was asked for.
            ([0x2c, 0x02], &[0xdc, 2, period, _]) => Ok(vec![
                0xdc, 0xb4, 0, 0x60, 0, 0x9a, 1, period, 1, 0, 0x5e, 0xd0, 0x65, period, 0, 0, 0,
                0x40,
            ]),
            ([0x2c, 0x02], [0xdc, ..]) => Ok(vec![
                0xdc, 0xb4, 0, 0x60, 0, 0x9a, 1, 0xc8, 0, 0, 0x5e, 0xd0, 0x65, 0xe0, 0x93, 4, 0,
                0x40,
            ]),
            _ => self.settings.run(command, data),
        }
    }

    fn chassis(&mut self, command: u8, data: &[u8]) -> Outcome {
        match (command, data) {
            (0x01, []) => {
                self.settle();
                return Ok(vec![self.policy << 5 | u8::from(self.on), 0x11, 0x41, 0x31]);
            }
            (0x02, [0]) if !self.on && self.quirks.refuses_off_when_off => return Err(WRONG_STATE),
            (0x02, [2]) if !self.on => return Err(WRONG_STATE),
            (0x02, [0]) => self.switch(false, "off"),
            (0x02, [1]) => self.switch(true, "on"),
            (0x02, [2]) => self.power_log.push("cycle"),
            (0x02, [3]) if self.on => self.power_log.push("reset"),
            (0x02, [5]) if !self.quirks.ignores_soft_off => self.switch(false, "soft"),
            (0x02, [3..=5]) | (0x04, _) => {}
            (0x06, [policy]) => {
                self.policy = if *policy == 3 { self.policy } else { *policy };
                return Ok(vec![7]);
            }
            (0x08, [3, ..]) if self.quirks.lacks_boot_timer => return Err(NO_SUCH_PARAMETER),
            (0x08, [5, ..]) if self.quirks.forgets_boot_device => {}
            (0x08, [number, value @ ..]) => {
                let kept = self.boot_options.get_mut(number).ok_or(NO_SUCH_PARAMETER)?;
                (kept.len() == value.len()).then(|| kept.copy_from_slice(value)).ok_or(0xc7)?;
            }
            (0x09, [number, _, _]) => {
                return Ok([
                    &[1, *number],
                    &self.boot_options.get(number).ok_or(NO_SUCH_PARAMETER)?[..],
                ]
                .concat());
            }
            _ => return Err(INVALID_COMMAND),
        }
        Ok(vec![])
    }

    fn switch(&mut self, on: bool, name: &'static str) {
        if self.coming.map_or(self.on, |coming| coming.0) != on {
            self.power_log.push(name);
            self.coming = Some((on, self.quirks.power_lag.saturating_add(1)));
            self.settle();
        }
    }

    fn settle(&mut self) {
        let Some((on, lag)) = self.coming.take() else { return };
        if lag > 1 {
            self.coming = Some((on, lag - 1));
            return;
        }
        self.on = on;
        if on {
            let flags = self.boot_options.get_mut(&5).unwrap();
            self.boots.push(flags[..].try_into().unwrap());
            if flags[0] & 0x40 == 0 {
                flags.fill(0);
            }
        }
    }

    fn user(&mut self, command: u8, data: &[u8]) -> Outcome {
        let enabled = self.users.iter().filter(|user| user.enabled).count() as u8;
        let id = data.get(usize::from(command <= 0x44)).ok_or(INVALID_DATA)? & 0x3f;
        let user = self.users.get_mut(usize::from(id).wrapping_sub(1)).ok_or(INVALID_DATA)?;
        let text = |bytes: &[u8]| bytes.split(|byte| *byte == 0).next().unwrap().to_vec();
        match (command, data) {
            // Messaging cannot be changed while the limit has its reserved default.
            (0x43, [0x80..=0xff, ..]) if user.access & 0x0f == 0 => return Err(INVALID_DATA),
            (0x43, [flags, _, limit, ..]) => {
                user.access = (if flags & 0x80 != 0 { *flags } else { user.access }) & 0x70 | limit;
            }
            (0x44, _) => {
                return Ok(vec![
                    5,
                    enabled | if user.enabled { 0x40 } else { 0x80 },
                    1,
                    user.access,
                ]);
            }
            (0x45, [_, name @ ..]) => user.name = text(name),
            (0x46, _) => return Ok([&user.name[..], &[0; 16]].concat()[..16].into()),
            (0x47, [_, operation @ (0 | 1), ..]) => user.enabled = *operation == 1,
            (0x47, [id, _, password @ ..])
                if password.len() != if *id >= 0x80 { 20 } else { 16 } =>
            {
                return Err(0xc7);
            }
            (0x47, [_, 2, password @ ..]) => {
                user.password = text(password);
                user.password.truncate(if self.quirks.cuts_passwords { 19 } else { 20 });
            }
            (0x47, [_, 3, password @ ..]) if text(password) == user.password => {}
            (0x47, _) => return Err(0x80),
            _ => return Err(INVALID_DATA),
        }
        Ok(vec![])
    }

    fn payload(&mut self, login: u32, command: u8) -> Outcome {
        match (command, self.quirks.console_refusal) {
            (0x48, Some(code)) => Err(code),
            (0x48, _) if self.console.is_some() => Err(0x80),
            (0x48, _) => {
                self.console = Some(Console::new(login));
                let [size, port] = if self.quirks.x8 { [0xffff, 1] } else { [204, self.port] }
                    .map(u16::to_le_bytes);
                Ok([[0, 0], [0, 0], size, size, port, [0xff, 0xff]].concat())
            }
            (0x49, _) => self.console.take().map(|_| vec![]).ok_or(0x80),
            _ => Ok(vec![1, self.console.is_some().into(), 0]),
        }
    }
}

/// Small numbers are favoured, since they are the types and lengths that get furthest.
fn babble(random: &mut fastrand::Rng) -> Outcome {
    let length = if random.u8(..4) == 0 { random.usize(..12) } else { random.usize(12..70) };
    let data =
        (0..length).map(|_| if random.bool() { random.u8(..5) } else { random.u8(..) }).collect();
    if random.u8(..40) == 0 { Err(random.u8(1..)) } else { Ok(data) }
}
