//! Which binary the agent runs. The installed one is never touched: it starts, and hands over to
//! the last upgrade that checked in. So a crash or a power cut during an upgrade undoes it.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
    time::Duration,
};

use anyhow::Context;
use nix::unistd::alarm;
use ring::digest::{self, SHA256};
use serde::{Deserialize, Serialize};

use super::{Paths, files::write_private};

/// For a new binary to check in.
pub const TRIAL_TIME: Duration = Duration::from_secs(60);
/// The kernel ends one that hangs, and systemd then starts the installed binary.
const ALARM_SECONDS: u32 = TRIAL_TIME.as_secs() as u32 + 30;
const RECORD: &str = "upgrade.json";

/// An upgrade whose binary has been started, and has not checked in.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub id: String,
    pub binary: String,
    /// Whether the start hooks succeeded, if they had run, and in which start of the machine.
    pub started: Option<bool>,
    pub session: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    /// Once the installed binary is replaced, as by its package, that one runs.
    installed_hash: String,
    installed_path: PathBuf,
    current: Option<String>,
    trial: Option<Trial>,
}

pub struct Binaries {
    dir: PathBuf,
    own_path: PathBuf,
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hash) = (File::open(path)?, digest::Context::new(&SHA256));
    let mut chunk = vec![0; 1 << 16];
    while let read @ 1.. = file.read(&mut chunk)? {
        hash.update(&chunk[..read]);
    }
    Ok(hex::encode(hash.finish()))
}

/// Empty if it cannot be read.
pub fn own_hash() -> &'static str {
    static HASH: OnceLock<String> = OnceLock::new();
    HASH.get_or_init(|| sha256("/proc/self/exe".as_ref()).unwrap_or_default())
}

/// Another binary, with this process's arguments.
pub fn same_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.args(env::args_os().skip(1));
    command
}

/// It keeps the process's id, so systemd sees no restart. It returns only if it fails.
fn exec(program: &Path) -> anyhow::Error {
    anyhow::Error::from(same_command(program).exec())
        .context(format!("cannot run {}", program.display()))
}

impl Binaries {
    pub fn new(paths: &Paths) -> io::Result<Self> {
        let dir = std::path::absolute(paths.binaries())?;
        Ok(Self { dir, own_path: env::current_exe().unwrap_or_default() })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, hash: &str) -> PathBuf {
        self.dir.join(format!("rackboot-{hash}"))
    }

    fn is_installed_one(&self) -> bool {
        self.dir.canonicalize().ok().as_deref() != self.own_path.parent()
    }

    fn load(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.dir.join(RECORD)).ok()?).ok()
    }

    fn save(&self, record: &Record) -> anyhow::Result<()> {
        write_private(&self.dir.join(RECORD), &serde_json::to_vec(record)?)
    }

    /// Becomes the binary that should run, if this is not it. Returns the trial that is open: this
    /// binary's own, or one that has failed.
    pub fn hand_over(&self) -> Option<Trial> {
        let record = self.load()?;
        if record.trial.as_ref().is_none_or(|trial| trial.binary != own_hash()) {
            alarm::cancel();
        }
        if !self.is_installed_one() {
            return record.trial;
        }
        if record.installed_hash != own_hash() {
            let _ = fs::remove_dir_all(&self.dir);
            return None;
        }
        if let Some(hash) = &record.current {
            let path = self.path(hash);
            match sha256(&path).is_ok_and(|found| found == *hash) {
                true => tracing::warn!("{:#}, so the installed binary runs", exec(&path)),
                false => {
                    tracing::warn!("{} is damaged, so the installed binary runs", path.display())
                }
            }
        }
        record.trial
    }

    pub fn open_trial(&self, trial: Trial) -> anyhow::Result<()> {
        let record = match self.is_installed_one() {
            true => Record {
                installed_hash: own_hash().into(),
                installed_path: self.own_path.clone(),
                ..Record::default()
            },
            false => {
                self.load().context("the record of its upgrades is lost; restart the agent")?
            }
        };
        self.save(&Record { trial: Some(trial), ..record })
    }

    /// It returns only if it fails.
    pub fn start_trial(&self, hash: &str) -> anyhow::Error {
        alarm::set(ALARM_SECONDS);
        exec(&self.path(hash))
    }

    /// Goes back to the binary that ran before. It returns only if it fails.
    pub fn restore(&self) -> anyhow::Error {
        exec(&self.load().unwrap_or_default().installed_path)
    }

    /// Makes the binary that is running the one to run, and deletes the others.
    pub fn settle(&self) -> anyhow::Result<()> {
        alarm::cancel();
        let current = (!self.is_installed_one()).then(|| own_hash().to_owned());
        if let Some(record) = self.load() {
            self.save(&Record { current, trial: None, ..record })?;
        }
        let others = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        for entry in others.filter(|entry| entry.file_name() != RECORD) {
            if Some(&*entry.file_name()) != self.own_path.file_name() {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}
