//! Finding rollouts, and pausing, resuming and aborting them.

use std::sync::Arc;

use super::survey::latest_order;
use crate::{
    boot::{
        Refusal, Result,
        rollout::{MemberState, Rollout, Sponsor},
    },
    operations::Operations,
    records::Writer,
    state::Tx,
    tasks::Blocking,
};

/// With neither, the only rollout that has not ended, or else the latest.
#[derive(Clone, Default)]
pub struct RolloutRef {
    pub id: String,
    pub key: String,
}

impl RolloutRef {
    fn find(&self, tx: &Tx<'_>) -> Result<Rollout> {
        let absent = |what: String| Refusal::absent(format!("{what}; see `rackboot rollout list`"));
        let id = match (self.id.as_str(), self.key.as_str()) {
            ("", "") => match &tx.rollout_ids(true, 2)?[..] {
                [] => tx.rollout_ids(false, 1)?.pop(),
                [only] => Some(only.clone()),
                _ => {
                    return Err(Refusal::invalid(
                        "several rollouts have not ended; name one of those in `rackboot rollout list --live`",
                    ));
                }
            },
            ("", key) => {
                let found = tx.rollout_with_key(key)?;
                return found.ok_or_else(|| absent(format!("no rollout has the key {key:.256?}")));
            }
            (id, "") => Some(id.to_owned()),
            _ => return Err(Refusal::invalid("give either a rollout's id or its key")),
        };
        let id = id.ok_or_else(|| {
            Refusal::absent("there has been no rollout; see `rackboot rollout start --help`")
        })?;
        tx.rollout(&id)?.ok_or_else(|| absent(format!("no rollout has the id {id:.256?}")))
    }
}

impl Operations {
    pub fn rollout(&self, wanted: &RolloutRef) -> Result<Rollout> {
        self.records.store()?.read(|tx| wanted.find(tx))
    }

    /// The latest `limit`, oldest first. Each is read as it is asked for.
    pub fn rollouts(
        &self,
        only_live: bool,
        limit: u32,
    ) -> Result<impl Iterator<Item = Result<Rollout>>> {
        let store = self.records.store()?;
        let ids = store.read(|tx| tx.rollout_ids(only_live, limit))?.into_iter().rev();
        Ok(ids.filter_map(|id| store.read(|tx| Ok(tx.rollout(&id)?)).transpose()))
    }

    async fn change_rollout(
        &self,
        wanted: RolloutRef,
        change: impl FnOnce(&mut Rollout, &Writer<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Rollout> {
        let changed = self.records.write(self.records.snapshot(), move |writer| {
            let mut rollout = wanted.find(writer.tx)?;
            change(&mut rollout, writer)?;
            writer.tx.put_rollout(&rollout)?;
            Ok(rollout)
        });
        changed.await.inspect(|rollout| tracing::info!("{rollout}"))
    }

    pub async fn pause_rollout(&self, wanted: RolloutRef, caller: String) -> Result<Rollout> {
        let paused = self.change_rollout(wanted, move |rollout, _| {
            rollout.pause_until_resumed(format_args!("{caller} paused it"));
            rollout.require_live()
        });
        paused.await
    }

    pub async fn abort_rollout(&self, wanted: RolloutRef, caller: String) -> Result<Rollout> {
        let aborted = self.change_rollout(wanted, move |rollout, writer| {
            rollout.abort(&format!("{caller} aborted it"), writer.now);
            Ok(())
        });
        aborted.await
    }

    pub async fn resume_rollout(
        self: &Arc<Self>,
        wanted: RolloutRef,
        sponsor: Sponsor,
        retry: bool,
    ) -> Result<Rollout> {
        let looked = self.blocking(move |operations| {
            let (rollout, snapshot) = (operations.rollout(&wanted)?, operations.records.snapshot());
            let waiting = rollout.members.iter().enumerate();
            let present = waiting.filter(|(_, it)| Rollout::awaits_turn(it, retry)).filter_map(
                |(place, member)| {
                    let subject = member.subject(&snapshot);
                    Some((place, operations.present_fix(&subject)?, subject.name))
                },
            );
            Ok((Vec::from_iter(present), RolloutRef { id: rollout.id, ..RolloutRef::default() }))
        });
        let (present, wanted) = looked.await?;
        let resumed = self.change_rollout(wanted, move |rollout, writer| {
            rollout.require_live()?;
            for (place, fixed, name) in present {
                rollout.accept(place, &name, fixed)?;
            }
            // Whoever retries a machine has seen why it failed, even if another order was the cause.
            for member in &mut rollout.members {
                if retry && member.state == MemberState::Failed {
                    let record = writer.find(&member.subject(writer.snapshot))?;
                    member.known_order = latest_order(writer.tx, record.machine())?.map(|it| it.id);
                }
            }
            rollout.resume(sponsor, retry, writer.now)
        });
        let resumed = resumed.await?;
        // If this fails, the timer takes it up.
        drop(self.drive_rollouts().await);
        Ok(resumed)
    }
}
