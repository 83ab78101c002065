//! Fits a document to a schema: gives scalars their types, and drops unknown keys with a warning.

use super::{Data, Node, read, write::camel_case};
use crate::render::error::{Problem, Warnings};

#[derive(Clone, Copy)]
pub enum Type {
    Text,
    /// Text, or YAML's `!!binary`.
    Bytes,
    Flag,
    Number,
    List(&'static Type),
    Map(&'static [Field]),
    /// Left as it is, for a later step.
    Any,
}

pub const TEXTS: Type = Type::List(&Type::Text);

#[derive(Clone, Copy)]
pub struct Field {
    /// In snake_case, as YAML has it.
    pub name: &'static str,
    of: Type,
    /// The minor version of the Ignition spec that brought it.
    since: u64,
    only: Option<Dialect>,
}

pub const fn field(name: &'static str, of: Type) -> Field {
    Field { name, of, since: 0, only: None }
}

impl Field {
    pub const fn since(self, since: u64) -> Self {
        Self { since, ..self }
    }

    pub const fn only(self, dialect: Dialect) -> Self {
        Self { only: Some(dialect), ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Ignition,
    Butane,
    /// Butane with the sections that only Fedora CoreOS has.
    Fcos,
    ContainerLinux,
}

pub struct Fitter<'a> {
    dialect: Dialect,
    minor: u64,
    warnings: &'a mut Warnings,
    path: Vec<&'static str>,
}

impl<'a> Fitter<'a> {
    pub fn new(dialect: Dialect, minor: u64, warnings: &'a mut Warnings) -> Self {
        Self { dialect, minor, warnings, path: Vec::new() }
    }

    pub fn fit(&mut self, node: Node, to: Type) -> Result<Node, Problem> {
        let line = node.line;
        let yaml = self.dialect != Dialect::Ignition;
        let data = match (to, node.data) {
            (Type::Any, data)
            | (Type::Text | Type::Bytes, data @ Data::Text(_))
            | (Type::Bytes, data @ Data::Bytes(_))
            | (Type::Flag, data @ Data::Flag(_))
            | (Type::Number, data @ Data::Number(_)) => Some(data),
            (Type::Text | Type::Bytes, Data::Plain(text)) if yaml => Some(Data::Text(text)),
            (Type::Text, Data::Bytes(bytes)) => String::from_utf8(bytes).ok().map(Data::Text),
            (Type::Number, Data::Plain(text)) if yaml => read::integer(&text).map(Data::Number),
            (Type::Flag, Data::Plain(text)) if yaml => match &*text {
                "true" | "True" | "TRUE" => Some(Data::Flag(true)),
                "false" | "False" | "FALSE" => Some(Data::Flag(false)),
                word => old_flag(word),
            },
            (Type::Flag, Data::Text(word)) if self.is_butane() => old_flag(&word),
            (Type::List(of), Data::List(items)) => Some(self.list(items, *of)?),
            (Type::Map(fields), Data::Map(entries)) => Some(self.map(entries, fields)?),
            _ => None,
        };
        data.map(|data| Node { line, data }).ok_or_else(|| {
            let wanted = match to {
                Type::Flag => "true or false, without quotes",
                Type::Number => "a whole number, without quotes",
                Type::List(_) => "a list",
                Type::Map(_) => "a map",
                _ => "text",
            };
            Problem::new(line, format!("{} has the wrong type; make it {wanted}", self.place()))
        })
    }

    fn is_butane(&self) -> bool {
        matches!(self.dialect, Dialect::Butane | Dialect::Fcos)
    }

    fn place(&self) -> String {
        let spell = |name: &&str| match self.dialect {
            Dialect::Ignition => camel_case(name).map(char::from).collect(),
            _ => (*name).to_owned(),
        };
        match self.path.as_slice() {
            [] => "the config".to_owned(),
            path => path.iter().map(spell).collect::<Vec<String>>().join("."),
        }
    }

    fn list(&mut self, items: Vec<Node>, of: Type) -> Result<Data, Problem> {
        let mut fitted = Vec::with_capacity(items.len());
        for item in items {
            // Butane leaves out an empty item. The others make it an empty text or map.
            match of {
                _ if !item.is_null() => fitted.push(self.fit(item, of)?),
                _ if self.is_butane() => {}
                Type::Map(_) => fitted.push(Node { data: Data::Map(Vec::new()), ..item }),
                _ => fitted.push(Node::from("").placed(item.line)),
            }
        }
        Ok(Data::List(fitted))
    }

    fn map(
        &mut self,
        entries: Vec<(std::borrow::Cow<'static, str>, Node)>,
        fields: &[Field],
    ) -> Result<Data, Problem> {
        let mut fitted = Vec::with_capacity(entries.len());
        // One bit for each field. No map has more fields than there are bits.
        let mut seen = 0_u128;
        for (key, value) in entries {
            let line = value.line;
            let problem = |message: String| Problem::new(line, message).about(&key);
            let Some((index, field)) =
                fields.iter().enumerate().find(|(_, it)| self.names(it, &key))
            else {
                let place = self.place();
                self.warnings.add(problem(format!(
                    "the key {{}} in {place} is unknown, and ignored; check its spelling and its indentation"
                )));
                continue;
            };
            if field.since > self.minor {
                let message = "the key {} is newer than this config's version, and ignored; raise the version";
                self.warnings.add(problem(message.into()));
                continue;
            }
            if seen & (1 << index) != 0 {
                if self.is_butane() {
                    return Err(problem("the key {} is given twice; join the two".into()));
                }
                self.warnings.add(problem("the key {} is given twice; join the two".into()));
                fitted.retain(|(name, _)| name != field.name);
            }
            seen |= 1 << index;
            if !value.is_null() {
                self.path.push(field.name);
                fitted.push((field.name.into(), self.fit(value, field.of)?));
                self.path.pop();
            }
        }
        Ok(Data::Map(fitted))
    }

    fn names(&self, field: &Field, key: &str) -> bool {
        let spelled = match self.dialect {
            // Go reads JSON keys in any case.
            Dialect::Ignition => {
                let letters = field.name.bytes().filter(|c| *c != b'_');
                letters.eq(key.bytes().map(|c| c.to_ascii_lowercase()))
            }
            _ => field.name == key,
        };
        spelled
            && field.only.is_none_or(|only| {
                only == self.dialect || (only == Dialect::Butane && self.is_butane())
            })
    }
}

/// The booleans of YAML 1.1.
fn old_flag(word: &str) -> Option<Data> {
    match word {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(Data::Flag(true)),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(Data::Flag(false)),
        _ => None,
    }
}
