//! The Sanitize and Security feature sets of ACS, through SCSI's ATA PASS-THROUGH (16).

use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::drive::{Drive, POLLS, QUICK, SLOW, sense_codes};
use crate::model::ramdisk::EraseMethod;

/// An erase that is interrupted leaves the drive locked with this, so it is no secret.
pub const PASSWORD: &[u8] = b"rackboot";
const IDENTIFY: u8 = 0xec;
const SANITIZE: u8 = 0xb4;
const SET_PASSWORD: u8 = 0xf1;
const UNLOCK: u8 = 0xf2;
const ERASE_PREPARE: u8 = 0xf3;
const ERASE_UNIT: u8 = 0xf4;
const DISABLE_PASSWORD: u8 = 0xf6;
/// Bits of word 128.
const SUPPORTED: u16 = 1;
const ENABLED: u16 = 2;
const LOCKED: u16 = 4;
const FROZEN: u16 = 8;
const ENHANCED: u16 = 32;

pub struct Identity {
    sanitize: u16,
    security: u16,
}

/// Returns the high byte of the count that the drive answered with.
fn send(
    drive: &impl Drive,
    what: &str,
    (command, feature, address): (u8, u8, u32),
    (data, timeout): (&mut [u8], Duration),
) -> anyhow::Result<u8> {
    let sends = command != IDENTIFY;
    // With no data it asks for the drive's registers, which come as sense data.
    let (protocol, transfer) = match (data.is_empty(), sends) {
        (true, _) => (3, 0x20),
        (false, true) => (5, 0x06),
        (false, false) => (4, 0x0e),
    };
    let ([low, middle, high, top], count) = (address.to_le_bytes(), u8::from(!data.is_empty()));
    let protocol = protocol << 1 | u8::from(command == SANITIZE);
    let block = [
        0x85, protocol, transfer, 0, feature, 0, count, top, low, 0, middle, 0, high, 0x40,
        command, 0,
    ];
    let sense =
        drive.scsi(&block, (data, sends), timeout).context(format!("cannot send {what}"))?;
    // A descriptor of type 9 holds the registers. The fixed format says only that some bit is set.
    let (status, count) = match sense.get(8..22) {
        Some(registers @ [9, ..]) if sense[0] == 0x72 => (registers[13], Some(registers[4])),
        _ => (sense.get(4).copied().filter(|_| sense[0] != 0x72).unwrap_or_default(), None),
    };
    ensure!(sense_codes(&sense)[0] <= 1 && status & 1 == 0, "it refused {what}");
    let needs_count = (command, feature) == (SANITIZE, 0);
    count.or((!needs_count).then_some(0)).context("its controller hides the status of a Sanitize")
}

pub fn identify(drive: &impl Drive) -> anyhow::Result<Identity> {
    let mut data = [0; 512];
    send(drive, "IDENTIFY DEVICE", (IDENTIFY, 0, 0), (&mut data, QUICK))?;
    ensure!(data != [0; 512], "it did not answer IDENTIFY DEVICE");
    let word = |at: usize| u16::from_le_bytes([data[2 * at], data[2 * at + 1]]);
    // Some drives leave a word that they do not use with every bit set.
    let [sanitize, security] =
        [59, 128].map(word).map(|bits| if bits == u16::MAX { 0 } else { bits });
    // Only a drive whose status can be read back may be told to sanitize.
    let has_status = || send(drive, "", (SANITIZE, 0, 0), (&mut [], QUICK)).is_ok();
    let sanitize = if sanitize & 1 << 12 != 0 && has_status() { sanitize } else { 0 };
    Ok(Identity { sanitize, security })
}

pub fn method(&Identity { sanitize, security }: &Identity) -> anyhow::Result<EraseMethod> {
    let is_open = security & LOCKED == 0;
    Ok(match () {
        () if is_open && sanitize & 1 << 13 != 0 => EraseMethod::AtaSanitizeCrypto,
        () if is_open && sanitize & 1 << 15 != 0 => EraseMethod::AtaSanitizeBlock,
        () if security & SUPPORTED == 0 => {
            bail!("its firmware has neither Sanitize nor Secure Erase")
        }
        () if security & FROZEN != 0 => bail!(
            "the machine's firmware has frozen its Secure Erase; turn off the security freeze lock there, or pull the drive and put it back"
        ),
        () if security & ENHANCED != 0 => EraseMethod::AtaEnhancedSecureErase,
        () => EraseMethod::AtaSecureErase,
    })
}

fn with_password(drive: &impl Drive, what: &str, command: u8, control: u8) -> anyhow::Result<()> {
    let mut data = [0; 512];
    data[0] = control;
    data[2..2 + PASSWORD.len()].copy_from_slice(PASSWORD);
    let timeout = if command == ERASE_UNIT { SLOW } else { QUICK };
    send(drive, what, (command, 0, 0), (&mut data, timeout)).map(drop)
}

pub fn remove_password(drive: &impl Drive) -> anyhow::Result<()> {
    let security = identify(drive)?.security;
    let remove = || {
        if security & LOCKED != 0 {
            with_password(drive, "SECURITY UNLOCK", UNLOCK, 0)?;
        }
        if security & ENABLED != 0 {
            with_password(drive, "SECURITY DISABLE PASSWORD", DISABLE_PASSWORD, 0)?;
        }
        anyhow::Ok(())
    };
    remove().context("it has a password that rackboot did not set; remove that first")
}

pub fn erase(drive: &impl Drive, enhanced: bool) -> anyhow::Result<()> {
    with_password(drive, "SECURITY SET PASSWORD", SET_PASSWORD, 0)?;
    let erased = send(drive, "SECURITY ERASE PREPARE", (ERASE_PREPARE, 0, 0), (&mut [], QUICK))
        .and_then(|_| {
            with_password(drive, "SECURITY ERASE UNIT", ERASE_UNIT, 2 * u8::from(enhanced))
        });
    // An erase that succeeds removes the password itself.
    let removed = remove_password(drive);
    erased.and(removed)
}

/// Returns whether the latest one succeeded.
pub fn wait_for_sanitize(drive: &impl Drive) -> anyhow::Result<bool> {
    for _ in 0..POLLS {
        match send(drive, "the request for its status", (SANITIZE, 0, 0), (&mut [], QUICK))? {
            status if status & 0x40 != 0 => drive.pause(),
            status => return Ok(status & 0x80 != 0),
        }
    }
    bail!("its Sanitize has not ended in four days")
}

pub fn sanitize(drive: &impl Drive, by_key: bool) -> anyhow::Result<()> {
    let (feature, key) = if by_key { (0x11, *b"Cryp") } else { (0x12, *b"BkEr") };
    send(drive, "SANITIZE DEVICE", (SANITIZE, feature, u32::from_be_bytes(key)), (&mut [], QUICK))?;
    ensure!(wait_for_sanitize(drive)?, "its Sanitize failed; destroy or replace it");
    Ok(())
}
