//! Whether the server may install and allocate machines with no order.

use serde::{Deserialize, Serialize};

use super::{ChangeNotification, Result, Tx};
use crate::model::Timestamp;

const SETTING: &str = "automation";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Automation {
    pub paused: bool,
    pub reason: String,
    pub since: Option<Timestamp>,
}

impl Tx<'_> {
    /// State that says nothing is new, and may stand in for one that knew which disks hold data.
    pub fn automation(&self) -> Result<Automation> {
        let Some(stored) = self.setting(SETTING)? else {
            let reason = "the state is new, so it does not know which disks hold data".into();
            return Ok(Automation { paused: true, reason, since: None });
        };
        Ok(serde_json::from_slice(&stored)?)
    }

    pub fn set_automation(&self, paused: bool, reason: &str, now: Timestamp) -> Result<()> {
        self.put_automation(&Automation { paused, reason: reason.into(), since: Some(now) })
    }

    pub(super) fn put_automation(&self, automation: &Automation) -> Result<()> {
        self.announce(ChangeNotification::Automation);
        self.put_setting(SETTING, &serde_json::to_vec(automation)?)
    }
}
