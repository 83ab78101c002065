//! A PXE ROM's DHCP, as a relay passes it on.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::time::timeout;

use super::switchboard::{Line, Switchboard};
use crate::{
    catalog,
    network::{POOL, RELAY, SERVER},
};

/// Seconds to wait after each try, as the PXE specification has them.
const TIMEOUTS: [u64; 4] = [4, 8, 16, 32];
const OPTIONS: usize = 240;
const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;
const NAK: u8 = 6;

/// A machine's number is its transaction id.
pub async fn switchboard() -> Result<Rc<Switchboard>> {
    Switchboard::open(67, |_, bytes| Some(u32::from_be_bytes(*bytes.get(4..)?.first_chunk()?)))
        .await
}

pub struct Lease {
    pub address: Ipv4Addr,
    pub file: String,
    pub timeouts: u32,
}

/// Asks for an offer, and does not wait for it.
pub fn discover(board: &Rc<Switchboard>, machine: u32) {
    let message = message(machine, DISCOVER, &[]);
    board.line(machine).send(&message, RELAY, SocketAddrV4::new(SERVER, 67));
}

/// `None` means that firmware would have given up.
pub async fn lease(board: &Rc<Switchboard>, machine: u32) -> Result<Option<Lease>> {
    let (mut line, mut timeouts) = (board.line(machine), 0);
    let discover = message(machine, DISCOVER, &[]);
    let Some(offer) = exchange(&mut line, &discover, OFFER, &mut timeouts).await else {
        return Ok(None);
    };
    let chosen = [&[50, 4], &offer[16..20], &[54, 4], &SERVER.octets()].concat();
    let request = message(machine, REQUEST, &chosen);
    let Some(ack) = exchange(&mut line, &request, ACK, &mut timeouts).await else {
        return Ok(None);
    };
    let address = Ipv4Addr::from(<[u8; 4]>::try_from(&ack[16..20])?);
    ensure!(ack[28..34] == catalog::mac(machine), "an ACK names another MAC");
    ensure!(ack[16..20] == offer[16..20], "{address} is not what was offered");
    ensure!((POOL[0]..=POOL[1]).contains(&address), "{address} is not in the pool");
    let file = option(&ack, 67).unwrap_or(&ack[108..236]).split(|byte| *byte == 0).next();
    Ok(Some(Lease { address, file: str::from_utf8(file.unwrap_or_default())?.into(), timeouts }))
}

async fn exchange(
    line: &mut Line,
    message: &[u8],
    want: u8,
    timeouts: &mut u32,
) -> Option<Vec<u8>> {
    for seconds in TIMEOUTS {
        line.send(message, RELAY, SocketAddrV4::new(SERVER, 67));
        let answer = async {
            loop {
                let (_, reply) = line.inbox.recv().await?;
                match option(&reply, 53) {
                    Some([kind]) if *kind == want => return Some(reply),
                    Some([NAK]) => return None,
                    _ => {}
                }
            }
        };
        match timeout(Duration::from_secs(seconds), answer).await {
            Ok(reply) => return reply,
            Err(_) => *timeouts += 1,
        }
    }
    None
}

fn message(machine: u32, kind: u8, more: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; OPTIONS];
    bytes[..4].copy_from_slice(&[1, 1, 6, 1]);
    bytes[4..8].copy_from_slice(&machine.to_be_bytes());
    bytes[24..28].copy_from_slice(&RELAY.octets());
    bytes[28..34].copy_from_slice(&catalog::mac(machine));
    bytes[236..].copy_from_slice(&[99, 130, 83, 99]);
    bytes.extend([53, 1, kind, 55, 8, 1, 3, 6, 12, 43, 60, 66, 67]);
    bytes.extend([57, 2, 5, 192, 93, 2, 0, 0, 94, 3, 1, 2, 1, 60, 32]);
    bytes.extend(b"PXEClient:Arch:00000:UNDI:002001");
    bytes.extend(more);
    bytes.push(255);
    bytes
}

fn option(message: &[u8], code: u8) -> Option<&[u8]> {
    let mut rest = message.get(OPTIONS..)?;
    loop {
        rest = match rest {
            [0, tail @ ..] => tail,
            [found @ ..=254, length, tail @ ..] => {
                let (value, tail) = tail.split_at_checked(usize::from(*length))?;
                if *found == code {
                    return Some(value);
                }
                tail
            }
            _ => return None,
        };
    }
}
