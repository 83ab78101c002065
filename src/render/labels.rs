//! Keeps a request's labels, which anyone on the network may choose, from rewriting a config.
//!
//! Templates escape nothing, so `{name: {{.request.query.name}}}` with a comma in the label would
//! gain a key. A label that holds YAML's punctuation is therefore tried without it, and has to give
//! the same document.

use serde_json::{Map, Value};

use super::{
    error::Problem,
    tree::{Data, Node, read},
};

/// Takes the place of punctuation, and means nothing to YAML.
const FILLER: char = '_';

/// Checks `text`, which is YAML or JSON. `expand` runs the template again on other variables.
pub fn check(
    text: &str,
    variables: &Map<String, Value>,
    expand: impl FnOnce(&Map<String, Value>) -> Option<String>,
) -> Result<(), Problem> {
    let Some(request) = variables.get("request") else { return Ok(()) };
    let labels = request["query"].as_object().into_iter().flatten();
    let given = labels.flat_map(|(key, value)| [Some(key.as_str()), value.as_str()]);
    let risky: Vec<&str> = given
        .chain([request["raw_query"].as_str()])
        .flatten()
        .filter(|label| is_risky(label) && text.contains(label))
        .collect();
    if risky.is_empty() {
        return Ok(());
    }
    let real = parse(text);
    let difference = |other: &str| match (&real, parse(other)) {
        _ if line_breaks(other) != line_breaks(text) => Some(0),
        (Ok((real, more)), Ok((tamed, also))) if *more == also => first_difference(real, &tamed),
        // The fault is the template's own, and is reported as such.
        (Err(_), Err(_)) => None,
        (Err(problem), _) => Some(problem.line),
        (Ok(_), _) => Some(0),
    };

    // Two trials, and either acquits. The first is misled by a label such as "-", which the
    // template's own text holds too, and the second by a template that branches on the label.
    let Some(line) = difference(&tame_within(text, &risky)) else { return Ok(()) };
    let mut tamed = variables.clone();
    tamed.insert("request".into(), tame_request(request));
    match expand(&tamed).map_or(Some(line), |text| difference(&text)) {
        None => Ok(()),
        Some(line) => Err(Problem::new(
            line,
            "a label of the request changes the structure of the config; pass it through quote",
        )),
    }
}

fn parse(text: &str) -> Result<(Node, Option<usize>), Problem> {
    read::json(text).map(|root| (root, None)).or_else(|_| read::yaml(text))
}

/// Every occurrence is found before any is changed, so that one label cannot hide another.
fn tame_within(text: &str, labels: &[&str]) -> String {
    let mut covered_until = vec![0_usize; text.len()];
    for label in labels {
        let mut from = 0;
        while let Some(at) = text[from..].find(label).map(|at| from + at) {
            covered_until[at] = covered_until[at].max(at + label.len());
            from = text.ceil_char_boundary(at + 1);
        }
    }
    let mut end = 0;
    let tame_if_covered = |(at, c): (usize, char)| {
        end = covered_until[at].max(end);
        if at < end { tame(c) } else { c }
    };
    text.char_indices().map(tame_if_covered).collect()
}

fn tame_request(request: &Value) -> Value {
    let tame_if_risky = |text: &str| {
        if is_risky(text) { text.chars().map(tame).collect::<String>() } else { text.to_owned() }
    };
    let mut tamed = request.clone();
    tamed["raw_query"] = tame_if_risky(request["raw_query"].as_str().unwrap_or_default()).into();
    let labels = request["query"].as_object().into_iter().flatten();
    tamed["query"] = labels
        .map(|(key, value)| (tame_if_risky(key), tame_if_risky(value.as_str().unwrap_or_default())))
        .collect();
    tamed
}

/// YAML 1.1, which the machines read, has more of these than 1.2.
fn is_line_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn line_breaks(text: &str) -> usize {
    text.matches(is_line_break).count()
}

fn is_punctuation(c: char) -> bool {
    "\"'\\,[]{}#~:-?&*!|>%@`<. \t".contains(c)
}

/// Whether YAML could take any of a label for syntax. A MAC, a UUID or a host name passes.
fn is_risky(label: &str) -> bool {
    label.starts_with(is_punctuation)
        || label.ends_with(':')
        || label.contains(": ")
        || label.contains(|c| "\"'\\,[]{}#\t".contains(c) || is_line_break(c))
}

fn tame(c: char) -> char {
    if is_punctuation(c) || is_line_break(c) { FILLER } else { c }
}

/// The line at which two documents part, other than by taming.
fn first_difference(real: &Node, tamed: &Node) -> Option<usize> {
    fn gist(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|c| !is_punctuation(*c) && *c != FILLER)
    }
    let here = Some(real.line);
    match (&real.data, &tamed.data) {
        (Data::List(ours), Data::List(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).find_map(|(ours, theirs)| first_difference(ours, theirs))
        }
        (Data::Map(ours), Data::Map(theirs)) => {
            let mut pairs = ours.iter().zip(theirs);
            let within = pairs.find_map(|((key, ours), (other, theirs))| {
                if gist(key).eq(gist(other)) {
                    first_difference(ours, theirs)
                } else {
                    Some(ours.line)
                }
            });
            within.or(here.filter(|_| ours.len() != theirs.len()))
        }
        (Data::List(_) | Data::Map(_), _) | (_, Data::List(_) | Data::Map(_)) => here,
        _ => here.filter(|_| !gist(real.text()).eq(gist(tamed.text()))),
    }
}
