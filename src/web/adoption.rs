//! Declaring a discovered machine, and trying a BMC's login before it is saved.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::json;
use tokio::{net::lookup_host, time::timeout};
use url::Url;

use super::{Answer, Call, Web, reply};
use crate::{
    access::{Actor, Change},
    bmc::Manner,
    boot::{MachineRef, Refusal},
    model::{AuditResult, BmcAddress, BmcConfig, Labels, MacAddr, Machine, MachineAction},
    snapshot::Machines,
};

const LOOKUP_TIME: Duration = Duration::from_secs(3);
/// Each takes a thread.
const MOST_LOOKUPS: usize = 200;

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

/// A machine with each address that its BMC's host has in place of that host.
async fn resolved(machine: &Machine) -> Vec<Machine> {
    let Some(bmc) = &machine.bmc else { return Vec::new() };
    let Ok(BmcAddress { host, .. }) = BmcAddress::parse(&bmc.address) else { return Vec::new() };
    let found = timeout(LOOKUP_TIME, lookup_host((host.as_str(), 0))).await;
    let at = |found: SocketAddr| {
        let mut url = Url::parse(&bmc.address).ok()?;
        url.set_ip_host(found.ip()).ok()?;
        let bmc = Some(BmcConfig { address: url.into(), ..bmc.clone() });
        Some(Machine { name: machine.name.clone(), bmc, ..Machine::default() })
    };
    found.into_iter().flatten().flatten().filter_map(at).collect()
}

/// Refuses another machine's BMC that is written by its name here and its address there, or the reverse.
async fn refuse_alias(declared: &Machines, machine: &Machine) -> Result<(), Refusal> {
    let by_name = declared.iter().filter(|it| it.bmc.is_some() && it.bmc_ip().is_none());
    let mut known = declared.clone();
    let others = Vec::from_iter(by_name.take(MOST_LOOKUPS).map(|other| resolved(other)));
    let others = join_all(others).await.into_iter().filter_map(|each| each.into_iter().next());
    others.for_each(|other| known.insert(other));
    let own = resolved(machine).await;
    own.iter().try_for_each(|own| known.check_bmc(own)).map_err(Refusal::invalid)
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
            refuse_alias(machines, &machine).await?;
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
