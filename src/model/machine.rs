use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::{BmcConfig, Hooks, Labels, MacAddr, NamedAgents, Trust};

/// One server, as the operator declared it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// The stem of its file's name.
    #[serde(skip)]
    pub name: String,
    pub macs: Vec<MacAddr>,
    /// Reserved for the first MAC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<Ipv4Addr>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bmc: Option<BmcConfig>,
    /// Outranks the server's `--trust`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust: Option<Trust>,
    /// Names that each get a token of their own.
    #[serde(skip_serializing_if = "NamedAgents::is_empty")]
    pub agents: NamedAgents,
    #[serde(skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
}
