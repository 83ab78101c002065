//! The content type of what has no telling name, by the WHATWG rules that Go follows.

use super::reply::{BINARY, HTML, TEXT};

pub const SNIFFED_BYTES: usize = 512;

const TAGS: [&str; 17] = [
    "!DOCTYPE HTML",
    "HTML",
    "HEAD",
    "SCRIPT",
    "IFRAME",
    "H1",
    "DIV",
    "FONT",
    "TABLE",
    "A",
    "STYLE",
    "TITLE",
    "B",
    "BODY",
    "BR",
    "P",
    "!--",
];

const SIGNATURES: [(&[u8], &str); 10] = [
    (b"%PDF-", "application/pdf"),
    (b"%!PS-Adobe-", "application/postscript"),
    (b"\xFE\xFF", "text/plain; charset=utf-16be"),
    (b"\xFF\xFE", "text/plain; charset=utf-16le"),
    (b"\xEF\xBB\xBF", TEXT),
    (b"GIF8", "image/gif"),
    (b"\x89PNG\r\n\x1A\n", "image/png"),
    (b"\xFF\xD8\xFF", "image/jpeg"),
    (b"\x1F\x8B\x08", "application/x-gzip"),
    (b"PK\x03\x04", "application/zip"),
];

pub fn sniff(bytes: &[u8]) -> &'static str {
    let bytes = &bytes[..bytes.len().min(SNIFFED_BYTES)];
    if let Some(markup) = bytes.trim_ascii_start().strip_prefix(b"<") {
        let opens = |tag: &&str| match markup.split_at_checked(tag.len()) {
            Some((name, [b' ' | b'>', ..])) => name.eq_ignore_ascii_case(tag.as_bytes()),
            _ => false,
        };
        if TAGS.iter().any(opens) {
            return HTML;
        }
        if markup.starts_with(b"?xml") {
            return "text/xml; charset=utf-8";
        }
    }
    if let Some((_, known)) = SIGNATURES.iter().find(|(start, _)| bytes.starts_with(start)) {
        return known;
    }
    let is_binary = |byte: &u8| matches!(byte, 0..=8 | 0x0B | 0x0E..=0x1A | 0x1C..=0x1F);
    if bytes.iter().any(is_binary) { BINARY } else { TEXT }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_counts_only_at_the_start_and_as_a_whole_tag() {
        assert_eq!(sniff(b"\n <html>"), HTML);
        assert_eq!(sniff(b"<!-- note -->"), HTML);
        assert_eq!(sniff(b"<?xml version"), "text/xml; charset=utf-8");
        for text in [&b""[..], b"<profile>", b"x <html>", b"<p", b"\x1b[0m"] {
            assert_eq!(sniff(text), TEXT);
        }
        assert_eq!(sniff(b"MZ\0"), BINARY);
    }
}
