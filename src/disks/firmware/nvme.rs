//! Sanitize and Format NVM, by the NVM Express Base Specification.

use anyhow::{Context, bail, ensure};

use super::drive::{Drive, POLLS, QUICK, SLOW};
use crate::model::ramdisk::EraseMethod;

const GET_LOG_PAGE: u32 = 0x02;
const IDENTIFY: u32 = 0x06;
const FORMAT: u32 = 0x80;
const SANITIZE: u32 = 0x84;
const SANITIZE_STATUS: u32 = 0x81;
const EVERY_NAMESPACE: u32 = u32::MAX;
/// Bytes of the controller's identity.
const ADMIN_COMMANDS: usize = 256;
const SANITIZE_CAPABILITIES: usize = 328;
const FORMAT_ATTRIBUTES: usize = 524;
/// Bytes of a namespace's.
const SECTOR_FORMAT: usize = 26;
const PROTECTION: usize = 29;

fn send(
    drive: &impl Drive,
    what: &str,
    command: [u32; 3],
    length: usize,
) -> anyhow::Result<Vec<u8>> {
    let (mut data, timeout) = (vec![0; length], if length == 0 { SLOW } else { QUICK });
    let status = drive.nvme(command, &mut data, timeout).context(format!("cannot send {what}"))?;
    ensure!(status == 0, "it refused {what}, with the status {status:#x}");
    Ok(data)
}

pub fn method(drive: &impl Drive, spares_sibling: bool) -> anyhow::Result<EraseMethod> {
    let controller = send(drive, "Identify", [IDENTIFY, 0, 1], 4096)?;
    let (sanitize, format) = (controller[SANITIZE_CAPABILITIES], controller[FORMAT_ATTRIBUTES]);
    let has_format = controller[ADMIN_COMMANDS] & 2 != 0;
    // Sanitize always covers every namespace, and Format does where either of two bits says so.
    let may_format = has_format && !(spares_sibling && format & 3 != 0);
    Ok(match (!spares_sibling, sanitize & 1 != 0, sanitize & 2 != 0, may_format) {
        (true, true, ..) => EraseMethod::NvmeSanitizeCrypto,
        (true, _, true, _) => EraseMethod::NvmeSanitizeBlock,
        (.., true) if format & 4 != 0 => EraseMethod::NvmeFormatCrypto,
        (.., true) => EraseMethod::NvmeFormatUserData,
        _ if has_format || sanitize & 3 != 0 => {
            bail!("its firmware would erase the drive's other namespaces too; name them all")
        }
        _ => bail!("its firmware has neither Sanitize nor Format"),
    })
}

/// Keeps the sector size and the protection that it has.
pub fn format(drive: &impl Drive, by_key: bool) -> anyhow::Result<()> {
    let namespace = drive.namespace().context("cannot read its namespace")?;
    let identity = send(drive, "Identify", [IDENTIFY, namespace, 0], 4096)?;
    let [sector, protection] = [SECTOR_FORMAT, PROTECTION].map(|at| u32::from(identity[at]));
    // With the setting 0, a drive need erase nothing.
    let erase = if by_key { 2 } else { 1 };
    let dword = sector & 0x1f | (protection & 0x0f) << 5 | erase << 9 | (sector >> 5 & 3) << 12;
    send(drive, "Format", [FORMAT, namespace, dword], 0).map(drop)
}

/// Returns whether the latest one succeeded. One goes on by itself after a power cut.
pub fn wait_for_sanitize(drive: &impl Drive) -> anyhow::Result<bool> {
    let command = [GET_LOG_PAGE, EVERY_NAMESPACE, SANITIZE_STATUS | 127 << 16];
    for _ in 0..POLLS {
        match send(drive, "the request for its status", command, 512)?[2] & 7 {
            2 => drive.pause(),
            status => return Ok(matches!(status, 1 | 4)),
        }
    }
    bail!("its Sanitize has not ended in four days")
}

pub fn sanitize(drive: &impl Drive, by_key: bool) -> anyhow::Result<()> {
    send(drive, "Sanitize", [SANITIZE, 0, if by_key { 4 } else { 2 }], 0)?;
    ensure!(wait_for_sanitize(drive)?, "its Sanitize failed; destroy or replace it");
    Ok(())
}
