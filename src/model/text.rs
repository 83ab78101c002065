//! Text as editors save it, and as it may be shown.

use std::borrow::Cow;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("line {line} is not UTF-8 or UTF-16 text; save the file as UTF-8")]
pub struct NotText {
    pub line: usize,
}

/// Decodes UTF-8, or the UTF-16 that PowerShell writes, and drops a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // With no mark, two ASCII characters give the byte order away.
        [1..=127, 0, 1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=127, 0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes),
        _ => {
            let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
            str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| NotText {
                line: bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count(),
            })
        }
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'static, str>, NotText> {
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    let stopped_in = |text: &str| NotText { line: text.split('\n').count() };
    for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(c.map_err(|_| stopped_in(&text))?);
    }
    if odd_byte.is_empty() { Ok(text.into()) } else { Err(stopped_in(&text)) }
}

/// Escapes control characters, so that a peer's text cannot add a line or move the cursor.
pub fn one_line(text: &str) -> Cow<'_, str> {
    // With no early exit, this takes many bytes at a time.
    let is_plain = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(char::is_control) {
        return text.into();
    }
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// A machine's own lines as one, for a timeline. The last are kept, since a cause comes last.
pub fn quotation(lines: &[String]) -> String {
    const MOST: usize = 800;
    let lines: Vec<_> =
        lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()).collect();
    let all = masked(&lines.join(" "));
    match all.char_indices().nth_back(MOST) {
        Some((cut, _)) => format!("...{}", &all[cut..]),
        None => all,
    }
}

/// Hides what may be a token or a ticket, even one that a console has wrapped.
pub fn masked(line: &str) -> String {
    let is_part = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(|c| !is_part(c));
        let has_tag = word.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() >= 20);
        // The rest of a token that a dialog has broken is base64, which no name or number looks like.
        let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
        let is_random =
            |run: &str| run.len() >= 20 && kinds.iter().all(|is| run.as_bytes().iter().any(is));
        if has_tag || word.split(['-', '_', '.']).any(is_random) || word.starts_with("eyJ") {
            format!("<hidden>{}", &piece[word.len()..])
        } else {
            piece.into()
        }
    };
    line.split_inclusive(|c| !is_part(c)).map(mask).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "id: é\n";
        let marked = format!("\u{feff}{text}");
        for source in [text, &marked] {
            let little: Vec<u8> = source.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = source.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [source.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).unwrap(), text);
            }
        }
    }

    #[test]
    fn latin_1_is_refused_with_its_line() {
        assert_eq!(decode(b"a\nb: caf\xe9\n"), Err(NotText { line: 2 }));
    }

    #[test]
    fn a_long_quotation_keeps_its_end_and_loses_its_credentials() {
        let lines = ["é ".repeat(900), " eyJa.b.c".into(), String::new(), "the cause".into()];
        let quoted = quotation(&lines);
        assert!(quoted.starts_with("...") && quoted.ends_with("é <hidden> the cause"), "{quoted}");
        assert!(quoted.chars().count() < 810);
    }

    #[test]
    fn the_rest_of_a_broken_token_is_hidden_and_a_disks_name_is_not() {
        let disk = "ata-Samsung_SSD_860_EVO_500GB_S3Z1NB0K";
        let line = format!("JuMSIs.x7Qp2LmZ9vRt4KwB8nYc1HdF-a {disk}");
        assert_eq!(masked(&line), format!("<hidden> {disk}"));
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(one_line("a\nb\x1b[2J"), "a\\nb\\u{1b}[2J");
    }
}
