//! Gathering what the rules of a rollout need to know of its machines.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    boot::{
        MachineRef, MachineState, Operation, OperationKind, Result,
        rollout::{
            self, Contact, Fixed, Headway, Health, Member, MemberState, Rollout, Sighting, Turn,
        },
    },
    model::{PowerState, Timestamp},
    operations::Operations,
    state::Tx,
    tasks::Blocking,
};

const POWER_AGE: Duration = Duration::from_secs(10);
const READ_AT_ONCE: usize = 64;
const EVENTS_READ: u32 = 30;
/// Those after its latest other order could all be shutdowns.
const ORDERS_READ: u32 = 50;

/// A machine's latest order. A shutdown changes nobody's plans for its disk, so it does not count.
pub fn latest_order(tx: &Tx<'_>, machine: &MachineState) -> Result<Option<Operation>> {
    let counts = |operation: &Operation| operation.kind != OperationKind::Stop;
    if let Some(live) = machine.operation.as_deref().filter(|live| counts(live)) {
        return Ok(Some(live.clone()));
    }
    let among = |limit| {
        let all = tx.operations_of(machine.id, limit)?.into_iter();
        Ok(all.map(|(_, operation)| operation).find(counts))
    };
    among(1)?.map_or_else(|| among(ORDERS_READ), |latest| Ok(Some(latest)))
}

impl Operations {
    fn contact(&self, machine: &MachineState) -> Contact {
        let (presence, id) = (&self.presence, machine.id);
        match () {
            () if machine.key.is_none() || !presence.may_be_online(id) => Contact::Gone,
            () if presence.is_online(id) && presence.may_be_listening(id) => Contact::Listening,
            () => Contact::Unknown,
        }
    }

    /// What a provision would fix for a machine now, unless it would be refused.
    pub(super) fn present_fix(&self, subject: &MachineRef) -> Option<Fixed> {
        let record = self.records.record_of(&self.records.snapshot(), subject).ok()?;
        Some(Fixed::of(&self.likely_approval(subject)?, record.machine()))
    }

    /// A member's provision, with its machine's id, and how it stands. `None` if it has none on record.
    pub(super) fn headway(
        &self,
        rollout: &Rollout,
        member: &Member,
    ) -> Result<Option<(i64, Operation, Headway)>> {
        let Some(id) = &member.operation else { return Ok(None) };
        self.records.store()?.read(|tx| {
            let Some((row, operation)) = tx.operation(id)? else { return Ok(None) };
            let Some(record) = tx.record_of_row(row)? else { return Ok(None) };
            let (machine, latest) = (record.machine(), latest_order(tx, record.machine())?);
            let seen = Sighting {
                machine,
                contact: self.contact(machine),
                operation: &operation,
                latest: latest.as_ref(),
                events: &tx.events(record.stored_name(), EVENTS_READ)?,
                served_for: self.presence.served_for(),
            };
            let headway = rollout::headway(member, &seen, &rollout.settings, Timestamp::now());
            Ok(Some((row, operation, headway)))
        })
    }

    /// Whose turn it is, by the health of every machine.
    pub(super) async fn next_turn(self: &Arc<Self>, rollout: &Rollout) -> Result<Turn> {
        let (surveyed, force) = (rollout.clone(), rollout.settings.force);
        let recorded = self.blocking(move |operations| {
            let (snapshot, now) = (operations.records.snapshot(), Timestamp::now());
            let examine = |member: &Member| {
                let subject = member.subject(&snapshot);
                let record = operations.records.record_of(&snapshot, &subject)?;
                let seen = (record.machine(), operations.contact(record.machine()));
                let health = rollout::health(member, seen, &surveyed.settings, now);
                let is_unsure = health == Health::Up
                    && member.state != MemberState::Running
                    && rollout::needs_power_reading(member, record.machine());
                Ok((subject, health, is_unsure))
            };
            surveyed.members.iter().map(examine).collect::<Result<Vec<_>>>()
        });
        let complete = async |(subject, health, is_unsure): (MachineRef, Health, bool)| {
            let health = match is_unsure {
                true => self.health_by_power(&subject, force).await,
                false => health,
            };
            Result::Ok((subject.name, health))
        };
        let all = stream::iter(recorded.await?).map(complete).buffered(READ_AT_ONCE);
        Ok(rollout::next_turn(rollout, &all.try_collect::<Vec<_>>().await?))
    }

    async fn health_by_power(&self, subject: &MachineRef, force: bool) -> Health {
        match self.power.read_power(subject, POWER_AGE).await {
            Ok(PowerState::Off) => Health::Down("is off".into()),
            Err(_) if !force => Health::Down("has a BMC that fails".into()),
            _ => Health::Up,
        }
    }
}
