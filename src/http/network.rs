//! The loaders, for UEFI HTTP boot.

use super::{Answer, Call, Routes, reply};

impl Routes {
    pub(super) async fn loader(&self, _name: &[&str], _call: &Call) -> Answer {
        Err(reply::no_route())
    }
}
