//! What replicas tell each other, through PostgreSQL's NOTIFY.
//!
//! A notification only says what to read again. Whatever may have been missed is made up for by reading all.

use std::{
    collections::BTreeSet,
    mem,
    net::IpAddr,
    sync::atomic::{AtomicI64, Ordering},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// PostgreSQL takes less than 8,000.
const PAYLOAD_BYTES: usize = 7900;
/// Items that may wait to be dealt with.
const BACKLOG: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ChangeNotification {
    /// Some were lost.
    Missed,
    Catalog,
    SigningKeys,
    Revocations,
    Events,
    Inspections,
    Hardware(String),
    Lease(IpAddr),
    Machine(i64),
    Automation,
    /// The count of transactions that have changed a machine, a lease, a revocation or the catalog.
    Revision(i64),
    /// From another replica's memory, and stored nowhere. These keep their order.
    #[serde(rename = "Word")]
    Message(String),
}

/// Packs notifications into payloads. An item that fits in none is left out.
pub(super) fn pack(sender: i64, notifications: &[ChangeNotification]) -> Vec<String> {
    let (mut payloads, mut seen) = (Vec::<String>::new(), BTreeSet::new());
    let lines = notifications
        .iter()
        .filter(|it| matches!(it, ChangeNotification::Message(_)) || seen.insert(*it));
    for line in lines.flat_map(serde_json::to_string).filter(|it| it.len() <= PAYLOAD_BYTES) {
        match payloads.last_mut().filter(|last| last.len() + line.len() <= PAYLOAD_BYTES) {
            Some(last) => last.extend(["\n", &line]),
            // Numbered, since PostgreSQL merges equal payloads of one transaction.
            None => payloads.push(format!("{sender} {}\n{line}", payloads.len())),
        }
    }
    payloads
}

#[derive(Default)]
pub(super) struct Mailbox {
    waiting: Mutex<Vec<ChangeNotification>>,
    arrived: Notify,
    /// The highest revision that this replica has written or heard of.
    pub revision: AtomicI64,
}

impl Mailbox {
    pub fn put(&self, notifications: impl IntoIterator<Item = ChangeNotification>) {
        let mut waiting = self.waiting.lock();
        waiting.extend(notifications);
        if waiting.len() > BACKLOG {
            *waiting = vec![ChangeNotification::Missed];
        }
        self.arrived.notify_one();
    }

    /// A replica hears what its own writes changed, and not its own words.
    pub fn unpack(&self, own_id: i64, payload: &str) {
        let mut lines = payload.lines();
        let sender = lines.next().and_then(|head| head.split(' ').next()?.parse().ok());
        // What a newer release added means nothing here.
        let notifications = lines.flat_map(serde_json::from_str).inspect(|notification| {
            if let ChangeNotification::Revision(revision) = notification {
                self.revision.fetch_max(*revision, Ordering::Relaxed);
            }
        });
        self.put(
            notifications.filter(|it| {
                sender != Some(own_id) || !matches!(it, ChangeNotification::Message(_))
            }),
        );
    }

    /// Cancel safe.
    pub async fn take(&self) -> Vec<ChangeNotification> {
        loop {
            let waiting = mem::take(&mut *self.waiting.lock());
            if !waiting.is_empty() {
                return waiting;
            }
            self.arrived.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn news_arrives_whole_and_in_order_however_much_there_is() {
        let word = ChangeNotification::Message("two\nlines".into());
        let machines = (0..5000).map(ChangeNotification::Machine);
        let sent: Vec<_> = machines.clone().chain([word.clone(), word]).collect();
        let payloads = pack(1, &[sent.clone(), machines.clone().collect()].concat());
        assert!(payloads.len() > 1 && payloads.iter().all(|it| it.len() < 8000));
        for (receiver, heard) in [(2, sent), (1, machines.collect())] {
            let mailbox = Mailbox::default();
            payloads.iter().for_each(|payload| mailbox.unpack(receiver, payload));
            assert_eq!(mailbox.take().await, heard);
        }
    }

    #[tokio::test]
    async fn a_backlog_becomes_one_item() {
        let mailbox = Mailbox::default();
        mailbox.put((0..=BACKLOG as i64).map(ChangeNotification::Machine));
        assert_eq!(mailbox.take().await, [ChangeNotification::Missed]);
    }
}
