//! The programs on a machine that each get a token of their own.

use std::{fmt, str::FromStr};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::{DEFAULT_AGENT, Identifier};

/// The audience of a token that the server itself may be shown.
pub const SERVER_AUDIENCE: &str = "rackboot";
/// Asks a file's reader for a scalar as text, so that `007` keeps its digits, or else for a map.
pub const TEXT_OR_MAP: &str = "text or map";
/// AWS takes no longer one.
const LONGEST_AUDIENCE: usize = 255;

/// How a token is signed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&str")]
pub enum Algorithm {
    #[default]
    EdDsa,
    Es256,
    Rs256,
}

impl Algorithm {
    pub const ALL: [Self; 3] = [Self::EdDsa, Self::Es256, Self::Rs256];

    /// As JOSE spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::EdDsa => "EdDSA",
            Self::Es256 => "ES256",
            Self::Rs256 => "RS256",
        }
    }
}

impl From<Algorithm> for &str {
    fn from(algorithm: Algorithm) -> Self {
        algorithm.name()
    }
}

impl FromStr for Algorithm {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(text));
        known.ok_or_else(|| format!("there is no algorithm {text:?}; choose EdDSA, ES256 or RS256"))
    }
}

impl TryFrom<String> for Algorithm {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The name by which a verifier knows itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Audience(String);

impl Audience {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Audience {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_word = !text.contains(|c: char| c.is_whitespace() || c.is_control());
        if is_word && (1..=LONGEST_AUDIENCE).contains(&text.len()) {
            return Ok(Self(text));
        }
        Err(format!(
            "{text:?} cannot be an audience; give one name or URL of up to {LONGEST_AUDIENCE} characters, with no space"
        ))
    }
}

/// One entry of an `agents` list. One that sets nothing is written as its name alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct NamedAgent {
    pub name: Identifier,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<Audience>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub algorithm: Option<Algorithm>,
}

impl NamedAgent {
    pub fn bare(name: Identifier) -> Self {
        Self { name, audience: None, algorithm: None }
    }

    pub fn is_bare(&self) -> bool {
        self.audience.is_none() && self.algorithm.is_none()
    }

    /// Whom its token is for. One that names its audience is good for no other.
    pub fn audiences(&self) -> Vec<String> {
        match (&self.audience, self.name.as_str()) {
            (Some(audience), _) => vec![audience.0.clone()],
            (None, DEFAULT_AGENT | SERVER_AUDIENCE) => vec![SERVER_AUDIENCE.into()],
            (None, name) => vec![SERVER_AUDIENCE.into(), name.into()],
        }
    }

    /// Takes whatever `later` sets, and keeps the rest.
    pub fn outrank_with(&mut self, later: &Self) {
        self.audience = later.audience.clone().or(self.audience.take());
        self.algorithm = later.algorithm.or(self.algorithm);
    }
}

impl Serialize for NamedAgent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_bare() {
            self.name.serialize(serializer)
        } else {
            Self::serialize(self, serializer)
        }
    }
}

impl<'de> Deserialize<'de> for NamedAgent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(TEXT_OR_MAP, NameOrMap)
    }
}

struct NameOrMap;

impl<'de> Visitor<'de> for NameOrMap {
    type Value = NamedAgent;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name, or a map of name, audience and algorithm")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<NamedAgent, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<NamedAgent, E> {
        name.to_owned().try_into().map(NamedAgent::bare).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<NamedAgent, A::Error> {
        NamedAgent::deserialize(MapAccessDeserializer::new(map))
    }
}

/// An `agents` list, in which no name has two meanings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<NamedAgent>")]
pub struct NamedAgents(Vec<NamedAgent>);

impl NamedAgents {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &NamedAgent> {
        self.0.iter()
    }
}

impl TryFrom<Vec<NamedAgent>> for NamedAgents {
    type Error = String;

    fn try_from(agents: Vec<NamedAgent>) -> Result<Self, String> {
        let mut first = std::collections::BTreeMap::new();
        match agents.iter().find(|agent| first.entry(&agent.name).or_insert(*agent) != agent) {
            None => Ok(Self(agents)),
            Some(agent) => Err(format!(
                "the agent {:?} is listed twice, with different settings; keep one",
                agent.name.as_str()
            )),
        }
    }
}
