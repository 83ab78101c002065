//! What every route works with.

use std::sync::Arc;

use bytes::Bytes;

use super::{Signer, call::Call};
use crate::{
    assets::Assets,
    boot::{self, ConfigKind, Refusal, script::Flavour},
    identity::Identity,
    metrics::Metrics,
    netboot::{Netboot, Via},
    settings::Settings,
};

pub struct Routes {
    pub assets: Arc<Assets>,
    pub identity: Arc<Identity>,
    pub metrics: Arc<Metrics>,
    pub netboot: Arc<Netboot>,
    pub settings: Arc<Settings>,
    pub signer: Option<Arc<Signer>>,
    pub list_assets: bool,
}

impl Routes {
    pub(super) async fn script(
        &self,
        request: boot::Request,
        flavour: Flavour,
        call: &Call,
    ) -> Result<String, Refusal> {
        match call.is_probe() {
            true => self.netboot.probe_script(request, flavour),
            false => self.netboot.script(request, flavour).await,
        }
    }

    pub(super) async fn config(
        &self,
        via: Via<'_>,
        part: ConfigKind,
        call: &Call,
    ) -> Result<Bytes, Refusal> {
        match call.is_probe() {
            true => self.netboot.probe_config(via, part).await,
            false => self.netboot.config(via, part, call.is_patient).await,
        }
    }

    /// What a request says about its machine.
    pub(super) fn labels(&self, call: &Call) -> Result<boot::Request, Refusal> {
        Ok(self.located(boot::Request::from_query(&call.query)?, call))
    }

    pub(super) fn located(&self, request: boot::Request, call: &Call) -> boot::Request {
        let base_url = self.settings.base_url(call.local);
        boot::Request { peer: Some(call.peer), base_url, ..request }
    }
}
