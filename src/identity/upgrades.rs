//! Replacing installed agents' binaries with the server's, a wave at a time.

use std::{os::unix::fs::FileExt, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{sync::mpsc, time::sleep};

use super::Identity;
use crate::{
    boot::{AgentCaller, MachineRef, Refusal, Result},
    host,
    model::{Outcome, Stage, Timestamp},
    presence::{AgentUpgrade, Presence, Signal},
    records::Locator,
    tasks::Blocking,
};

/// For the download, and for the agent to try the binary and to put the old one back.
const UPGRADE_TIME: Duration = Duration::from_secs(600);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const CHUNK: usize = 1 << 20;

/// A machine's name, and whether its agent was changed, with words for that.
pub type UpgradeResult = (String, Result<(bool, String)>);

struct Due {
    name: String,
    row: i64,
    binary: String,
}

/// Takes an offer back once nobody waits for it.
struct Offered<'a>(&'a Presence, i64);

impl Drop for Offered<'_> {
    fn drop(&mut self) {
        self.0.signal(Signal::Upgrade(self.1, None));
    }
}

impl Identity {
    /// The first wave is one machine. No wave begins after a failure, or once the caller has left.
    pub fn upgrade_agents(
        self: &Arc<Self>,
        subjects: Vec<MachineRef>,
        wave: usize,
        caller: String,
    ) -> mpsc::Receiver<UpgradeResult> {
        let ((results, received), identity) = (mpsc::channel(subjects.len().max(1)), self.clone());
        tokio::spawn(async move {
            let tell = |name: String, result: Result<_>| {
                let cannot = |refusal: Refusal| {
                    refusal.reworded(format_args!("cannot upgrade the agent of {name}: {refusal}"))
                };
                drop(results.try_send((name.clone(), result.map_err(cannot))));
            };
            let hashes = identity
                .blocking(|identity| identity.binaries.publish().map_err(Refusal::broken))
                .await;
            let (mut waiting, mut size, mut failed) = (subjects.into_iter(), 1, None);
            while waiting.len() > 0 && failed.is_none() && !results.is_closed() {
                let mut due = Vec::new();
                while due.len() < size
                    && let Some(subject) = waiting.next()
                {
                    match hashes.clone().and_then(|hashes| identity.due(&subject, &hashes)) {
                        Ok(Some(one)) => due.push(one),
                        Ok(None) => {
                            tell(subject.name, Ok((false, "its agent is up to date".into())))
                        }
                        Err(refusal) => tell(subject.name, Err(refusal)),
                    }
                }
                let ended = join_all(due.iter().map(|one| identity.upgrade(one, &caller))).await;
                for (Due { name, binary, .. }, result) in due.into_iter().zip(ended) {
                    failed = failed.or(result.is_err().then(|| name.clone()));
                    tell(name, result.map(|()| (true, format!("its agent now runs {binary:.8}"))));
                }
                size = wave;
            }
            let cause = format!("it was not tried, since {} failed", failed.unwrap_or_default());
            waiting.for_each(|subject| tell(subject.name, Err(Refusal::unavailable(&cause))));
        });
        received
    }

    /// `None` if it runs the binary already.
    fn due(&self, subject: &MachineRef, hashes: &[(&str, String)]) -> Result<Option<Due>> {
        let record = self.records.record_of(&self.records.snapshot(), subject)?;
        let (machine, row) = (record.machine(), record.id());
        let key = machine.key.as_ref().ok_or_else(|| Refusal::invalid("it has no agent"))?;
        if key.build.binary.is_empty() {
            return Err(Refusal::invalid(
                "it is too old to be upgraded in place; replace its binary once, as docs/agent.md says under Upgrades",
            ));
        }
        let Some((_, binary)) = hashes.iter().find(|(arch, _)| *arch == key.build.arch) else {
            let cause = self.binaries.find(Some(&key.build.arch)).err();
            return Err(Refusal::broken(
                cause.unwrap_or(format!("there is no agent for {}", key.build.arch)),
            ));
        };
        let obstacle = match () {
            () if *binary == key.build.binary => return Ok(None),
            () if !self.presence.may_be_listening(row) => "it is offline; start it",
            () if key.is_disputed() => "a clone has its key; see `rackboot machine show`",
            () if machine.live_operation(Timestamp::now()).is_some() => {
                "it has an operation under way; wait for that"
            }
            () if self.presence.upgrade(row).is_some() => {
                "another upgrade is under way; wait for that"
            }
            () => return Ok(Some(Due { name: subject.name.clone(), row, binary: binary.clone() })),
        };
        Err(Refusal::unavailable(obstacle))
    }

    async fn upgrade(&self, Due { name, row, binary }: &Due, caller: &str) -> Result<()> {
        let (id, until) = (hex::encode(host::random_bytes::<8>()), Timestamp::now() + UPGRADE_TIME);
        let asked = format!("{caller} asked its agent to upgrade to {binary:.8}");
        self.timeline.record_for(name, Stage::Agent, Outcome::Done, asked);
        let offer = AgentUpgrade { id, binary: binary.clone(), until, fault: None };
        self.presence.signal(Signal::Upgrade(*row, Some(offer)));
        let _offered = Offered(&self.presence, *row);
        while let Some(offer) = self.presence.upgrade(*row) {
            match offer.fault.as_deref() {
                None => sleep(LOOK_EVERY).await,
                Some("") => return Ok(()),
                Some(fault) => {
                    return Err(Refusal::broken(format!("{fault}; it keeps the old binary")));
                }
            }
        }
        Err(Refusal::unavailable("it has not answered in ten minutes; see its timeline"))
    }

    /// A chunk of the binary that the caller has been offered. It is empty at the end, and it blocks.
    pub fn read_upgrade(&self, caller: &AgentCaller, binary: &str, offset: u64) -> Result<Vec<u8>> {
        let record = self.records.find_record(&Locator::Key(caller.fingerprint.clone()))?;
        let offer = self.presence.upgrade(record.id()).filter(|offer| offer.binary == binary);
        let file = offer.and_then(|offer| self.binaries.open(&offer.binary));
        let file = file.ok_or_else(|| Refusal::denied("that binary is not on offer"))?;
        let mut chunk = vec![0; CHUNK];
        let read = file.read_at(&mut chunk, offset).map_err(Refusal::unavailable)?;
        chunk.truncate(read);
        Ok(chunk)
    }
}
