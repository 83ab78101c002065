//! Which agents are in touch, and how to reach one that is waiting for news.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::model::Phase;

/// The longest that a check-in is held.
pub const POLL: Duration = Duration::from_secs(20);
/// An agent that is silent for two check-ins has gone.
const SILENCE: Duration = POLL.saturating_mul(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub id: String,
    pub phase: Phase,
    /// It is for one start of the machine, so that the next is not shut down too.
    pub kernel_boot: String,
    /// Whether every hook succeeded, once they have run.
    pub result: Option<bool>,
}

struct Contact {
    /// `None` once it has left.
    seen: Option<Instant>,
    last_refusal: String,
    /// Also sent, unchanged, to make a check-in look again.
    order: watch::Sender<Option<Order>>,
}

/// By the machine's row.
pub struct Presence {
    started: Instant,
    contacts: Mutex<HashMap<i64, Contact>>,
}

impl Default for Presence {
    fn default() -> Self {
        Self { started: Instant::now(), contacts: Mutex::default() }
    }
}

impl Presence {
    fn with<T>(&self, machine: i64, work: impl FnOnce(&mut Contact) -> T) -> T {
        // After a restart of the server, any agent may be about to call.
        let unknown = || Contact {
            seen: Some(self.started),
            last_refusal: String::new(),
            order: watch::Sender::new(None),
        };
        work(self.contacts.lock().entry(machine).or_insert_with(unknown))
    }

    pub(super) fn arrived(&self, machine: i64) {
        self.with(machine, |contact| {
            contact.seen = Some(Instant::now());
            contact.last_refusal.clear();
        });
    }

    pub fn left(&self, machine: i64) {
        self.with(machine, |contact| contact.seen = None);
    }

    pub fn is_online(&self, machine: i64) -> bool {
        self.with(machine, |it| self.is_heard(it))
    }

    pub fn count_online(&self) -> usize {
        self.contacts.lock().values().filter(|it| self.is_heard(it)).count()
    }

    fn is_heard(&self, contact: &Contact) -> bool {
        contact.seen.is_some_and(|seen| seen > self.started && seen.elapsed() < SILENCE)
    }

    pub fn may_be_online(&self, machine: i64) -> bool {
        self.with(machine, |contact| contact.seen.is_some_and(|seen| seen.elapsed() < SILENCE))
    }

    /// An agent retries for ever, and one line about it is enough.
    pub(super) fn is_new_refusal(&self, machine: i64, message: &str) -> bool {
        self.with(machine, |it| std::mem::replace(&mut it.last_refusal, message.into()) != message)
    }

    pub(super) fn line(&self, machine: i64) -> watch::Sender<Option<Order>> {
        self.with(machine, |contact| contact.order.clone())
    }

    pub fn wake(&self, machine: i64) {
        self.contacts.lock().get(&machine).inspect(|contact| contact.order.send_modify(|_| ()));
    }

    pub fn wake_all(&self) {
        self.contacts.lock().values().for_each(|contact| contact.order.send_modify(|_| ()));
    }

    /// Forgets those that are long gone.
    pub fn trim(&self) {
        if self.started.elapsed() < SILENCE {
            return;
        }
        self.contacts.lock().retain(|_, it| {
            let is_recent = it.seen.is_some_and(|seen| seen.elapsed() < SILENCE);
            is_recent || it.order.sender_count() > 1 || !it.last_refusal.is_empty()
        });
    }
}
