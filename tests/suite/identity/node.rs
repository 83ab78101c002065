//! The real agent, in a directory that stands for its machine. A script stands for systemd.

use std::{
    fs::{self, File},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use super::{provision, until, until_ready};
use crate::support::{PATIENCE, Process, RACKBOOT, Ran, Server, run, wait_for};

const SYSTEMCTL: &str = r#"#!/bin/sh
if [ "$1" = is-system-running ]; then cat system-state; else echo "$*" >>calls; fi
"#;

pub struct Node {
    agent: Option<Process>,
    dir: TempDir,
    /// The installed binary.
    pub program: PathBuf,
}

impl Node {
    pub fn new() -> Self {
        let node = Self { agent: None, dir: TempDir::new().unwrap(), program: RACKBOOT.into() };
        node.write("bin/systemctl", SYSTEMCTL);
        fs::set_permissions(node.path("bin/systemctl"), PermissionsExt::from_mode(0o755)).unwrap();
        node.power_on();
        node
    }

    /// Starts the agent that an Ignition config holds.
    pub fn boot(ignition: &str) -> Self {
        let mut node = Self::installed(ignition);
        node.start();
        node
    }

    /// The same, before its agent has started.
    pub fn installed(ignition: &str) -> Self {
        let config: Value = serde_json::from_str(ignition).unwrap();
        let files = config["storage"]["files"].as_array().unwrap();
        let file = files.iter().find(|it| it["path"] == "/etc/rackboot/agent.json").unwrap();
        let encoded = file["contents"]["source"].as_str().unwrap().split_once(',').unwrap().1;
        let node = Self::new();
        node.write("agent.json", BASE64.decode(encoded).unwrap());
        node
    }

    /// Provisions node1, installing it if its profile installs, and waits until it is ready.
    pub fn provisioned(server: &Server) -> Self {
        let node = Self::boot(&server.get(&format!("{}/ignition", provision(server))).ok());
        until_ready(server);
        node
    }

    /// Another host, that has been given an image of this one's disk.
    pub fn copy_of_disk(&self) -> Self {
        let copy = Self::new();
        ["agent.json", "key.pem"].into_iter().for_each(|file| copy.write(file, self.read(file)));
        copy
    }

    /// Where its agent calls from its next start.
    pub fn call_at(&self, server: SocketAddr) {
        let mut config: Value = serde_json::from_str(&self.read("agent.json")).unwrap();
        config["server"] = server.to_string().into();
        self.write("agent.json", config.to_string());
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    /// Empty if it is absent.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    pub fn wait_for(&self, path: &str, text: &str) {
        until(&format!("{path} to hold {text:?}"), || self.read(path).contains(text));
    }

    pub fn token_other_than(&self, old: &str) -> String {
        wait_for("a token", PATIENCE, || {
            Some(self.read("run/tokens/default")).filter(|it| !it.is_empty() && it != old)
        })
    }

    pub fn token(&self) -> String {
        self.token_other_than("")
    }

    pub fn credential(&self) -> String {
        let config: Value = serde_json::from_str(&self.read("agent.json")).unwrap();
        config["credential"].as_str().unwrap().into()
    }

    fn command(&self) -> Command {
        self.as_agent(Command::new(&self.program))
    }

    /// Makes this machine's agent of a command that runs rackboot.
    pub fn as_agent(&self, command: Command) -> Command {
        let mut command = self.as_default_agent(command);
        command.arg("--secrets-on-disk");
        command
    }

    pub fn as_default_agent(&self, mut command: Command) -> Command {
        let path = format!("{}:/usr/bin:/bin", self.path("bin").display());
        command.current_dir(self.dir.path()).env("PATH", path).arg("agent");
        command.args(["--config=agent.json", "--key=key.pem", "--run-dir=run", "--ssh-dir=ssh"]);
        command.args(["--boot-id-file=boot_id", "--tpm=tpm.sock"]);
        command
    }

    pub fn join(&self, token: &str) -> Ran {
        run(self.command().args(["join", token.trim(), "--unit-dir=."]))
    }

    pub fn pid(&self) -> u32 {
        self.agent.as_ref().unwrap().0.id()
    }

    pub fn start(&mut self) {
        self.start_as(self.command());
    }

    pub fn start_as(&mut self, mut command: Command) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.agent = Some(Process(command.stderr(log).spawn().unwrap()));
    }

    /// As systemd stops the unit.
    pub fn terminate(&mut self) {
        let mut agent = self.agent.take().unwrap();
        kill(Pid::from_raw(agent.0.id() as i32), Signal::SIGTERM).unwrap();
        assert!(wait_for("the agent to end", PATIENCE, || agent.0.try_wait().unwrap()).success());
    }

    pub fn shut_down(&mut self) {
        self.write("system-state", "stopping\n");
        self.terminate();
    }

    fn power_on(&self) {
        let _ = fs::remove_dir_all(self.path("run"));
        self.write("system-state", "running\n");
        self.write("boot_id", format!("{:x}\n", fastrand::u128(..)));
    }

    pub fn cut_power(&mut self) {
        if self.agent.take().is_some() {
            self.write("boot_id", "off");
        }
    }

    /// With no warning, if the agent is running. The disk is kept.
    pub fn reset(&mut self) {
        self.agent = None;
        self.power_on();
        self.start();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.read("log"));
        }
    }
}
