//! A PostgreSQL server of a test's own. The library's tests include this file too.

use std::{
    env,
    fs::{self, File},
    io::Write,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, User, geteuid},
};
use tempfile::TempDir;

const PORT: u16 = 15432;

pub struct Postgres {
    process: Option<Child>,
    /// An address of its own on loopback, so that its port is free at every start.
    pub host: String,
    dir: TempDir,
}

/// Debian keeps the server's programs off the path.
fn programs() -> Option<PathBuf> {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = env::var_os("PATH").unwrap_or_default();
    let mut dirs = debian.map(|it| it.path().join("bin")).chain(env::split_paths(&path));
    dirs.find(|dir| dir.join("initdb").exists())
}

/// PostgreSQL refuses to run as root.
fn owner() -> Option<User> {
    geteuid().is_root().then(|| User::from_name("nobody").unwrap().unwrap())
}

fn output(command: &mut Command) -> String {
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8_lossy(&ran.stdout).trim().into()
}

impl Postgres {
    /// Says loudly if it is not. That fails a test under CI.
    pub fn is_installed() -> bool {
        if programs().is_none() {
            assert!(env::var_os("CI").is_none(), "PostgreSQL is not installed");
            let notice =
                b"\n*** SKIPPED a test: PostgreSQL is not installed; run scripts/test ***\n";
            std::io::stderr().write_all(notice).unwrap();
        }
        programs().is_some()
    }

    /// `None` if it is not installed.
    pub fn new() -> Option<Self> {
        if !Self::is_installed() {
            return None;
        }
        let mut server = Self::place();
        let options =
            ["--no-sync", "--auth=trust", "--encoding=UTF8", "--no-locale", "--username=admin"];
        output(server.program("initdb").args(options));
        server.start();
        server.sql_in("postgres", "CREATE ROLE rackboot LOGIN PASSWORD 'hunter2'");
        server.sql_in("postgres", "CREATE DATABASE rackboot OWNER rackboot");
        Some(server)
    }

    fn place() -> Self {
        let dir = TempDir::new().unwrap();
        owner().iter().for_each(|it| chown(dir.path(), Some(it.uid.as_raw()), None).unwrap());
        let host =
            format!("127.{}.{}.{}", fastrand::u8(128..), fastrand::u8(..), fastrand::u8(1..255));
        Self { process: None, host, dir }
    }

    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(programs().unwrap().join(name));
        owner().iter().for_each(|it| _ = command.uid(it.uid.as_raw()).gid(it.gid.as_raw()));
        command.current_dir(self.dir.path()).env("PGDATA", self.dir.path().join("data"));
        command
            .env("PGHOST", self.dir.path())
            .env("PGPORT", PORT.to_string())
            .env("PGUSER", "admin");
        command
    }

    /// Writes a file in its data directory.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.dir.path().join("data").join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        owner().iter().for_each(|it| chown(&path, Some(it.uid.as_raw()), None).unwrap());
    }

    pub fn start(&mut self) {
        let log = File::options().create(true).append(true).open(self.dir.path().join("log"));
        let mut command = self.program("postgres");
        command
            .args(["-h", &self.host, "-c", "shared_buffers=16MB", "-F", "-k"])
            .arg(self.dir.path());
        self.process = Some(command.stderr(log.unwrap()).spawn().unwrap());
        self.until("it to start", || {
            self.program("pg_isready").arg("--dbname=postgres").output().unwrap().status.success()
        });
    }

    fn until(&self, what: &str, is_so: impl Fn() -> bool) {
        let start = Instant::now();
        while !is_so() {
            assert!(
                start.elapsed() < Duration::from_secs(120),
                "PostgreSQL: gave up waiting for {what}"
            );
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Every process ends at once, with no checkpoint.
    pub fn crash(&mut self) {
        self.process.iter().for_each(|_| self.signal_all(Signal::SIGCONT));
        if let Some(mut process) = self.process.take() {
            kill(Pid::from_raw(process.id() as i32), Signal::SIGQUIT).unwrap();
            process.wait().unwrap();
        }
    }

    /// Stops or continues every process, as a host that hangs and recovers.
    pub fn signal_all(&self, signal: Signal) {
        let first = self.process.as_ref().unwrap().id();
        kill(Pid::from_raw(first as i32), signal).unwrap();
        let children = fs::read_to_string(format!("/proc/{first}/task/{first}/children")).unwrap();
        for child in children.split_whitespace() {
            // It may have just ended.
            let _ = kill(Pid::from_raw(child.parse().unwrap()), signal);
        }
    }

    /// From then on, this one commits nothing that the standby has not written.
    pub fn synchronous_standby(&self) -> Self {
        let mut standby = Self::place();
        let mut copy = self.program("pg_basebackup");
        copy.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--pgdata"]);
        output(copy.arg(standby.dir.path().join("data")));
        standby.start();
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
        self.sql("SELECT pg_reload_conf()");
        self.until("the standby", || {
            self.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
        });
        standby
    }

    pub fn address(&self) -> String {
        format!("{}:{PORT}", self.host)
    }

    pub fn url(&self) -> String {
        format!("postgres://rackboot:hunter2@{}/rackboot", self.address())
    }

    /// For a client in another network namespace.
    pub fn socket_url(&self) -> String {
        format!("postgres://rackboot@/rackboot?host={}&port={PORT}", self.dir.path().display())
    }

    pub fn sql(&self, sql: &str) -> String {
        self.sql_in("rackboot", sql)
    }

    pub fn sql_in(&self, database: &str, sql: &str) -> String {
        output(self.program("psql").args(["-XAt", "--dbname", database, "--command", sql]))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
        if thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "PostgreSQL's log ends:\n{}",
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
    }
}
