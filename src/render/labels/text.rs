//! Where a label may stand in text of any language: a script, a unit, a preseed or a MIME part.

use super::marks::{self, UNPRINTABLE, URL_ESCAPE, is_mark};
use crate::render::error::Problem;

/// What keeps a word one word in every language.
const JOINERS: &str = "-_./:+=@";
/// What runs nothing and ends nothing between quotes, even if a second shell takes them off.
const QUOTABLE: &str = " ,()[]#*?~^";
const ADVICE: &str = "a label of the request holds punctuation that could run or add an item here; \
    pass it through quote as a whole value, or through b64enc";

fn joins(c: char) -> bool {
    c.is_ascii_alphanumeric() || JOINERS.contains(c) || !(c.is_ascii() || marks::is_unprintable(c))
}

/// Whether it may stand anywhere, as a MAC, a UUID or a host name may.
pub fn is_plain(label: &str) -> bool {
    label.chars().all(joins) && !label.starts_with(['-', '@']) && !label.ends_with(':')
}

/// Part of a label, or of a name that a template has put beside one.
fn is_of_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || !c.is_ascii() || "-_.".contains(c)
}

/// Whether the text is a label and no more, so that nothing was built round it.
pub fn is_one_word(text: &str) -> bool {
    text.trim_ascii().chars().all(is_of_word)
}

pub fn check_printable(text: &str) -> Result<(), Problem> {
    let Some(at) = text.find(UNPRINTABLE) else { return Ok(()) };
    let line = text[..at].matches('\n').count() + 1;
    Err(Problem::new(line, "a label of the request holds a character that no config may"))
}

pub fn check(text: &str) -> Result<(), Problem> {
    let has_apostrophes = text.contains('\'');
    let mut lines = (1..).zip(text.lines()).filter(|(_, line)| marks::any_in(line));
    match lines.find(|(_, line)| !is_inert(line, has_apostrophes)) {
        Some((number, _)) => Err(Problem::new(number, ADVICE)),
        None => Ok(()),
    }
}

fn is_inert(line: &str, has_apostrophes: bool) -> bool {
    // Whoever reads a data URL gets the characters that its escapes hide.
    if line.contains(URL_ESCAPE) && line.contains("data:") {
        return false;
    }
    let quotes_count = !is_preseed_answer(line) && !is_kernel_line(line);
    let (mut quotes, mut at) = (Quotes::default(), 0);
    while let Some(first) = line[at..].chars().next() {
        if !is_of_word(first) {
            quotes.pass(first);
            at += first.len_utf8();
            continue;
        }
        quotes.is_escaped = false;
        let end = line[at..].find(|c| !is_of_word(c)).map_or(line.len(), |length| at + length);
        let (before, word, after) = (&line[..at], &line[at..end], &line[end..]);
        at = end;
        if !marks::any_in(word) {
            continue;
        }
        let quote = before.chars().next_back().filter(|c| after.starts_with(*c));
        let is_allowed = match quote.filter(|quote| quotes_count && quotes.is_open(*quote)) {
            Some(quote) => is_quotable(word, line, quote == '"' && !has_apostrophes),
            None if is_only_shown(line, &quotes) => is_quotable(word, line, false),
            None => stays_whole(word, is_key(before) && after.trim_ascii().is_empty()),
        };
        if !is_allowed {
            return false;
        }
    }
    true
}

fn is_quotable(word: &str, line: &str, may_have_apostrophe: bool) -> bool {
    // Prose has a space after each comma, but so may a list of a user's groups.
    let real = marks::restore(word);
    let is_list = real.matches(',').count() > real.matches(", ").count()
        || (real.contains(',') && line.to_ascii_lowercase().contains("group"));
    let mut hidden = word.chars().filter(|c| *c != URL_ESCAPE).filter_map(marks::hidden_in);
    !is_list
        && hidden.all(|c| joins(c) || QUOTABLE.contains(c) || (c == '\'' && may_have_apostrophe))
}

/// A comment, or quoted words of a message that goes to no other program.
fn is_only_shown(line: &str, quotes: &Quotes) -> bool {
    let starts_with = |words: &[&str]| words.iter().any(|word| line.trim_ascii().starts_with(word));
    let is_message =
        starts_with(&["echo ", "logger "]) && !line.contains(['>', '|', ';', '&', '`', '(']);
    starts_with(&["# "]) || (is_message && (quotes.single || quotes.double))
}

/// iPXE and PXELINUX pass quotes on, and the kernel splits its arguments within single ones.
fn is_kernel_line(line: &str) -> bool {
    let command = line.split_ascii_whitespace().next().unwrap_or_default().to_ascii_lowercase();
    ["kernel", "imgargs", "imgexec", "imgselect", "chain", "boot", "append"].contains(&&*command)
}

/// Whether a word with no quotes round it is still one value.
fn stays_whole(word: &str, may_have_spaces: bool) -> bool {
    let real = Vec::from_iter(marks::restore(word).chars());
    let joins_at =
        |index: Option<usize>| index.and_then(|index| real.get(index)).is_some_and(|c| joins(*c));
    let mut marked = word.chars().enumerate().filter(|(_, c)| is_mark(*c) && *c != URL_ESCAPE);
    marked.all(|(index, _)| match real[index] {
        ' ' => may_have_spaces,
        '-' | '@' => joins_at(index.checked_sub(1)),
        ':' => joins_at(Some(index + 1)),
        other => joins(other),
    })
}

/// `name: `, after which the rest of a line is one value.
fn is_key(start: &str) -> bool {
    let name = start.trim_ascii().strip_suffix(':').filter(|_| start.ends_with(' '));
    name.is_some_and(|name| !name.is_empty() && is_one_word(name) && !marks::any_in(name))
}

/// Debconf knows no quotes, and splits a list at spaces and commas.
fn is_preseed_answer(line: &str) -> bool {
    let mut words = line.split_ascii_whitespace().skip(1);
    words.next().is_some_and(|question| question.contains('/') && !question.ends_with("_command"))
        && words.next().is_some_and(|kind| ["string", "select", "multiselect"].contains(&kind))
}

/// Counts each kind by itself, since a script in quotes has quotes of its own.
#[derive(Default)]
struct Quotes {
    single: bool,
    double: bool,
    is_escaped: bool,
}

impl Quotes {
    fn pass(&mut self, c: char) {
        self.single ^= c == '\'' && !self.is_escaped;
        self.double ^= c == '"' && !self.is_escaped;
        self.is_escaped = c == '\\' && !self.is_escaped;
    }

    fn is_open(&self, quote: char) -> bool {
        (quote == '\'' && self.single) || (quote == '"' && self.double)
    }
}
