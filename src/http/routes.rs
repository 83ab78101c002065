//! What every route works with.

use std::sync::Arc;

use super::call::Call;
use crate::{
    boot::{self, Refusal},
    service::{Service, Signer},
};

pub struct Routes {
    pub service: Arc<Service>,
    pub signer: Option<Arc<Signer>>,
    pub list_assets: bool,
}

impl Routes {
    /// What a request says about its machine.
    pub(super) fn labels(&self, call: &Call) -> Result<boot::Request, Refusal> {
        Ok(self.located(boot::Request::from_query(&call.query)?, call))
    }

    pub(super) fn located(&self, request: boot::Request, call: &Call) -> boot::Request {
        let base_url = self.service.settings.base_url(call.local);
        boot::Request { peer: Some(call.peer), base_url, ..request }
    }
}
