//! The real server, on a scratch data directory.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    sync::Arc,
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use super::{PATIENCE, Process, RACKBOOT, Ran, Reply, http, run, wait_for, whole_lines};

/// A data directory, which goes when its last user does.
#[derive(Clone)]
pub struct Data(Arc<TempDir>);

impl Data {
    /// `files` are paths in the data directory, and their contents.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let data = Self(Arc::new(TempDir::new().unwrap()));
        fs::create_dir(data.path("")).unwrap();
        files.iter().for_each(|(path, contents)| data.write(path, contents));
        data
    }

    pub fn copy_of(dir: impl AsRef<Path>) -> Self {
        let data = Self::with(&[]);
        run(Command::new("cp").arg("-r").arg(dir.as_ref().join(".")).arg(data.path(""))).ok();
        data
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join("data").join(path)
    }

    /// A place beside the data directory, for a test's own files.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// A `rackboot` command for this directory, and for its server if it has one.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(RACKBOOT);
        command.args(args).env("RACKBOOT_DATA_PATH", self.path("")).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", self.scratch("cache"));
        command
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        run(&mut self.command(args))
    }

    /// Serves HTTP on a free port of loopback, unless `flags` say otherwise.
    pub fn serve(&self, flags: &[&str]) -> Server {
        self.serve_in::<&str>(&[], flags)
    }

    /// The same under a program that execs the server, such as `nsenter`.
    pub fn serve_in<S: AsRef<OsStr>>(&self, wrapper: &[S], flags: &[&str]) -> Server {
        let mut words = wrapper.iter().map(AsRef::as_ref).chain([RACKBOOT.as_ref()]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(["serve", "--address=127.0.0.1:0", "--data-path"])
            .arg(self.path(""))
            .args(flags);
        Server::spawn(self, command)
    }
}

pub struct Server {
    process: Process,
    command: Command,
    pub data: Data,
}

impl Server {
    /// Runs any command that serves, and waits until it is ready.
    pub fn spawn(data: &Data, mut command: Command) -> Self {
        let mut server = Self { process: launch(data, &mut command), command, data: data.clone() };
        server.wait_until_ready();
        server
    }

    fn wait_until_ready(&mut self) {
        wait_for("the server to be ready", PATIENCE, || {
            assert_eq!(self.process.0.try_wait().unwrap(), None, "the server ended");
            let log = self.this_run();
            (log.contains(" INFO ready\n") || log.contains(r#""message":"ready""#)).then_some(())
        });
    }

    /// The log of every run on this data directory.
    pub fn log(&self) -> String {
        whole_lines(self.data.scratch("log"))
    }

    fn this_run(&self) -> String {
        self.log().rsplit(RUN_MARK).next().unwrap().to_owned()
    }

    /// Waits for a line of this run's log that holds `text`, and returns it.
    pub fn logged(&self, text: &str) -> String {
        let find = || {
            self.this_run().split_inclusive('\n').find(|line| line.contains(text)).map(String::from)
        };
        wait_for(&format!("the log to hold {text:?}"), PATIENCE, find)
    }

    /// Where a protocol is served, as the log says.
    pub fn address(&self, protocol: &str) -> SocketAddr {
        let start = format!("serving {protocol} on ");
        let line = self.logged(&start);
        line.split_once(&start)
            .unwrap()
            .1
            .split([' ', ',', '"', '\n'])
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn url(&self, target: &str) -> String {
        format!("http://{}{target}", self.address("HTTP"))
    }

    pub fn get(&self, target: &str) -> Reply {
        self.request("GET", target, &[], "")
    }

    pub fn request(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Reply {
        http::request(self.address("HTTP"), method, target, headers, body)
    }

    /// The machine's name if the token counts, and otherwise why it does not.
    pub fn whoami(&self, token: &str) -> Result<String, String> {
        let reply = self.request(
            "GET",
            "/v1/whoami",
            &[("Authorization", &format!("Bearer {}", token.trim()))],
            "",
        );
        let field = |name: &str| reply.json()[name].as_str().unwrap().to_owned();
        match reply.status {
            200 => Ok(field("machine")),
            401 => Err(field("error")),
            other => panic!("/v1/whoami answered {other}"),
        }
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        self.data.cli(args)
    }

    /// Resumes automation, which new and restored state has paused.
    pub fn automatic(self) -> Self {
        self.cli(&["automation", "resume"]).ok();
        self
    }

    /// What `machine show --json` prints.
    pub fn machine(&self, name: &str) -> Value {
        self.cli(&["machine", "show", name, "--json"]).json()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.0.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the server to end", PATIENCE, || self.process.0.try_wait().unwrap())
    }

    /// Ends it with SIGKILL, and starts it again. A free port is chosen anew.
    pub fn crash_and_restart(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait();
        self.restart();
    }

    pub fn restart(&mut self) {
        self.process = launch(&self.data, &mut self.command);
        self.wait_until_ready();
    }
}

const RUN_MARK: &str = "---- the server starts ----\n";

fn launch(data: &Data, command: &mut Command) -> Process {
    let mut log = File::options().create(true).append(true).open(data.scratch("log")).unwrap();
    std::io::Write::write_all(&mut log, RUN_MARK.as_bytes()).unwrap();
    Process(
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
    )
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "the server's log ends:\n{}",
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        }
    }
}
