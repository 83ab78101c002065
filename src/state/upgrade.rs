//! From schema 1, where an order was a flag in a machine's record, to operations.

use serde::Deserialize;

use super::{Result, StateError, Tx};
use crate::{
    boot::{
        Approval, Boot, Candidate, Ending, Lifecycle, MachineState, Operation, OperationKind,
        OperationOutcome, OrderOptions, Step,
    },
    model::{Event, EventKind, Outcome, Timestamp},
};

const PAGE: u32 = 1000;
/// Schema 1 did not store who gave an order.
const SOMEONE: &str = "an operator, before the upgrade";

/// The fields of a record that schema 2 no longer has.
#[derive(Deserialize)]
struct Dropped {
    attempts: u32,
    arming: Option<Arming>,
    #[serde(default)]
    tenancy: Tenancy,
}

#[derive(Deserialize)]
struct Arming {
    until: Timestamp,
}

#[derive(Default, Deserialize)]
struct Tenancy {
    provision: Option<Keyed>,
}

#[derive(Deserialize)]
struct Keyed {
    key: String,
    boot: Option<i64>,
}

pub(super) fn to_operations(tx: &Tx<'_>) -> Result<()> {
    let (now, mut after) = (Timestamp::now(), 0);
    tx.set_automation(false, "the state was upgraded", now)?;
    tx.execute("DELETE FROM settings WHERE name LIKE 'provisioning/%'", ())?;
    loop {
        let sql = "SELECT id, record, name FROM machines WHERE id > ? ORDER BY id LIMIT ?";
        let page = tx.rows(sql, (after, PAGE), |row| {
            let (text, name) = (row.get::<String>(1)?, row.get::<String>(2)?);
            let old =
                serde_json::from_str::<Dropped>(&text).map_err(|cause| damaged(&name, cause))?;
            let machine = serde_json::from_str(&text).map_err(|cause| damaged(&name, cause))?;
            Ok((MachineState { id: row.get(0)?, name, ..machine }, old))
        })?;
        let Some((last, _)) = page.last() else { return Ok(()) };
        after = last.id;
        page.into_iter().try_for_each(|(machine, old)| upgrade(tx, machine, old, now))?;
    }
}

fn damaged(machine: &str, cause: serde_json::Error) -> StateError {
    StateError::Upgrade { machine: machine.into(), cause: cause.to_string() }
}

fn provision(machine: &MachineState, label: &str, key: String, at: Timestamp) -> Operation {
    let (id, options) =
        (format!("{label}{:012x}", machine.id), OrderOptions { key, ..Default::default() });
    Operation::new(id, OperationKind::Provision, SOMEONE.into(), Approval::default(), options, at)
}

fn upgrade(tx: &Tx<'_>, mut machine: MachineState, old: Dropped, now: Timestamp) -> Result<()> {
    machine.declared = !machine.is_named_by_mac();
    let mut keyed = old.tenancy.provision.and_then(|keyed| Some((keyed.key, keyed.boot?)));
    let mut operations = Vec::new();

    if machine.lifecycle == Lifecycle::Installing {
        let sql = "SELECT record FROM boots WHERE machine = ? ORDER BY number DESC";
        let mut tries: Vec<Boot> = tx.rows(sql, [machine.id], |row| {
            serde_json::from_str(&row.get::<String>(0)?)
                .map_err(|cause| damaged(&machine.name, cause))
        })?;
        tries.retain(|boot| boot.install);
        tries.truncate(old.attempts as usize);
        let first_boot = tries.last().map_or(machine.boots, |boot| boot.number);
        let key = keyed.take_if(|(_, boot)| *boot >= first_boot).map(|(key, _)| key);
        let created = tries.last().map_or(machine.since, |boot| boot.started);
        let mut operation = provision(&machine, "0001", key.unwrap_or_default(), created);
        let clearance = tries.iter().find_map(|boot| boot.armed.clone());
        if clearance.is_none() {
            operation.ordered_by.clear();
        }
        let candidate = Candidate {
            group: tries.first().map(|boot| boot.group.clone()).unwrap_or_default(),
            profile: machine.profile.take().unwrap_or_default(),
            install: true,
            ..Candidate::default()
        };
        operation.approval =
            Approval { candidates: vec![candidate], clearance, ..Approval::default() };
        (operation.step, operation.step_since) = (Step::Booting, machine.since);
        (operation.tries, operation.first_boot) = (old.attempts, Some(first_boot));
        // The state is entered as a try begins, and again if its installer says that it failed.
        operation.try_failed = tries.first().is_some_and(|boot| machine.since > boot.started);
        (machine.stopped, operation.config_served) = (operation.try_failed, true);
        machine.operation = Some(operation.clone().into());
        operations.push(operation);
    }
    if let Some((key, boot)) = keyed.filter(|_| machine.lifecycle != Lifecycle::Failed) {
        let mut operation = provision(&machine, "0002", key, machine.since);
        (operation.step, operation.first_boot, operation.tries) = (Step::Booting, Some(boot), 1);
        let reason = "it ran before the upgrade".into();
        operation.outcome =
            Some(OperationOutcome { ending: Ending::Succeeded, at: machine.since, reason });
        machine.keyed_provision = Some(operation.clone().into());
        operations.push(operation);
    }
    if old.arming.is_some_and(|arming| now < arming.until) {
        let reason = "the server was upgraded, and the order named no profile; provision it again";
        let mut operation = provision(&machine, "0003", String::new(), now);
        operation.step = Step::AwaitingBoot;
        operation.outcome =
            Some(OperationOutcome { ending: Ending::Cancelled, at: now, reason: reason.into() });
        operations.push(operation);
        machine.held =
            Some("its last provision was called off; run `rackboot machine provision`".into());
        let detail = format!("its provision is cancelled: {reason}");
        tx.add_events(&[Event::new(
            now,
            &machine.name,
            EventKind::PoweredOff.into(),
            Outcome::Warning,
            &detail,
        )])?;
    }
    let sql = "UPDATE machines SET record = ? WHERE id = ?";
    tx.execute(sql, (serde_json::to_string(&machine)?, machine.id))?;
    operations.iter().try_for_each(|operation| tx.put_operation(machine.id, operation))
}
