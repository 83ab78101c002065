//! Reading a BMC that no machine declares, with one try at a login.

use std::sync::Arc;

use super::{Cause, ServiceRoot, Survey, Turn, config, ipmi::Ipmi, rmcp::Candidates};
use crate::model::{BmcConfig, Sensitive};

impl Turn {
    /// In IPMI 2.0 the BMC is first to prove that it knows the password. So one login shows which of
    /// `passwords` it has, and a stranger learns none. Returns that one too.
    pub async fn survey_ipmi(
        &self,
        config: &BmcConfig,
        passwords: Arc<[Sensitive]>,
    ) -> Result<(Survey, Sensitive), Cause> {
        let candidates = Arc::new(Candidates::new(passwords));
        let mut login = config::read_login(config).await?;
        login.candidates = Some(candidates.clone());
        let mut ipmi =
            Ipmi::remote(&self.address.host, self.address.port, login).with_lock(self.lock.clone());
        let survey = match ipmi.log_in().await {
            Ok(()) => ipmi.survey().await,
            Err(cause) => Err(cause),
        };
        ipmi.close().await;
        Ok((survey?, candidates.proved().unwrap_or_default()))
    }

    pub async fn survey_redfish(
        &self,
        config: &BmcConfig,
        root: &ServiceRoot,
    ) -> Result<Survey, Cause> {
        // To try Basic first could mean a second try, at a service that takes only sessions.
        self.lock.memory().sessions.clone_from(&root.sessions);
        let redfish =
            super::redfish::Redfish::connect(config, &self.address, self.lock.clone()).await;
        self.lock.memory().sessions = None;
        let mut redfish = redfish?;
        let survey = redfish.survey(&self.address.host).await;
        redfish.close().await;
        survey
    }
}
