//! What a serial console's bytes look like on a terminal.

use std::mem;

use avt::{
    Color, Observer, Parser, Pen, Terminal,
    ansi::{DecMode, DecModes, EdScope, Function},
    observer::Transcript,
};

/// What a program assumes of a serial line, which cannot tell it.
const COLUMNS: u16 = 80;
const ROWS: usize = 24;

/// Neighbouring characters that look alike.
#[derive(Debug, PartialEq, serde::Serialize)]
pub struct Run {
    text: String,
    /// Words such as "ink1 paper4 bold". A colour is one of the eight that a serial terminal has.
    style: String,
}

fn style(pen: &Pen, is_cursor: bool) -> String {
    let colour = |name, colour| match colour {
        Some(Color::Indexed(index @ ..16)) => Some(format!("{name}{}", index % 8)),
        _ => None,
    };
    let flags = [
        (pen.is_bold(), "bold"),
        (pen.is_underline(), "underline"),
        (pen.is_inverse(), "inverse"),
        (is_cursor, "cursor"),
    ];
    let flags = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1.to_owned());
    let colours =
        colour("ink", pen.foreground()).into_iter().chain(colour("paper", pen.background()));
    Vec::from_iter(colours.chain(flags)).join(" ")
}

pub struct Screen {
    parser: Parser,
    terminal: Terminal,
    /// The start of a character whose end is in the next packet.
    unfinished: Vec<u8>,
    /// A program has placed the cursor since the screen was cleared.
    is_laid_out: bool,
}

impl Default for Screen {
    fn default() -> Self {
        let mut terminal = Terminal::new(COLUMNS.into(), ROWS).expect("the size is not zero");
        // A recording may start after the program chose line drawing as its second character set.
        terminal.feed("\x1b)0");
        Self { parser: Parser::new(), terminal, unfinished: Vec::new(), is_laid_out: false }
    }
}

impl Screen {
    pub fn of(bytes: &[u8]) -> Self {
        let mut screen = Self::default();
        screen.feed(bytes);
        screen
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.draw(bytes, &mut ());
    }

    /// The lines on it that are not blank. One that was wrapped is whole again.
    pub fn lines(&self) -> Vec<String> {
        let lines = self.terminal.screen().text().into_iter();
        lines.map(|line| line.trim_end().to_owned()).filter(|line| !line.is_empty()).collect()
    }

    /// Every row, with its colours and the cursor.
    pub fn rows(&self) -> Vec<Vec<Run>> {
        let cursor = self.terminal.cursor();
        let runs = |(row, cells): (usize, &avt::Row)| {
            let mut runs = Vec::<Run>::new();
            for (column, cell) in cells.cells().iter().enumerate().filter(|it| it.1.width() > 0) {
                let style =
                    style(cell.pen(), cursor.visible && (cursor.row, cursor.col) == (row, column));
                match runs.last_mut().filter(|last| last.style == style) {
                    Some(last) => last.text.push(cell.char()),
                    None => runs.push(Run { text: cell.char().into(), style }),
                }
            }
            runs
        };
        self.terminal.screen().visible_rows().enumerate().map(runs).collect()
    }

    pub fn wants_application_keys(&self) -> bool {
        self.terminal.cursor_key_app_mode()
    }

    /// The text before the cursor on its row, as a prompt leaves it.
    pub fn prompt(&self) -> String {
        let cursor = self.terminal.cursor();
        let row = self.terminal.screen().row(cursor.row);
        row.into_iter().flat_map(|row| row.chars().take(cursor.col)).collect()
    }

    fn draw<O: Observer>(&mut self, bytes: &[u8], observer: &mut O) -> Vec<O::Output> {
        let mut bytes = [&mem::take(&mut self.unfinished), bytes].concat();
        let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) {
            self.unfinished = bytes.split_off(bytes.len() - tail.len());
        }
        let (text, mut outputs) = (String::from_utf8_lossy(&bytes), Vec::new());
        for function in self.parser.feed(&text) {
            let cursor = self.terminal.cursor();
            let function = match function {
                // The emulator keeps what is cleared from its first screen, in this one way.
                Function::Decset(modes) | Function::Decrst(modes) if switches_screen(&modes) => {
                    Function::Ed(EdScope::All)
                }
                Function::Ed(EdScope::Below) if (cursor.row, cursor.col) == (0, 0) => {
                    Function::Ed(EdScope::All)
                }
                // With these, a few bytes from a machine would make megabytes.
                Function::Rep(count) => Function::Rep(count.min(COLUMNS)),
                Function::Decaln => continue,
                // Only a program that lays out the screen means a line feed to keep its column.
                Function::Lf if !self.is_laid_out => Function::Nel,
                function => function,
            };
            match function {
                Function::Cup(row, column) => self.is_laid_out |= row > 1 || column > 1,
                Function::Ed(EdScope::All) | Function::Ris => self.is_laid_out = false,
                _ => {}
            }
            outputs.push(self.terminal.execute_with(function, &mut *observer));
        }
        outputs
    }
}

fn switches_screen(modes: &DecModes) -> bool {
    let switches = [DecMode::AltScreenBuffer, DecMode::SaveCursorAltScreenBuffer];
    modes.as_slice().iter().any(|mode| switches.contains(mode))
}

/// Every line that a terminal would have shown, with those that scrolled away or were cleared.
/// Blank lines in a row become one.
pub fn transcript(bytes: &[u8]) -> Vec<String> {
    let (mut screen, mut transcript, mut lines) =
        (Screen::default(), Transcript::new(), Vec::new());
    let mut add = |line: String| {
        if !line.is_empty() || lines.last().is_some_and(|last: &String| !last.is_empty()) {
            lines.push(line);
        }
    };
    for chunk in bytes.chunks(4096) {
        screen.draw(chunk, &mut transcript).into_iter().flatten().for_each(&mut add);
    }
    transcript.finish(&screen.terminal).into_iter().for_each(add);
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn boxes_and_overwritten_text_are_drawn_as_a_terminal_draws_them() {
        let bytes = b"\x1b[2J\x1b[3;2H\x1b(0lqu\x1b(B Title \x0etqk\x0f\x1b[1;1H10%\r100%";
        assert_eq!(Screen::of(bytes).lines(), ["100%", " ┌─┤ Title ├─┐"]);
    }

    #[test]
    fn a_bare_line_feed_starts_a_line_unless_a_program_lays_out_the_screen() {
        assert_eq!(Screen::of(b"a\nb").lines(), ["a", "b"]);
        assert_eq!(Screen::of(b"\x1b[2;1Ha\nb").lines(), ["a", " b"]);
    }

    #[test]
    fn a_character_or_a_sequence_may_be_split_between_packets() {
        let mut screen = Screen::default();
        "\x1b[1mé│\x1b[0m ok?".bytes().for_each(|byte| screen.feed(&[byte]));
        assert_eq!((screen.lines(), screen.prompt()), (vec!["é│ ok?".into()], "é│ ok?".into()));
    }

    #[test]
    fn a_transcript_keeps_what_was_cleared_and_joins_what_was_wrapped() {
        let long = "x".repeat(200);
        let bytes = format!("one\x1b[H\x1b[Jtwo\x1b[?1049h\x1b[Hthree\x1b[?1049l\x1b[H{long}\r\n");
        let mut lines = transcript(bytes.as_bytes());
        lines.retain(|line| !line.is_empty());
        assert_eq!(lines, ["one", "two", "three", &long]);
    }

    proptest! {
        #[test]
        fn no_bytes_cause_a_panic_a_control_character_or_a_flood(
            text in r"(\x1b\[[0-9;?]{0,6}[@-~]|\x1b[#()]?[0-~]|[\x00-\x1f]|\PC{1,3}){0,200}"
        ) {
            let lines = transcript(text.as_bytes()).concat();
            prop_assert!(!lines.contains(char::is_control));
            prop_assert!(lines.len() <= 100 * text.len());
        }
    }
}
