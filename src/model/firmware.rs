use std::fmt;

use super::{Architecture, MacAddr};

/// A DHCP client that wants something to boot, and not only an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BootClient {
    /// A DHCPv6 client need not reveal one.
    pub mac: Option<MacAddr>,
    pub architecture: Architecture,
    pub uuid: Option<SystemUuid>,
    /// Whether its user class is `iPXE`.
    pub is_ipxe: bool,
    /// Whether it says that it can fetch a kernel over HTTP and start it.
    pub runs_scripts: bool,
}

impl fmt::Display for BootClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.architecture.firmware() {
            Some(firmware) if self.runs_scripts => write!(f, "iPXE on {firmware}"),
            Some(firmware) => write!(f, "{firmware} firmware"),
            None => f.write_str("its firmware"),
        }
    }
}

/// The UUID of a mainboard, in the order in which it prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SystemUuid(pub [u8; 16]);

impl SystemUuid {
    const GROUPS: [std::ops::Range<usize>; 5] = [0..4, 4..6, 6..8, 8..10, 10..16];

    pub fn parse(text: &str) -> Option<Self> {
        let (mut bytes, mut parts) = ([0; 16], text.as_bytes().split(|byte| *byte == b'-'));
        for group in Self::GROUPS {
            hex::decode_to_slice(parts.next()?, &mut bytes[group]).ok()?;
        }
        parts.next().is_none().then_some(Self(bytes))
    }

    /// The other spelling. Firmware, iPXE and Linux disagree on whether the first three fields
    /// are little-endian.
    pub fn swapped(mut self) -> Self {
        for field in [0..4, 4..6, 6..8] {
            self.0[field].reverse();
        }
        self
    }

    /// Whether this is a value that boards leave the factory with, which identifies nobody.
    fn is_placeholder(self) -> bool {
        const UNSET: [u128; 2] =
            [0x03000200_0400_0500_0006_000700080009, 0x12345678_1234_5678_90ab_cddeefaabbcc];
        self.0.iter().all(|byte| *byte == self.0[0])
            || [self, self.swapped()].iter().any(|it| UNSET.contains(&u128::from_be_bytes(it.0)))
    }
}

impl fmt::Display for SystemUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [b'-'; 36];
        for (dashes, group) in Self::GROUPS.into_iter().enumerate() {
            let place = &mut text[group.start * 2 + dashes..group.end * 2 + dashes];
            hex::encode_to_slice(&self.0[group], place).map_err(|_| fmt::Error)?;
        }
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

/// Text from firmware or DHCP, as a label. What is not UTF-8 is read as Latin-1, and what would
/// break a line is replaced, since the machine must boot whatever its serial number is.
pub fn firmware_text(bytes: &[u8]) -> String {
    let latin_1 = |_| bytes.iter().copied().map(char::from).collect();
    let text = str::from_utf8(bytes).map_or_else(latin_1, String::from);
    let breaks_lines = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    text.trim_end_matches('\0').replace(breaks_lines, "\u{fffd}")
}

/// Whether a label holds a UUID or a serial number that a board left the factory with.
pub fn identifies_nobody(label: &str, value: &str) -> bool {
    match label {
        "uuid" => SystemUuid::parse(value).is_some_and(SystemUuid::is_placeholder),
        "serial" | "board-serial" => is_placeholder_serial(value),
        _ => false,
    }
}

fn is_placeholder_serial(serial: &str) -> bool {
    const UNSET: [&str; 14] = [
        "0123456789",
        "123456789",
        "1234567890",
        "base board serial number",
        "chassis serial number",
        "default string",
        "n/a",
        "none",
        "not applicable",
        "not available",
        "not specified",
        "system serial number",
        "to be filled by o.e.m.",
        "unknown",
    ];
    let serial = serial.trim();
    UNSET.iter().any(|it| it.eq_ignore_ascii_case(serial))
        || serial.bytes().all(|byte| b"0.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_has_two_spellings() {
        let uuid = SystemUuid::parse("00112233-4455-6677-8899-AABBCCDDEEFF").unwrap();
        assert_eq!(uuid.to_string(), "00112233-4455-6677-8899-aabbccddeeff");
        assert_eq!(uuid.swapped().to_string(), "33221100-5544-7766-8899-aabbccddeeff");
        assert_eq!(SystemUuid::parse("00112233445566778899aabbccddeeff"), None);
    }

    #[test]
    fn factory_values_are_placeholders() {
        let placeholder = |text| SystemUuid::parse(text).unwrap().is_placeholder();
        assert!(placeholder("00000000-0000-0000-0000-000000000000"));
        assert!(placeholder("FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF"));
        assert!(placeholder("03000200-0400-0500-0006-000700080009"));
        assert!(placeholder("00020003-0004-0005-0006-000700080009"));
        // Supermicro derives this one from a MAC, so it does tell boards apart.
        assert!(!placeholder("00000000-0000-0000-0000-0cc47a000001"));

        for serial in ["1234567890", "To Be Filled By O.E.M. ", "Default string", "", "0000"] {
            assert!(is_placeholder_serial(serial), "{serial}");
        }
        assert!(!is_placeholder_serial("S292715X8A12345"));
    }
}
