//! Boot options (IPMI 2.0, chapter 28).

use super::{Ipmi, supermicro::SUPERMICRO};
use crate::bmc::{Cause, rmcp::Request};

pub const GET_BOOT_OPTIONS: &str = "Get System Boot Options";

// Boot device selectors, as they sit in the second byte of the boot flags.
pub const NETWORK: u8 = 0x04;
pub const DISK: u8 = 0x08;
pub const CD: u8 = 0x14;
const SELECTOR: u8 = 0x3c;
/// The standard gives this value to a remote disk. Supermicro's UEFI ignores `DISK`.
const SUPERMICRO_UEFI_DISK: u8 = 0x24;

/// One boot parameter, as the BMC gives it.
pub struct BootOption {
    pub version: u8,
    pub number: u8,
    pub is_locked: bool,
    pub data: Vec<u8>,
}

/// Boot parameter 5.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BootFlags(pub [u8; 5]);

impl BootFlags {
    pub fn new(selector: u8, uefi: bool, persistent: bool) -> Self {
        Self([0x80 | u8::from(persistent) << 6 | u8::from(uefi) << 5, selector, 0, 0, 0])
    }

    pub fn is_valid(self) -> bool {
        self.0[0] & 0x80 != 0
    }

    pub fn is_persistent(self) -> bool {
        self.0[0] & 0x40 != 0
    }

    pub fn is_uefi(self) -> bool {
        self.0[0] & 0x20 != 0
    }

    pub fn selector(self) -> u8 {
        self.0[1] & SELECTOR
    }

    pub fn with_selector(mut self, selector: u8) -> Self {
        self.0[1] = self.0[1] & !SELECTOR | selector;
        self
    }
}

/// Whether a byte names a boot device and nothing else.
pub fn is_selector(byte: u8) -> bool {
    byte != 0 && byte & !SELECTOR == 0
}

fn get_boot_option(selectors: [u8; 3]) -> Request {
    Request::chassis(GET_BOOT_OPTIONS, 0x09, &selectors)
}

/// `data` begins with the parameter's number.
pub(super) fn set_boot_option(data: &[u8]) -> Request {
    Request::chassis("Set System Boot Options", 0x08, data)
}

impl Ipmi {
    /// `selectors` are the parameter's number, a set and a block.
    pub async fn boot_option(&mut self, selectors: [u8; 3]) -> Result<BootOption, Cause> {
        let reply = self.call(get_boot_option(selectors)).await?;
        let [version, state, ref data @ ..] = reply[..] else {
            return Err(Cause::Malformed(GET_BOOT_OPTIONS));
        };
        Ok(BootOption {
            version,
            number: state & 0x7f,
            is_locked: state & 0x80 != 0,
            data: data.into(),
        })
    }

    /// Each bit of `events` stops one kind of restart from clearing the boot flags.
    pub async fn keep_boot_flags_through(&mut self, events: u8) -> Result<(), Cause> {
        self.call(set_boot_option(&[3, events])).await.map(drop)
    }

    /// Reads boot parameter 5's data, with a vendor's own selector for a disk made standard.
    pub async fn read_boot_flags(&mut self, data: &[u8]) -> Result<BootFlags, Cause> {
        let flags = BootFlags(*data.first_chunk().ok_or(Cause::Malformed(GET_BOOT_OPTIONS))?);
        let may_be_disk =
            flags.selector() == self.uefi_disk_selector.unwrap_or(SUPERMICRO_UEFI_DISK);
        if may_be_disk && flags.selector() == self.uefi_disk().await? {
            return Ok(flags.with_selector(DISK));
        }
        Ok(flags)
    }

    /// Writes the boot flags, and checks that the BMC kept the device.
    pub async fn set_boot_flags(&mut self, mut flags: BootFlags) -> Result<(), Cause> {
        if flags.is_uefi() && flags.selector() == DISK {
            flags = flags.with_selector(self.uefi_disk().await?);
        }
        if flags.is_valid() {
            // Stop the BMC from clearing the flags after a minute, and mark them as unread by the
            // firmware. Not every BMC has these two parameters.
            self.call_optional(set_boot_option(&[3, 0x08])).await?;
            self.call_optional(set_boot_option(&[4, 0x01, 0x01])).await?;
        }
        self.call(set_boot_option(&[&[5], &flags.0[..]].concat())).await?;

        // Many BMCs do not keep the flags in the first byte, so only the device is compared.
        let [_, _, _, kept] = self.fetch(get_boot_option([5, 0, 0])).await?;
        let kept = kept & SELECTOR;
        if kept == flags.selector() {
            return Ok(());
        }
        Err(Cause::NotDone(format!(
            "it accepted boot device {:#04x} but reports {kept:#04x}; reset the BMC and try again",
            flags.selector()
        )))
    }

    async fn uefi_disk(&mut self) -> Result<u8, Cause> {
        if let Some(selector) = self.uefi_disk_selector {
            return Ok(selector);
        }
        let known = self.lock.memory().vendor;
        let vendor = match known {
            Some(vendor) => vendor,
            None => {
                let id: [u8; 9] = self.fetch(Request::device_id()).await?;
                u32::from_le_bytes([id[6], id[7], id[8] & 0x0f, 0])
            }
        };
        self.lock.memory().vendor = Some(vendor);
        Ok(if SUPERMICRO.contains(&vendor) { SUPERMICRO_UEFI_DISK } else { DISK })
    }
}
