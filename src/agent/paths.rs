//! Where the agent reads and writes on its machine.

use std::path::PathBuf;

pub struct Paths {
    pub config: PathBuf,
    pub key: PathBuf,
    pub run_dir: PathBuf,
    pub ssh_dir: PathBuf,
    pub boot_id: PathBuf,
    pub tpm: PathBuf,
}
