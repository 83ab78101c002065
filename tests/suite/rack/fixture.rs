//! A rack's network, and the hosts on it.

use std::{
    cell::OnceCell,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use parking_lot::{Condvar, Mutex};
use tempfile::TempDir;

use crate::support::{Process, have, skip};

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rack").join(name)
}

/// Runs a command to its end, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), &output.stderr);
    assert!(output.status.success(), "{command:?}: {stdout}{}", String::from_utf8_lossy(stderr));
    stdout.into_owned()
}

/// The cached directory of a part that `tests/rack/image` builds.
pub fn image(part: &str) -> PathBuf {
    run(Command::new(script("image")).arg(part)).trim_end().into()
}

/// Everything in it ends when it is dropped, or when the test binary dies.
pub struct Rack {
    _keeper: Process,
    dir: TempDir,
    turn: OnceCell<Turn>,
}

impl Rack {
    /// The server's host has the interface `rack`, with 10.77.0.1/24 and fd77::1/64. `None` means
    /// that the test was skipped, for want of namespaces or of one of `programs`.
    pub fn new(programs: &[&str]) -> Option<Self> {
        if !have(&[&["ip", "nsenter", "setpriv", "unshare"], programs].concat()) {
            return None;
        }
        let dir = tempfile::Builder::new().prefix("rack.").tempdir().unwrap();
        let mut hold = Command::new(script("rack"));
        hold.arg("hold").arg(dir.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut keeper = Process(hold.spawn().unwrap());
        let said = BufReader::new(keeper.0.stdout.take().unwrap()).lines().next();
        let ready = said.is_some_and(|line| line.unwrap() == "ready");
        (ready || skip("this user cannot make network namespaces")).then(|| Self {
            _keeper: keeper,
            dir,
            turn: OnceCell::new(),
        })
    }

    /// A directory that lasts as long as the rack.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(super) fn action(&self, action: &str) -> Command {
        let mut command = Command::new(script("rack"));
        command.arg(action).arg(self.dir());
        command
    }

    /// A program on the server's host.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.action("enter");
        command.arg(program);
        command
    }

    /// Waits until there is a processor to spare for this rack's guests.
    pub(super) fn take_turn(&self) {
        self.turn.get_or_init(Turn::wait);
    }
}

static RACKS_WITH_GUESTS: Mutex<usize> = Mutex::new(0);
static TURN_ENDED: Condvar = Condvar::new();

/// An emulated guest keeps a core busy, and its firmware gives up if it is starved.
struct Turn;

impl Turn {
    fn wait() -> Self {
        let limit = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let mut racks = RACKS_WITH_GUESTS.lock();
        TURN_ENDED.wait_while(&mut racks, |racks| *racks >= limit);
        *racks += 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RACKS_WITH_GUESTS.lock() -= 1;
        TURN_ENDED.notify_one();
    }
}
