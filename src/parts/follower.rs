//! Keeping what the parts hold in memory in step with the other replicas.

use std::{mem, net::IpAddr, sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::time::timeout;

use super::Parts;
use crate::{
    addresses::Sighting,
    boot::{Result, script::Expected},
    console::Relayed,
    model::{Event, EventKind, MacAddr},
    presence::Signal,
    state::{ChangeNotification, EventCursor},
    tasks::Blocking,
    timeline::BootingClient,
};

const RETRY: Duration = Duration::from_millis(250);
const EXPIRE_EVERY: Duration = Duration::from_secs(1);

/// What one replica tells the others that is in no table.
#[derive(Deserialize)]
enum ReplicaMessage {
    Agent(Signal),
    Console(String, Relayed),
    Sighting(Sighting),
    /// Who is at an address, and the files that it will ask for.
    #[serde(rename = "Visitor")]
    BootingClient(IpAddr, MacAddr, Vec<Expected>),
}

impl Parts {
    /// Follows the others until the server stops.
    pub(super) fn follow_replicas(self: &Arc<Self>) -> Result<()> {
        let Some(store) = self.state.store().ok().filter(|store| store.shared().is_some()).cloned()
        else {
            return Ok(());
        };
        // `None` if the database is away.
        let mut cursor =
            store.shared().and_then(|database| database.read(|tx| tx.event_cursor()).ok());
        self.leases.load_leases()?;
        let (parts, publisher) = (self.clone(), self.identity.clone());
        tokio::task::spawn_blocking(move || publisher.publish_agent());
        tokio::spawn(async move {
            let (Some(database), mut is_behind) = (store.shared(), false) else { return };
            loop {
                let mut notifications =
                    timeout(if is_behind { RETRY } else { EXPIRE_EVERY }, database.notifications())
                        .await
                        .unwrap_or_default();
                notifications
                    .extend(mem::take(&mut is_behind).then_some(ChangeNotification::Missed));
                match parts
                    .blocking(move |parts| parts.handle_notifications(notifications, cursor))
                    .await
                {
                    Ok(next) => cursor = Some(next),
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
    fn handle_notifications(
        &self,
        mut notifications: Vec<ChangeNotification>,
        cursor: Option<EventCursor>,
    ) -> Result<EventCursor> {
        let cursor = match cursor {
            Some(cursor) => cursor,
            None => self.state.store()?.read(|tx| tx.event_cursor())?,
        };
        let messages: Vec<_> = notifications
            .extract_if(.., |it| matches!(it, ChangeNotification::Message(_)))
            .collect();
        if notifications.contains(&ChangeNotification::Missed) {
            notifications = vec![ChangeNotification::Missed];
        }
        notifications.sort();
        notifications.dedup();
        let read = self.reload(&notifications, cursor);
        for message in messages {
            if let ChangeNotification::Message(message) = message
                && let Ok(message) = serde_json::from_str(&message)
            {
                self.handle_message(message);
            }
        }
        let (cursor, store) = (read?, self.state.store()?);
        if let (Some(database), Some(copy)) = (store.shared(), store.last_known())
            && let Err(error) =
                notifications.iter().try_for_each(|it| copy.handle_notification(database, it))
        {
            return Err(error.into());
        }
        Ok(cursor)
    }

    fn reload(
        &self,
        notifications: &[ChangeNotification],
        cursor: EventCursor,
    ) -> Result<EventCursor> {
        let (store, missed) = (self.state.store()?, notifications == [ChangeNotification::Missed]);
        let has = |kind| missed || notifications.binary_search(&kind).is_ok();
        self.catalog.expire();
        if missed {
            // A write finds out whether the database has gone back in time, and mends it.
            futures_executor::block_on(store.write_plainly(|_| Ok(())))?;
            self.catalog.reload()?;
            self.leases.load_leases()?;
            drop(futures_executor::block_on(self.leases.save_leases()));
            self.presence.resume();
        }
        if has(ChangeNotification::Catalog) {
            self.catalog.refresh()?;
        }
        if has(ChangeNotification::Inspections) {
            self.records.load_inspections()?;
        }
        if has(ChangeNotification::SigningKeys) {
            self.keys.reload_keyring()?;
        }
        if has(ChangeNotification::Revocations) {
            self.access.reload_revocations()?;
        }
        let leased = notifications
            .iter()
            .filter_map(|it| if let ChangeNotification::Lease(it) = it { Some(*it) } else { None });
        if let addresses @ [_, ..] = &leased.collect::<Vec<_>>()[..] {
            self.leases.learn_leases(addresses)?;
        }
        if !has(ChangeNotification::Events) {
            return Ok(cursor);
        }
        let (events, cursor) = store.read(|tx| tx.events_of_others(cursor))?;
        events.into_iter().for_each(|event| self.relay_event(event));
        Ok(cursor)
    }

    fn relay_event(&self, event: Event) {
        if let Some(mark @ (EventKind::PoweredOff | EventKind::Start | EventKind::NetworkStart)) =
            event.mark
            && let Some(machine) = self.catalog.snapshot().machines.get(&event.machine)
        {
            machine.bmc.iter().for_each(|bmc| self.power.bmcs.forget_power_state(bmc));
            if mark != EventKind::PoweredOff {
                self.consoles.reconnect_console(&machine.name);
            }
        }
        self.timeline.relay_event(event);
    }

    fn handle_message(&self, message: ReplicaMessage) {
        match message {
            ReplicaMessage::Agent(signal) => self.presence.hear(signal),
            ReplicaMessage::Sighting(sighting) => _ = self.records.addresses.hear(sighting),
            ReplicaMessage::Console(machine, relayed) => {
                self.consoles.hear_of_console(&machine, relayed)
            }
            ReplicaMessage::BootingClient(address, mac, files) => {
                self.timeline
                    .remember_client(address, BootingClient { mac, expected: files.into() });
            }
        }
    }
}
