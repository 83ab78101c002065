use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// An Ethernet address. It prints as lower-case pairs joined by colons.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MacAddr(pub [u8; 6]);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0:?} is not a MAC address; write six pairs of hex digits, such as 0c:c4:7a:00:00:01")]
pub struct InvalidMac(String);

impl MacAddr {
    /// The normal form of a `mac` label or selector.
    ///
    /// Labels also take the 8-byte and 20-byte (InfiniBand) addresses that matchbox takes.
    pub fn normalise(text: &str) -> Result<String, InvalidMac> {
        match octets(text) {
            Some((bytes, length @ (6 | 8 | 20))) => Ok(join(&bytes[..length], ':')),
            _ => Err(InvalidMac(text.to_owned())),
        }
    }

    /// Whether one network card can have it: it is neither a group's nor blank.
    pub fn is_a_card(self) -> bool {
        self.0[0] & 1 == 0 && self.0 != [0; 6]
    }

    /// The form of iPXE's `${mac:hexhyp}`, which is safe in a URL or a file name.
    pub fn hyphenated(self) -> String {
        join(&self.0, '-')
    }
}

fn join(bytes: &[u8], separator: char) -> String {
    let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value)]);
    let mut text = String::with_capacity(bytes.len() * 3);
    for byte in bytes {
        text.push(digit(byte >> 4));
        text.push(digit(byte & 15));
        text.push(separator);
    }
    text.pop();
    text
}

/// Reads `02:00:5e…`, `02-00-5E…`, `0200.5e10…` and bare digits. Returns the octets and their count.
fn octets(text: &str) -> Option<([u8; 20], usize)> {
    // The usual spelling, which one request may have read a dozen times.
    if let Ok(text) = <&[u8; 17]>::try_from(text.as_bytes())
        && let separator @ (b':' | b'-') = text[2]
    {
        let (mut bytes, digit) = ([0; 20], |byte: u8| char::from(byte).to_digit(16));
        for (byte, part) in bytes.iter_mut().zip(text.chunks(3)) {
            *byte = (digit(part[0])? << 4 | digit(part[1])?) as u8;
            part.get(2).is_none_or(|it| *it == separator).then_some(())?;
        }
        return Some((bytes, 6));
    }
    let separator = text.bytes().find(|byte| !byte.is_ascii_hexdigit());
    let width = match separator {
        None => text.len(),
        Some(b':' | b'-') => 2,
        Some(b'.') => 4,
        Some(_) => return None,
    };
    let (mut bytes, mut length) = ([0; 20], 0);
    for part in text.as_bytes().split(|byte| Some(*byte) == separator) {
        let place = bytes.get_mut(length..length + width / 2)?;
        hex::decode_to_slice(part, place).ok()?;
        length += width / 2;
    }
    Some((bytes, length))
}

impl FromStr for MacAddr {
    type Err = InvalidMac;

    fn from_str(text: &str) -> Result<Self, InvalidMac> {
        let bytes = octets(text).and_then(|(bytes, length)| bytes[..length].try_into().ok());
        bytes.map(Self).ok_or_else(|| InvalidMac(text.to_owned()))
    }
}

impl TryFrom<String> for MacAddr {
    type Error = InvalidMac;

    fn try_from(text: String) -> Result<Self, InvalidMac> {
        text.parse()
    }
}

impl From<MacAddr> for String {
    fn from(mac: MacAddr) -> Self {
        join(&mac.0, ':')
    }
}

impl fmt::Display for MacAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(&self.0, ':'))
    }
}

impl fmt::Debug for MacAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_one_address() {
        for text in ["02:00:5E:10:00:0A", "02-00-5e-10-00-0a", "0200.5e10.000a", "02005e10000a"] {
            assert_eq!(text.parse(), Ok(MacAddr([2, 0, 0x5e, 0x10, 0, 0x0a])), "{text}");
            assert_eq!(MacAddr::normalise(text).unwrap(), "02:00:5e:10:00:0a");
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["", "02:00:5e:10:00", "02:00-5e:10:00:0a", "2:0:5e:10:0:a", "é2:00", "zz"] {
            assert!(MacAddr::normalise(text).is_err(), "{text}");
        }
    }

    #[test]
    fn longer_addresses_are_labels_but_not_ethernet() {
        let eui64 = "02-00-5E-10-00-00-00-01";
        assert_eq!(MacAddr::normalise(eui64).unwrap(), "02:00:5e:10:00:00:00:01");
        assert!(eui64.parse::<MacAddr>().is_err());
    }
}
