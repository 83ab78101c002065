//! The virtual rack: QEMU guests with BMCs, on a network that reaches nothing else.
//!
//! The scripts in `tests/rack` do the work, so that `scripts/demo` can share them.

mod boots;
mod demo;
mod fixture;
mod grub_to_disk;
mod guest;
mod shim;
mod vendor_rom;
mod wiring;

pub use fixture::{Rack, image};
pub use guest::{FIRST_DISK, Firmware, Guest, Hardware, PATIENCE, System};
