//! Which agents are in touch, and how to reach one that is waiting for news.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::Instant};

use crate::{
    model::{Phase, Timestamp},
    replicas::Replicas,
};

/// The longest that a check-in is held.
pub const POLL: Duration = Duration::from_secs(20);
/// An agent that is silent for two check-ins has gone.
const SILENCE: Duration = POLL.saturating_mul(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentOrder {
    pub id: String,
    pub phase: Phase,
    /// It is for one start of the machine, so that the next is not shut down too.
    pub kernel_boot: String,
    /// Whether every hook succeeded, once they have run.
    pub result: Option<bool>,
    /// The replica that gave it may not live to take it back.
    pub until: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AgentUpgrade {
    pub id: String,
    /// Its SHA-256.
    pub binary: String,
    pub until: Timestamp,
    /// The agent's answer, which is empty if it succeeded.
    pub fault: Option<String>,
}

/// What every replica must know, since an agent calls any one of them. Each names a machine's row.
#[derive(Clone, Serialize, Deserialize)]
pub enum Signal {
    Arrived(i64),
    /// Its connection closed during a call, so it has probably stopped.
    HungUp(i64),
    Left(i64),
    Wake(i64),
    WakeAll,
    Ordered(i64, AgentOrder),
    Answered {
        machine: i64,
        order: String,
        ok: bool,
    },
    Withdrawn {
        machine: i64,
        order: String,
    },
    Upgrade(i64, Option<AgentUpgrade>),
}

struct Contact {
    /// `None` once it has left.
    seen: Option<Instant>,
    has_hung_up: bool,
    last_refusal: String,
    upgrade: Option<AgentUpgrade>,
    /// Also sent, unchanged, to make a check-in look again.
    order: watch::Sender<Option<AgentOrder>>,
}

/// By the machine's row.
pub struct Presence {
    started: Instant,
    /// When the database last came back. No agent could check in before.
    resumed: Mutex<Instant>,
    contacts: Mutex<HashMap<i64, Contact>>,
    replicas: Replicas,
}

impl Presence {
    pub fn new(replicas: Replicas) -> Self {
        let started = Instant::now();
        Self { started, resumed: started.into(), contacts: Mutex::default(), replicas }
    }

    fn with<T>(&self, machine: i64, work: impl FnOnce(&mut Contact) -> T) -> T {
        // After a restart of the server, any agent may be about to call.
        let unknown = || Contact {
            seen: Some(self.started),
            has_hung_up: false,
            last_refusal: String::new(),
            upgrade: None,
            order: watch::Sender::new(None),
        };
        work(self.contacts.lock().entry(machine).or_insert_with(unknown))
    }

    pub fn signal(&self, signal: Signal) {
        self.hear(signal.clone());
        self.replicas.say("Agent", || signal);
    }

    pub fn hear(&self, signal: Signal) {
        let look_again = |contact: &Contact| contact.order.send_modify(|_| ());
        match signal {
            Signal::Arrived(machine) => self.with(machine, |contact| {
                (contact.seen, contact.has_hung_up) = (Some(Instant::now()), false);
                contact.last_refusal.clear();
            }),
            Signal::HungUp(machine) => self.with(machine, |contact| contact.has_hung_up = true),
            Signal::Left(machine) => self.with(machine, |contact| contact.seen = None),
            Signal::Wake(machine) => _ = self.contacts.lock().get(&machine).map(look_again),
            Signal::WakeAll => self.contacts.lock().values().for_each(look_again),
            Signal::Upgrade(machine, upgrade) => self.with(machine, |contact| {
                contact.upgrade = upgrade;
                look_again(contact);
            }),
            Signal::Ordered(machine, order) => _ = self.line(machine).send_replace(Some(order)),
            Signal::Answered { machine, order, ok } => self.line(machine).send_modify(|slot| {
                slot.iter_mut().filter(|it| it.id == order).for_each(|it| it.result = Some(ok));
            }),
            Signal::Withdrawn { machine, order } => {
                self.line(machine).send_modify(|slot| _ = slot.take_if(|it| it.id == order));
            }
        }
    }

    pub fn resume(&self) {
        *self.resumed.lock() = Instant::now();
        self.hear(Signal::WakeAll);
    }

    pub fn left(&self, machine: i64) {
        self.signal(Signal::Left(machine));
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
        let resumed = *self.resumed.lock();
        self.with(machine, |it| it.seen.is_some_and(|seen| seen.max(resumed).elapsed() < SILENCE))
    }

    /// Whether its agent would answer now, as far as is known.
    pub fn may_be_listening(&self, machine: i64) -> bool {
        self.may_be_online(machine) && !self.with(machine, |contact| contact.has_hung_up)
    }

    /// How long agents have been able to check in.
    pub fn served_for(&self) -> Duration {
        self.resumed.lock().elapsed()
    }

    /// An agent retries for ever, and one line about it is enough.
    pub fn is_new_refusal(&self, machine: i64, message: &str) -> bool {
        self.with(machine, |it| std::mem::replace(&mut it.last_refusal, message.into()) != message)
    }

    pub fn line(&self, machine: i64) -> watch::Sender<Option<AgentOrder>> {
        self.with(machine, |contact| contact.order.clone())
    }

    /// What its agent is being offered.
    pub fn upgrade(&self, machine: i64) -> Option<AgentUpgrade> {
        let upgrade = self.contacts.lock().get(&machine)?.upgrade.clone();
        upgrade.filter(|upgrade| Timestamp::now() < upgrade.until)
    }

    pub fn wake(&self, machine: i64) {
        self.signal(Signal::Wake(machine));
    }

    pub fn wake_all(&self) {
        self.signal(Signal::WakeAll);
    }

    /// Forgets those that are long gone.
    pub fn trim(&self) {
        if self.resumed.lock().elapsed() < SILENCE {
            return;
        }
        self.contacts.lock().retain(|_, it| {
            let is_recent = it.seen.is_some_and(|seen| seen.elapsed() < SILENCE);
            let is_upgrading =
                it.upgrade.as_ref().is_some_and(|offer| Timestamp::now() < offer.until);
            is_recent || is_upgrading || it.order.sender_count() > 1 || !it.last_refusal.is_empty()
        });
    }
}
