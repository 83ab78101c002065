//! The choices that differ from one board's firmware to another's.

use std::str::FromStr;

use super::Labels;

/// What firmware is given to run first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Loader {
    /// iPXE, on the firmware's own network driver.
    #[default]
    Ipxe,
    /// iPXE with drivers of its own, which see every NIC.
    IpxeNative,
    /// The iPXE project's signed shim and iPXE.
    IpxeShim,
    /// The distribution's signed shim and GRUB.
    Grub,
    /// A path in the assets directory.
    File(String),
}

impl Loader {
    pub const LABEL: &str = "rackboot.loader";
}

impl FromStr for Loader {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte);
        let path = text.strip_prefix("file:").map(|path| path.trim_start_matches('/'));
        Ok(match (text, path) {
            ("ipxe", _) => Self::Ipxe,
            ("ipxe-native", _) => Self::IpxeNative,
            ("ipxe-shim", _) => Self::IpxeShim,
            ("grub", _) => Self::Grub,
            (_, Some(path)) if !path.is_empty() && path.bytes().all(plain) => {
                Self::File(path.into())
            }
            _ => {
                return Err(format!(
                    "{text:?} is not a loader; write ipxe, ipxe-native, ipxe-shim, grub or file:PATH"
                ));
            }
        })
    }
}

/// How a machine that came to the network is sent on to its disk. No one way suits all firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LocalBoot {
    /// `Sanboot` under BIOS, and `Exit` under UEFI.
    #[default]
    Auto,
    Exit,
    Sanboot,
    /// The request for the script fails.
    NotFound,
    /// DHCP names no boot file.
    NoOffer,
}

impl LocalBoot {
    pub const LABEL: &str = "rackboot.local-boot";
}

impl FromStr for LocalBoot {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "auto" => Self::Auto,
            "exit" => Self::Exit,
            "sanboot" => Self::Sanboot,
            "404" => Self::NotFound,
            "no-offer" => Self::NoOffer,
            _ => {
                return Err(format!(
                    "{text:?} is not a way to the disk; write auto, exit, sanboot, 404 or no-offer"
                ));
            }
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BootOptions {
    pub loader: Loader,
    pub local_boot: LocalBoot,
}

impl BootOptions {
    /// More kernel arguments for an inspection or an erase.
    pub const RAMDISK_ARGS: &str = "rackboot.ramdisk-args";

    /// These options, with what a machine's labels say in their place.
    pub fn with_labels(mut self, labels: &Labels) -> Result<Self, String> {
        for (key, value) in labels {
            let fault = |cause| format!("the label {key}: {cause}");
            match key.as_str() {
                Loader::LABEL => self.loader = value.parse().map_err(fault)?,
                LocalBoot::LABEL => self.local_boot = value.parse().map_err(fault)?,
                Self::RAMDISK_ARGS => {}
                _ if key.starts_with("rackboot.") => {
                    let known = [Loader::LABEL, LocalBoot::LABEL, Self::RAMDISK_ARGS].join(" or ");
                    return Err(fault(format!("there is no such setting; write {known}")));
                }
                _ => {}
            }
        }
        Ok(self)
    }
}
