//! IPMI and Redfish, for one BMC and for a fleet.

pub mod board;
mod compared;
mod console;
mod doctor;
mod firmware;
mod fleet;
mod guests;
mod health;
mod logins;
mod lossy;
mod pallet;
mod quirks;
mod redfish;
mod relay;
mod remembering;
mod simulators;
pub mod site;
mod sol;
mod stops;
pub mod terminal;
mod usage;

use std::process::Command;

use self::terminal::Terminal;
use crate::support::{PATIENCE, RACKBOOT, Ran, find, run, wait_for};

fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    wait_for(what, PATIENCE, || is_so().then_some(()));
}

fn program(name: &str) -> Command {
    Command::new(find(name).unwrap())
}

/// A BMC on loopback, and a login for it.
#[derive(Clone, Copy)]
pub struct Peer {
    pub port: u16,
    pub user: &'static str,
    pub password: &'static str,
}

impl Peer {
    fn at(port: u16) -> Self {
        Self { port, user: "admin", password: "password" }
    }

    /// Runs `rackboot ipmi`. `args` are split at spaces, and a `^` stands for a space in a word.
    fn ipmi(self, args: &str) -> Ran {
        run(&mut self.ipmi_command(args))
    }

    fn ipmitool(self, args: &str) -> Ran {
        run(&mut self.ipmitool_command(args))
    }

    fn ipmi_command(self, args: &str) -> Command {
        let mut command = Command::new(RACKBOOT);
        command.arg("ipmi");
        self.with_login(command, args)
    }

    fn ipmitool_command(self, args: &str) -> Command {
        self.with_login(program("ipmitool"), args)
    }

    fn with_login(self, mut command: Command, args: &str) -> Command {
        let Self { port, user, password } = self;
        let interface = if args.contains("-I ") { "" } else { "-I lanplus" };
        let line = format!("{interface} -H 127.0.0.1 -p {port} -U {user} -P {password} {args}");
        command.args(line.split_whitespace().map(|word| word.replace('^', " ")));
        command
            .env("TZ", "UTC")
            .env("LC_ALL", "C")
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command
    }
}

impl Ran {
    fn worked(&self) -> bool {
        self.code == Some(0)
    }

    #[track_caller]
    fn fails(self, words: &str) -> Self {
        assert!(self.code == Some(1) && self.stderr.contains(words), "no {words:?} in {self:#?}");
        self
    }

    /// Fails with one line, and prints nothing else.
    #[track_caller]
    fn refuses(self, words: &str) -> String {
        self.fails_with(&[words]);
        assert_eq!(self.stdout, "");
        self.stderr
    }
}
