//! Keeps a request's labels, which anyone on the network may choose, from being anything but text.
//!
//! Templates escape nothing, and nobody knows every language that one may be written in. So each
//! character of a label that a language could take for syntax goes through the engine as a mark.
//! Wherever a mark comes out, it must be in a place where it is only text.

pub mod marks;
mod request;
mod structure;
pub mod text;

use serde_json::{Map, Value};

pub use self::request::{is_marked, mark_request};
use super::{cloud, error::Problem};

/// Turns an engine's output into the text to serve, or refuses it. `is_document` says that it is
/// meant as YAML or JSON.
pub fn check(marked: &str, is_document: bool) -> Result<String, Problem> {
    text::check_printable(marked)?;
    let real = marks::restore(marked).into_owned();
    match is_document.then(|| structure::parse(marked)) {
        // Of several documents, only the first was read.
        Some(Ok((root, None))) => structure::check(&root, &real)?,
        _ => text::check(marked)?,
    }
    Ok(real)
}

/// In a quoted-printable part, even a plain label can spell any byte, as `=0A` does.
pub fn check_mime(text: &str, variables: &Map<String, Value>) -> Result<(), Problem> {
    if !cloud::is_mime(text) || !text.to_ascii_lowercase().contains("encoding: quoted-printable") {
        return Ok(());
    }
    let request = variables.get("request").unwrap_or(&Value::Null);
    let labels = request["query"].as_object().into_iter().flatten();
    let labels = labels.flat_map(|(key, value)| [key, value.as_str().unwrap_or_default()]);
    let pairs = request["raw_query"].as_str().unwrap_or_default().split('&');
    let mut escapes = labels
        .chain(pairs)
        .flat_map(|label| label.match_indices('=').filter_map(|(at, _)| label.get(at..at + 3)));
    match escapes.any(|escape| hex::decode(&escape[1..]).is_ok() && text.contains(escape)) {
        false => Ok(()),
        true => Err(Problem::new(
            0,
            "a label of the request would be decoded in a quoted-printable part; write that part as plain text",
        )),
    }
}
