//! A recording as lines that are safe to show.

use crate::model::{
    screen::{self, Screen},
    text,
};

/// Enough for the last screen to have been drawn from scratch.
const CONSOLE_BYTES: usize = 64 * 1024;

/// The end of a recording, without the notices that the server put in it.
fn recent_output(log: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(&log[log.len().saturating_sub(CONSOLE_BYTES)..]);
    let mut pieces = text.split("\r\n[rackboot: ");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once("]\r\n").map_or("", |(_notice, rest)| rest));
    [first].into_iter().chain(rest).collect::<String>().into_bytes()
}

/// Without the ticket that a kernel prints, or a token that a script does.
fn safe_line(line: &str) -> String {
    text::masked(line).chars().take(300).collect()
}

pub(super) fn last_screen(log: &[u8]) -> Vec<String> {
    let lines = Screen::of(&recent_output(log)).lines();
    if lines.is_empty() {
        return console_lines(log, 12);
    }
    lines.iter().map(|line| safe_line(line)).collect()
}

/// The last `count` lines that are not blank.
pub fn console_lines(log: &[u8], count: usize) -> Vec<String> {
    let mut lines = screen::transcript(&recent_output(log));
    lines.retain(|line| !line.is_empty());
    lines[lines.len().saturating_sub(count)..].iter().map(|line| safe_line(line)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn console_lines_lose_their_escapes_and_credentials() {
        // The token is wrapped at the edge of the screen.
        let log = format!(
            "\x1b[2J\x1b[1;32mok\x1b[0m\r\n\r\nurl=/boot/{}/ignition t=eyJa.b-c.ddddddddddddd \x07\x1b]0;x\x07é",
            "ab".repeat(24)
        );
        let want = ["ok", "url=/boot/<hidden>/ignition t=<hidden> é"];
        assert_eq!(console_lines(log.as_bytes(), 12), want);
        assert_eq!(last_screen(log.as_bytes()), want);
    }

    #[test]
    fn the_last_screen_is_not_moved_by_a_reconnection_or_lost_to_a_clear() {
        assert_eq!(last_screen(b"old\x1b[2J\x1b[Hab\r\n[rackboot: connected]\r\ncd"), ["abcd"]);
        assert_eq!(last_screen(b"old\x1b[2J"), ["old"]);
    }
}
