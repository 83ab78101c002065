//! What every area's tests share.

pub mod grpc;
pub mod http;
mod ports;
mod postgres;
mod server;

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

pub use http::Reply;
pub use ports::ReservedPort;
pub use postgres::Postgres;
pub use server::{Data, Server};

/// How long to wait for what takes a moment on an idle machine.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const RACKBOOT: &str = env!("CARGO_BIN_EXE_rackboot");

/// Holds guest images and Python peers between runs, outside the tree.
pub fn cache_dir() -> PathBuf {
    let home = || PathBuf::from(env::var_os("HOME").expect("HOME is set")).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("rackboot")
}

/// Finds a peer program on the path, or among those that `scripts/test` installs from pip and conda-forge.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let first = ["venv/bin", "conda/bin"].map(|dir| cache_dir().join(dir));
    let dirs = first.into_iter().chain(env::split_paths(&path)).chain(["/usr/sbin".into()]);
    dirs.map(|dir| dir.join(program)).find(|file| file.is_file())
}

/// Whether every peer is there. A test returns early on `false`.
pub fn have(programs: &[&str]) -> bool {
    match programs.iter().find(|program| find(program).is_none()) {
        Some(program) => skip(&format!("{program} is not installed")),
        None => true,
    }
}

/// A Python that can import `modules`. With none, the test is skipped.
pub fn python(modules: &str) -> Option<PathBuf> {
    let imports = |python: &PathBuf| {
        run(Command::new(python).args(["-c", &format!("import {modules}")])).code == Some(0)
    };
    let found = find("python3").filter(imports);
    if found.is_none() {
        skip(&format!("Python cannot import {modules}"));
    }
    found
}

/// Says loudly why a test cannot run and returns `false`. Under CI it fails the test.
pub fn skip(why: &str) -> bool {
    let test = thread::current().name().unwrap_or("a test").to_owned();
    assert!(env::var_os("CI").is_none(), "{test} cannot run: {why}");
    // `cargo test` captures `eprintln!`, but not a direct write. nextest hides both, so
    // `scripts/test` prints this file.
    let notice = format!("*** SKIPPED {test}: {why}; run scripts/test ***\n");
    io::stderr().write_all(notice.as_bytes()).unwrap();
    if let Some(path) = env::var_os("RACKBOOT_SKIPPED") {
        let mut list = fs::File::options().create(true).append(true).open(path).unwrap();
        list.write_all(notice.as_bytes()).unwrap();
    }
    false
}

/// Polls until `probe` gives a value. The limit only ends a test that has already failed.
pub fn wait_for<T>(what: &str, limit: Duration, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < limit, "gave up waiting for {what} after {limit:?}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The finished lines of a file that is still being written. Even one `write` shows a page at a time.
pub fn whole_lines(path: impl AsRef<Path>) -> String {
    let bytes = fs::read(path).unwrap();
    let end = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    String::from_utf8_lossy(&bytes[..end]).into_owned()
}

#[test]
fn a_line_is_read_only_once_it_has_ended() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    for (written, read) in [("one", ""), ("\ntw", "one\n"), ("o\n", "one\ntwo\n")] {
        file.write_all(written.as_bytes()).unwrap();
        assert_eq!(whole_lines(&file), read);
    }
}

/// A child process that ends with its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    Ran { code: output.status.code(), stdout, stderr }
}

impl Ran {
    /// The standard output of a success.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts that the command ran and failed, with one line of standard error that holds each of `words`.
    #[track_caller]
    pub fn fails_with(&self, words: &[&str]) {
        assert!(matches!(self.code, Some(1..=4)) && self.stderr.lines().count() == 1, "{self:?}");
        let as_json = serde_json::from_str(&self.stderr).unwrap_or(serde_json::Value::Null);
        assert_has(as_json["error"]["message"].as_str().unwrap_or(&self.stderr), words);
    }
}

#[track_caller]
pub fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}
