//! The keyboard: hidden prompts, raw mode, and a console's escape sequences.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Read, Write},
    thread,
};

use nix::sys::termios::{LocalFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

/// A change to standard input's terminal, if it has one, that is undone on drop.
pub struct Mode(Option<Termios>);

impl Mode {
    /// Passes every key on as it is pressed, Ctrl-C included.
    pub fn raw() -> Self {
        Self::change(cfmakeraw)
    }

    fn change(edit: impl FnOnce(&mut Termios)) -> Self {
        let saved = tcgetattr(io::stdin()).ok();
        if let Some(mut changed) = saved.clone() {
            edit(&mut changed);
            // A terminal that refuses is still usable as it is.
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &changed);
        }
        Self(saved)
    }
}

impl Drop for Mode {
    fn drop(&mut self) {
        if let Some(saved) = &self.0 {
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, saved);
        }
    }
}

/// Reads a line without showing it.
pub async fn ask_secret(prompt: &str) -> Result<String, String> {
    let _hidden = Mode::change(|mode| {
        mode.local_flags.remove(LocalFlags::ECHO);
        mode.local_flags.insert(LocalFlags::ECHONL);
    });
    if io::stdin().is_terminal() {
        drop(write!(io::stderr(), "{prompt}"));
    }
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    line.ok()
        .flatten()
        .and_then(Result::ok)
        .ok_or("no password was typed; give it as an argument, or use -P, -E or -f".into())
}

/// Resolves, with the usual exit status, when the process is asked to end.
pub fn signalled() -> io::Result<impl Future<Output = u8>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
            _ = hangup.recv() => 129,
        }
    })
}

/// A console's keyboard.
pub struct Keyboard {
    typed: mpsc::Receiver<Vec<u8>>,
    escapes: Escapes,
    ready: VecDeque<Key>,
}

impl Keyboard {
    pub fn new(escape: u8) -> Self {
        Self { typed: read_input(), escapes: Escapes::new(escape), ready: VecDeque::new() }
    }

    /// The end of a piped input is not a wish to leave, so after it this waits for ever.
    pub async fn next(&mut self) -> Key {
        loop {
            if let Some(key) = self.ready.pop_front() {
                return key;
            }
            let Some(bytes) = self.typed.recv().await else { return std::future::pending().await };
            self.ready.extend(self.escapes.read(&bytes));
        }
    }
}

fn read_input() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(16);
    // A read of standard input cannot be cancelled, so it gets a thread that nobody waits for.
    thread::spawn(move || {
        let mut buffer = [0; 1024];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
            if sender.blocking_send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    });
    receiver
}

#[derive(Debug, PartialEq, Eq)]
pub enum Key {
    Text(Vec<u8>),
    Break,
    Leave,
}

/// Finds `~.` and its kin, which count only at the start of a line.
struct Escapes {
    character: u8,
    at_line_start: bool,
    pending: bool,
}

impl Escapes {
    fn new(character: u8) -> Self {
        Self { character, at_line_start: true, pending: false }
    }

    fn read(&mut self, bytes: &[u8]) -> Vec<Key> {
        let mut keys = Vec::new();
        for &byte in bytes {
            let key = match (std::mem::take(&mut self.pending), byte) {
                (false, _) if self.at_line_start && byte == self.character => {
                    self.pending = true;
                    continue;
                }
                (true, b'.') => Key::Leave,
                (true, b'B') => Key::Break,
                (true, b'?') => {
                    self.print_help();
                    continue;
                }
                (true, _) if byte != self.character => Key::Text(vec![self.character, byte]),
                _ => Key::Text(vec![byte]),
            };
            self.at_line_start = !matches!(key, Key::Text(_)) || matches!(byte, b'\r' | b'\n');
            match (keys.last_mut(), key) {
                (Some(Key::Text(text)), Key::Text(more)) => text.extend(more),
                (_, key) => keys.push(key),
            }
        }
        keys
    }

    fn print_help(&self) {
        let e = char::from(self.character);
        drop(write!(
            io::stderr(),
            "\r\nAt the start of a line: {e}. leaves, {e}B sends a break, and {e}{e} types {e}\r\n"
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_count_only_at_the_start_of_a_line() {
        let text = |bytes: &[u8]| Key::Text(bytes.to_vec());
        let mut escapes = Escapes::new(b'~');
        assert_eq!(escapes.read(b"cd ~.\r~~.\r~/x\r~"), [text(b"cd ~.\r~.\r~/x\r")]);
        assert_eq!(escapes.read(b"B~."), [Key::Break, Key::Leave]);
    }
}
