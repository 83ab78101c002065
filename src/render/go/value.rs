//! Values as a Go template sees JSON: every number from the data is a float, but a whole one keeps
//! its digits.

use std::{borrow::Cow, fmt};

use serde_json::{Map, Number, Value};

use super::float::general;
use crate::render::number::{Whole, spell_out_numbers};

#[derive(Clone, Debug)]
pub enum Val<'a> {
    Nil,
    Bool(bool),
    Int(i64),
    /// With the number as written, if it came from the data, so that no digit is lost.
    Float(f64, Option<&'a Number>),
    Text(Cow<'a, str>),
    List(&'a [Value]),
    Map(&'a Map<String, Value>),
}

impl<'a> From<&'a Value> for Val<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Nil,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(n) => Self::Float(n.as_f64().unwrap_or(f64::INFINITY), Some(n)),
            Value::String(text) => Self::Text(text.into()),
            Value::Array(items) => Self::List(items),
            Value::Object(map) => Self::Map(map),
        }
    }
}

impl From<String> for Val<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl Val<'_> {
    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(flag) => *flag,
            Self::Int(n) => *n != 0,
            Self::Float(n, _) => *n != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(map) => !map.is_empty(),
        }
    }

    /// What the value is, for a message.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "no value",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(..) => "a float",
            Self::Text(_) => "text",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
        }
    }

    pub fn whole(&self) -> Option<Whole> {
        match self {
            Self::Int(n) => Some((*n).into()),
            Self::Float(_, Some(written)) => Whole::parse(written.as_str()),
            Self::Float(n, None) => Whole::parse(&n.to_string()),
            _ => None,
        }
    }

    /// The bytes that copying the value costs.
    pub fn weight(&self) -> usize {
        if let Self::Text(Cow::Owned(text)) = self { text.len() } else { 0 }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Nil => Value::Null,
            Self::Bool(flag) => Value::from(*flag),
            Self::Int(n) => Value::from(*n),
            Self::Float(_, Some(written)) => Value::Number(Number::clone(written)),
            Self::Float(n, None) => {
                let mut number = Value::from(*n);
                spell_out_numbers(&mut number);
                number
            }
            Self::Text(text) => Value::from(&**text),
            Self::List(items) => Value::from(items.to_vec()),
            Self::Map(map) => Value::Object(Map::clone(map)),
        }
    }
}

/// Go's `%v`, except that a whole number never has an exponent.
impl fmt::Display for Val<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = |index| if index > 0 { " " } else { "" };
        match self {
            Self::Nil => f.write_str("<nil>"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(n) => write!(f, "{n}"),
            Self::Float(n, _)
                if *n != 0.0
                    && let Some(whole) = self.whole() =>
            {
                write!(f, "{whole}")
            }
            Self::Float(n, _) => {
                let sign = if n.is_sign_negative() { "-" } else { "" };
                write!(f, "{sign}{}", general(n.abs(), None))
            }
            Self::Text(text) => f.write_str(text),
            Self::List(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{}", gap(index), Val::from(item))?;
                }
                f.write_str("]")
            }
            Self::Map(map) => {
                f.write_str("map[")?;
                for (index, (key, item)) in sorted(map).into_iter().enumerate() {
                    write!(f, "{}{key}:{}", gap(index), Val::from(item))?;
                }
                f.write_str("]")
            }
        }
    }
}

/// In key order, whichever way serde_json was built.
pub fn sorted(map: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_by_key(|(key, _)| *key);
    entries
}
