//! Refuses a template that would overflow its parser's stack. Neither library guards against that.
//!
//! Comments and strings are passed over, since they may spell the end of a block that goes on.

use super::expansion::SyntaxError;

/// The Go parser limits how blocks nest, but also recurses for each `else if`.
const MAX_ELSE: usize = 150;
const MAX_HANDLEBARS: usize = 32;
/// For each tag, the Handlebars parser counts the lines from the start of its text. So it is given a
/// piece at a time, of about this length.
const PIECE: usize = 1024;
/// A block cannot be cut. This bounds the bytes that are counted again, to about a second's worth.
const MAX_RECOUNTED: usize = 1 << 29;
/// Each takes some hundreds of bytes in memory.
const MAX_TAGS: usize = 250_000;

#[derive(Default)]
pub struct Outline {
    /// How deeply blocks and brackets nest.
    pub deepest: usize,
    /// Offsets outside every block, each before text or a plain expression. No tag's effect on white
    /// space reaches past one.
    pub cuts: Vec<usize>,
}

pub fn check_go(source: &str) -> Result<(), SyntaxError> {
    let (mut open, mut chained, mut rest) = (Vec::new(), 0, source);
    while let Some((_, action)) = rest.split_once("{{") {
        let action = action.trim_start_matches('-').trim_start();
        match action.split(|c: char| !c.is_alphanumeric() && c != '_').next() {
            Some("if" | "range" | "with" | "define" | "block") => open.push(chained),
            Some("end") => chained = open.pop().unwrap_or(0),
            Some("else") => chained += 1,
            _ => {}
        }
        if chained > MAX_ELSE {
            let cause = format!("a chain of else is over {MAX_ELSE} long; use index on a map");
            return Err((line_of(action, source), cause));
        }
        rest = action.strip_prefix("/*").map_or(action, |comment| after(comment, "*/"));
        while let Some((c, tail)) = next_in_tag(rest) {
            rest = match c {
                '`' => after(tail, "`"),
                // The parser takes three of these for a character.
                '\'' if tail.starts_with("''") => &tail[2..],
                '"' | '\'' => after_string(tail, c),
                _ => tail,
            };
        }
    }
    Ok(())
}

pub fn of_handlebars(source: &str) -> Result<Outline, SyntaxError> {
    let (mut open, mut depth, mut deepest, mut rest) = (Vec::new(), 0, 0, source);
    let (mut cuts, mut tags, mut recounted, mut past_raw_block) = (Vec::new(), 0, 0, false);
    while let Some((text, tag)) = rest.split_once("{{") {
        let is_plain = tag.starts_with(char::is_alphabetic) && !tag.starts_with("else");
        // The text still begins with the end of the last tag.
        let words = text.trim_start_matches('}').trim_start();
        let at = source.len() - rest.len() + text.len() - words.len();
        let may_cut = depth == 0 && !past_raw_block && (is_plain || !words.is_empty());
        if may_cut
            && !source[..at].ends_with(['\\', '{'])
            && at - cuts.last().unwrap_or(&0) >= PIECE
        {
            cuts.push(at);
        }
        tags += 1;
        recounted += source.len() - tag.len() - cuts.last().unwrap_or(&0);
        if tags > MAX_TAGS || recounted > MAX_RECOUNTED {
            let cause = "there are too many tags in one file or block; move some to a file that it includes";
            return Err((line_of(tag, source), cause.into()));
        }
        if text.ends_with('\\') && !text.ends_with("\\\\") {
            rest = tag.strip_prefix("{{").unwrap_or(tag);
            continue;
        }
        if let Some(comment) = tag.strip_prefix('!') {
            let long = comment.trim_start().strip_prefix("--").and_then(|it| it.split_once("--}}"));
            rest = long.map_or_else(|| after(comment, "}}"), |(_, rest)| rest);
            continue;
        }
        let start = tag.trim_start_matches(|c: char| c == '~' || c.is_whitespace());
        let chained = |rest: &str| !rest.trim_start().starts_with(['~', '}']);
        if start.starts_with('#') {
            open.push(depth);
            depth += 1;
        } else if start.starts_with('/') {
            depth = open.pop().unwrap_or(0);
        } else if start.strip_prefix("else").or(start.strip_prefix('^')).is_some_and(chained) {
            depth += 1;
        }
        let (inner, tail) = brackets(tag);
        deepest = deepest.max(depth + inner);
        if deepest > MAX_HANDLEBARS {
            let cause = format!("blocks nest more than {MAX_HANDLEBARS} deep; flatten them");
            return Err((line_of(tag, source), cause));
        }
        let opens_raw_block = tag.strip_prefix("{{").is_some_and(|it| !it.starts_with('/'));
        // Where the parser takes a raw block to end is not followed here, so nothing later is cut.
        past_raw_block |= opens_raw_block;
        rest = if opens_raw_block { after(tail, "{{{{") } else { tail };
    }
    Ok(Outline { deepest, cuts })
}

/// How deeply brackets nest in a Handlebars tag, and what follows the tag.
fn brackets(mut rest: &str) -> (usize, &str) {
    let (mut awaited, mut deepest) = (Vec::new(), 0);
    loop {
        let closes_object = awaited.last() == Some(&'}');
        let next = rest.strip_prefix('}').filter(|_| closes_object).map(|tail| ('}', tail));
        let Some((c, tail)) = next.or_else(|| next_in_tag(rest)) else { return (deepest, rest) };
        rest = tail;
        match c {
            '"' | '\'' => rest = after_string(tail, c),
            '[' if let Some(tail) = after_key(tail) => rest = tail,
            '[' => awaited.push(']'),
            '(' => awaited.push(')'),
            '{' => awaited.push('}'),
            _ => _ = awaited.pop_if(|closer| *closer == c),
        }
        deepest = deepest.max(awaited.len());
    }
}

/// Square brackets hold either a key, in which nothing counts, or a list.
fn after_key(text: &str) -> Option<&str> {
    let rest = text[text.find([']', ',', '[', '{', '"'])?..].strip_prefix(']');
    rest.filter(|_| !text.trim_start().starts_with('\''))
}

fn next_in_tag(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    Some((chars.next().filter(|_| !text.starts_with("}}"))?, chars.as_str()))
}

fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

fn after_string(text: &str, quote: char) -> &str {
    let mut chars = text.chars();
    while let Some(c) = chars.next().filter(|c| *c != quote) {
        if c == '\\' {
            chars.next();
        }
    }
    chars.as_str()
}

/// `rest` is the end of `source`.
fn line_of(rest: &str, source: &str) -> usize {
    source[..source.len() - rest.len()].split('\n').count()
}
