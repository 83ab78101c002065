//! The files that machines download: the assets directory, boot loaders, and the agent's binaries.

mod archive;
mod binaries;
mod directory;
mod loaders;
mod programs;

pub use archive::Initramfs;
pub use binaries::Binaries;
pub use directory::Assets;
pub use loaders::{
    FROM_IPXE_ORG, MAX_BOOT_FILE, SCRIPT_PATH, check_boot_url, loader_name, loader_path,
};
pub use programs::Programs;
