//! What an operator chose for a rollout.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Stage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutSettings {
    pub max_unavailable: usize,
    pub max_failures: usize,
    pub until: Stage,
    /// For each machine, from its restart.
    pub timeout: Duration,
    pub owner: String,
    pub force: bool,
}
