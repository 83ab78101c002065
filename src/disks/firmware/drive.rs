//! The way to a drive's firmware.

use std::{io, thread, time::Duration};

use crate::disks::{device::Device, ioctl};

pub const QUICK: Duration = Duration::from_secs(60);
/// The largest hard disks overwrite themselves in under two days.
pub const SLOW: Duration = Duration::from_secs(4 * 24 * 3600);
const PAUSE: Duration = Duration::from_secs(2);
/// How many pauses make up [`SLOW`].
pub const POLLS: u64 = SLOW.as_secs() / PAUSE.as_secs();

pub trait Drive {
    fn namespace(&self) -> io::Result<u32>;
    /// `command` is the opcode, the namespace and dword 10. Returns the status.
    fn nvme(&self, command: [u32; 3], data: &mut [u8], timeout: Duration) -> io::Result<u32>;
    /// The flag says that the data goes to the drive. Returns the sense data, if there is any.
    fn scsi(
        &self,
        command: &[u8],
        data: (&mut [u8], bool),
        timeout: Duration,
    ) -> io::Result<Vec<u8>>;
    fn pause(&self);
}

/// Commands go through the disk's own device, since the controller `nvme1` need not own `nvme1n1`.
impl Drive for Device {
    fn namespace(&self) -> io::Result<u32> {
        ioctl::nvme_namespace(&self.file)
    }

    fn nvme(&self, command: [u32; 3], data: &mut [u8], timeout: Duration) -> io::Result<u32> {
        ioctl::nvme_admin(&self.file, command, data, timeout)
    }

    fn scsi(
        &self,
        command: &[u8],
        data: (&mut [u8], bool),
        timeout: Duration,
    ) -> io::Result<Vec<u8>> {
        ioctl::scsi(&self.file, command, data, timeout)
    }

    fn pause(&self) {
        thread::sleep(PAUSE);
    }
}

/// The key, the code and the qualifier of sense data in either format.
pub fn sense_codes(sense: &[u8]) -> [u8; 3] {
    let byte = |at: usize| sense.get(at).copied().unwrap_or_default();
    match byte(0) & 0x7e {
        0x72 => [byte(1) & 0x0f, byte(2), byte(3)],
        _ => [byte(2) & 0x0f, byte(12), byte(13)],
    }
}
