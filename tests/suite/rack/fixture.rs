//! A rack's network, and the hosts on it.

use std::{
    cell::OnceCell,
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use nix::sched::{CloneFlags, setns};
use parking_lot::{Condvar, Mutex};
use tempfile::TempDir;

use crate::support::{Data, PATIENCE, Process, Server, have, run, skip, wait_for};

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rack").join(name)
}

/// The cached directory of a part that `tests/rack/image` builds.
pub fn image(part: &str) -> PathBuf {
    run(Command::new(script("image")).arg(part)).ok().trim_end().into()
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
        if !have(&[&["ip", "nsenter", "setpriv", "socat", "unshare"], programs].concat()) {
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
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.action("enter");
        command.arg(program);
        command
    }

    /// A program on another host.
    pub fn command_on(&self, host: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.action("on");
        command.arg(host).arg(program);
        command
    }

    /// Adds a host whose `eth0` is on the server's link.
    pub fn add_host(&self, name: &str, addresses: &[&str]) {
        run(self.action("host").arg(name).args(addresses)).ok();
    }

    /// Adds the host `router`, at 10.77.0.2 and fd77::2. Behind its `eth1` is the far link,
    /// 10.78.0.0/24 and fd78::/64, with the host `distant` if `with_host`.
    pub fn add_router(&self, with_host: bool) {
        run(&mut self.action("router")).ok();
        if with_host {
            self.add_far_host("distant", &[]);
        }
    }

    /// Adds a host whose `eth0` is behind the router.
    pub fn add_far_host(&self, name: &str, addresses: &[&str]) {
        run(self.action("host").arg(name).args(addresses).env("LINK", "far")).ok();
    }

    /// Starts a peer, and waits until it has printed `ready`. Its children would outlive the rack,
    /// so a peer that forks belongs in `tests/rack/rack`.
    pub fn start(&self, command: &mut Command, ready: &str) -> Process {
        let (log, path) = tempfile::NamedTempFile::new_in(self.dir()).unwrap().keep().unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut peer = Process(command.spawn().unwrap());
        wait_for(&format!("{command:?} to say {ready:?}"), PATIENCE, || {
            let said = fs::read_to_string(&path).unwrap();
            assert_eq!(peer.0.try_wait().unwrap(), None, "{command:?} ended: {said}");
            said.contains(ready).then_some(())
        });
        peer
    }

    /// Runs the server on its host, with HTTP on port 8080 of every address.
    pub fn serve(&self, data: &Data, flags: &[&str]) -> Server {
        let wrapper = [script("rack"), "enter".into(), self.dir().into()];
        data.serve_in(&wrapper, &[&["--address=0.0.0.0:8080"], flags].concat())
    }

    /// As [`Self::new`], for a test that calls [`Self::within`].
    pub fn for_sockets(programs: &[&str]) -> Option<Self> {
        let is_root = nix::unistd::geteuid().is_root();
        (is_root || skip("only root can open sockets in a rack")).then(|| Self::new(programs))?
    }

    /// Runs `work` on a host's network, or on that of `server`. The sockets that it opens stay there.
    pub fn within<T: Send>(&self, host: &str, work: impl FnOnce() -> T + Send) -> T {
        let keeper = fs::read_to_string(self.dir().join("pid")).unwrap();
        let path =
            if host == "server" { "ns/net".into() } else { format!("root/run/netns/{host}") };
        let network = File::open(format!("/proc/{}/{path}", keeper.trim())).unwrap();
        let enter = || setns(network, CloneFlags::CLONE_NEWNET).map(|()| work()).unwrap();
        thread::scope(|scope| scope.spawn(enter).join().unwrap())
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
        // nextest gives each test a process, so there the queue is its own.
        if let Ok(group) = env::var("NEXTEST_TEST_GROUP") {
            assert_eq!(group, "guests", "name this test's module in .config/nextest.toml");
        }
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
