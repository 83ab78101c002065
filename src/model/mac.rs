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
            Some(bytes) if matches!(bytes.len(), 6 | 8 | 20) => Ok(join(&bytes, ":")),
            _ => Err(InvalidMac(text.to_owned())),
        }
    }

    /// The form of iPXE's `${mac:hexhyp}`, which is safe in a URL or a file name.
    pub fn hyphenated(self) -> String {
        join(&self.0, "-")
    }
}

fn join(bytes: &[u8], separator: &str) -> String {
    bytes.iter().map(|byte| hex::encode([*byte])).collect::<Vec<_>>().join(separator)
}

/// Reads `02:00:5e…`, `02-00-5E…`, `0200.5e10…` and bare digits.
fn octets(text: &str) -> Option<Vec<u8>> {
    let Some(separator) = text.chars().find(|c| !c.is_ascii_hexdigit()) else {
        return hex::decode(text).ok();
    };
    let width = match separator {
        ':' | '-' => 2,
        '.' => 4,
        _ => return None,
    };
    let even = text.split(separator).all(|part| part.len() == width);
    even.then(|| hex::decode(text.replace(separator, "")).ok())?
}

impl FromStr for MacAddr {
    type Err = InvalidMac;

    fn from_str(text: &str) -> Result<Self, InvalidMac> {
        let bytes = octets(text).and_then(|bytes| bytes.try_into().ok());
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
        mac.to_string()
    }
}

impl fmt::Display for MacAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, g] = self.0;
        write!(f, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{g:02x}")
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
