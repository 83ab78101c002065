//! Reading, erasing and writing disks and their images. It knows nothing of the server.

mod compression;
mod device;
mod erase;
pub mod firmware;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ioctl;
mod layout;
pub mod listing;
mod qcow2;
mod seed;
mod signatures;
pub mod sysfs;
mod table;
#[cfg(test)]
mod tests;
mod write;

pub use compression::{Compression, stream_decoder};
pub use device::{Device, Extent};
pub use erase::{Markers, erase_metadata};
pub use layout::scan;
pub use qcow2::Qcow2;
pub use table::Partition;
pub use write::{Hashing, write_image};
