//! IPMI and Redfish, for one BMC and for a fleet.

mod board;
mod compared;
mod logins;
mod lossy;
mod quirks;
mod simulators;
mod sol;
mod terminal;
mod usage;

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use self::terminal::Terminal;
use crate::support::{RACKBOOT, find, wait_for};

/// Ends only a test that has already failed.
const LIMIT: Duration = Duration::from_secs(120);

fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    wait_for(what, LIMIT, || is_so().then_some(()));
}

fn program(name: &str) -> Command {
    Command::new(find(name).unwrap())
}

/// A BMC on loopback, and a login for it.
#[derive(Clone, Copy)]
struct Peer {
    port: u16,
    user: &'static str,
    password: &'static str,
}

impl Peer {
    fn at(port: u16) -> Self {
        Self { port, user: "admin", password: "password" }
    }

    /// Runs `rackboot ipmi`. `args` are split at spaces, and a `^` stands for a space in a word.
    fn ipmi(self, args: &str) -> Ran {
        Ran::of(&mut self.ipmi_command(args))
    }

    fn ipmitool(self, args: &str) -> Ran {
        Ran::of(&mut self.ipmitool_command(args))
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
        command.env("TZ", "UTC").env("LC_ALL", "C");
        command
    }
}

/// A program that has finished.
#[derive(Debug)]
struct Ran {
    ok: bool,
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        Self { ok: output.status.success(), code: output.status.code(), out, err }
    }

    #[track_caller]
    fn succeeds(self) -> String {
        assert!(self.ok, "{self:#?}");
        self.out
    }

    #[track_caller]
    fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }

    #[track_caller]
    fn fails(self, words: &str) -> Self {
        assert!(
            self.code == Some(1) && self.err.contains(words),
            "expected {words:?} in {self:#?}"
        );
        self
    }

    /// Fails with one line, and prints nothing else.
    #[track_caller]
    fn refuses(self, words: &str) -> String {
        let ran = self.fails(words);
        assert!(ran.out.is_empty() && ran.err.lines().count() == 1, "{ran:#?}");
        ran.err
    }
}
