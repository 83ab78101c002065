//! Reading a service's JSON, which may have any shape.

use serde_json::Value;

/// Bounds a BMC's text for use in an error.
pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

pub fn link(reference: &Value) -> Option<&str> {
    reference["@odata.id"].as_str()
}

pub fn list(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// Whether a text begins with `start`, in either case.
pub fn begins(text: &Value, start: &str) -> bool {
    let head = text.as_str().and_then(|text| text.get(..start.len()));
    head.is_some_and(|head| head.eq_ignore_ascii_case(start))
}
