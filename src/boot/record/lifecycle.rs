use serde::{Deserialize, Serialize};

/// What is known of a machine's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lifecycle {
    Discovered,
    /// A live operation has served an installer.
    Installing,
    Installed,
    Failed,
}

impl Lifecycle {
    pub fn name(self) -> &'static str {
        match self {
            Self::Discovered => "discovered",
            Self::Installing => "installing",
            Self::Installed => "installed",
            Self::Failed => "failed",
        }
    }
}
