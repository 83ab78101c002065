//! A real software TPM.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use tempfile::TempDir;

use super::until;
use crate::support::{Process, run};

/// One board's TPM. It keeps its seeds from one start to the next.
pub struct Swtpm {
    process: Option<Process>,
    state: TempDir,
}

impl Swtpm {
    pub fn new() -> Self {
        Self { process: None, state: TempDir::new().unwrap() }
    }

    /// Starts it anew, as at a power-on, and takes commands at `socket`.
    pub fn start(&mut self, socket: &Path) {
        let control = format!("type=unixio,path={}.ctrl", socket.display());
        self.spawn(
            "--server",
            socket,
            &["--flags", "not-need-init,startup-clear", "--ctrl", &control],
        );
    }

    pub fn start_for_qemu(&mut self, socket: &Path) {
        self.spawn("--ctrl", socket, &[]);
    }

    fn spawn(&mut self, channel: &str, socket: &Path, more: &[&str]) {
        self.stop();
        let _ = fs::remove_file(socket);
        let mut command = Command::new("swtpm");
        command.args(["socket", "--tpm2", "--tpmstate"]);
        command.arg(format!("dir={}", self.state.path().display()));
        command.args([channel, &format!("type=unixio,path={}", socket.display())]).args(more);
        let log = File::create(self.state.path().join("log")).unwrap();
        self.process = Some(Process(command.stderr(log).spawn().unwrap()));
        until("swtpm to listen", || {
            let listening = fs::read_to_string("/proc/net/unix").unwrap();
            let is_it = |line: &str| {
                line.contains(" 00010000 ") && line.ends_with(socket.to_str().unwrap())
            };
            socket.exists() && listening.lines().any(is_it)
        });
    }

    pub fn stop(&mut self) {
        self.process = None;
    }
}

/// Runs one of tpm2-tools against the swtpm at `socket`, in that socket's directory.
pub fn tpm2(socket: &Path, words: &str) -> String {
    let mut command = Command::new("tpm2");
    command.args(words.split(' ')).current_dir(socket.parent().unwrap());
    run(command.env("TPM2TOOLS_TCTI", format!("swtpm:path={}", socket.display()))).ok()
}
