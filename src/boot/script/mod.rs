//! The scripts that tell a loader what to boot.

pub mod files;
pub mod grub;
pub mod ipxe;
mod matchbox;
mod target;
#[cfg(test)]
mod tests;

pub use files::Expected;
pub use matchbox::BOOTSTRAP;
pub use target::{BOOT_NIC, Image, Target, needs_ticket};

use super::{Refusal, Request};
use crate::model::LocalBoot;

/// Which loader asks, and through which route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// `/ipxe`, with matchbox's bytes.
    MatchboxIpxe,
    /// `/grub`, with matchbox's bytes.
    MatchboxGrub,
    /// The iPXE that our own DHCP and TFTP lead to.
    Ipxe,
    /// The GRUB that they lead to.
    Grub,
}

/// The script that boots `target`, or with none, leaves for the local disk.
pub fn write(
    flavour: Flavour,
    target: Option<&Target>,
    request: &Request,
    local_boot: LocalBoot,
) -> Result<String, Refusal> {
    Ok(match (flavour, target.filter(|target| !target.kernel.is_empty())) {
        (Flavour::MatchboxIpxe, Some(target)) => matchbox::ipxe(target),
        (Flavour::MatchboxGrub, Some(target)) => matchbox::grub(target),
        (Flavour::Ipxe, Some(target)) => ipxe::boot(target, request),
        (Flavour::Grub, Some(target)) => grub::boot(target, request)?,
        (Flavour::MatchboxIpxe | Flavour::Ipxe, None) => ipxe::local_disk(local_boot),
        (Flavour::MatchboxGrub | Flavour::Grub, None) => {
            grub::local_disk(local_boot, flavour == Flavour::Grub)
        }
    })
}
