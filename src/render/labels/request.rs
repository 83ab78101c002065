//! The `request` variable as an engine gets it.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::{marks, text::is_plain};

/// What a query may hold as it is: nothing that a shell, between quotes or not, would run.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'/')
    .remove(b':')
    .remove(b'+')
    .remove(b'=')
    .remove(b'%');

/// The variables, with each label that is not plain marked. Most requests have none.
pub fn mark_request(variables: &Map<String, Value>) -> Cow<'_, Map<String, Value>> {
    let Some(request) = variables.get("request") else { return Cow::Borrowed(variables) };
    let labels = request["query"].as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()));
    let raw_query = request["raw_query"].as_str().unwrap_or_default();
    let safe_query = marks::in_url(&escape_query(raw_query));
    if safe_query == raw_query
        && labels.clone().all(|(key, value)| is_plain(key) && is_plain(value))
    {
        return Cow::Borrowed(variables);
    }
    let mark = |text: &str| if is_plain(text) { text.to_owned() } else { marks::mark(text) };
    let query = Value::from_iter(labels.map(|(key, value)| (mark(key), mark(value))));
    let mut marked = variables.clone();
    marked["request"] = Value::from_iter([("query", query), ("raw_query", safe_query.into())]);
    Cow::Owned(marked)
}

pub fn is_marked(variables: &Map<String, Value>) -> bool {
    let labels = variables.get("request").and_then(|request| request["query"].as_object());
    labels
        .into_iter()
        .flatten()
        .any(|(key, value)| marks::any_in(key) || value.as_str().is_some_and(marks::any_in))
}

/// The same labels, spelt so that a template can pass them on. After `&`, a shell would run a key
/// that has no `=`.
fn escape_query(query: &str) -> String {
    let mut escaped = String::with_capacity(query.len());
    for (index, pair) in query.trim_start_matches('&').split('&').enumerate() {
        escaped.extend((index > 0).then_some('&'));
        escaped.extend(utf8_percent_encode(pair, ESCAPED));
        if index > 0 && !pair.is_empty() && !pair.contains('=') {
            escaped.push('=');
        }
    }
    // An option to a command, or a key to YAML.
    if escaped.starts_with('-') {
        escaped.replace_range(..1, "%2D");
    }
    if escaped.ends_with(':') {
        escaped.replace_range(escaped.len() - 1.., "%3A");
    }
    escaped
}
