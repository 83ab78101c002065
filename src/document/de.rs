//! Nodes into typed values, through serde.

use std::{collections::HashMap, fmt::Display, vec};

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor,
    value::SeqDeserializer,
};
use serde_json::Value as Json;

use super::{Document, Entry, Node, Problem, Value};
use crate::model::TEXT_OR_MAP;

impl Document {
    /// Reads a node of this file as `T`. Field names match in any case.
    pub fn read<T: DeserializeOwned>(&self, node: &Node) -> Result<T, Problem> {
        let reader = Reader { document: self, node, key: "the file" };
        T::deserialize(reader).map_err(|problem| reader.place(problem))
    }
}

/// The keys that a struct takes.
pub fn field_names<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut names = &[][..];
    drop(T::deserialize(FieldNames(&mut names)));
    names
}

struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Problem> {
        Err(de::Error::custom("only the names were asked for"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl de::Error for Problem {
    /// Line 0 stands for "wherever the reader is", which [`Reader::place`] fills in.
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(0, cause.to_string())
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    document: &'a Document,
    node: &'a Node,
    /// The nearest key, for messages.
    key: &'a str,
}

impl<'a> Reader<'a> {
    fn place(self, problem: Problem) -> Problem {
        if problem.line == 0 { Problem::new(self.node.line, problem.cause) } else { problem }
    }

    /// Never quotes the value, which may be a password.
    fn expected(self, what: &str) -> Problem {
        let found = match self.node.value {
            Value::Null => "has no value",
            Value::Scalar { .. } | Value::Binary(_) => "holds something else",
            Value::List(_) => "holds a list",
            Value::Map(_) => "holds a map",
        };
        Problem::new(self.node.line, format!("{:?} needs {what}, but {found}", self.key))
    }

    fn child(self, entry: &'a Entry) -> Self {
        Self { node: &entry.node, key: &entry.key, ..self }
    }

    fn text(self, what: &str) -> Result<&'a str, Problem> {
        match &self.node.value {
            Value::Scalar { text, .. } => Ok(text),
            // Go reads a null inside a map or list as empty text.
            Value::Null if self.document.is_lenient => Ok(""),
            _ => Err(self.expected(what)),
        }
    }

    /// The entries that `rename` keeps, under its names for them. Of two alike, the last counts.
    fn entries(
        self,
        mut rename: impl FnMut(&'a Entry) -> Result<Option<&'a str>, Problem>,
    ) -> Result<Vec<(&'a str, Self)>, Problem> {
        let Value::Map(entries) = &self.node.value else {
            return Err(self.expected("keys and values"));
        };
        let (mut kept, mut places) = (Vec::new(), HashMap::new());
        for entry in entries {
            let Some(name) = rename(entry)? else { continue };
            if let Some(&place) = places.get(name) {
                let cause = format!("{name:?} is given twice; remove one");
                self.document.doubt(Problem::new(entry.line, cause))?;
                kept[place] = (name, self.child(entry));
            } else {
                places.insert(name, kept.len());
                kept.push((name, self.child(entry)));
            }
        }
        Ok(kept)
    }

    /// With no type to go by, only JSON's own spellings are numbers and booleans.
    fn untyped(self) -> Result<Json, Problem> {
        Ok(match &self.node.value {
            Value::Null => Json::Null,
            Value::Scalar { text, plain: true } => match text.as_str() {
                "true" | "True" | "TRUE" => true.into(),
                "false" | "False" | "FALSE" => false.into(),
                _ => text.parse().map_or_else(|_| text.as_str().into(), Json::Number),
            },
            Value::Scalar { text, .. } => text.as_str().into(),
            Value::Binary(_) => return Err(self.expected("text")),
            Value::List(items) => {
                let items = items.iter().map(|node| Self { node, ..self }.untyped());
                items.collect::<Result<_, _>>()?
            }
            Value::Map(_) => {
                let entries = self.entries(|entry| Ok(Some(&entry.key)))?.into_iter();
                let pairs = entries.map(|(key, value)| Ok((key.to_owned(), value.untyped()?)));
                Json::Object(pairs.collect::<Result<_, Problem>>()?)
            }
        })
    }
}

macro_rules! numbers {
    ($($method:ident $visit:ident $what:literal,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            visitor.$visit(self.text($what)?.parse().map_err(|_| self.expected($what))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.untyped()?.deserialize_any(visitor).map_err(de::Error::custom)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.text("true or false")?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(self.expected("true or false")),
        }
    }

    numbers! {
        deserialize_u8 visit_u8 "a whole number up to 255",
        deserialize_u16 visit_u16 "a whole number up to 65535",
        deserialize_u32 visit_u32 "a whole number",
        deserialize_u64 visit_u64 "a whole number",
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_str(self.text("text")?).map_err(|problem| self.place(problem))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match (name, &self.node.value) {
            (TEXT_OR_MAP, Value::Map(_)) => {
                self.deserialize_map(visitor).map_err(|problem| self.place(problem))
            }
            (TEXT_OR_MAP, _) => self.deserialize_str(visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let Value::List(items) = &self.node.value else { return Err(self.expected("a list")) };
        visitor.visit_seq(SeqDeserializer::new(items.iter().map(|node| Self { node, ..self })))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let rest = self.entries(|entry| Ok(Some(&entry.key)))?.into_iter();
        visitor.visit_map(Fields { rest, value: self })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let known = self.entries(|entry| {
            let field = fields.iter().find(|field| field.eq_ignore_ascii_case(&entry.key));
            if field.is_none() {
                let cause = format!("unknown key {:?}; use {}", entry.key, fields.join(", "));
                self.document.doubt(Problem::new(entry.line, cause))?;
            }
            Ok(field.copied().filter(|_| !matches!(entry.node.value, Value::Null)))
        })?;
        visitor.visit_map(Fields { rest: known.into_iter(), value: self })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let what = format!("one of {}", variants.join(", "));
        let text = self.text(&what)?;
        let variant = variants.iter().find(|variant| variant.eq_ignore_ascii_case(text));
        visitor.visit_enum(variant.ok_or_else(|| self.expected(&what))?.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
        ignored_any
    }
}

impl IntoDeserializer<'_, Problem> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Fields<'a> {
    rest: vec::IntoIter<(&'a str, Reader<'a>)>,
    value: Reader<'a>,
}

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = Problem;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Problem> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = value;
        let key =
            Node { line: value.node.line, value: Value::Scalar { text: key.into(), plain: false } };
        seed.deserialize(Reader { node: &key, ..value }).map(Some).map_err(|it| value.place(it))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Problem> {
        seed.deserialize(self.value).map_err(|problem| self.value.place(problem))
    }
}
