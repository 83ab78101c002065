//! Each stage of each boot: logged at once, shown to watchers, and written behind.

use std::{borrow::Cow, collections::HashMap, fmt::Display, mem, net::IpAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::{
    boot::{MachineRef, Result, script::Expected},
    catalog::Catalog,
    metrics::Metrics,
    model::{Event, MacAddr, Outcome, Stage, Timestamp, Topic, text},
    replicas::Replicas,
    state::State,
};

/// Events that may wait for the database. More are logged, and not stored.
const UNSAVED: usize = 100_000;
/// Events that a watcher of every machine may fall behind by, before it misses some.
const FEED_BACKLOG: usize = 16_384;
/// The same for a watcher of one machine.
const MACHINE_BACKLOG: usize = 256;
const DETAIL_CHARS: usize = 1000;
/// Between this many addresses and twice as many are remembered.
const ADDRESSES: usize = 50_000;

pub struct Timeline {
    state: State,
    catalog: Arc<Catalog>,
    metrics: Arc<Metrics>,
    replicas: Replicas,
    feed: broadcast::Sender<Event>,
    unsaved: Mutex<Vec<Event>>,
    /// One channel a watched machine, so that a storm elsewhere cannot overrun a watcher.
    watchers: Mutex<HashMap<String, broadcast::Sender<Event>>>,
    /// The same by MAC, for those who must hear of a machine whatever it comes to be called.
    mac_watchers: Mutex<HashMap<MacAddr, broadcast::Sender<Event>>>,
    /// The newer generation, then the older.
    addresses: Mutex<[HashMap<IpAddr, BootingClient>; 2]>,
}

/// Who was last at an address, and the files that its script named. A request for a file says
/// nothing else about its sender.
#[derive(Clone)]
pub struct BootingClient {
    pub mac: MacAddr,
    pub expected: Arc<[Expected]>,
}

impl Timeline {
    pub fn new(state: &State, catalog: &Arc<Catalog>, metrics: &Arc<Metrics>) -> Arc<Self> {
        let (unsaved, watchers, mac_watchers, addresses) = Default::default();
        Arc::new(Self {
            state: state.clone(),
            catalog: catalog.clone(),
            metrics: metrics.clone(),
            replicas: Replicas::of(state),
            feed: broadcast::Sender::new(FEED_BACKLOG),
            unsaved,
            watchers,
            mac_watchers,
            addresses,
        })
    }

    /// Every machine's events from now on.
    pub fn follow_all(&self) -> broadcast::Receiver<Event> {
        self.feed.subscribe()
    }

    /// Adds a line to the log and to the timeline of the machine with this MAC.
    pub fn record(
        &self,
        mac: MacAddr,
        topic: impl Into<Topic>,
        outcome: Outcome,
        detail: impl Display,
    ) {
        self.record_for(
            &MachineRef::of_mac(&self.catalog.snapshot(), mac).name,
            topic,
            outcome,
            detail,
        );
    }

    pub fn record_for(
        &self,
        machine: &str,
        topic: impl Into<Topic>,
        outcome: Outcome,
        detail: impl Display,
    ) {
        self.record_about(machine, None, topic, outcome, detail);
    }

    pub fn record_about(
        &self,
        machine: &str,
        template: Option<String>,
        topic: impl Into<Topic>,
        outcome: Outcome,
        detail: impl Display,
    ) {
        let mut detail = detail.to_string();
        if let Cow::Owned(escaped) = text::one_line(&detail) {
            detail = escaped;
        }
        if detail.len() > DETAIL_CHARS {
            detail = detail.chars().take(DETAIL_CHARS).collect();
        }
        let Topic(stage, mark) = topic.into();
        log(machine, stage, outcome, &detail);
        let event = Event {
            at: Timestamp::now(),
            machine: machine.into(),
            stage,
            mark,
            outcome,
            detail,
            template,
        };
        self.tell_watchers(&event);
        self.metrics.event(&event);
        let mut unsaved = self.unsaved.lock();
        // Under the lock, so that whoever hears of it and then flushes will find it stored.
        if self.feed.receiver_count() > 0 {
            let _ = self.feed.send(event.clone());
        }
        if self.state.exists() && unsaved.len() < UNSAVED {
            unsaved.push(event);
        }
    }

    fn tell_watchers(&self, event: &Event) {
        if let Some(watchers) = self.watchers.lock().get(&event.machine) {
            let _ = watchers.send(event.clone());
        }
        let by_mac = self.mac_watchers.lock();
        if !by_mac.is_empty()
            && let Ok(machine) = MachineRef::find(&self.catalog.snapshot(), &event.machine)
            && let Some(watchers) = machine.macs.iter().find_map(|mac| by_mac.get(mac))
        {
            let _ = watchers.send(event.clone());
        }
    }

    /// Shows an event that another replica has logged, counted and stored.
    pub fn relay_event(&self, event: Event) {
        self.tell_watchers(&event);
        let _ = self.feed.send(event);
    }

    /// For a request that may have named no machine. Then it is only logged.
    pub fn record_request(
        &self,
        (subject, peer): (Option<&MachineRef>, Option<IpAddr>),
        topic: impl Into<Topic>,
        outcome: Outcome,
        detail: impl Display,
    ) {
        match subject {
            Some(subject) => self.record_for(&subject.name, topic, outcome, detail),
            None => {
                let who = peer.map_or("a client".into(), |peer| peer.to_string());
                log(&who, topic.into().0, outcome, &text::one_line(&detail.to_string()));
            }
        }
    }

    /// The machine's events from now on.
    pub fn follow(&self, machine: &str) -> broadcast::Receiver<Event> {
        let mut watchers = self.watchers.lock();
        watchers.retain(|_, sender| sender.receiver_count() > 0);
        watchers
            .entry(machine.into())
            .or_insert_with(|| broadcast::channel(MACHINE_BACKLOG).0)
            .subscribe()
    }

    /// The same for the machine that has these MACs, through any rename.
    pub fn follow_macs(&self, macs: &[MacAddr]) -> broadcast::Receiver<Event> {
        let mut watchers = self.mac_watchers.lock();
        watchers.retain(|_, sender| sender.receiver_count() > 0);
        let shared = macs.iter().find_map(|mac| watchers.get(mac)).cloned();
        let sender = shared.unwrap_or_else(|| broadcast::channel(MACHINE_BACKLOG).0);
        watchers.extend(macs.iter().map(|mac| (*mac, sender.clone())));
        sender.subscribe()
    }

    /// The machine's latest events, oldest first.
    pub async fn events(&self, machine: &str, limit: u32) -> Result<Vec<Event>> {
        self.flush().await;
        Ok(self.state.store()?.read(|tx| tx.events(machine, limit))?)
    }

    /// Stores the events that are waiting, after every write queued before them.
    pub async fn flush(&self) {
        let Ok(store) = self.state.store() else { return };
        if store.shared().is_some_and(|database| database.is_away()) {
            return;
        }
        let written = {
            let mut unsaved = self.unsaved.lock();
            let events = mem::take(&mut *unsaved);
            store.write_plainly(move |tx| tx.add_events(&events))
        };
        // The store has logged the cause, and events are not worth refusing anything for.
        let _ = written.await;
    }

    /// Notes whose an address is, so that its requests for files reach the right timeline.
    pub fn note_address(&self, address: IpAddr, mac: MacAddr) {
        if self.mac_at(address) != Some(mac) {
            self.note_client(address, BootingClient { mac, expected: Arc::new([]) });
        }
    }

    pub fn mac_at(&self, address: IpAddr) -> Option<MacAddr> {
        self.client_at(address).map(|client| client.mac)
    }

    pub fn note_client(&self, address: IpAddr, client: BootingClient) {
        self.replicas.say("Visitor", || (address, client.mac, &client.expected[..]));
        self.remember_client(address, client);
    }

    pub fn remember_client(&self, address: IpAddr, client: BootingClient) {
        let [newer, older] = &mut *self.addresses.lock();
        if newer.len() >= ADDRESSES {
            *older = mem::take(newer);
        }
        newer.insert(address, client);
    }

    pub fn client_at(&self, address: IpAddr) -> Option<BootingClient> {
        self.addresses.lock().iter().find_map(|known| known.get(&address)).cloned()
    }
}

fn log(who: &str, stage: Stage, outcome: Outcome, detail: &str) {
    let (stage, name) = (stage.name(), outcome.name());
    match outcome {
        Outcome::Done => {
            tracing::info!(machine = who, stage, outcome = name, "{who} {stage}: {detail}")
        }
        Outcome::Warning => {
            tracing::warn!(machine = who, stage, outcome = name, "{who} {stage}: {detail}")
        }
        Outcome::Failed => {
            tracing::error!(machine = who, stage, outcome = name, "{who} {stage}: {detail}")
        }
    }
}
