//! Keys that a cloud config gives twice. cloud-init keeps the last, and says nothing.

use std::io::Read;

use flate2::read::GzDecoder;
use mailparse::{ParsedMail, body::Body};

use super::{ARCHIVE, CONFIG, GZIP_MAGIC, is_jinja, is_mime, jinja};
use crate::{
    document::{
        Node, Value,
        yaml::{self, Stream},
    },
    render::{
        error::{Problem, Warnings},
        expansion::MAX_OUTPUT,
    },
};

/// Bounds the work on parts that hold parts.
const MAX_DEPTH: usize = 4;

pub struct Duplicate {
    pub key: String,
    /// The one that is lost, and the one that replaces it.
    pub lines: [usize; 2],
    /// What the lines are counted in, if that is not the body itself.
    pub within: Option<String>,
}

impl Duplicate {
    /// `source_lines` are the lines of the template that wrote the two, if those are known.
    pub fn describe(&self, source: &str, source_lines: Option<[usize; 2]>) -> String {
        let on = |[one, other]: [usize; 2]| match one == other {
            true => format!("line {one}"),
            false => format!("lines {one} and {other}"),
        };
        let place = match (&self.within, source_lines) {
            (Some(part), _) => format!("{} of {part}", on(self.lines)),
            (None, None) => format!("{} as rendered (see `rackboot render`)", on(self.lines)),
            (None, Some(lines)) if lines == self.lines => format!("{} of the template", on(lines)),
            (None, Some(lines)) => {
                format!("{} of the template ({} as rendered)", on(lines), on(self.lines))
            }
        };
        // A key may come from metadata or an include. One that is no name may be a stray value.
        let is_name = self.key.len() <= 40
            && self.key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let message = format!(
            "the key {{}} is given twice, on {place}; cloud-init drops the first, so join the two"
        );
        let known = if is_name { &self.key } else { source };
        Problem::new(0, message).about(&self.key).describe(known)
    }
}

/// Where a config starts.
#[derive(Clone, Default)]
struct Place {
    lines_above: usize,
    within: Option<String>,
    depth: usize,
}

impl Place {
    fn decoded(&self, name: &str) -> Self {
        let outer = self.within.as_ref().map(|outer| format!(" of {outer}")).unwrap_or_default();
        Self { lines_above: 0, within: Some(format!("{name}{outer}")), depth: self.depth + 1 }
    }
}

/// Passes over whatever it cannot read, since only the machine can judge that.
pub struct Search {
    found: Vec<Duplicate>,
    /// The bytes that may still be unpacked.
    room: usize,
}

impl Search {
    fn run(search: impl FnOnce(&mut Self, &Place)) -> Vec<Duplicate> {
        let mut state = Self { found: Vec::new(), room: MAX_OUTPUT };
        search(&mut state, &Place::default());
        state.found
    }

    /// In YAML with no first line to tell its type, such as a network config.
    pub fn in_yaml(text: &str) -> Vec<Duplicate> {
        Self::run(|search, top| search.config(text, top))
    }

    /// In a cloud config or an archive that is already parsed.
    pub fn in_stream(stream: &Stream) -> Vec<Duplicate> {
        Self::run(|search, top| search.stream(stream, top, |_| true))
    }

    pub fn in_user_data(body: &[u8]) -> Vec<Duplicate> {
        Self::run(|search, top| search.user_data(body, top))
    }

    fn user_data(&mut self, body: &[u8], place: &Place) {
        if body.starts_with(GZIP_MAGIC) {
            if let Some(plain) = self.unpack(body).filter(|_| place.depth == 0) {
                self.user_data(&plain, &place.decoded("the unpacked file"));
            }
        } else if !is_mime(&String::from_utf8_lossy(body)) {
            self.part("text/plain", body, place);
        } else if let Ok(message) = mailparse::parse_mail(body) {
            let leaves = message.parts().filter(|part| part.subparts.is_empty());
            for (number, part) in (1..).zip(leaves) {
                self.mime_part(body, part, number, place);
            }
        }
    }

    fn mime_part(&mut self, message: &[u8], part: &ParsedMail, number: usize, place: &Place) {
        let kind = &part.ctype.mimetype;
        let decoded = place.decoded(&format!("MIME part {number}"));
        let Ok(body) = part.get_body_raw() else { return };
        if body.starts_with(GZIP_MAGIC) {
            if let Some(plain) = self.unpack(&body) {
                self.part("text/plain", &plain, &decoded);
            }
        } else if let Body::SevenBit(text) | Body::EightBit(text) = part.get_body_encoded() {
            let start = text.get_raw().first().and_then(|first| message.element_offset(first));
            let above = &message[..start.unwrap_or_default()];
            let lines_above = above.iter().filter(|byte| **byte == b'\n').count();
            self.part(kind, &body, &Place { lines_above, ..place.clone() });
        } else {
            self.part(kind, &body, &decoded);
        }
    }

    fn unpack(&mut self, packed: &[u8]) -> Option<Vec<u8>> {
        let mut plain = Vec::new();
        let outcome = GzDecoder::new(packed).take(self.room as u64).read_to_end(&mut plain);
        self.room -= plain.len();
        outcome.ok().map(|_| plain)
    }

    /// cloud-init goes by the first line only where the type leaves a doubt.
    fn part(&mut self, kind: &str, body: &[u8], place: &Place) {
        let Ok(text) = str::from_utf8(body) else { return };
        match kind {
            _ if place.depth > MAX_DEPTH => {}
            "text/cloud-config" | "text/cloud-config-archive" => self.config(text, place),
            "text/plain" | "text/x-not-multipart" | "text/x-shellscript" | "text/jinja2" => {
                if is_jinja(text) {
                    self.jinja(text, place);
                } else if is_config(text) {
                    self.config(text, place);
                }
            }
            _ => {}
        }
    }

    fn config(&mut self, text: &str, place: &Place) {
        if let Ok(stream) = yaml::parse(text) {
            self.stream(&stream, place, |_| true);
        }
    }

    fn jinja(&mut self, text: &str, place: &Place) {
        if text.split_once('\n').is_some_and(|(_, rest)| is_config(rest))
            && let Some(outline) = jinja::Outline::of(text)
            && let Ok(mut stream) = yaml::parse(&outline.text)
        {
            // The outline cannot tell which lines of an archive's parts are given together.
            stream.first = None;
            self.stream(&stream, place, |lines| outline.gives_both(lines));
        }
    }

    fn stream(&mut self, stream: &Stream, place: &Place, has_both: impl Fn([usize; 2]) -> bool) {
        let mut found = Vec::new();
        for repeat in &stream.repeats {
            for (index, &later) in repeat.lines.iter().enumerate() {
                let mut pairs = repeat.lines[..index].iter().map(|&earlier| [earlier, later]);
                found.extend(pairs.rfind(|lines| has_both(*lines)).map(|lines| Duplicate {
                    key: repeat.key.clone(),
                    lines: lines.map(|line| line + place.lines_above),
                    within: place.within.clone(),
                }));
            }
        }
        found.sort_by_key(|duplicate| duplicate.lines);
        self.found.extend(found.into_iter().take(Warnings::MAX - self.found.len()));
        if let Some(Node { value: Value::List(parts), .. }) = &stream.first {
            for (number, part) in (1..).zip(parts) {
                self.archive_part(part, &place.decoded(&format!("archive part {number}")));
            }
        }
    }

    /// A part is text, or a map with `content` and perhaps a `type`.
    fn archive_part(&mut self, part: &Node, place: &Place) {
        let content = part.get("content").map_or(part, |entry| &entry.node);
        let Value::Scalar { text, .. } = &content.value else { return };
        let kind = match part.get("type").map(|entry| &entry.node.value) {
            Some(Value::Scalar { text: kind, .. }) => kind,
            _ if text.trim_start().starts_with('#') => "text/plain",
            _ => "text/cloud-config",
        };
        self.part(kind, text.as_bytes(), place);
    }
}

fn is_config(text: &str) -> bool {
    let first = text.split_whitespace().next().unwrap_or_default();
    [CONFIG, ARCHIVE].iter().any(|header| first.eq_ignore_ascii_case(header))
}
