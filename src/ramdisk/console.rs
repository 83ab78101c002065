//! What the ramdisk shows at the machine.

use std::{fmt::Display, fs};

/// Through the kernel's log, which goes to the screen and the serial line alike. The level is one that
/// `quiet` lets pass.
pub fn say(text: impl Display) {
    let text: String = text.to_string().chars().take(900).collect();
    drop(fs::write("/dev/kmsg", format!("<3>rackboot: {text}\n")));
}
