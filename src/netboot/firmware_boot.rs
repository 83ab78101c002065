//! Sending a machine that GRUB cannot take to its disk back to its firmware's boot order.
//!
//! GRUB cannot fail, so the firmware would open its menu. It restarts the machine instead, whose
//! next request for shim is refused, and firmware then tries its next boot entry.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::model::MacAddr;

/// Long enough for a slow power-on self-test.
const RESTART: Duration = Duration::from_secs(900);
/// Firmware may ask again before it moves on.
const RETRIES: Duration = Duration::from_secs(10);
const MOST: usize = 65_536;

/// The machines that are restarting, by address, and until when each is refused.
#[derive(Default)]
pub struct FirmwareBoots(Mutex<HashMap<IpAddr, (MacAddr, Instant)>>);

impl FirmwareBoots {
    /// Returns `false` if there is no room. The machine must then not restart, or it would loop.
    pub fn expect(&self, address: IpAddr, mac: MacAddr, now: Instant) -> bool {
        let mut machines = self.0.lock();
        if machines.len() >= MOST {
            machines.retain(|_, (_, until)| now < *until);
        }
        let has_room = machines.len() < MOST;
        if has_room {
            machines.insert(address, (mac, now + RESTART));
        }
        has_room
    }

    /// The machine at this address, if its request for shim is the one to refuse.
    pub fn arrived(&self, address: IpAddr, now: Instant) -> Option<MacAddr> {
        let mut machines = self.0.lock();
        let (mac, until) = machines.remove(&address).filter(|(_, until)| now < *until)?;
        machines.insert(address, (mac, until.min(now + RETRIES)));
        Some(mac)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_start_of_that_machine_is_refused() {
        let (boots, now, mac) = (FirmwareBoots::default(), Instant::now(), MacAddr([2; 6]));
        let [address, late, other] = [1, 2, 3].map(|last| IpAddr::from([192, 0, 2, last]));
        assert!(boots.expect(address, mac, now) && boots.expect(late, mac, now));
        let after = |seconds| now + Duration::from_secs(seconds);
        let refusals = [300, 305, 311].map(|seconds| boots.arrived(address, after(seconds)));
        assert_eq!(refusals, [Some(mac), Some(mac), None]);
        assert_eq!((boots.arrived(late, after(901)), boots.arrived(other, now)), (None, None));
    }
}
