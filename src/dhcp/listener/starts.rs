//! Machines that are beginning a boot, and wait behind those that are in the middle of one.
//!
//! A PXE ROM waits a minute for an offer, but only 24 s for TFTP. So when a hall boots at once, this
//! is the place for it to wait, and not a socket's buffer or TFTP's line.

use std::time::{Duration, Instant};

use crate::{
    dhcp::v4,
    model::MacAddr,
    transport::{RequestQueue, udp::Envelope},
};

/// The longest that firmware waits between two tries.
const PATIENCE: Duration = Duration::from_secs(32);
/// Firmware sends no more. With the length of the line, this bounds its memory.
const MAX_DISCOVER: usize = 576;
/// A few seconds of work, even for one slow core.
const TFTP_CROWD: usize = 4096;

pub struct Starts(RequestQueue<MacAddr, (Box<[u8]>, Envelope)>);

impl Starts {
    pub fn new() -> Self {
        Self(RequestQueue::new(PATIENCE))
    }

    pub fn is_empty(&self) -> bool {
        self.0.waiting() == 0
    }

    /// `None` if the datagram begins no boot, and otherwise whether there was room for it.
    pub fn hold(&mut self, datagram: &[u8], envelope: Envelope, now: Instant) -> Option<bool> {
        let mac = v4::begins_boot(datagram).filter(|_| datagram.len() <= MAX_DISCOVER)?;
        Some(self.0.join(mac, (datagram.into(), envelope), now))
    }

    pub fn next(&mut self, waiting_for_tftp: usize, now: Instant) -> Option<(Box<[u8]>, Envelope)> {
        (waiting_for_tftp < TFTP_CROWD).then(|| Some(self.0.next(now)?.1))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dhcp::testing::capture;

    #[test]
    fn only_a_pxe_roms_discover_waits_and_only_while_tftp_is_crowded() {
        let (from, local) = (([0; 4], 68).into(), [10, 77, 0, 1].into());
        let envelope = Envelope { from, local, unicast: false, interface: 1 };
        let (mut starts, now) = (Starts::new(), Instant::now());
        let discover = capture("uefi-x64-ovmf-pxe_dhcp-discover");
        for other in [
            capture("uefi-x64-ovmf-pxe_dhcp-request"),
            capture("uefi-x64-ovmf-httpboot_dhcp-discover"),
            capture("bios-undionly-ipxe2019_dhcp-discover"),
            capture("linux-busybox-udhcpc_dhcp-discover"),
            [&discover[..], &[0; MAX_DISCOVER]].concat(),
            discover[..100].into(),
        ] {
            assert_eq!(starts.hold(&other, envelope, now), None);
        }
        assert_eq!([(); 2].map(|()| starts.hold(&discover, envelope, now)), [Some(true); 2]);
        assert_eq!(starts.next(TFTP_CROWD, now), None);
        assert_eq!(starts.next(0, now), Some((discover.into(), envelope)));
        assert!(starts.is_empty());
    }
}
