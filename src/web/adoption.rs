//! Declaring a discovered machine, and trying a BMC's login before it is saved.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::{Answer, Call, Web, reply};
use crate::{
    access::{Actor, Change},
    bmc::Manner,
    boot::{MachineRef, Refusal},
    model::{AuditResult, BmcConfig, Labels, MacAddr, Machine, MachineAction},
};

#[derive(Deserialize)]
struct Adopted {
    mac: MacAddr,
    name: String,
    labels: Labels,
    bmc: Option<Login>,
}

/// Not a whole `bmc` section, whose other keys name files on the server.
#[derive(Deserialize)]
struct Login {
    address: String,
    username: String,
    password: String,
}

impl Login {
    fn in_place_of(self, old: BmcConfig) -> BmcConfig {
        let Self { address, username, password } = self;
        let password = Some(password).filter(|it| !it.is_empty()).map(Into::into);
        BmcConfig { address, username, password, password_file: None, kg_file: None, ..old }
    }
}

#[derive(Deserialize)]
struct Trial {
    name: String,
    #[serde(flatten)]
    login: Login,
}

impl Web {
    pub(super) async fn adopt(&self, actor: &Actor, call: &mut Call) -> Answer {
        let Adopted { mac, name, labels, bmc } = call.form().await?;
        let bmc = bmc.map(|login| login.in_place_of(BmcConfig::default()));
        let machine =
            Machine { name: name.clone(), macs: vec![mac], labels, bmc, ..Machine::default() };
        let put = async {
            if self.records.snapshot().machines.get(&name).is_some() {
                return Err(Refusal::invalid(format!(
                    "machine {name:?} exists; choose another name"
                )));
            }
            self.inventory.put_machine(machine, false, actor).await
        };
        let change = Change::new(MachineAction::Declare.role(), "put", format!("machines/{name}"));
        self.access.audited((actor, change), AuditResult::Done, put).await?;
        tracing::info!("{actor} put machines/{name}");
        Ok(reply::json(&json!({})))
    }

    /// Reads the power with the password that was typed. A stored one is never sent from here.
    pub(super) async fn try_login(&self, actor: &Actor, call: &mut Call) -> Answer {
        let Trial { name, login } = call.form().await?;
        let change = Change::new(MachineAction::Declare.role(), "try a BMC's login", &name);
        let read = async {
            if login.password.is_empty() {
                return Err(Refusal::invalid(
                    "type the BMC's password, so that its login can be tried",
                ));
            }
            let machines = &self.records.snapshot().machines;
            let old = machines.get(&name).and_then(|machine| machine.bmc.clone());
            let config = login.in_place_of(old.unwrap_or_default());
            let machine =
                Machine { name: name.clone(), bmc: Some(config.clone()), ..Machine::default() };
            machines.check_bmc(&machine).map_err(Refusal::invalid)?;
            let subject = MachineRef::of_machine(&Arc::new(machine));
            let mut bmc = self
                .power
                .connect(&subject, &config, Manner::InTurn)
                .await
                .map_err(Refusal::broken)?;
            let power = bmc.power_state().await;
            bmc.close().await;
            power.map_err(Refusal::broken)
        };
        let power = self.access.audited((actor, change), AuditResult::Done, read).await?;
        Ok(reply::json(&json!({"power": power.name()})))
    }
}
