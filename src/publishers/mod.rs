//! Fetching a system's boot files from its publisher, and verifying their signatures.

mod apt;
mod download;
mod fetch;
mod ipxe;
mod iso;
mod openpgp;
mod ramdisk;
mod releases;
mod signed;
mod trust;

pub use fetch::{Stored, Wanted, fetch};
pub use releases::{Arch, System};
pub use trust::KeyOptions;
