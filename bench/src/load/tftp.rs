//! A TFTP client with the patience of EDK2's PXE driver.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    pin::pin,
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::switchboard::Switchboard;
use crate::network::SERVER;

const TIMEOUT: Duration = Duration::from_secs(4);
const TRIES: u32 = 6;
/// Fills an Ethernet frame.
const BLOCK: usize = 1468;

pub async fn switchboard() -> Result<Rc<Switchboard>> {
    Switchboard::open(0, |to, _| Some(to.to_bits())).await
}

pub struct Download {
    /// What the server granted.
    pub window: usize,
    pub timeouts: u32,
}

/// Fetches a file, and compares each block. `None` means that firmware would have given up.
pub async fn download(
    board: &Rc<Switchboard>,
    address: Ipv4Addr,
    name: &str,
    window: usize,
    expected: &[u8],
) -> Result<Option<Download>> {
    let mut line = board.line(address.to_bits());
    let windows = if window > 1 { format!("windowsize\0{window}\0") } else { String::new() };
    let mut last = format!("\0\x01{name}\0octet\0blksize\0{BLOCK}\0{windows}").into_bytes();
    let (mut server, mut answered) = (SocketAddrV4::new(SERVER, 69), false);
    let mut outcome = Download { window: 1, timeouts: 0 };
    let (mut block, mut received, mut acknowledged, mut tries) = (512, 0, 0, 1);
    let mut timer = pin!(sleep(TIMEOUT));
    line.send(&last, address, server);
    loop {
        let (from, datagram) = tokio::select! {
            biased;
            Some(datagram) = line.inbox.recv() => datagram,
            () = &mut timer => {
                if tries == TRIES {
                    return Ok(None);
                }
                (tries, outcome.timeouts) = (tries + 1, outcome.timeouts + 1);
                line.send(&last, address, server);
                timer.as_mut().reset(Instant::now() + TIMEOUT);
                continue;
            }
        };
        // A request that was repeated may be answered twice, from two ports.
        if answered && from != server {
            continue;
        }
        let mut is_done = false;
        match &datagram[..] {
            [0, 6, options @ ..] if received == 0 => {
                block = option(options, "blksize").unwrap_or(block);
                outcome.window = option(options, "windowsize").unwrap_or(1);
            }
            [0, 3, high, low, data @ ..] => {
                if u16::from_be_bytes([*high, *low]) != (received + 1) as u16 {
                    continue;
                }
                let rest = &expected[received * block..];
                ensure!(data == &rest[..block.min(rest.len())], "block {received} is wrong");
                (received, is_done) = (received + 1, data.len() < block);
                if !is_done && received - acknowledged < outcome.window {
                    (server, answered) = (from, true);
                    continue;
                }
            }
            [0, 5, _, _, why @ ..] => bail!("TFTP error: {}", why.escape_ascii()),
            _ => continue,
        }
        (server, answered, acknowledged, tries) = (from, true, received, 1);
        last.clear();
        last.extend([0, 4].into_iter().chain((received as u16).to_be_bytes()));
        line.send(&last, address, server);
        if is_done {
            return Ok(Some(outcome));
        }
        timer.as_mut().reset(Instant::now() + TIMEOUT);
    }
}

fn option(options: &[u8], name: &str) -> Option<usize> {
    let mut fields = str::from_utf8(options).ok()?.split('\0');
    fields.find(|field| field.eq_ignore_ascii_case(name))?;
    fields.next()?.parse().ok()
}
