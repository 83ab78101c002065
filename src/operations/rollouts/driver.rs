//! Giving a rollout's machines their turns. All that a driver knows is stored, so any server can
//! take its place at any moment.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::survey::latest_order;
use crate::{
    boot::{
        Batch, MachineEvent, MachineRef, OperationKind, OrderOptions, RefusalKind, Result,
        rollout::{
            Difference, Fixed, Headway, Member, MemberState, Rollout, RolloutSettings,
            RolloutState, Turn,
        },
    },
    host,
    model::{EventKind, Outcome, Timestamp},
    operations::{Operations, Order, Proposal},
    records::{Locator, Writer},
    snapshot::Snapshot,
    state::{Lock, Tx},
    tasks::Blocking,
};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Between two surveys, unless the stagger is shorter.
const SURVEY_EVERY: Duration = Duration::from_secs(1);

struct Driver {
    operations: Arc<Operations>,
    id: String,
    lock: Lock,
    /// The catalog that the waiting machines were last compared with.
    compared: Arc<Snapshot>,
    next_survey: Instant,
}

impl Operations {
    /// Takes up each rollout that no server is driving.
    pub async fn drive_rollouts(self: &Arc<Self>) -> Result<()> {
        let store = self.records.store()?;
        for id in store.read(|tx| tx.driven_rollouts())? {
            let Some(lock) = store.try_lock(format!("rollout/{id}")).await? else { continue };
            let (operations, compared) = (self.clone(), Arc::default());
            tokio::spawn(
                Driver { operations, id, lock, compared, next_survey: Instant::now() }.run(),
            );
        }
        Ok(())
    }

    /// Brings each machine that has a provision up to date. Returns what those must be told.
    fn follow_members(&self, rollout: &mut Rollout) -> Result<Vec<(i64, MachineEvent)>> {
        let (snapshot, now, mut events) = (self.records.snapshot(), Timestamp::now(), Vec::new());
        for (place, member) in rollout.members.clone().iter().enumerate() {
            if member.operation.is_none() || member.state == MemberState::Done {
                continue;
            }
            let (name, is_running) =
                (member.subject(&snapshot).name, member.state == MemberState::Running);
            match self.headway(rollout, member)? {
                Some((machine, operation, headway)) => {
                    rollout.follow((place, &name), &operation, &headway, now);
                    if let (Headway::Failed(_, Some(event)), true) = (headway, is_running) {
                        events.push((machine, *event));
                    }
                }
                None if is_running => {
                    rollout.fail((place, &name), "its provision is no longer on record", now)
                }
                None => {}
            }
        }
        rollout.conclude(now);
        Ok(events)
    }

    /// The first machine that waits, and would no longer get what was fixed for it.
    fn first_difference(&self, rollout: &Rollout) -> Option<(Difference, String)> {
        // A resume through another replica may have accepted what this one has yet to see.
        self.records.catalog.catch_up();
        let snapshot = self.records.snapshot();
        let mut waiting = rollout.members.iter().filter(|it| it.state == MemberState::Pending);
        waiting.find_map(|member| {
            let subject = member.subject(&snapshot);
            // One whose declaration has gone fails at its turn, and holds no other back.
            let is_same = subject.declared.is_some() == member.hardware.declared.is_some();
            let present = self.present_fix(&subject).filter(|_| is_same)?;
            Some((member.fixed.difference(&present)?, subject.name))
        })
    }
}

/// The order that each of a rollout's machines is given.
pub fn provision(RolloutSettings { owner, force, .. }: &RolloutSettings, caller: String) -> Order {
    let batch = Batch { id: hex::encode(host::random_bytes::<8>()), ..Batch::default() };
    let (owner, force) = (owner.clone(), *force);
    let options = OrderOptions { owner, force, must_drain: true, batch, ..OrderOptions::default() };
    Order::new(OperationKind::Provision, caller, options)
}

/// Why a machine must be left alone, if it must.
fn hindrance(
    (tx, snapshot): (&Tx<'_>, &Snapshot),
    rollout: &Rollout,
    member: &Member,
) -> Result<Option<String>> {
    let subject = member.subject(snapshot);
    let record = tx.record_of(snapshot, &subject, Timestamp::now())?;
    let latest = latest_order(tx, record.machine())?;
    Ok(member.hindrance((&subject, record.machine()), latest.as_ref(), &rollout.settings.owner))
}

impl Driver {
    async fn run(mut self) {
        let shutdown = self.operations.shutdown.clone();
        let drive = async {
            while self.lock.is_held() {
                match self.look().await {
                    Ok(true) => sleep(LOOK_EVERY).await,
                    Ok(false) => return,
                    // The timer starts another driver.
                    Err(cause) => return tracing::debug!("rollout {}: {cause}", self.id),
                }
            }
        };
        tokio::select! {
            () = drive => {}
            () = shutdown.begun() => {}
        }
    }

    /// Takes at most one step. Returns whether there may be more.
    async fn look(&mut self) -> Result<bool> {
        let stored = self.operations.records.store()?.read(|tx| tx.rollout(&self.id))?;
        let Some(stored) = stored.filter(Rollout::needs_driver) else { return Ok(false) };
        let (mut rollout, snapshot) = (stored.clone(), self.operations.records.snapshot());
        let is_edited =
            stored.state == RolloutState::Running && !Arc::ptr_eq(&snapshot, &self.compared);
        let followed = self.operations.blocking(move |operations| {
            let events = operations.follow_members(&mut rollout)?;
            if is_edited && let Some((difference, name)) = operations.first_difference(&rollout) {
                rollout.pause_for(&difference, &name);
            }
            Ok((rollout, events))
        });
        let (rollout, events) = followed.await?;
        if rollout != stored {
            let tell = move |writer: &mut Writer<'_>| {
                events.into_iter().try_for_each(|(machine, event)| {
                    writer.apply(&writer.find(Locator::Id(machine))?, event).map(drop)
                })?;
                Ok(true)
            };
            if !self.store(&stored, rollout.clone(), tell).await? {
                return Ok(true);
            }
        }
        if rollout.state != RolloutState::Running {
            return Ok(true);
        }
        self.compared = snapshot;
        let is_due = Instant::now() >= self.next_survey
            || (rollout.count(MemberState::Running) == 0 && rollout.reason.is_empty());
        if rollout.has_room() && is_due {
            self.give_turn(&rollout).await?;
            self.next_survey = Instant::now() + SURVEY_EVERY.min(self.operations.settings.stagger);
        }
        Ok(true)
    }

    /// Stores a change with whatever `also` does. Returns `false`, and stores nothing, if an operator
    /// or another driver has changed the rollout since it was read, or if `also` says so.
    async fn store(
        &self,
        read: &Rollout,
        changed: Rollout,
        also: impl FnOnce(&mut Writer<'_>) -> Result<bool> + Send + 'static,
    ) -> Result<bool> {
        let (records, read) = (&self.operations.records, read.clone());
        let said = (changed.state != read.state).then(|| changed.to_string());
        let stored = records.write(records.snapshot(), move |writer| {
            if writer.tx.rollout(&read.id)? != Some(read) || !also(writer)? {
                return Ok(false);
            }
            writer.tx.put_rollout(&changed)?;
            Ok(true)
        });
        let is_stored = stored.await?;
        said.iter().filter(|_| is_stored).for_each(|said| tracing::info!("{said}"));
        Ok(is_stored)
    }

    async fn change(&self, read: &Rollout, change: impl FnOnce(&mut Rollout)) -> Result<()> {
        let mut changed = read.clone();
        change(&mut changed);
        if changed != *read {
            self.store(read, changed, |_| Ok(true)).await?;
        }
        Ok(())
    }

    async fn give_turn(&self, rollout: &Rollout) -> Result<()> {
        let (operations, now) = (&self.operations, Timestamp::now());
        let place = match operations.next_turn(rollout).await? {
            Turn::Of(place) => place,
            Turn::Nobodys => return Ok(()),
            Turn::Blocked(why) => return self.change(rollout, |it| it.wait(why, now)).await,
        };
        let Some(member) = rollout.members.get(place) else { return Ok(()) };
        // A group or a template may have just been changed through another replica.
        operations.records.catalog.catch_up();
        let (store, snapshot) = (operations.records.store()?, operations.records.snapshot());
        let subject = member.subject(&snapshot);
        let name = subject.name.as_str();
        if self.is_sponsor_revoked(rollout)? {
            let cause = format!("the certificate of {} is revoked", rollout.sponsor.name);
            return self.change(rollout, |it| it.pause_until_resumed(cause)).await;
        }
        if let Some(why) = store.read(|tx| hindrance((tx, &snapshot), rollout, member))? {
            return self.change(rollout, |it| it.fail((place, name), &why, now)).await;
        }
        let caller = format!("rollout {} of {}", rollout.id, rollout.sponsor.name);
        let proposal =
            match operations.propose(&subject, &provision(&rollout.settings, caller)).await {
                Ok(proposal) => proposal,
                Err(refusal) => {
                    let why = format!("it cannot provision {name}: {refusal}");
                    let hold = |it: &mut Rollout| match refusal.kind {
                        RefusalKind::Unavailable => it.wait(why, now),
                        _ => it.pause(format!("{why}. Then run {}", it.command("resume"))),
                    };
                    return self.change(rollout, hold).await;
                }
            };
        let record = operations.records.refreshed(&subject).await?;
        let present = Fixed::of(&proposal.operation.approval, record.machine());
        if let Some(difference) = member.fixed.difference(&present) {
            return self.change(rollout, |it| it.pause_for(&difference, name)).await;
        }
        // Preparing an image can take long enough for another machine to go down, or for one that is
        // being retried to come up.
        if operations.next_turn(rollout).await? == Turn::Of(place)
            && !matches!(operations.headway(rollout, member)?, Some((.., Headway::Done)))
        {
            self.begin(rollout, (place, subject), proposal).await?;
        }
        Ok(())
    }

    fn is_sponsor_revoked(&self, rollout: &Rollout) -> Result<bool> {
        let Some(key) = &rollout.sponsor.certificate else { return Ok(false) };
        let all = self.operations.records.store()?.read(|tx| tx.certificates())?;
        Ok(all.iter().any(|known| known.key == *key && known.revoked.is_some()))
    }

    /// Stores a provision together with the rollout's note of it, so that no crash can repeat it.
    async fn begin(
        &self,
        rollout: &Rollout,
        (place, subject): (usize, MachineRef),
        mut proposal: Proposal,
    ) -> Result<()> {
        let operations = &self.operations;
        proposal.operation.options.batch.stagger = operations.settings.stagger;
        let lock = operations.lock_batch(&proposal.operation.options.batch).await?;
        let (mut begun, read) = (rollout.clone(), rollout.clone());
        begun.begin(place, &proposal.operation.id);
        let (event, machine) = (proposal.event(&subject), subject.clone());
        let order = move |writer: &mut Writer<'_>| {
            let (record, Some(member)) = (writer.find(&machine)?, read.members.get(place)) else {
                return Ok(false);
            };
            // A provision would replace another's operation, and one may have come since the survey.
            let live = record.machine().live_operation(writer.now);
            let is_free = live.is_none_or(|live| Some(&live.id) == member.operation.as_ref())
                && hindrance((writer.tx, writer.snapshot), &read, member)?.is_none();
            if is_free {
                writer.apply(&record, event)?;
            }
            Ok(is_free)
        };
        if self.store(rollout, begun, order).await? {
            let asked = format!("{} asked for a provision", proposal.operation.ordered_by);
            operations.timeline.record_for(&subject.name, EventKind::Asked, Outcome::Done, asked);
            operations.run_stored(subject, proposal.operation, lock)?;
        }
        Ok(())
    }
}
