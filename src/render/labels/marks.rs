//! Private-use characters that stand for a label's punctuation while a template runs.

use std::borrow::Cow;

/// The 128 after these stand for stray bytes.
const FIRST: u32 = 0x10_ff00;
/// Stands for a character that no config may get, such as a line break.
pub const UNPRINTABLE: char = '\u{10ff00}';
/// Stands for the `%` of a URL's escape, which hides its character until something decodes it.
pub const URL_ESCAPE: char = '\u{10ff01}';

/// The character that a mark stands for.
pub fn hidden_in(mark: char) -> Option<char> {
    match u32::from(mark).checked_sub(FIRST)? {
        _ if mark == URL_ESCAPE => Some('%'),
        code @ ..0x80 => char::from_u32(code),
        _ => None,
    }
}

pub fn is_mark(c: char) -> bool {
    hidden_in(c).is_some()
}

pub fn any_in(text: &str) -> bool {
    !text.is_ascii() && text.contains(is_mark)
}

pub fn is_unprintable(c: char) -> bool {
    c.is_control() || (c.is_whitespace() && c != ' ') || u32::from(c) >= FIRST
}

/// Marks all but letters, digits, `_` and `.`.
pub fn mark(text: &str) -> String {
    let mark = |c: char| match c {
        _ if is_unprintable(c) => UNPRINTABLE,
        _ if c.is_ascii_alphanumeric() || !c.is_ascii() || "_.".contains(c) => c,
        _ => char::from_u32(FIRST + u32::from(c)).unwrap_or(UNPRINTABLE),
    };
    text.chars().map(mark).collect()
}

pub fn restore(text: &str) -> Cow<'_, str> {
    match any_in(text) {
        true => text.chars().map(|c| hidden_in(c).unwrap_or(c)).collect(),
        false => text.into(),
    }
}

/// Runs a function that escapes each character by itself. What it makes of a mark stays marked.
pub fn escape(text: &str, function: impl Fn(&str) -> String) -> String {
    if !any_in(text) {
        return function(text);
    }
    let piece = |c: char| match hidden_in(c) {
        None => function(c.encode_utf8(&mut [0; 4])),
        Some(hidden) => match function(hidden.encode_utf8(&mut [0; 4])) {
            same if c == UNPRINTABLE || same.chars().eq([hidden]) => c.into(),
            escaped => mark(&escaped),
        },
    };
    text.chars().map(piece).collect()
}

/// Gives the marks in JSON's strings the backslash that their characters need.
pub fn escape_for_json(json: String) -> String {
    if !any_in(&json) {
        return json;
    }
    let piece = |c: char| match hidden_in(c) {
        Some(hidden @ ('"' | '\\')) => mark(&format!("\\{hidden}")),
        _ => c.into(),
    };
    json.chars().map(piece).collect()
}

/// Marks the escapes of text that is encoded for a URL.
pub fn in_url(encoded: &str) -> String {
    encoded.replace('%', URL_ESCAPE.encode_utf8(&mut [0; 4]))
}

/// Cuts at offsets into the restored text. Half a character becomes U+FFFD.
pub fn slice(text: &str, start: usize, end: usize) -> String {
    let widen = |offset: usize| {
        let (mut restored, mut extra) = (0, 0);
        for c in text.chars() {
            if restored >= offset {
                break;
            }
            let width = if is_mark(c) { 1 } else { c.len_utf8() };
            (restored, extra) = (restored + width, extra + c.len_utf8() - width);
        }
        offset + extra
    };
    String::from_utf8_lossy(&text.as_bytes()[widen(start)..widen(end)]).into_owned()
}
