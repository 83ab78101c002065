//! Having a drive's own firmware erase all of it. No method ever falls back to a weaker one.

mod ata;
mod drive;
mod nvme;
mod scsi;
#[cfg(test)]
mod tests;

use anyhow::bail;
pub use drive::Drive;

use crate::model::{Bus, ramdisk::EraseMethod};

/// The strongest method that a drive has. It changes nothing. `spares_sibling` says that the drive has
/// another namespace, which must be left alone.
pub fn method(drive: &impl Drive, bus: Bus, spares_sibling: bool) -> anyhow::Result<EraseMethod> {
    match bus {
        Bus::Nvme => nvme::method(drive, spares_sibling),
        // A SATA drive may be behind a SAS controller.
        Bus::Sata | Bus::Scsi => match ata::identify(drive) {
            Ok(identity) => ata::method(&identity),
            Err(error) if bus == Bus::Sata => Err(error),
            Err(_) => scsi::method(drive),
        },
        other => bail!("a {} disk has no erase in its firmware", other.name()),
    }
}

/// Undoes what an erase that was interrupted has left, so that the drive can be written.
pub fn recover(drive: &impl Drive, method: EraseMethod) -> anyhow::Result<()> {
    use EraseMethod::*;
    match method {
        NvmeSanitizeCrypto | NvmeSanitizeBlock => nvme::wait_for_sanitize(drive).map(drop),
        AtaSanitizeCrypto | AtaSanitizeBlock => ata::wait_for_sanitize(drive).map(drop),
        AtaEnhancedSecureErase | AtaSecureErase => ata::remove_password(drive),
        ScsiSanitizeCrypto | ScsiSanitizeBlock | ScsiSanitizeOverwrite => scsi::wait(drive),
        Metadata | NvmeFormatCrypto | NvmeFormatUserData => Ok(()),
    }
}

/// Returns once the firmware says that it has finished.
pub fn erase(drive: &impl Drive, method: EraseMethod) -> anyhow::Result<()> {
    use EraseMethod::*;
    match method {
        Metadata => bail!("that is no erase by firmware"),
        NvmeSanitizeCrypto | NvmeSanitizeBlock => {
            nvme::sanitize(drive, method == NvmeSanitizeCrypto)
        }
        NvmeFormatCrypto | NvmeFormatUserData => nvme::format(drive, method == NvmeFormatCrypto),
        AtaSanitizeCrypto | AtaSanitizeBlock => ata::sanitize(drive, method == AtaSanitizeCrypto),
        AtaEnhancedSecureErase | AtaSecureErase => ata::erase(drive, method != AtaSecureErase),
        ScsiSanitizeCrypto | ScsiSanitizeBlock | ScsiSanitizeOverwrite => {
            scsi::sanitize(drive, method)
        }
    }
}
