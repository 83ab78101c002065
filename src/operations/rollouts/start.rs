//! Trying a rollout on paper, and storing it.

use std::{collections::HashMap, sync::Arc};

use super::{driver::provision, survey::latest_order};
use crate::{
    boot::{
        self, MachineRef, Refusal, Result,
        rollout::{Fixed, Member, MemberState, Rollout, RolloutSettings, Sponsor, Turn},
    },
    configs::uses_agent,
    host,
    model::{Labels, MacAddr, MachineAction, Stage, Timestamp},
    operations::{Operations, Proposal, job::cannot},
    records::check_word,
    state::Tx,
    tasks::Blocking,
};

/// A rollout is one row, which is written at each step of each machine.
const MOST_MACHINES: usize = 1000;
const MOST_LIVE: usize = 100;

pub struct RolloutOrder {
    pub names: Vec<String>,
    pub selector: Labels,
    /// Only those that the catalog would now install otherwise. With no names or selector, of every machine.
    pub only_changed: bool,
    pub key: String,
    pub settings: RolloutSettings,
    pub sponsor: Sponsor,
    pub dry_run: bool,
    /// The digest of a dry run, or empty.
    pub seen: String,
}

pub struct Started {
    pub rollout: Rollout,
    /// Its key found it.
    pub existed: bool,
}

/// Two rollouts that shared a machine would each count on its being up.
fn refuse_taken(tx: &Tx<'_>, members: &mut [Member]) -> Result<()> {
    let live = tx.live_rollouts()?;
    if live.len() >= MOST_LIVE {
        return Err(Refusal::unavailable(format!(
            "{MOST_LIVE} rollouts have not ended; abort some of those in `rackboot rollout list --live`"
        )));
    }
    let mut holders = HashMap::<MacAddr, &Rollout>::new();
    for rollout in &live {
        let macs = rollout.members.iter().flat_map(|member| &member.hardware.macs);
        holders.extend(macs.map(|mac| (*mac, rollout)));
    }
    for member in members {
        if let Some(other) = member.hardware.macs.iter().find_map(|mac| holders.get(mac)) {
            member.state = MemberState::Refused;
            member.detail = format!(
                "cannot provision {}: it is in rollout {}, which is {}; wait for that, or run {}",
                member.name,
                other.id,
                other.state.name(),
                other.command("abort")
            );
        }
    }
    Ok(())
}

fn require_none_refused(rollout: &Rollout) -> Result<()> {
    let mut refused = rollout.members.iter().filter(|member| member.state == MemberState::Refused);
    let Some(first) = refused.next() else { return Ok(()) };
    let more = match refused.count() {
        0 => String::new(),
        count => format!(". --dry-run shows {count} more that would be refused"),
    };
    Err(Refusal::broken(format!("the rollout was not started: {}{more}", first.detail)))
}

impl Operations {
    pub async fn start_rollout(self: &Arc<Self>, order: RolloutOrder) -> Result<Started> {
        let store = self.records.store()?;
        if !order.key.is_empty() {
            check_word("key", &order.key)?;
        }
        // Before all else, since by now its machines may be busy with it, or renamed.
        if let Some(rollout) = store.read(|tx| tx.rollout_with_key(&order.key))? {
            return Ok(Started { rollout, existed: true });
        }
        let mut rollout = self.propose_rollout(&order).await?;
        if order.dry_run {
            store.read(|tx| refuse_taken(tx, &mut rollout.members))?;
            if let Turn::Blocked(reason) = self.next_turn(&rollout).await? {
                rollout.reason = reason;
            }
            return Ok(Started { rollout, existed: false });
        }
        let started = store.write(move |tx| {
            if let Some(rollout) = tx.rollout_with_key(&order.key)? {
                return Ok(Started { rollout, existed: true });
            }
            refuse_taken(tx, &mut rollout.members)?;
            require_none_refused(&rollout)?;
            if !order.seen.is_empty() && order.seen != rollout.digest() {
                return Err(Refusal::invalid(
                    "the rollout was not started: its machines, profiles or disks have changed since you looked; look again",
                ));
            }
            rollout.start(hex::encode(host::random_bytes::<8>()), Timestamp::now());
            tx.put_rollout(&rollout)?;
            Ok(Started { rollout, existed: false })
        });
        let started = started.await?;
        tracing::info!("{}", started.rollout);
        // If this fails, the timer starts it.
        drop(self.drive_rollouts().await);
        Ok(started)
    }

    async fn propose_rollout(self: &Arc<Self>, order: &RolloutOrder) -> Result<Rollout> {
        let RolloutOrder { settings, sponsor, .. } = order;
        let (subjects, each) =
            (self.rollout_subjects(order).await?, provision(settings, sponsor.name.clone()));
        let (proposals, until) = (self.dry_run(subjects, &each).await, settings.until);
        let members = self.blocking(move |operations| {
            let member = |(subject, proposal): (MachineRef, Result<Proposal>)| {
                let member = proposal.and_then(|proposal| {
                    let member = operations.member(&subject, &proposal, until);
                    member.map_err(|refusal| cannot(MachineAction::Provision, &subject, &refusal))
                });
                member.unwrap_or_else(|it| Member::new(&subject, MemberState::Refused, it.message))
            };
            Ok(proposals.into_iter().map(member).collect())
        });
        let (key, members) = (order.key.clone(), members.await?);
        Ok(Rollout::proposed(key, settings.clone(), sponsor.clone(), members, Timestamp::now()))
    }

    async fn rollout_subjects(self: &Arc<Self>, order: &RolloutOrder) -> Result<Vec<MachineRef>> {
        let RolloutOrder { names, selector, only_changed, .. } = order;
        let mut subjects = match *only_changed && names.is_empty() && selector.is_empty() {
            true => self.records.snapshot().machines.iter().map(MachineRef::of_machine).collect(),
            false => self.records.find_machines(names, selector)?,
        };
        if *only_changed {
            let changed = self.status.blocking(move |status| {
                let all = subjects.into_iter().map(|subject| status.status(subject));
                let all = all.collect::<Result<Vec<_>>>()?.into_iter();
                Ok(all.filter(|it| !it.changed.is_empty()).map(|it| it.subject).collect())
            });
            subjects = changed.await?;
        }
        match subjects.len() {
            ..=MOST_MACHINES => Ok(subjects),
            count => Err(Refusal::invalid(format!(
                "a rollout takes at most {MOST_MACHINES} machines, and that is {count}; select fewer"
            ))),
        }
    }

    fn member(&self, subject: &MachineRef, proposal: &Proposal, until: Stage) -> Result<Member> {
        let record = self.records.record_of(&self.records.snapshot(), subject)?;
        let machine = record.machine();
        if let Some(live) = machine.live_operation(Timestamp::now()) {
            return Err(Refusal::unavailable(format!(
                "its {} is under way; wait for that, or run `rackboot operation cancel {}`",
                live.kind.name(),
                live.id
            )));
        }
        let fixed = Fixed::of(&proposal.operation.approval, machine);
        self.check_reachable(subject, &fixed, until)?;
        let latest = self.records.store()?.read(|tx| latest_order(tx, machine))?;
        Ok(Member {
            fixed,
            writes_disk: proposal.writes_disk,
            wipes: proposal.wipes_a_system(),
            known_order: latest.map(|latest| latest.id),
            ..Member::new(subject, MemberState::Pending, format!("would {}", proposal.summary))
        })
    }

    /// Otherwise the first machine would be wiped, and then waited for in vain.
    fn check_reachable(&self, subject: &MachineRef, fixed: &Fixed, until: Stage) -> Result<()> {
        let snapshot = self.records.snapshot();
        let plan = boot::Plan::by_names(&snapshot, &fixed.group, &fixed.profile)?;
        let second = boot::second_stage(&snapshot, &plan.group, subject.declared.as_deref());
        let has_agent = uses_agent(&plan.group, &plan.profile)
            || second.is_some_and(|(group, profile)| uses_agent(&group, &profile));
        let instead = if fixed.install { Stage::Install } else { Stage::Config };
        match until {
            Stage::Agent | Stage::Ready if !has_agent => Err(Refusal::invalid(format!(
                "{plan} has no agent, so it never reaches the {until} stage; set `rackboot.agent` in the profile, or pass --until {instead}"
            ))),
            Stage::Install if !fixed.install => Err(Refusal::invalid(format!(
                "{plan} does not install, so it never reaches the {until} stage; pass --until {instead}"
            ))),
            _ => Ok(()),
        }
    }
}
