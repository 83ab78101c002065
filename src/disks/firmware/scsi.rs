//! SANITIZE for SAS drives, by SBC-4.

use anyhow::{Context, bail, ensure};

use super::drive::{Drive, POLLS, QUICK, sense_codes};
use crate::model::ramdisk::EraseMethod;

const SANITIZE: u8 = 0x48;
const IMMEDIATE: u8 = 0x80;
const OVERWRITE: u8 = 1;
/// With their service actions, the quickest first.
const METHODS: [(EraseMethod, u8); 3] = [
    (EraseMethod::ScsiSanitizeCrypto, 3),
    (EraseMethod::ScsiSanitizeBlock, 2),
    (EraseMethod::ScsiSanitizeOverwrite, OVERWRITE),
];
const NOT_READY: u8 = 2;
const UNIT_ATTENTION: u8 = 6;

pub fn method(drive: &impl Drive) -> anyhow::Result<EraseMethod> {
    let is_supported = |(_, action): &(EraseMethod, u8)| {
        // REPORT SUPPORTED OPERATION CODES, for one action of one command.
        let (command, mut data) =
            ([0xa3, 0x0c, 2, SANITIZE, 0, *action, 0, 0, 0, 32, 0, 0], [0; 32]);
        let sense = drive.scsi(&command, (&mut data, false), QUICK);
        sense.is_ok_and(|sense| sense.is_empty()) && data[1] & 7 == 3
    };
    let found = METHODS.into_iter().find(is_supported).map(|(method, _)| method);
    found.context("its firmware has no Sanitize, or a RAID controller hides it")
}

pub fn wait(drive: &impl Drive) -> anyhow::Result<()> {
    for _ in 0..POLLS {
        let sense =
            drive.scsi(&[0; 6], (&mut [], false), QUICK).context("cannot read its status")?;
        match sense_codes(&sense) {
            [0, ..] => return Ok(()),
            [NOT_READY, 0x04, 0x1b] | [UNIT_ATTENTION, ..] => drive.pause(),
            codes => bail!("its Sanitize failed ({}); destroy or replace it", hex::encode(codes)),
        }
    }
    bail!("its Sanitize has not ended in four days")
}

pub fn sanitize(drive: &impl Drive, method: EraseMethod) -> anyhow::Result<()> {
    let (_, action) = *METHODS.iter().find(|own| own.0 == method).context("that is no Sanitize")?;
    // One pass, with a pattern of four zeros.
    let mut parameters =
        if action == OVERWRITE { vec![1, 0, 0, 4, 0, 0, 0, 0] } else { Vec::new() };
    let command = [SANITIZE, IMMEDIATE | action, 0, 0, 0, 0, 0, 0, parameters.len() as u8, 0];
    let sense =
        drive.scsi(&command, (&mut parameters, true), QUICK).context("cannot send Sanitize")?;
    ensure!(sense.is_empty(), "it refused Sanitize ({})", hex::encode(sense_codes(&sense)));
    wait(drive)
}
