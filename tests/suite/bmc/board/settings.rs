//! The commands that only store something and give it back: the event log, timers, names and limits.

use std::collections::HashMap;

type Outcome = Result<Vec<u8>, u8>;

pub struct Settings {
    pub board_id: u16,
    pub host_mac: Option<[u8; 6]>,
    fru: Vec<u8>,
    pub events: Vec<[u8; 16]>,
    pub self_test: [u8; 2],
    /// The minutes in one count, and the count.
    pub power_on_time: [u8; 5],
    pub restart_cause: u8,
    pub sol: [Vec<u8>; 9],
    pub records: Vec<Vec<u8>>,
    clock: Vec<u8>,
    enables: u8,
    watchdog: Option<[u8; 6]>,
    system_info: HashMap<[u8; 2], Vec<u8>>,
    payloads: HashMap<u8, u8>,
    mailbox: [[u8; 16]; 3],
    packets: u8,
    power_limit: Vec<u8>,
    limits_power: bool,
    thermal_limit: Vec<u8>,
    /// The asset tag and the controller's name.
    labels: [Vec<u8>; 2],
    dhcp: [Vec<u8>; 6],
}

impl Default for Settings {
    fn default() -> Self {
        let sol: [&[u8]; 9] =
            [&[0], &[1], &[0xc2], &[12, 96], &[7, 50], &[10], &[9], &[1], &[0x6f, 2]];
        let dhcp: [&[u8]; 6] = [&[], &[0], &[1], &[4], &[0x2c, 1], &[64, 0]];
        Self {
            board_id: 0x0937,
            host_mac: None,
            fru: Vec::new(),
            events: Vec::new(),
            self_test: [0x55, 0],
            power_on_time: [60, 0x39, 0x30, 0, 0],
            restart_cause: 1,
            sol: sol.map(Vec::from),
            records: Vec::new(),
            clock: vec![0, 0x5e, 0xd0, 0x65],
            enables: 0x0c,
            watchdog: None,
            system_info: HashMap::new(),
            payloads: HashMap::new(),
            mailbox: [[0; 16]; 3],
            packets: 7,
            power_limit: vec![1, 0xf4, 1, 0xe8, 3, 0, 0, 0, 0, 5, 0],
            limits_power: false,
            thermal_limit: vec![0, 40, 10, 0],
            labels: [b"an asset tag of more than two parts".into(), b"bmc-1".into()],
            dhcp: dhcp.map(Vec::from),
        }
    }
}

impl Settings {
    pub(super) fn run(&mut self, command: [u8; 2], data: &[u8]) -> Outcome {
        match (command, data) {
            ([0, 0x07], []) => return Ok(vec![self.restart_cause, 1]),
            ([0, 0x0f], []) => return Ok(self.power_on_time.into()),
            ([0, 0x08], [7, block, bytes @ ..]) => {
                let block = self.mailbox.get_mut(usize::from(*block)).ok_or(0xc9)?;
                block[..bytes.len()].copy_from_slice(bytes);
            }
            ([0, 0x09], [7, block, _]) => {
                let bytes = self.mailbox.get(usize::from(*block)).ok_or(0xc9)?;
                return Ok([&[1, 7, *block], &bytes[..]].concat());
            }
            ([4, 0x02], [_, _, _, _, _, _, _]) => self.log(&[&[0x81, 0x10], data].concat()),
            ([4, 0x2d], [number]) => return Ok(vec![20 + number, 0xc0, 0xc0]),
            ([6, 0x04], []) => return Ok(self.self_test.into()),
            ([6, 0x22], []) => self.watchdog.as_mut().ok_or(0x80)?[0] |= 0x40,
            ([6, 0x24], _) => self.watchdog = Some(data.try_into().map_err(|_| 0xc7)?),
            ([6, 0x25], []) => {
                return Ok([&self.watchdog.unwrap_or_default()[..], &[0x7b, 0]].concat());
            }
            ([6, 0x2e], [bits]) => self.enables = *bits,
            ([6, 0x2f], []) => return Ok(vec![self.enables]),
            ([6, 0x3d], [0 | 1] | [0xfe, 9] | [0xff, 4, 3, 2, 1]) => {
                return Ok(vec![9, 3, 2, 2, 4, 0x11, 192, 0, 2, 9, 2, 0, 0, 0, 0, 9, 0x39, 0x30]);
            }
            ([6, 0x3d], [2]) => return Ok(vec![10, 3, 2, 3, 2, 0x02]),
            ([6, 0x3d], [3]) => return Ok(vec![0, 3, 2]),
            ([6, 0x3d], _) => return Err(0xcc),
            ([6, 0x4c], [_, user, bits, 0, 0, 0]) => {
                let kept = self.payloads.entry(user & 0x3f).or_default();
                *kept = if user & 0x40 == 0 { *kept | bits } else { *kept & !bits };
            }
            ([6, 0x4d], [_, user]) => {
                return Ok(vec![self.payloads.get(user).copied().unwrap_or(0), 0, 0, 0]);
            }
            ([6, 0x58], &[parameter, block, ref bytes @ ..]) => {
                self.system_info.insert([parameter, block], bytes.into());
            }
            ([6, 0x59], &[0, parameter, block, 0]) => {
                let bytes = self.system_info.get(&[parameter, block]).ok_or(0x80)?;
                return Ok([&[0x11, block], &bytes[..]].concat());
            }
            ([0x0a, 0x10], [0]) if !self.fru.is_empty() => {
                return Ok(vec![self.fru.len() as u8, 0, 0]);
            }
            ([0x0a, 0x11], &[0, at, 0, count]) => {
                return Ok([&[count], &self.fru[at.into()..][..count.into()]].concat());
            }
            ([0x0a, number], _) => return self.event_log(number, data),
            ([0x0c, 0x04], [_, clear]) => {
                let counts = Vec::from_iter((0..18).map(|at| at * self.packets));
                self.packets *= 1 - clear;
                return Ok(counts);
            }
            ([0x0c, 0x21], [_, 0, 1]) if self.sol[0] == [1] => return Err(0x81),
            ([0x0c, 0x21], [_, 0, 2]) => return Err(0xcc),
            ([0x0c, 0x21], [_, number, value @ ..]) => {
                let kept = self.sol.get_mut(usize::from(*number)).ok_or(0x80)?;
                (kept.len() == value.len()).then(|| kept.copy_from_slice(value)).ok_or(0xc7)?;
            }
            ([0x0c, 0x22], [_, number, ..]) => {
                return Ok([&[0x11], &self.sol.get(usize::from(*number)).ok_or(0x80)?[..]].concat());
            }
            ([0x30, 0x21], []) => {
                let card = self.host_mac.iter().flat_map(|mac| [0, 0].iter().chain(mac)).copied();
                return Ok(self.board_id.to_le_bytes().into_iter().chain(card).collect());
            }
            ([0x2c, number], [0xdc, data @ ..]) => {
                return self.dcmi(number, data).map(|reply| [vec![0xdc], reply].concat());
            }
            _ => return Err(0xc1),
        }
        Ok(vec![])
    }

    /// Gives it FRU data, with these fields in the product's area.
    pub fn describe(&mut self, fields: &[&str]) {
        self.fru = vec![1, 0, 0, 0, 1, 0, 0, 0xfe, 1, 8, 0];
        for field in fields {
            self.fru.extend([0xc0 | field.len() as u8].iter().chain(field.as_bytes()));
        }
        self.fru.push(0xc1);
        self.fru.resize(72, 0);
    }

    /// The code beside a reply that has data all the same.
    pub(super) fn code_of(&self, command: [u8; 2]) -> u8 {
        if command == [0x2c, 0x03] && !self.limits_power { 0x80 } else { 0 }
    }

    /// `event` is who raised it, and its seven bytes.
    pub fn log(&mut self, event: &[u8]) {
        let id = self.events.last().map_or(1, |last| last[0] + 1);
        self.events.push([&[id, 0, 2], &self.clock[..], event].concat().try_into().unwrap());
    }

    fn event_log(&mut self, command: u8, data: &[u8]) -> Outcome {
        let find = |id| self.events.iter().position(|event| id == 0 || event[0] == id).ok_or(0xcb);
        Ok(match (command, data) {
            (0x20, []) => [&[0x51, self.records.len() as u8, 0, 0, 1][..], &[0; 8], &[2]].concat(),
            (0x22, []) => vec![1, 0],
            (0x23, &[_, _, id, 0, at, count]) => {
                let place = usize::from(id.max(1));
                let record = self.records.get(place - 1).ok_or(0xcb)?;
                let next =
                    if place < self.records.len() { [place as u8 + 1, 0] } else { [0xff; 2] };
                next.into_iter()
                    .chain(record.iter().copied().skip(at.into()).take(count.into()))
                    .collect()
            }
            (0x40, []) => {
                [&[0x51, self.events.len() as u8, 0, 0, 1][..], &[0; 8], &[0x0a]].concat()
            }
            (0x42, []) => vec![1, 0],
            (0x43, &[_, _, 0xff, 0xff, 0, 0xff]) => {
                [&[0xff; 2], &self.events.last().ok_or(0xcb)?[..]].concat()
            }
            (0x43, &[_, _, id, 0, 0, 0xff]) => {
                let at = find(id)?;
                let next = self.events.get(at + 1).map_or([0xff; 2], |next| [next[0], 0]);
                [&next[..], &self.events[at]].concat()
            }
            (0x44, _) => {
                self.log(&data[7..]);
                vec![0, 0]
            }
            (0x46, &[1, 0, id, 0]) => {
                let at = find(id)?;
                self.events.remove(at);
                vec![id, 0]
            }
            (0x46, _) => return Err(0xc5),
            (0x48, []) => self.clock.clone(),
            (0x49, [_, _, _, _]) => {
                self.clock = data.into();
                vec![]
            }
            _ => return Err(0xc1),
        })
    }

    fn dcmi(&mut self, command: u8, data: &[u8]) -> Outcome {
        let label = &mut self.labels[usize::from(command >= 0x09)];
        match (command, data) {
            (0x01, [parameter @ 1..=4]) => {
                let values =
                    [[0x0f, 1, 0x39, 0], [0, 0x82, 5, 7], [0x2c, 0x61, 0, 0], [1, 0xff, 0xff, 0]];
                return Ok([&[1, 5, 2], &values[usize::from(parameter - 1)][..]].concat());
            }
            (0x03, [0, 0]) => return Ok([&[0, 0], &self.power_limit[..]].concat()),
            (0x04, [0, 0, 0, _, 0, 0, ..]) => return Err(0x84),
            (0x04, [0, 0, 0, limit @ ..]) if limit.len() == 11 => self.power_limit = limit.into(),
            (0x05, [on, 0, 0]) => self.limits_power = *on == 1,
            (0x06 | 0x09, &[at, count @ 0..=16]) => {
                let text = label.split(|byte| *byte == 0).next().unwrap();
                let part = text.iter().copied().skip(at.into()).take(count.into());
                return Ok([text.len() as u8].into_iter().chain(part).collect());
            }
            (0x08 | 0x0a, &[at, count @ 0..=16, ref part @ ..])
                if part.len() == usize::from(count) =>
            {
                label.truncate(at.into());
                label.extend(part);
                return Ok(vec![label.len() as u8]);
            }
            (0x07, [1, 0x40, 0, 0]) => return Ok(vec![1, 1, 3, 0]),
            (0x07, [1, 0x41, 0, 0]) => return Ok(vec![2, 2, 1, 0, 2, 0]),
            (0x07, [1, 0x42, 0, 0]) => return Ok(vec![0, 0]),
            (0x0b, [0x40, 1, limit @ ..]) => self.thermal_limit = limit.into(),
            (0x0c, [0x40, 1]) => return Ok(self.thermal_limit.clone()),
            (0x10, [1, 0x40, _, _]) => return Ok(vec![1, 1, 0x85, 1]),
            (0x10, [1, 0x41, _, _]) => return Ok(vec![2, 2, 45, 1, 97, 2]),
            (0x12, [parameter @ 1..=5, 0, value @ ..]) => {
                self.dhcp[usize::from(*parameter)] = value.into()
            }
            (0x13, [parameter @ 1..=5, 0]) => {
                return Ok([&[1, 5, 1], &self.dhcp[usize::from(*parameter)][..]].concat());
            }
            _ => return Err(0xcc),
        }
        Ok(vec![])
    }
}
