//! Reading a request, and settling its options.
//!
//! tftpd's decoder refuses a name that is not UTF-8 and an option that is not a number. Firmware
//! sends both, so requests are read here.

use std::time::Duration;

use tftpd::{Opcode, OptionType, TransferOption};

use super::MAX_REQUEST;

const DEFAULT_BLOCK: u16 = 512;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub name: Vec<u8>,
    pub netascii: bool,
    /// Those that we know, each once, in the client's order.
    options: Vec<(&'static str, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotARequest {
    Write,
    /// Part of a transfer.
    Other,
    Malformed,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub block: u16,
    pub window: u16,
}

/// How one transfer goes.
#[derive(Debug, PartialEq)]
pub struct Terms {
    pub block: usize,
    pub window: u64,
    pub timeout: Duration,
    /// With none, the first reply is data.
    pub accepted: Vec<TransferOption>,
}

pub fn opcode(datagram: &[u8]) -> Option<Opcode> {
    Opcode::from_u16(u16::from_be_bytes(*datagram.first_chunk()?)).ok()
}

impl Request {
    pub fn parse(datagram: &[u8]) -> Result<Self, NotARequest> {
        match opcode(datagram) {
            Some(Opcode::Rrq) if datagram.len() <= MAX_REQUEST => {}
            Some(Opcode::Wrq) => return Err(NotARequest::Write),
            Some(Opcode::Rrq) | None => return Err(NotARequest::Malformed),
            Some(_) => return Err(NotARequest::Other),
        }
        // What follows the last NUL is padding, or an option that was cut short.
        let fields = datagram[2..].split_inclusive(|byte| *byte == 0);
        let mut fields = fields.filter_map(|field| field.strip_suffix(&[0]));
        let name = fields.next().filter(|name| !name.is_empty()).ok_or(NotARequest::Malformed)?;
        let netascii = match fields.next().map(<[u8]>::to_ascii_lowercase).as_deref() {
            Some(b"octet") => false,
            Some(b"netascii") => true,
            _ => return Err(NotARequest::Malformed),
        };
        let mut options = Vec::new();
        while let (Some(name), Some(value)) = (fields.next(), fields.next()) {
            let mut known = ["blksize", "timeout", "tsize", "windowsize"].into_iter();
            let name = known.find(|known| name.eq_ignore_ascii_case(known.as_bytes()));
            let name = name.filter(|name| options.iter().all(|(seen, _)| seen != name));
            options.extend(name.zip(str::from_utf8(value).ok().and_then(|it| it.parse().ok())));
        }
        Ok(Self { name: name.into(), netascii, options })
    }

    /// Lowers what is too large, and passes over what is out of range (RFC 2347).
    pub fn settle(&self, limits: Limits, size: u64) -> Terms {
        let mut terms = Terms {
            block: DEFAULT_BLOCK.into(),
            window: 1,
            timeout: DEFAULT_TIMEOUT,
            accepted: Vec::new(),
        };
        for asked in &self.options {
            let (option, value) = match *asked {
                ("blksize", bytes @ 8..) => {
                    let bytes = limits.block.min(bytes.try_into().unwrap_or(u16::MAX));
                    terms.block = bytes.into();
                    (OptionType::BlockSize, bytes.into())
                }
                ("timeout", seconds @ 1..=255) => {
                    terms.timeout = Duration::from_secs(seconds);
                    (OptionType::Timeout, seconds)
                }
                // Text grows on its way, and curl takes a size of zero for an error.
                ("tsize", _) if !self.netascii && size > 0 => (OptionType::TransferSize, size),
                ("windowsize", blocks @ 1..) if limits.window > 1 => {
                    terms.window = blocks.min(limits.window.into());
                    (OptionType::WindowSize, terms.window)
                }
                _ => continue,
            };
            terms.accepted.push(TransferOption { option, value });
        }
        terms
    }
}
