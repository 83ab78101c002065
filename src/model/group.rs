use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{DiskSelector, Hooks, Labels, MacAddr, NamedAgents};

/// Selects machines by their labels, names a profile, and carries template variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub profile: String,
    /// As typed, because Terraform compares what it reads back. Matching normalises a copy.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub selector: Labels,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
    #[serde(skip_serializing_if = "GroupOptions::is_default")]
    pub rackboot: GroupOptions,
}

/// The stock Terraform provider can set only metadata, and only as text.
pub const AGENT_KEY: &str = "rackboot_agent";

impl Group {
    /// Whether the group turns the agent on or off, if it does either.
    pub fn agent_switch(&self) -> Result<Option<bool>, String> {
        let in_metadata = match self.metadata.get(AGENT_KEY) {
            None => None,
            Some(Value::Bool(on)) => Some(*on),
            Some(other) => {
                let on = other.as_str().and_then(|text| text.to_ascii_lowercase().parse().ok());
                Some(on.ok_or(format!("{AGENT_KEY} is {other}; set it to true or false"))?)
            }
        };
        Ok(self.rackboot.agent.or(in_metadata))
    }

    /// As a role below admin is shown it.
    pub fn withheld(mut self) -> Self {
        super::quotations::withhold_values(&mut self.metadata);
        self.rackboot.hooks.withhold();
        self
    }

    /// Its form in a file, where a group with any of our own keys must spell out an empty selector.
    pub fn as_file(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct File<'a> {
            #[serde(flatten)]
            group: &'a Group,
            #[serde(skip_serializing_if = "Option::is_none")]
            selector: Option<Labels>,
        }
        let is_ours = !self.rackboot.is_default() || self.metadata.contains_key(AGENT_KEY);
        File { group: self, selector: (is_ours && self.selector.is_empty()).then(Labels::new) }
    }

    /// The selector with each MAC in its normal form.
    pub fn normal_selector(&self) -> Labels {
        let mut selector = self.selector.clone();
        for (_, value) in selector.iter_mut().filter(|(key, _)| key.eq_ignore_ascii_case("mac")) {
            if let Ok(normal) = MacAddr::normalise(value) {
                *value = normal;
            }
        }
        selector
    }
}

/// What rackboot adds to matchbox's group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupOptions {
    /// Runs an install profile on a machine that is not installed, with no `provision`.
    pub auto_install: bool,
    /// Outranks the profile's, and a `disk` in the metadata.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<DiskSelector>,
    /// Outranks the profile's switch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<bool>,
    /// Names in our DNS domain that each list the group's machines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dns_names: Vec<String>,
    /// Names that each get a token of their own.
    #[serde(skip_serializing_if = "NamedAgents::is_empty")]
    pub agents: NamedAgents,
    #[serde(skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
}

impl GroupOptions {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
