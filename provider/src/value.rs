//! Terraform's values, held as JSON. One that is not known until apply is an object with a marker.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use rmpv::Value as Packed;
use serde_json::{Value, json};

/// Its value is the MessagePack extension, which may say what is known of the value so far.
const UNKNOWN: &str = "\0unknown";

pub type Labels = BTreeMap<String, String>;

pub fn unknown() -> Value {
    json!({UNKNOWN: [0, [0]]})
}

pub fn decode(mut msgpack: &[u8]) -> Result<Value> {
    unpack(rmpv::decode::read_value(&mut msgpack)?)
}

fn unpack(packed: Packed) -> Result<Value> {
    Ok(match packed {
        Packed::Nil => Value::Null,
        Packed::Boolean(it) => it.into(),
        Packed::Integer(it) => it.as_i64().map_or_else(|| it.as_u64().into(), Value::from),
        Packed::F32(it) => it.into(),
        Packed::F64(it) => it.into(),
        Packed::String(it) => it.into_str().context("a string is not UTF-8")?.into(),
        Packed::Array(items) => items.into_iter().map(unpack).collect::<Result<_>>()?,
        Packed::Map(pairs) => {
            let pair = |(key, value): (Packed, _)| {
                Ok((key.as_str().context("a key is not text")?.to_owned(), unpack(value)?))
            };
            Value::Object(pairs.into_iter().map(pair).collect::<Result<_>>()?)
        }
        Packed::Ext(code, bytes) => json!({UNKNOWN: [code, bytes]}),
        Packed::Binary(_) => bail!("a value has a type that no attribute has"),
    })
}

pub fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &pack(value)).expect("a vector takes any write");
    bytes
}

fn pack(value: &Value) -> Packed {
    match value {
        Value::Null => Packed::Nil,
        Value::Bool(it) => (*it).into(),
        Value::Number(it) => (it.as_i64().map(Packed::from).or(it.as_u64().map(Packed::from)))
            .unwrap_or_else(|| it.as_f64().unwrap_or_default().into()),
        Value::String(it) => it.as_str().into(),
        Value::Array(items) => items.iter().map(pack).collect(),
        Value::Object(fields) => match serde_json::from_value(value[UNKNOWN].clone()) {
            Ok((code, bytes)) => Packed::Ext(code, bytes),
            Err(_) => Packed::Map(
                fields.iter().map(|(key, it)| (key.as_str().into(), pack(it))).collect(),
            ),
        },
    }
}

/// Reading an attribute. A null is read as the empty value.
pub trait Read {
    fn text(&self) -> String;
    fn items(&self) -> &[Value];
    fn texts(&self) -> Vec<String>;
    fn labels(&self) -> Labels;
    fn is_true(&self) -> bool;
    fn is_unknown(&self) -> bool;
    /// Whether nothing in it is unknown.
    fn is_known(&self) -> bool;
    /// 0 if it is not set.
    fn count(&self) -> u32;
    /// Null in place of an empty string, list or map.
    fn or_null(self) -> Value;
}

impl Read for Value {
    fn text(&self) -> String {
        self.as_str().unwrap_or_default().into()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self) -> Vec<String> {
        self.items().iter().filter(|it| !it.is_null()).map(Read::text).collect()
    }

    fn labels(&self) -> Labels {
        let set = self.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null());
        set.map(|(key, it)| (key.clone(), it.text())).collect()
    }

    fn is_true(&self) -> bool {
        *self == true
    }

    fn is_unknown(&self) -> bool {
        self[UNKNOWN].is_array()
    }

    fn is_known(&self) -> bool {
        let mut parts = self.as_object().into_iter().flat_map(|it| it.values()).chain(self.items());
        !self.is_unknown() && parts.all(Read::is_known)
    }

    fn count(&self) -> u32 {
        self.as_u64().and_then(|it| it.try_into().ok()).unwrap_or(0)
    }

    fn or_null(self) -> Value {
        let is_empty = self == "" || self == json!([]) || self == json!({});
        if is_empty { Value::Null } else { self }
    }
}

/// `base`, with the fields of `more` in place of its own.
pub fn with(base: &Value, more: Value) -> Value {
    let mut fields = base.as_object().cloned().unwrap_or_default();
    fields.extend(more.as_object().cloned().unwrap_or_default());
    fields.into()
}

/// Drops an object's empty fields, which Terraform would show as differing from unset ones.
pub fn sparse(object: Value) -> Value {
    let Value::Object(fields) = object else { return object };
    let fields = fields.into_iter().map(|(key, it)| (key, it.or_null()));
    Value::Object(fields.filter(|(_, it)| !it.is_null()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_known_of_an_unknown_value_comes_back_as_it_was() {
        // {"a": an unknown that is not null, "b": [1, "x", nil]}
        let bytes = b"\x82\xa1a\xc7\x03\x0c\x81\x01\xc2\xa1b\x93\x01\xa1x\xc0";
        let value = decode(bytes).unwrap();
        assert!(value["a"].is_unknown() && !value["b"].is_unknown());
        assert_eq!(encode(&value), bytes);
        assert_eq!(encode(&unknown()), b"\xd4\0\0");
        assert!(decode(&bytes[..9]).is_err());
    }
}
