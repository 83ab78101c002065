//! Keeping what this server holds in memory in step with the other replicas.

use std::{mem, net::IpAddr, sync::Arc, time::Duration};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{
    Result, Service, agent::Signal, assets::Expected, console::Relayed, timeline::Visitor,
};
use crate::{
    bmc::{Arbiter, Cause, Hold},
    model::{Event, MacAddr, Mark, Stage},
    state::{EventCursor, News, Store},
};

/// Between two tries for a BMC that another replica has.
const CLAIM_AGAIN: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(250);
const EXPIRE_EVERY: Duration = Duration::from_secs(1);

/// What one replica tells the others that is in no table.
#[derive(Serialize, Deserialize)]
pub(super) enum Word {
    Agent(Signal),
    Console(String, Relayed),
    /// Who is at an address, and the stage and path of each file that it will ask for.
    Visitor(IpAddr, MacAddr, Vec<(String, String)>),
}

impl Word {
    pub fn visitor(address: IpAddr, Visitor { mac, expected }: &Visitor) -> Self {
        let files = expected.iter().map(|it| (it.stage.name().into(), it.path.clone()));
        Self::Visitor(address, *mac, files.collect())
    }
}

/// The others, if the database is shared.
#[derive(Clone)]
pub(super) struct Replicas(Option<Store>);

impl Replicas {
    pub fn of(store: Option<&Store>) -> Self {
        Self(store.filter(|store| store.shared().is_some()).cloned())
    }

    pub fn exist(&self) -> bool {
        self.0.is_some()
    }

    pub fn say(&self, word: impl FnOnce() -> Word) {
        if let Some(database) = self.0.as_ref().and_then(Store::shared)
            && let Ok(word) = serde_json::to_string(&word())
        {
            database.say(&word);
        }
    }

    /// Gives each BMC to one replica at a time.
    pub fn arbiter(&self) -> Option<Arbiter> {
        let store = self.0.clone()?;
        let claim = async |store: Store, bmc: String| loop {
            match store.try_lock(format!("bmc/{bmc}")).await {
                Ok(Some(lock)) => return Ok(Box::new(move || lock.is_held()) as Hold),
                Ok(None) => sleep(CLAIM_AGAIN).await,
                Err(error) => return Err(Cause::Other(error.to_string())),
            }
        };
        Some(Arc::new(move |bmc| claim(store.clone(), bmc).boxed()))
    }
}

impl Service {
    /// Follows the others until the server stops.
    pub(super) fn follow_replicas(self: &Arc<Self>) -> Result<()> {
        let Some(store) = self.replicas.0.clone() else { return Ok(()) };
        let mut cursor = store.read(|tx| tx.event_cursor())?;
        self.load_leases()?;
        let (service, publisher) = (self.clone(), self.clone());
        tokio::task::spawn_blocking(move || publisher.publish_agent());
        tokio::spawn(async move {
            let (Some(database), mut is_behind) = (store.shared(), false) else { return };
            loop {
                let mut news =
                    timeout(if is_behind { RETRY } else { EXPIRE_EVERY }, database.news())
                        .await
                        .unwrap_or_default();
                news.extend(mem::take(&mut is_behind).then_some(News::Missed));
                let listener = service.clone();
                match service.blocking(move |_| listener.hear_news(news, cursor)).await {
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
    fn hear_news(
        self: &Arc<Self>,
        mut news: Vec<News>,
        cursor: EventCursor,
    ) -> Result<EventCursor> {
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
        let (cursor, store) = (read?, self.store()?);
        if let (Some(database), Some(copy)) = (store.shared(), store.last_known())
            && let Err(error) = news.iter().try_for_each(|it| copy.hear(database, it))
        {
            return Err(error.into());
        }
        Ok(cursor)
    }

    fn read_news(&self, news: &[News], cursor: EventCursor) -> Result<EventCursor> {
        let (store, missed) = (self.store()?, news == [News::Missed]);
        let has = |kind| missed || news.binary_search(&kind).is_ok();
        self.catalog.expire();
        if missed {
            self.catalog.reload()?;
            self.load_leases()?;
            self.presence.resume();
        }
        if has(News::Catalog) {
            self.catalog.refresh()?;
        }
        if has(News::SigningKeys) {
            self.reload_keyring()?;
        }
        if has(News::Revocations) {
            self.revoked.reload(store)?;
        }
        let leased =
            news.iter().filter_map(|it| if let News::Lease(it) = it { Some(*it) } else { None });
        if let addresses @ [_, ..] = &leased.collect::<Vec<_>>()[..] {
            self.learn_leases(addresses)?;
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
            && let Some(machine) = self.snapshot().machines.get(&event.machine)
        {
            machine.bmc.iter().for_each(|bmc| self.bmcs.forget_power_state(bmc));
            if mark != Mark::PoweredOff {
                self.reconnect_console(&machine.name);
            }
        }
        self.relay_event(event);
    }

    fn hear_word(self: &Arc<Self>, word: Word) {
        match word {
            Word::Agent(signal) => self.presence.hear(signal),
            Word::Console(machine, relayed) => self.hear_of_console(&machine, relayed),
            Word::Visitor(address, mac, files) => {
                let file = |(stage, path): (String, _)| {
                    Stage::from_name(&stage).map(|stage| Expected { stage, path })
                };
                let expected = files.into_iter().filter_map(file).collect();
                self.remember_visitor(address, Visitor { mac, expected });
            }
        }
    }
}
