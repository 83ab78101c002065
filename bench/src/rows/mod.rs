//! One module for each row of the table in `docs/performance.md`.

mod agents;
mod assets;
pub mod dns;
mod fleet;
mod flood;
mod ignition;
mod ipmi;
mod ipxe;
mod leases;
mod power;
mod provision;
mod startup;
mod storm;
mod tftp;

use anyhow::{Result, bail};

use crate::Options;

pub async fn run(row: &str, options: &Options) -> Result<()> {
    match row {
        "provision" => provision::run(options).await,
        "ipmi" => ipmi::run(options).await,
        "fleet" => fleet::run(options).await,
        "agents" => agents::run(options).await,
        "ipxe" => ipxe::run(options).await,
        "ignition" => ignition::run(options).await,
        "assets" => assets::run(options).await,
        "tftp" => tftp::run(options).await,
        "leases" => leases::run(options).await,
        "dns" => dns::run(options).await,
        "power" => power::run(options).await,
        "storm" => storm::run(options).await,
        "startup" => startup::run(options).await,
        "flood" => flood::run(options).await,
        _ => bail!("there is no row {row}"),
    }
}
