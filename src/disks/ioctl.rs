//! The kernel's calls for block devices that no crate wraps. All of this module's unsafe code is here.
#![expect(unsafe_code, reason = "an ioctl takes a raw pointer")]

use std::{
    fs::File,
    io,
    ops::Range,
    os::fd::AsRawFd,
    ptr::{from_mut, null_mut},
    time::Duration,
};

use nix::{errno::Errno, libc};

const BLKRRPART: libc::Ioctl = 0x125f;
const BLKFLSBUF: libc::Ioctl = 0x1261;
const BLKPG: libc::Ioctl = 0x1269;
const SG_IO: libc::Ioctl = 0x2285;
const NVME_IOCTL_ID: libc::Ioctl = 0x4e40;
const NVME_IOCTL_ADMIN_CMD: libc::Ioctl = 0xc048_4e41;

fn plain(file: &File, request: libc::Ioctl) -> io::Result<i32> {
    // SAFETY: each of the callers' requests takes no argument.
    Ok(Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), request, 0) })?)
}

pub fn reread_partitions(file: &File) -> io::Result<()> {
    plain(file, BLKRRPART).map(drop)
}

pub fn drop_cache(file: &File) -> io::Result<()> {
    plain(file, BLKFLSBUF).map(drop)
}

/// Gives a partition a device file, though no table on the disk lists it.
pub fn add_partition(file: &File, number: u32, extent: &Range<u64>) -> io::Result<()> {
    #[repr(C)]
    struct Partition {
        start: u64,
        length: u64,
        number: u32,
        names: [u8; 128],
    }
    #[repr(C)]
    struct Request {
        operation: i32,
        flags: i32,
        length: i32,
        data: *mut Partition,
    }
    let length = extent.end - extent.start;
    let mut partition = Partition { start: extent.start, length, number, names: [0; 128] };
    let length = size_of::<Partition>() as i32;
    let mut request = Request { operation: 1, flags: 0, length, data: &mut partition };
    // SAFETY: these are `blkpg_ioctl_arg` and `blkpg_partition`, and both outlive the call.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), BLKPG, from_mut(&mut request)) })?;
    Ok(())
}

pub fn nvme_namespace(file: &File) -> io::Result<u32> {
    plain(file, NVME_IOCTL_ID).map(i32::cast_unsigned)
}

fn milliseconds(timeout: Duration) -> u32 {
    timeout.as_millis().min(i32::MAX as u128) as u32
}

/// Returns the drive's status, which is 0 for a success.
pub fn nvme_admin(
    file: &File,
    [opcode, namespace, dword10]: [u32; 3],
    data: &mut [u8],
    timeout: Duration,
) -> io::Result<u32> {
    #[repr(C)]
    #[derive(Default)]
    struct Command {
        opcode: u32,
        namespace: u32,
        reserved: [u32; 2],
        metadata: u64,
        address: u64,
        metadata_length: u32,
        data_length: u32,
        dwords: [u32; 6],
        timeout: u32,
        result: u32,
    }
    let mut command = Command {
        opcode: opcode.to_le(),
        namespace,
        address: if data.is_empty() { 0 } else { data.as_mut_ptr() as u64 },
        data_length: data.len() as u32,
        dwords: [dword10, 0, 0, 0, 0, 0],
        timeout: milliseconds(timeout),
        ..Command::default()
    };
    // SAFETY: this is `nvme_passthru_cmd`, and its address and length are those of `data`.
    let status =
        unsafe { libc::ioctl(file.as_raw_fd(), NVME_IOCTL_ADMIN_CMD, from_mut(&mut command)) };
    Ok(Errno::result(status)?.cast_unsigned())
}

/// Returns the sense data, which is empty after a plain success.
pub fn scsi(
    file: &File,
    command: &[u8],
    (data, sends): (&mut [u8], bool),
    timeout: Duration,
) -> io::Result<Vec<u8>> {
    #[repr(C)]
    struct Header {
        interface: i32,
        direction: i32,
        command_length: u8,
        sense_room: u8,
        vector_count: u16,
        data_length: u32,
        data: *mut u8,
        command: *const u8,
        sense: *mut u8,
        timeout: u32,
        flags: u32,
        id: i32,
        user: *mut u8,
        status: [u8; 3],
        sense_length: u8,
        host_status: u16,
        driver_status: u16,
        rest: [u32; 3],
    }
    let mut sense = [0; 64];
    let mut header = Header {
        interface: b'S'.into(),
        direction: match (data.is_empty(), sends) {
            (true, _) => -1,
            (false, true) => -2,
            (false, false) => -3,
        },
        command_length: command.len() as u8,
        sense_room: sense.len() as u8,
        vector_count: 0,
        data_length: data.len() as u32,
        data: data.as_mut_ptr(),
        command: command.as_ptr(),
        sense: sense.as_mut_ptr(),
        timeout: milliseconds(timeout),
        flags: 0,
        id: 0,
        user: null_mut(),
        status: [0; 3],
        sense_length: 0,
        host_status: 0,
        driver_status: 0,
        rest: [0; 3],
    };
    // SAFETY: this is `sg_io_hdr`, and each pointer goes with the length of its own slice.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), SG_IO, from_mut(&mut header)) })?;
    match (header.host_status, header.status[0], header.sense_length) {
        (0, 0, _) => Ok(Vec::new()),
        (0, _, length @ 1..) => Ok(sense.iter().copied().take(length.into()).collect()),
        (host, status, _) => {
            Err(io::Error::other(format!("SCSI status {status:#x}, controller status {host:#x}")))
        }
    }
}
