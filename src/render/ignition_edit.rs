//! Adding to an Ignition config that has been rendered.

use serde_json::{Value, json};

/// The error says why nothing can be added to it.
pub fn open(body: &[u8]) -> Result<Value, String> {
    let config: Value = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    match at(&config, "ignition.config.replace.source").is_null() {
        true => Ok(config),
        false => Err("it is replaced by another config; use `merge` in place of `replace`".into()),
    }
}

/// Follows keys that are joined with dots. Ignition matches them in any case.
pub fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, key| {
        let mut entries = value.as_object().into_iter().flatten();
        entries.find(|(it, _)| it.eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, it)| it)
    })
}

/// The list at `section.name`, which is made if it is absent.
pub fn list<'a>(
    config: &'a mut Value,
    section: &str,
    name: &str,
) -> Result<&'a mut Vec<Value>, String> {
    let wrong = || format!("its {section}.{name} is not a list; correct it");
    let mut place = config;
    for (key, empty) in [(section, json!({})), (name, json!([]))] {
        let object = place.as_object_mut().ok_or_else(wrong)?;
        // Ignition would take only one of two spellings.
        let spelt = object.keys().find(|it| it.eq_ignore_ascii_case(key)).cloned();
        place = object.entry(spelt.unwrap_or(key.into())).or_insert(Value::Null);
        if place.is_null() {
            *place = empty;
        }
    }
    place.as_array_mut().ok_or_else(wrong)
}
