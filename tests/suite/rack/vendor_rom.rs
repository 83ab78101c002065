//! A PXE ROM that is not iPXE, which QEMU lacks: an iPXE whose DHCP requests we strip of the
//! options that would give it away.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixListener,
    path::Path,
    thread,
};

use dhcproto::v4::MAGIC;

/// How far before the magic cookie the UDP checksum is.
const UDP_CHECKSUM: usize = 238;

/// QEMU's arguments that pass the guest's frames through this process, for one power-on.
pub fn disguise(sockets: &Path) -> Vec<String> {
    let mut args = Vec::new();
    let [from_guest, to_link] = ["out", "in"].map(|id| {
        let path = sockets.with_extension(id);
        args.extend(["-chardev".into(), format!("socket,id={id},path={}", path.display())]);
        UnixListener::bind(path).unwrap()
    });
    let filter = "filter-redirector,id=rom,netdev=net,queue=rx,outdev=out,indev=in";
    args.extend(["-object".into(), filter.into()]);
    // It ends with an error when QEMU does.
    thread::spawn(move || -> io::Result<()> {
        let (mut from_guest, mut to_link) = (from_guest.accept()?.0, to_link.accept()?.0);
        loop {
            let mut length = [0; 4];
            from_guest.read_exact(&mut length)?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            from_guest.read_exact(&mut frame)?;
            if frame.windows(8).any(|option| option == b"\x4d\x06labrom") {
                strip(&mut frame);
            }
            to_link.write_all(&[&length[..], &frame].concat())?;
        }
    });
    args
}

fn strip(frame: &mut [u8]) {
    // A virtio header may come first, so nothing is at a fixed offset.
    let cookie = frame.windows(MAGIC.len()).position(|bytes| bytes == MAGIC).unwrap();
    frame[cookie - UDP_CHECKSUM..][..2].fill(0);
    let mut at = cookie + MAGIC.len();
    while frame[at] != 255 {
        let end = at + 2 + usize::from(frame[at + 1]);
        if [77, 175].contains(&frame[at]) {
            frame[at..end].fill(0);
        }
        at = end;
    }
}
