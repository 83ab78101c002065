//! Drives that answer as their specifications say. QEMU has none with Sanitize or Secure Erase.

use std::{cell::RefCell, io, time::Duration};

use super::*;

#[derive(Default)]
struct State {
    /// NVMe's SANICAP, OACS and FNA.
    nvme: [u8; 3],
    /// Words 59 and 128, if it is an ATA drive.
    ata: Option<[u16; 2]>,
    password: Option<Vec<u8>>,
    scsi_actions: Vec<u8>,
    /// How many more polls its Sanitize takes.
    busy: u8,
    fails: bool,
    log: Vec<String>,
}

#[derive(Default)]
struct Fake(RefCell<State>);

impl Fake {
    fn new(state: State) -> Self {
        Self(state.into())
    }

    /// Its method, and the commands that changed it.
    fn erase(&self, bus: Bus, spares_sibling: bool) -> Result<String, String> {
        let run = || {
            let method = method(self, bus, spares_sibling)?;
            assert_eq!(self.0.borrow().log, [""; 0], "a plan changes nothing");
            recover(self, method)?;
            erase(self, method).map(|()| method)
        };
        let method = run().map_err(|error| format!("{error:#}"))?;
        assert_eq!(self.0.borrow().busy, 0);
        Ok(format!("{}: {}", method.name(), self.0.borrow().log.join(" ")))
    }
}

fn registers(count: u8, refused: bool) -> Vec<u8> {
    let mut sense = vec![0; 22];
    (sense[0], sense[1], sense[8]) = (0x72, if refused { 11 } else { 1 }, 9);
    (sense[12], sense[21]) = (count, 0x50 | u8::from(refused));
    sense
}

impl State {
    fn ata(&mut self, block: &[u8], data: &mut [u8]) -> Vec<u8> {
        let Some([sanitize, security]) = &mut self.ata else { return vec![0x72, 5, 0x20, 0] };
        let is_right = data.get(2..34) == self.password.as_deref();
        let key = String::from_utf8_lossy(&[block[7], block[12], block[10], block[8]]).into_owned();
        let entry = match (block[14], block[4]) {
            (0xec, _) => {
                data[0] = 0x40;
                data[118..120].copy_from_slice(&sanitize.to_le_bytes());
                data[256..258].copy_from_slice(&security.to_le_bytes());
                return Vec::new();
            }
            (0xb4, 0) if self.busy > 0 => return registers(0x40, false),
            (0xb4, 0) => return registers(if self.fails { 0 } else { 0x80 }, false),
            (0xb4, feature) => {
                self.busy = 3;
                format!("{feature:x}:{key}")
            }
            (0xf1, _) => {
                (*security, self.password) = (*security | 2, Some(data[2..34].into()));
                "set".into()
            }
            (0xf3, _) => "prepare".into(),
            (0xf2, _) if is_right => {
                *security &= !4;
                "unlock".into()
            }
            (0xf4, _) if is_right && !self.fails => {
                *security &= !2;
                format!("erase:{}", data[0])
            }
            (0xf6, _) if is_right => {
                *security &= !2;
                "disable".into()
            }
            _ => return registers(0, true),
        };
        self.log.push(entry);
        if data.is_empty() { registers(0, false) } else { Vec::new() }
    }
}

impl Drive for Fake {
    fn namespace(&self) -> io::Result<u32> {
        Ok(2)
    }

    fn nvme(&self, command: [u32; 3], data: &mut [u8], _: Duration) -> io::Result<u32> {
        let mut state = self.0.borrow_mut();
        match command {
            [6, 0, 1] => [data[328], data[256], data[524]] = state.nvme,
            // Sector format 19, and protection of type 1 at the start of the metadata.
            [6, 2, 0] => (data[26], data[29]) = (0x23, 0x09),
            [2, u32::MAX, 0x7f_0081] if state.busy > 0 => data[2] = 2,
            [2, u32::MAX, 0x7f_0081] => data[2] = if state.fails { 3 } else { 1 },
            [0x80, ..] if state.fails => return Ok(0x410a),
            [opcode, namespace, dword] => {
                state.busy = if opcode == 0x84 { 3 } else { 0 };
                state.log.push(format!("{opcode:x}/{namespace}/{dword:x}"));
            }
        }
        Ok(0)
    }

    fn scsi(&self, block: &[u8], (data, _): (&mut [u8], bool), _: Duration) -> io::Result<Vec<u8>> {
        let mut state = self.0.borrow_mut();
        match block[0] {
            0x85 => return Ok(state.ata(block, data)),
            0xa3 => data[1] = if state.scsi_actions.contains(&block[5]) { 3 } else { 1 },
            0x48 => {
                state.busy = 3;
                state.log.push(format!("{:x}:{}", block[1], hex::encode(data)));
            }
            _ if state.busy > 0 => return Ok(vec![0x72, 2, 4, 0x1b]),
            _ if state.fails && !state.log.is_empty() => return Ok(vec![0x72, 3, 0x31, 3]),
            _ => {}
        }
        Ok(Vec::new())
    }

    fn pause(&self) {
        self.0.borrow_mut().busy -= 1;
    }
}

#[track_caller]
fn assert_outcome(outcome: Result<String, String>, wanted: Result<&str, &str>) {
    match (&outcome, wanted) {
        (Err(fault), Err(words)) if fault.contains(words) => {}
        _ => assert_eq!(outcome.as_deref().map_err(String::as_str), wanted),
    }
}

#[test]
fn nvme_takes_the_strongest_method_that_spares_the_other_namespaces() {
    for (nvme, spares_sibling, fails, wanted) in [
        ([3, 2, 4], false, false, Ok("nvme_sanitize_crypto: 84/0/4")),
        ([2, 2, 4], false, false, Ok("nvme_sanitize_block: 84/0/2")),
        ([0, 2, 4], false, false, Ok("nvme_format_crypto: 80/2/1523")),
        ([0, 2, 3], false, false, Ok("nvme_format_user_data: 80/2/1323")),
        ([3, 2, 0], true, false, Ok("nvme_format_user_data: 80/2/1323")),
        ([3, 2, 1], true, false, Err("other namespaces")),
        ([0, 2, 6], true, false, Err("other namespaces")),
        ([0, 0, 0], false, false, Err("neither Sanitize nor Format")),
        ([1, 2, 0], false, true, Err("Sanitize failed")),
        ([0, 2, 4], false, true, Err("refused Format, with the status 0x410a")),
    ] {
        let drive = Fake::new(State { nvme, fails, ..State::default() });
        assert_outcome(drive.erase(Bus::Nvme, spares_sibling), wanted);
        assert!(drive.0.borrow().log.len() <= 1, "no second method is tried");
    }
}

#[test]
fn a_sanitize_that_went_on_after_a_power_cut_is_waited_for() {
    let drive = Fake::new(State { nvme: [1, 0, 0], busy: 5, ..State::default() });
    assert_outcome(drive.erase(Bus::Nvme, false), Ok("nvme_sanitize_crypto: 84/0/4"));
}

#[test]
fn ata_is_erased_unless_it_is_frozen_and_is_never_left_locked() {
    let padded = |text: &[u8]| Some([text, &[0; 32][text.len()..]].concat());
    for (ata, password, fails, wanted) in [
        ([0xb000, 0x29], None, false, Ok("ata_sanitize_crypto: 11:Cryp")),
        ([0x9000, 0x29], None, false, Ok("ata_sanitize_block: 12:BkEr")),
        ([0xffff, 0x21], None, false, Ok("ata_enhanced_secure_erase: set prepare erase:2")),
        ([0, 0x01], None, false, Ok("ata_secure_erase: set prepare erase:0")),
        (
            [0xb000, 0x07],
            padded(ata::PASSWORD),
            false,
            Ok("ata_secure_erase: unlock disable set prepare erase:0"),
        ),
        ([0, 0x07], padded(b"theirs"), false, Err("a password that rackboot did not set")),
        ([0, 0x29], None, false, Err("frozen")),
        ([0, 0], None, false, Err("neither Sanitize nor Secure Erase")),
        ([0x3000, 0x21], None, true, Err("Sanitize failed")),
        ([0, 0x21], None, true, Err("refused SECURITY ERASE UNIT")),
    ] {
        for bus in [Bus::Sata, Bus::Scsi] {
            let state =
                State { ata: Some(ata), password: password.clone(), fails, ..State::default() };
            let drive = Fake::new(state);
            assert_outcome(drive.erase(bus, false), wanted);
            let has_password = drive.0.borrow().ata.unwrap()[1] & 2 != 0;
            assert_eq!(has_password, password == padded(b"theirs"), "{wanted:?}");
        }
    }
}

#[test]
fn a_sas_drive_is_sanitized_and_other_buses_are_refused() {
    for (scsi_actions, bus, fails, wanted) in [
        (vec![1, 2, 3], Bus::Scsi, false, Ok("scsi_sanitize_crypto: 83:")),
        (vec![1], Bus::Scsi, false, Ok("scsi_sanitize_overwrite: 81:0100000400000000")),
        (vec![2], Bus::Scsi, true, Err("Sanitize failed (033103)")),
        (vec![], Bus::Scsi, false, Err("has no Sanitize")),
        (vec![1], Bus::Virtio, false, Err("a virtio disk has no erase")),
    ] {
        let drive = Fake::new(State { scsi_actions, fails, ..State::default() });
        assert_outcome(drive.erase(bus, false), wanted);
    }
}
