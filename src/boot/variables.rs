use serde_json::{Map, Value, json};

use super::Request;
use crate::{render, snapshot::GroupEntry};

/// matchbox's template variables: metadata, then selector pairs, then `request`.
pub fn variables(group: &GroupEntry, request: &Request) -> Map<String, Value> {
    let mut variables = group.group.metadata.clone();
    variables.values_mut().for_each(render::spell_out_numbers);
    let pairs = group.selector.iter();
    variables.extend(pairs.map(|(key, value)| (key.to_lowercase(), value.as_str().into())));
    let request = json!({"query": request.labels, "raw_query": request.raw_query});
    variables.insert("request".into(), request);
    variables
}
