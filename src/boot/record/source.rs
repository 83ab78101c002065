//! What a machine was installed from.

use serde::{Deserialize, Serialize};

use crate::model::{Labels, Timestamp};

/// Hashes of all in the catalog that shapes an install.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceHashes {
    pub profile: String,
    pub templates: String,
    /// Those that the installer fetches with `os=installed`, in matchbox's two-stage flow.
    pub second_stage: String,
    pub metadata: String,
}

impl SourceHashes {
    /// Which of "profile", "templates" and "metadata" differ.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let templates =
            self.templates != other.templates || self.second_stage != other.second_stage;
        let all = [
            ("profile", self.profile != other.profile),
            ("templates", templates),
            ("metadata", self.metadata != other.metadata),
        ];
        all.into_iter().filter(|(_, differs)| *differs).map(|(part, _)| part).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstallSource {
    pub group: String,
    pub profile: String,
    /// What the machine's request had to say for that group to be chosen.
    pub requires: Labels,
    pub hashes: SourceHashes,
    pub at: Timestamp,
}
