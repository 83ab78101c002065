//! Storing an order as one operation for each machine, running those, and taking them up after a crash.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::{
    Operations,
    batch::{self, Work},
    fleet::Task,
    job::{Done, Job, Progress, cannot},
    propose::{Order, Proposal, action_of},
    runner::Runner,
    watch::Watched,
};
use crate::{
    boot::{
        Batch, Cancellation, Cause, Lifecycle, MachineEvent, MachineRef, Operation, OperationKind,
        OrderedHardware, Refusal, RefusalKind, Result, Wait,
    },
    host,
    model::{BootDevice, EventKind, Outcome, PowerAction, PowerState, Stage, Timestamp, Topic},
    records::Locator,
    state::Lock,
};

/// Machines whose orders are checked and stored at once, which lets them share syncs.
const STORED_AT_ONCE: usize = 64;

struct Assigned {
    machine: i64,
    operation: Operation,
    lock: Arc<Lock>,
    /// Set if someone else runs its steps, or has. This is how far the caller follows it.
    joins: Option<Option<Wait>>,
}

impl Work for Assigned {
    fn operation(&self) -> Option<String> {
        Some(self.operation.id.clone())
    }

    fn hardware(&self) -> Option<OrderedHardware> {
        self.operation.approval.hardware.clone().filter(|_| self.operation.outcome.is_none())
    }

    /// One that was cancelled in the queue takes no turn from the others.
    fn restarts(&self, operations: &Operations) -> bool {
        let has_ended = || {
            let record = operations.records.find_record(&Locator::Id(self.machine));
            record.is_ok_and(|record| {
                record.machine().operation.as_ref().is_none_or(|live| live.id != self.operation.id)
            })
        };
        self.operation.kind.boots() && self.joins.is_none() && !has_ended()
    }

    async fn run(self, job: &Job) -> Result<Done> {
        let Self { machine, operation, lock, joins } = self;
        match joins {
            None => Runner { job, machine, lock, operation, stop_hook_failed: false }.run().await,
            Some(wait) => join(job, machine, &operation, wait).await,
        }
    }
}

/// Waits for a provision that began earlier.
async fn join(job: &Job, machine: i64, operation: &Operation, wait: Option<Wait>) -> Result<Done> {
    let (operations, name) = (&job.operations, &job.name());
    let begun_before = Ok(Done::new(None, false, "it was provisioned with this key before"));
    let Some(wait) = wait.filter(|wait| wait.without_bmc || job.subject.has_bmc()) else {
        return begun_before;
    };
    // Before the record is read, so that no stage falls between the two.
    let events = job.follow();
    let record = operations.records.find_record(&Locator::Id(machine))?;
    let live = record.machine().operation.as_deref().filter(|live| live.id == operation.id);
    let stored = operations
        .records
        .store()?
        .read(|tx| tx.operation(&operation.id))?
        .map(|(_, stored)| stored);
    let first_boot = live.or(stored.as_ref()).unwrap_or(operation).first_boot;
    if let Some(first) = first_boot {
        // Only what was fetched last is on record, and the timeline knows of the files before it.
        let since = record.boot().map(|boot| boot.started).unwrap_or_default();
        let is_fetched = matches!(wait.until, Stage::Kernel | Stage::Initrd) && {
            let mut past = operations.timeline.events(name, 100).await?.into_iter();
            past.any(|event| {
                (event.stage, event.outcome) == (wait.until, Outcome::Done) && event.at >= since
            })
        };
        if is_fetched || record.has_reached(wait.until, first) {
            return begun_before;
        }
        if record.machine().lifecycle == Lifecycle::Installed
            && job.power_state().await? == Some(PowerState::Off)
        {
            job.power(PowerAction::On, Some(BootDevice::Disk), None)
                .await
                .map_err(|cause| job.failed(cause))?;
        }
    }
    job.note(Outcome::Done, "this provision began earlier, so it is only waited for");
    let latest = operations.records.store()?.read(|tx| tx.operations_of(machine, 1))?.pop();
    let latest = latest.map(|(_, latest)| latest.id).unwrap_or_default();
    let watched = Watched { machine, id: operation.id.clone(), latest };
    let from = if first_boot.is_some() { Stage::Script } else { Stage::Power };
    let done = job.wait(events, (from, wait), Some(&watched)).await.map_err(|refusal| {
        refusal.reworded(format_args!("{refusal}. If it is stuck, switch it off and ask again"))
    })?;
    Ok(Done { changed: false, ..done })
}

fn batch_lock(id: &str) -> String {
    format!("batch/{id}")
}

impl Operations {
    /// What an order would do to each machine, in their order.
    pub async fn dry_run(
        &self,
        subjects: Vec<MachineRef>,
        order: &Order,
    ) -> Vec<(MachineRef, Result<Proposal>)> {
        let propose = async |subject| {
            let proposal = self.propose(&subject, order).await;
            let proposal =
                proposal.map_err(|refusal| cannot(action_of(order.kind), &subject, &refusal));
            (subject, proposal)
        };
        stream::iter(subjects).map(propose).buffered(STORED_AT_ONCE).collect().await
    }

    /// Stores an operation for each machine, and runs them in the background, whether or not anyone
    /// reads their progress. Those that have not begun are cancelled if `cut_off` resolves.
    pub async fn order(
        self: &Arc<Self>,
        subjects: Vec<MachineRef>,
        mut order: Order,
        cut_off: impl Future<Output = Refusal> + Send + 'static,
    ) -> Result<mpsc::Receiver<Progress>> {
        // With no state there is no agent, and nothing to store.
        if !self.records.has_state() && order.kind == OperationKind::Stop {
            let action = if order.options.force { PowerAction::Off } else { PowerAction::Soft };
            let task = Task::Power { action, boot: None, timeout: order.options.grace };
            return Ok(self.command(subjects, task, (&order.caller, order.options.batch)));
        }
        let (action, (progress, receiver)) = (action_of(order.kind), batch::channel());
        order.options.batch.id = hex::encode(host::random_bytes::<8>());
        let lock = self.lock_batch(&order.options.batch).await?;
        let store = async |(position, subject)| {
            let assigned = self.store_order(&subject, &order, position, lock.clone()).await;
            (subject, assigned)
        };
        let all = stream::iter(subjects.into_iter().enumerate()).map(store);
        let all: Vec<_> = all.buffered(STORED_AT_ONCE).collect().await;

        let operations = self.clone();
        tokio::spawn(async move {
            let (mut accepted, mut refused) = (Vec::new(), Vec::new());
            for (subject, assigned) in all {
                match assigned {
                    Ok(assigned) => accepted.push((subject, assigned)),
                    Err(refusal) => {
                        operations.metrics.task(action.metric(), false);
                        let refusal = cannot(action, &subject, &refusal);
                        refused.push(Progress::Result(subject.name, None, Err(refusal)));
                    }
                }
            }
            let own = accepted
                .iter()
                .map(|(_, assigned)| assigned)
                .filter(|assigned| assigned.joins.is_none());
            let own: Vec<_> = own
                .map(|assigned| {
                    (Locator::Id(assigned.machine), Some(assigned.operation.id.clone()))
                })
                .collect();
            let guard = async {
                let caller = format!("the server, since {},", cut_off.await);
                drop(operations.cancel(own, Cancellation::IfQueued, &caller).await);
                std::future::pending().await
            };
            let report = async {
                for result in refused {
                    drop(progress.send(result).await);
                }
            };
            let run = batch::run_all(
                operations.clone(),
                (action, order.options.batch),
                accepted,
                progress.clone(),
            );
            tokio::select! {
                biased;
                () = guard => {}
                _ = async { tokio::join!(report, run) } => {}
            }
        });
        Ok(receiver)
    }

    /// Whoever holds it runs the batch. It is taken first, so that no other server takes it up.
    pub(super) async fn lock_batch(&self, batch: &Batch) -> Result<Arc<Lock>> {
        let lock = self.records.store()?.try_lock(batch_lock(&batch.id)).await?;
        lock.map(Arc::new).ok_or_else(|| Refusal::unavailable("the order's id is taken; try again"))
    }

    /// Runs an operation that has just been stored as a batch of its own, with nobody to tell.
    pub(super) fn run_stored(
        self: &Arc<Self>,
        subject: MachineRef,
        operation: Operation,
        lock: Arc<Lock>,
    ) -> Result<()> {
        let machine = self.records.record_of(&self.records.snapshot(), &subject)?.id();
        let pace = (action_of(operation.kind), operation.options.batch.clone());
        let all = vec![(subject, Assigned { machine, operation, lock, joins: None })];
        tokio::spawn(batch::run_all(self.clone(), pace, all, batch::channel().0));
        Ok(())
    }

    async fn store_order(
        &self,
        subject: &MachineRef,
        order: &Order,
        position: usize,
        lock: Arc<Lock>,
    ) -> Result<Assigned> {
        let record = self.records.refreshed(subject).await?;
        let asked = format!("{} asked for {}", order.caller, action_of(order.kind).noun());
        self.timeline.record_for(&subject.name, EventKind::Asked, Outcome::Done, asked);
        let stored = async {
            let mut proposal = self.propose(subject, order).await?;
            if let Some(operation) = proposal.joins {
                let joins = Some(proposal.operation.options.wait);
                return Ok(Assigned { machine: record.id(), operation, lock, joins });
            }
            proposal.operation.options.batch.position = position;
            let applied = self.records.apply(subject.into(), proposal.event(subject)).await?;
            Ok(Assigned {
                machine: applied.record.id(),
                operation: proposal.operation,
                lock,
                joins: None,
            })
        };
        stored.await.inspect_err(|refusal: &Refusal| {
            let mark = match refusal.cause {
                Some(Cause::NoGroup) => EventKind::NoGroup,
                Some(Cause::MissingAsset) => EventKind::MissingAsset,
                Some(Cause::BadTemplate | Cause::MissingKey(_)) => EventKind::BadTemplate,
                // An order that the machine's owner or another order stands in the way of is no
                // fault of its boot.
                _ if matches!(refusal.kind, RefusalKind::Invalid | RefusalKind::Denied) => return,
                _ => EventKind::Refused,
            };
            self.timeline.record_for(
                &subject.name,
                Topic(Stage::Power, Some(mark)),
                Outcome::Failed,
                refusal,
            );
        })
    }

    /// Ends the operations whose time is up, and takes up those whose server has gone.
    pub async fn resume_operations(self: &Arc<Self>) -> Result<()> {
        let store = self.records.store()?;
        for machine in store.read(|tx| tx.machines_due_by(Timestamp::now()))? {
            self.records.apply(Locator::Id(machine), MachineEvent::Refreshed).await?;
        }
        for id in store.read(|tx| tx.running_batches())? {
            let Some(lock) = store.try_lock(batch_lock(&id)).await? else { continue };
            let lock = Arc::new(lock);
            let mut live = store.read(|tx| tx.live_operations())?;
            live.retain(|(_, operation)| operation.options.batch.id == id);
            // Those that have begun go first, and hold their places in the batch.
            live.sort_by_key(|(_, operation)| operation.options.batch.position);
            let Some((_, first)) = live.iter().find(|(_, operation)| operation.step.needs_runner())
            else {
                continue;
            };
            let (pace, snapshot) =
                ((action_of(first.kind), first.options.batch.clone()), self.records.snapshot());
            let mut all = Vec::new();
            for (machine, operation) in live {
                let subject = MachineRef::of_record(
                    &snapshot,
                    self.records.find_record(&Locator::Id(machine))?.machine(),
                );
                let joins = (!operation.step.needs_runner()).then_some(operation.options.wait);
                if joins.is_none() {
                    let (kind, step) = (operation.kind.name(), operation.step.name());
                    let said = format!(
                        "its {kind} was interrupted at the step {step}, and goes on from there"
                    );
                    self.timeline.record_for(&subject.name, Stage::Power, Outcome::Warning, said);
                }
                all.push((subject, Assigned { machine, operation, lock: lock.clone(), joins }));
            }
            tokio::spawn(batch::run_all(self.clone(), pace, all, batch::channel().0));
        }
        Ok(())
    }
}
