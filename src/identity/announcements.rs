//! Telling agents of a change to the server before it is made, and finding who has not heard.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::Identity;
use crate::{
    boot::{AgentBuild, MachineRef, Result},
    tasks::Blocking,
};

const NEXT_ADDRESS: &str = "next_agent_address";
const ANSWER_TIME: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(200);

impl Identity {
    pub(super) fn announced_address(&self) -> Result<String> {
        let stored = self.records.store()?.read(|tx| tx.setting(NEXT_ADDRESS))?;
        Ok(String::from_utf8_lossy(&stored.unwrap_or_default()).into())
    }

    /// Returns the machines whose agents do not know it yet.
    pub async fn announce_address(self: &Arc<Self>, server: String) -> Result<Vec<String>> {
        let stored = server.clone();
        self.records
            .store()?
            .write(move |tx| tx.put_setting(NEXT_ADDRESS, stored.as_bytes()))
            .await?;
        self.unaware(move |build| build.announced == server).await
    }

    /// Wakes every agent, and waits a little for those that can answer.
    pub(super) async fn unaware(
        self: &Arc<Self>,
        knows: impl Fn(&AgentBuild) -> bool + Clone + Send + 'static,
    ) -> Result<Vec<String>> {
        self.presence.wake_all();
        let deadline = Instant::now() + ANSWER_TIME;
        loop {
            let knows = knows.clone();
            let (names, may_answer) =
                self.blocking(move |identity| identity.find_unaware(knows)).await?;
            if !may_answer || Instant::now() > deadline {
                return Ok(names);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    fn find_unaware(&self, knows: impl Fn(&AgentBuild) -> bool) -> Result<(Vec<String>, bool)> {
        let (store, snapshot) = (self.records.store()?, self.records.snapshot());
        let (mut names, mut may_answer, mut after) = (Vec::new(), false, String::new());
        while let page = store.read(|tx| tx.machines_after(&after))?
            && let Some(last) = page.last()
        {
            after.clone_from(&last.name);
            for machine in &page {
                let Some(key) = machine.key.as_ref().filter(|key| !knows(&key.build)) else {
                    continue;
                };
                // A diskless machine that is off gets a new config when it boots.
                if key.on_disk || self.presence.may_be_online(machine.id) {
                    names.push(MachineRef::of_record(&snapshot, machine).name);
                    may_answer |=
                        self.presence.may_be_listening(machine.id) && !key.build.binary.is_empty();
                }
            }
        }
        Ok((names, may_answer))
    }
}
