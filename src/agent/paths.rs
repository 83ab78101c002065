//! Where the agent reads and writes on its machine.

use std::path::PathBuf;

pub struct Paths {
    pub config: PathBuf,
    pub key: PathBuf,
    pub run_dir: PathBuf,
    pub ssh_dir: PathBuf,
    pub boot_id: PathBuf,
    pub tpm: PathBuf,
    /// Whether `run_dir` may be on a disk.
    pub secrets_on_disk: bool,
}

/// What must outlast a reboot is kept beside the key.
impl Paths {
    pub fn hooks(&self) -> PathBuf {
        self.key.with_file_name("hooks.saved")
    }

    pub fn contact(&self) -> PathBuf {
        self.key.with_file_name("server.json")
    }

    pub fn binaries(&self) -> PathBuf {
        self.key.with_file_name("upgrades")
    }
}
