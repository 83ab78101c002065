//! What both protocols can be asked to do with the power and the boot device.

use crate::model::{BootDevice, BootMode};

/// The power commands whose effect can be seen. A cycle is two of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    On,
    Off,
    Soft,
}

#[derive(Clone, Copy)]
pub struct Override {
    pub device: BootDevice,
    /// `None` if it is not known.
    pub mode: Option<BootMode>,
    pub persistent: bool,
}

/// What an override did about the firmware mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModeSet {
    /// The BMC keeps the one that it had, and was sent that if it is given here.
    Kept(Option<BootMode>),
    Asked(BootMode),
    /// The BMC accepted it, and still shows the other.
    Pending(BootMode),
}
