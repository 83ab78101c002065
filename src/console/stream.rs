//! One machine's console, as its viewers share it.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Notify, broadcast, mpsc, oneshot},
    task::AbortHandle,
};

use crate::boot::Refusal;

#[derive(Default)]
pub struct OpenConsoles {
    /// Each lasts while it has a viewer.
    pub(super) streams: Mutex<HashMap<String, Arc<Stream>>>,
    pub(super) recorders: Mutex<HashMap<String, AbortHandle>>,
}

pub(super) struct Stream {
    pub(super) output: broadcast::Sender<ConsoleOutput>,
    pub(super) keys: mpsc::Sender<ConsoleKeys>,
    /// Whether it is connected, or why not, for a viewer who joins later.
    pub(super) state: Mutex<Option<ConsoleOutput>>,
    pub(super) take_over: AtomicBool,
    pub(super) reconnect: Notify,
    /// This replica is the one that talks to the BMC.
    pub(super) is_ours: AtomicBool,
    /// Takes what viewers on other replicas ask for.
    pub(super) relay: Mutex<Option<mpsc::Sender<Relayed>>>,
}

impl Stream {
    pub(super) fn announce(&self, news: ConsoleOutput) {
        let mut state = self.state.lock();
        if state.replace(news.clone()).as_ref() != Some(&news) {
            drop(self.output.send(news));
        }
    }
}

pub struct Viewer {
    pub(super) first: Option<ConsoleOutput>,
    pub(super) output: broadcast::Receiver<ConsoleOutput>,
    pub keys: mpsc::Sender<ConsoleKeys>,
}

impl Viewer {
    /// Cancel safe.
    pub async fn next(&mut self) -> ConsoleOutput {
        use broadcast::error::RecvError;
        if let Some(first) = self.first.take() {
            return first;
        }
        self.output.recv().await.unwrap_or_else(|error| match error {
            RecvError::Lagged(_) => {
                ConsoleOutput::Notice("some output came too fast, and is missing".into())
            }
            RecvError::Closed => {
                ConsoleOutput::Failed(Refusal::unavailable("the console has closed; open it again"))
            }
        })
    }
}

#[derive(Clone, PartialEq)]
pub enum ConsoleOutput {
    Text(Bytes),
    Connected,
    Notice(String),
    /// Trying again would not help. Nothing follows.
    Failed(Refusal),
}

pub enum ConsoleKeys {
    Text(Vec<u8>),
    Break,
    /// Dropped once the BMC has taken all that came before it, or never will.
    Flush(oneshot::Sender<()>),
}

#[derive(Serialize, Deserialize)]
pub enum Relayed {
    Record,
    StopRecording,
    Wanted { take_over: bool },
    Keys(Vec<u8>),
    Break,
    Text(Vec<u8>),
    Connected,
    Notice(String),
    Failed(String),
}
