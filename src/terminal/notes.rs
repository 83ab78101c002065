//! Remarks and progress, on standard error.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use crate::model::text::one_line;

/// A remark on standard error, which a pipe does not take in.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", one_line(&text.to_string()));
}

/// One line that changes on a terminal, and a line now and then in a log.
pub struct Progress<'a> {
    name: &'a str,
    total: Option<u64>,
    shown: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(url: &'a str, total: Option<u64>) -> Self {
        Self { name: url.rsplit('/').next().unwrap_or(url), total, shown: Instant::now() }
    }

    pub fn show(&mut self, have: u64) {
        let is_terminal = io::stderr().is_terminal();
        let every = Duration::from_millis(if is_terminal { 200 } else { 10_000 });
        if self.shown.elapsed() < every && Some(have) != self.total {
            return;
        }
        self.shown = Instant::now();
        let of = self.total.map(|total| {
            format!(
                " of {:.1} MB ({}%)",
                total as f64 / 1e6,
                have.saturating_mul(100) / total.max(1)
            )
        });
        let line = format!(
            "{}: {:.1}{}",
            self.name.escape_debug(),
            have as f64 / 1e6,
            of.unwrap_or(" MB".into())
        );
        if is_terminal { drop(write!(io::stderr(), "\r{line}")) } else { note(line) }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if io::stderr().is_terminal() {
            note("");
        }
    }
}
