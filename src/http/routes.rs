//! What every route works with.

use std::sync::Arc;

use bytes::Bytes;

use super::call::Call;
use crate::{
    boot::{self, Part, Refusal, script::Flavour},
    service::{Service, Signer, Via},
};

pub struct Routes {
    pub service: Arc<Service>,
    pub signer: Option<Arc<Signer>>,
    pub list_assets: bool,
}

impl Routes {
    pub(super) async fn script(
        &self,
        request: &boot::Request,
        flavour: Flavour,
        call: &Call,
    ) -> Result<String, Refusal> {
        match call.is_probe() {
            true => self.service.probe_script(request, flavour),
            false => self.service.script(request, flavour).await,
        }
    }

    pub(super) async fn config(
        &self,
        via: Via<'_>,
        part: Part,
        call: &Call,
    ) -> Result<Bytes, Refusal> {
        match call.is_probe() {
            true => self.service.probe_config(via, part),
            false => self.service.config(via, part).await,
        }
    }

    /// What a request says about its machine.
    pub(super) fn labels(&self, call: &Call) -> Result<boot::Request, Refusal> {
        Ok(self.located(boot::Request::from_query(&call.query)?, call))
    }

    pub(super) fn located(&self, request: boot::Request, call: &Call) -> boot::Request {
        let base_url = self.service.settings.base_url(call.local);
        boot::Request { peer: Some(call.peer), base_url, ..request }
    }
}
