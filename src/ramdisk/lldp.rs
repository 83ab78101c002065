//! Which switch port each card is plugged into (IEEE 802.1AB).

use std::{
    collections::HashMap,
    fs, io,
    os::fd::AsRawFd,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use nix::{
    mount::{MsFlags, mount},
    sys::socket::{LinkAddr, recvfrom},
};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use super::links::{Card, cards};
use crate::disks::sysfs;

const ETHERTYPE: u16 = 0x88cc;
const NEAREST_BRIDGE: [u8; 8] = [0x01, 0x80, 0xc2, 0, 0, 0x0e, 0, 0];
/// A switch speaks every 30 s, and at once when a link comes up.
const INTERVAL: Duration = Duration::from_secs(32);
/// For a card to agree on a speed.
const LINK_TIME: Duration = Duration::from_secs(6);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Neighbour {
    pub switch: String,
    pub port: String,
}

/// `data` follows the Ethernet header.
fn parse(mut data: &[u8]) -> Option<Neighbour> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\0', "").trim().to_owned();
    let as_mac =
        |bytes: &[u8]| Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":");
    let (mut chassis, mut port, mut name, mut description) = (None, None, None, None);
    while let Some((head, rest)) = data.split_first_chunk() {
        let head = u16::from_be_bytes(*head);
        let (value, rest) = rest.split_at_checked(usize::from(head & 0x1ff))?;
        match (head >> 9, value) {
            (0, _) => break,
            (1, [4 | 5, address @ ..]) => chassis = Some(as_mac(address)),
            (1, [_, words @ ..]) => chassis = Some(text(words)),
            (2, [3 | 4, address @ ..]) => port = Some((as_mac(address), false)),
            (2, [_, words @ ..]) => port = Some((text(words), true)),
            // The switch takes back what it said.
            (3, [0, 0]) => return None,
            (4, words) => description = Some(text(words)),
            (5, words) => name = Some(text(words)),
            _ => {}
        }
        data = rest;
    }
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let (port, is_name) = port?;
    Some(Neighbour {
        switch: given(name).or(chassis)?,
        port: given(description).filter(|_| !is_name).unwrap_or(port),
    })
}

#[expect(unsafe_code, reason = "no crate joins a packet socket to a group")]
fn join(socket: &Socket, card: &Card) -> io::Result<()> {
    use nix::libc;
    let request = libc::packet_mreq {
        mr_ifindex: card.index.cast_signed(),
        mr_type: libc::PACKET_MR_MULTICAST as u16,
        mr_alen: 6,
        mr_address: NEAREST_BRIDGE,
    };
    let (value, length) = (std::ptr::from_ref(&request).cast(), size_of_val(&request) as u32);
    let (level, name) = (libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP);
    // SAFETY: the value is a `packet_mreq` of that length.
    let status = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, length) };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}

/// The firmware of Intel's 700 series keeps LLDP to itself. This lasts until the power is cut.
fn stop_firmware_agents() {
    if sysfs::entries("/sys/bus/pci/drivers/i40e").is_empty() {
        return;
    }
    _ = mount(
        Some("debugfs"),
        "/sys/kernel/debug",
        Some("debugfs"),
        MsFlags::empty(),
        None::<&str>,
    );
    for port in sysfs::entries("/sys/kernel/debug/i40e") {
        drop(fs::write(port.join("command"), "lldp stop"));
    }
}

pub struct Listener {
    began: Instant,
    heard: Arc<Mutex<HashMap<usize, Neighbour>>>,
}

impl Listener {
    /// Brings every card up, and listens on all of them in the background.
    pub fn start() -> io::Result<Self> {
        stop_firmware_agents();
        let socket =
            Socket::new(Domain::PACKET, Type::DGRAM, Some(i32::from(ETHERTYPE.to_be()).into()))?;
        for card in cards() {
            // One that cannot is shown with no link.
            drop(join(&socket, &card).and_then(|()| card.bring_up()));
        }
        let heard = Arc::<Mutex<HashMap<_, _>>>::default();
        let all = heard.clone();
        thread::spawn(move || {
            let mut frame = [0; 1500];
            loop {
                if let Ok((length, Some(from))) =
                    recvfrom::<LinkAddr>(socket.as_raw_fd(), &mut frame)
                    && let Some(neighbour) = parse(&frame[..length])
                {
                    all.lock().insert(from.ifindex(), neighbour);
                }
            }
        });
        Ok(Self { began: Instant::now(), heard })
    }

    /// By the cards' indexes. It waits until every card that has a link has heard, or could have.
    pub fn finish(self) -> HashMap<usize, Neighbour> {
        let awaits = |card: &Card| {
            let may_link = card.has_link() || self.began.elapsed() < LINK_TIME;
            may_link && !self.heard.lock().contains_key(&(card.index as usize))
        };
        while self.began.elapsed() < INTERVAL && cards().iter().any(awaits) {
            thread::sleep(Duration::from_millis(200));
        }
        self.heard.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_named_as_its_switch_names_it() {
        let (chassis, alive) = (&b"\x02\x07\x04\x02\0\0\0\0\x01"[..], &b"\x06\x02\0\x78"[..]);
        let (named, by_mac) = (&b"\x04\x05\x05swp7"[..], &b"\x04\x07\x03\x02\0\0\0\0\x07"[..]);
        let (described, system) = (&b"\x08\x05Gi1/7"[..], &b"\x0a\x05tor-1"[..]);
        for (parts, wanted) in [
            (vec![chassis, named, alive, described, system, b"\0\0junk"], Some(("tor-1", "swp7"))),
            (vec![chassis, by_mac, alive, described], Some(("02:00:00:00:00:01", "Gi1/7"))),
            (vec![chassis, by_mac, alive, system], Some(("tor-1", "02:00:00:00:00:07"))),
            (vec![chassis, named, b"\x06\x02\0\0"], None),
            (vec![chassis, &named[..4]], None),
            (vec![system], None),
        ] {
            let found = parse(&parts.concat());
            assert_eq!(found.as_ref().map(|own| (&*own.switch, &*own.port)), wanted);
        }
    }
}
