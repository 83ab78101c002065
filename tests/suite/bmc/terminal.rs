//! A program on a pseudo-terminal, as a person would run it.

use std::{
    fs::File,
    io::{Read, Write},
    process::Command,
    sync::Arc,
    thread,
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    pty::openpty,
    sys::{
        signal::{Signal, kill},
        termios::{LocalFlags, tcgetattr},
    },
    unistd::Pid,
};
use parking_lot::Mutex;

use super::{PATIENCE, until};
use crate::support::{Process, wait_for};

pub struct Terminal {
    process: Process,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: thread::JoinHandle<()>,
}

impl Terminal {
    pub fn open(mut command: Command) -> Self {
        let pty = openpty(None, None).unwrap();
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        let end = || pty.slave.try_clone().unwrap();
        let process = Process(command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap());
        let (keyboard, screen) = (File::from(pty.master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shown.lock().extend(&buffer[..length]);
            }
        });
        Self { process, keyboard, screen, reader }
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock()).into_owned()
    }

    pub fn expect(&self, text: &str) {
        until(&format!("{text:?} on the screen"), || self.screen().contains(text));
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// What `ps` shows of it.
    pub fn arguments(&self) -> String {
        let path = format!("/proc/{}/cmdline", self.process.0.id());
        std::fs::read_to_string(path).unwrap().replace('\0', " ")
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.0.id() as i32), signal).unwrap();
    }

    /// Waits for the exit status, and checks that the terminal was left usable.
    pub fn exit(&mut self) -> Option<i32> {
        let status =
            wait_for("the program to exit", PATIENCE, || self.process.0.try_wait().unwrap());
        until("its last words to be on the screen", || self.reader.is_finished());
        let mode = tcgetattr(&self.keyboard).unwrap().local_flags;
        assert!(mode.contains(LocalFlags::ECHO | LocalFlags::ICANON), "the terminal is left raw");
        status.code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The screen showed:\n{}", self.screen());
        }
    }
}
