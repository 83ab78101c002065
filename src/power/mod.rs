//! Reaching machines' BMCs, with their stored passwords.

mod logins;
mod readings;
mod recent_logs;

use std::sync::Arc;

use crate::{
    bmc::{BmcError, Bmcs, is_factory_login, read_password},
    boot::{Cause, MachineRef, Refusal, Result},
    model::BmcConfig,
    records::Records,
    replicas::Replicas,
    secrets::Secrets,
};

impl From<BmcError> for Refusal {
    fn from(error: BmcError) -> Self {
        use crate::bmc::Cause::{NoAnswer, NoSlot, Unreachable};
        match error.cause.is_lasting() || matches!(error.cause, NoAnswer | NoSlot | Unreachable(_))
        {
            true => Self::broken(error).because(Cause::NoLogin),
            false => Self::broken(error),
        }
    }
}

pub struct Power {
    records: Arc<Records>,
    secrets: Arc<Secrets>,
    pub bmcs: Bmcs,
    recent_logs: recent_logs::RecentLogs,
}

impl Power {
    pub fn new(records: &Arc<Records>, secrets: &Arc<Secrets>, replicas: &Replicas) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            secrets: secrets.clone(),
            bmcs: Bmcs::new(replicas.arbiter()),
            recent_logs: Default::default(),
        })
    }

    /// A machine's BMC, with the password that the API was given if its file names none.
    pub fn bmc_of(&self, subject: &MachineRef) -> Result<BmcConfig> {
        let check = |machine: &_| self.records.snapshot().machines.check_bmc(machine);
        subject.declared.as_deref().map_or(Ok(()), check).map_err(Refusal::invalid)?;
        let config = subject.declared.as_ref().and_then(|machine| machine.bmc.clone());
        let mut config = config.ok_or_else(|| {
            Refusal::invalid("it has no BMC; add a bmc section to its file").because(Cause::NoLogin)
        })?;
        if config.password.is_none() && config.password_file.is_none() {
            config.password = self.secrets.bmc_passwords(subject, &config)?.current;
        }
        Ok(config)
    }

    /// Where a password that came from the factory can be read, if its BMC has one.
    pub async fn factory_password(&self, subject: &MachineRef) -> Result<Option<&'static str>> {
        let config = self.bmc_of(subject)?;
        let password = read_password(&config).await.map_err(|cause| cause.at(&config.address))?;
        let stored = self.secrets.bmc_passwords(subject, &config).ok();
        Ok(match stored.and_then(|stored| stored.delivered) {
            _ if is_factory_login(&config.username, &password) => Some("its maker's manual"),
            Some(delivered) if delivered.expose() == password => Some("its delivery sheet"),
            _ => None,
        })
    }
}
