//! The kinds of client that DHCP tells apart.

use std::fmt;

use super::MacAddr;

/// Firmware that we have a loader for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Firmware {
    Bios,
    UefiX86,
    UefiX64,
    UefiArm32,
    UefiArm64,
    UefiRiscv32,
    UefiRiscv64,
    UefiLoong64,
}

impl Firmware {
    /// The machine types in the header of a UEFI program that it can run (UEFI 2.10, section 2.1.1).
    pub fn machine_types(self) -> &'static [u16] {
        match self {
            Self::Bios => &[],
            Self::UefiX86 => &[0x014c],
            Self::UefiX64 => &[0x8664],
            Self::UefiArm32 => &[0x01c2, 0x01c4],
            Self::UefiArm64 => &[0xaa64],
            Self::UefiRiscv32 => &[0x5032],
            Self::UefiRiscv64 => &[0x5064],
            Self::UefiLoong64 => &[0x6264],
        }
    }
}

impl fmt::Display for Firmware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bios => "BIOS",
            Self::UefiX86 => "UEFI 32-bit x86",
            Self::UefiX64 => "UEFI x86-64",
            Self::UefiArm32 => "UEFI 32-bit Arm",
            Self::UefiArm64 => "UEFI arm64",
            Self::UefiRiscv32 => "UEFI 32-bit RISC-V",
            Self::UefiRiscv64 => "UEFI 64-bit RISC-V",
            Self::UefiLoong64 => "UEFI 64-bit LoongArch",
        })
    }
}

/// A code from IANA's list of processor architectures (RFC 4578, RFC 5970).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture(pub u16);

impl Architecture {
    pub const BIOS_OVER_HTTP: Self = Self(20);
    const RASPBERRY_PI: Self = Self(41);

    /// The firmware, or else what it is that we have no loader for.
    fn kind(self) -> Result<Firmware, &'static str> {
        match self.0 {
            0 => Ok(Firmware::Bios),
            6 | 15 => Ok(Firmware::UefiX86),
            // RFC 4578 swapped 7 and 9 by mistake, so x86-64 firmware sends either.
            7 | 9 | 16 => Ok(Firmware::UefiX64),
            10 | 18 => Ok(Firmware::UefiArm32),
            11 | 19 => Ok(Firmware::UefiArm64),
            25 | 26 => Ok(Firmware::UefiRiscv32),
            27 | 28 => Ok(Firmware::UefiRiscv64),
            39 | 40 => Ok(Firmware::UefiLoong64),
            1 => Err("NEC PC-98"),
            2 => Err("Itanium"),
            3 => Err("DEC Alpha"),
            4 => Err("ARC x86"),
            5 => Err("Intel Lean Client"),
            8 => Err("EFI XScale"),
            12 => Err("PowerPC Open Firmware"),
            13 => Err("PowerPC ePAPR"),
            14 => Err("POWER OPAL"),
            17 => Err("EFI byte code over HTTP"),
            20 => Err("BIOS over HTTP"),
            21 | 23 => Err("32-bit Arm U-Boot"),
            22 | 24 => Err("arm64 U-Boot"),
            29 | 30 => Err("UEFI 128-bit RISC-V"),
            31 | 32 => Err("s390"),
            33 | 34 => Err("UEFI MIPS"),
            35 | 36 => Err("UEFI Sunway"),
            37 | 38 => Err("UEFI 32-bit LoongArch"),
            41 => Err("a Raspberry Pi's boot ROM"),
            _ => Err("not in IANA's list"),
        }
    }

    pub fn firmware(self) -> Option<Firmware> {
        self.kind().ok()
    }

    /// HTTP boot, which takes a URL and refuses a TFTP file name.
    pub fn boots_over_http(self) -> bool {
        matches!(self.0, 15..=20 | 23 | 24 | 26 | 28 | 30 | 38 | 40)
    }

    /// A Raspberry Pi's ROM says that it is a BIOS. `uuid` is as option 97 has it.
    pub fn corrected(self, MacAddr([a, b, c, ..]): MacAddr, uuid: Option<&[u8]>) -> Self {
        const MAKERS: [u32; 7] =
            [0x28cdc1, 0x2ccf67, 0x88a29e, 0xb827eb, 0xd83add, 0xdca632, 0xe45f01];
        let is_named = |uuid: &[u8]| uuid.starts_with(b"RPi") || uuid.get(1..4) == Some(b"iPR");
        let is_pi =
            MAKERS.contains(&u32::from_be_bytes([0, a, b, c])) || uuid.is_some_and(is_named);
        if self.0 == 0 && is_pi { Self::RASPBERRY_PI } else { self }
    }

    /// Reads a list of codes, and prefers one that we know.
    pub fn from_list(bytes: &[u8]) -> Option<Self> {
        let mut codes = bytes.as_chunks().0.iter().map(|code| Self(u16::from_be_bytes(*code)));
        codes.clone().find(|code| code.firmware().is_some()).or_else(|| codes.next())
    }

    /// Reads `PXEClient:Arch:00007:UNDI:003000`.
    pub fn from_vendor_class(class: &[u8]) -> Option<Self> {
        let digits = class.split(|byte| *byte == b':').nth(2)?;
        str::from_utf8(digits).ok()?.parse().ok().map(Self)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.kind().map_or_else(String::from, |firmware| firmware.to_string());
        write!(f, "{} ({name})", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_7_and_9_are_one_firmware_and_a_list_yields_one_that_has_a_loader() {
        assert_eq!([7, 9].map(|code| Architecture(code).firmware()), [Some(Firmware::UefiX64); 2]);
        assert_eq!(Architecture::from_list(&[0, 22, 0, 11]), Some(Architecture(11)));
        assert_eq!(Architecture::from_list(&[0, 22]), Some(Architecture(22)));
        assert_eq!(Architecture::from_list(&[0]), None);
    }

    #[test]
    fn every_registered_code_has_a_name() {
        let is_unlisted = |code: &u16| Architecture(*code).to_string().contains("IANA");
        assert_eq!((0..100).find(is_unlisted), Some(42));
    }
}
