use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::{BmcConfig, Labels, MacAddr};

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
}
