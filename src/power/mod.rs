//! Reaching machines' BMCs, with their stored passwords.

use std::{sync::Arc, time::Duration};

use crate::{
    bmc::{BmcError, Bmcs},
    boot::{MachineRef, Refusal, Result},
    model::{BmcConfig, PowerState},
    records::Records,
    replicas::Replicas,
    secrets::Secrets,
};

impl From<BmcError> for Refusal {
    fn from(error: BmcError) -> Self {
        Self::broken(error)
    }
}

pub struct Power {
    records: Arc<Records>,
    secrets: Arc<Secrets>,
    pub bmcs: Bmcs,
}

impl Power {
    pub fn new(records: &Arc<Records>, secrets: &Arc<Secrets>, replicas: &Replicas) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            secrets: secrets.clone(),
            bmcs: Bmcs::new(replicas.arbiter()),
        })
    }

    /// A machine's BMC, with the password that the API was given if its file names none.
    pub fn bmc_of(&self, subject: &MachineRef) -> Result<BmcConfig> {
        let check = |machine: &_| self.records.snapshot().machines.check_bmc(machine);
        subject.declared.as_deref().map_or(Ok(()), check).map_err(Refusal::invalid)?;
        let config = subject.declared.as_ref().and_then(|machine| machine.bmc.clone());
        let mut config = config
            .ok_or_else(|| Refusal::invalid("it has no BMC; add a bmc section to its file"))?;
        if config.password.is_none() && config.password_file.is_none() {
            config.password = self.secrets.bmc_password(subject, &config)?;
        }
        Ok(config)
    }

    /// A state that was read within `max_age` will do.
    pub async fn read_power(&self, subject: &MachineRef, max_age: Duration) -> Result<PowerState> {
        let config = &self.bmc_of(subject)?;
        if let Some((state, _)) =
            self.bmcs.last_power_state(config).filter(|(_, age)| *age < max_age)
        {
            return Ok(state);
        }
        let mut bmc = self.bmcs.connect(config).await?;
        let state = bmc.power_state().await;
        bmc.close().await;
        Ok(state?)
    }
}
