//! Taking a machine from its user, as the destroy of a provision or of an allocation does.

use anyhow::{Result, bail, ensure};

use super::announce;
use crate::{
    api::{
        Call,
        v1::{MachineStatus, ReleaseRequest, dry_run_request::Order},
    },
    ledger::Fact,
    schema::{Field, Kind::Flag, Role::Optional},
};

pub fn force_field() -> Field {
    Optional.field("force", Flag, "Runs no hook, and does without a BMC that does not answer.")
}

/// Why its BMC cannot be used, if it has one that cannot.
pub async fn bmc_fault(call: &Call, status: &MachineStatus) -> Result<Option<String>> {
    if !status.has_bmc() {
        return Ok(None);
    }
    Ok(Some(call.power_status(status.name()).await?).filter(|it| !it.ok).map(|it| it.detail))
}

/// Refuses a release that would fail, or announces it. Returns whether there is anything to do.
pub async fn plan(call: &Call, status: &MachineStatus, request: ReleaseRequest) -> Result<bool> {
    let (name, wipes) = (status.name(), request.wipe);
    if !request.force
        && let Some(fault) = bmc_fault(call, status).await?
    {
        if status.is_released() {
            return Ok(false);
        }
        let owner = match status.owner() {
            "" => String::new(),
            _ => " --owner OWNER".into(),
        };
        bail!(
            "{fault}. If {name} is dead, set force = true and apply that first, or run `rackboot machine release {name}{owner} --force`"
        );
    }
    let proposal = call.dry_run(Order::Release(request)).await?;
    ensure!(proposal.ok, "{}", proposal.detail);
    call.explain(announce::stops(name), format!("The server {}.", proposal.detail));
    call.warn(announce::revokes(name));
    if wipes {
        call.warn(format!("This plan wipes every disk of {name}"));
    }
    call.ledger().set(Fact::Released, name, true);
    Ok(true)
}
