//! The files that machines download: the assets directory, boot loaders, and the agent's binaries.

mod binaries;
mod directory;
mod loaders;

pub use binaries::Binaries;
pub use directory::Assets;
pub use loaders::{
    FROM_IPXE_ORG, MAX_BOOT_FILE, SCRIPT_PATH, check_boot_url, loader_name, loader_path,
};
