//! Keeping what the parts hold in memory in step with the other replicas.

use std::{mem, net::IpAddr, sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::time::timeout;

use super::Parts;
use crate::{
    boot::{Result, script::Expected},
    console::Relayed,
    model::{Event, MacAddr, Mark},
    presence::Signal,
    state::{EventCursor, News},
    tasks::Blocking,
    timeline::Visitor,
};

const RETRY: Duration = Duration::from_millis(250);
const EXPIRE_EVERY: Duration = Duration::from_secs(1);

/// What one replica tells the others that is in no table.
#[derive(Deserialize)]
enum ReplicaMessage {
    Agent(Signal),
    Console(String, Relayed),
    /// Who is at an address, and the files that it will ask for.
    Visitor(IpAddr, MacAddr, Vec<Expected>),
}

impl Parts {
    /// Follows the others until the server stops.
    pub(super) fn follow_replicas(self: &Arc<Self>) -> Result<()> {
        let Some(store) = self.state.store().ok().filter(|store| store.shared().is_some()).cloned()
        else {
            return Ok(());
        };
        let mut cursor = store.read(|tx| tx.event_cursor())?;
        self.leases.load_leases()?;
        let (parts, publisher) = (self.clone(), self.identity.clone());
        tokio::task::spawn_blocking(move || publisher.publish_agent());
        tokio::spawn(async move {
            let (Some(database), mut is_behind) = (store.shared(), false) else { return };
            loop {
                let mut news =
                    timeout(if is_behind { RETRY } else { EXPIRE_EVERY }, database.news())
                        .await
                        .unwrap_or_default();
                news.extend(mem::take(&mut is_behind).then_some(News::Missed));
                match parts.blocking(move |parts| parts.hear_news(news, cursor)).await {
                    Ok(next) => cursor = next,
                    Err(refusal) => {
                        tracing::debug!("cannot follow the other replicas: {refusal}");
                        is_behind = true;
                    }
                }
            }
        });
        Ok(())
    }

    /// What machines boot by comes first, and the copy for an outage last.
    fn hear_news(&self, mut news: Vec<News>, cursor: EventCursor) -> Result<EventCursor> {
        let words: Vec<_> = news.extract_if(.., |it| matches!(it, News::Word(_))).collect();
        if news.contains(&News::Missed) {
            news = vec![News::Missed];
        }
        news.sort();
        news.dedup();
        let read = self.read_news(&news, cursor);
        for word in words {
            if let News::Word(word) = word
                && let Ok(word) = serde_json::from_str(&word)
            {
                self.hear_word(word);
            }
        }
        let (cursor, store) = (read?, self.state.store()?);
        if let (Some(database), Some(copy)) = (store.shared(), store.last_known())
            && let Err(error) = news.iter().try_for_each(|it| copy.hear(database, it))
        {
            return Err(error.into());
        }
        Ok(cursor)
    }

    fn read_news(&self, news: &[News], cursor: EventCursor) -> Result<EventCursor> {
        let (store, missed) = (self.state.store()?, news == [News::Missed]);
        let has = |kind| missed || news.binary_search(&kind).is_ok();
        self.catalog.expire();
        if missed {
            self.catalog.reload()?;
            self.leases.load_leases()?;
            self.presence.resume();
        }
        if has(News::Catalog) {
            self.catalog.refresh()?;
        }
        if has(News::SigningKeys) {
            self.keys.reload_keyring()?;
        }
        if has(News::Revocations) {
            self.access.reload_revocations()?;
        }
        let leased =
            news.iter().filter_map(|it| if let News::Lease(it) = it { Some(*it) } else { None });
        if let addresses @ [_, ..] = &leased.collect::<Vec<_>>()[..] {
            self.leases.learn_leases(addresses)?;
        }
        if !has(News::Events) {
            return Ok(cursor);
        }
        let (events, cursor) = store.read(|tx| tx.events_of_others(cursor))?;
        events.into_iter().for_each(|event| self.hear_event(event));
        Ok(cursor)
    }

    fn hear_event(&self, event: Event) {
        if let Some(mark @ (Mark::PoweredOff | Mark::Start | Mark::NetworkStart)) = event.mark
            && let Some(machine) = self.catalog.snapshot().machines.get(&event.machine)
        {
            machine.bmc.iter().for_each(|bmc| self.power.bmcs.forget_power_state(bmc));
            if mark != Mark::PoweredOff {
                self.consoles.reconnect_console(&machine.name);
            }
        }
        self.timeline.relay_event(event);
    }

    fn hear_word(&self, word: ReplicaMessage) {
        match word {
            ReplicaMessage::Agent(signal) => self.presence.hear(signal),
            ReplicaMessage::Console(machine, relayed) => {
                self.consoles.hear_of_console(&machine, relayed)
            }
            ReplicaMessage::Visitor(address, mac, files) => {
                self.timeline.remember_visitor(address, Visitor { mac, expected: files.into() });
            }
        }
    }
}
