//! One replica holds a machine's console, and passes it on to viewers at the others.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{ConsoleKeys, ConsoleOutput, Stream, Viewer};
use crate::{
    boot::Refusal,
    service::{Service, replicas::Word},
    state::Lock,
};

const ASK_EVERY: Duration = Duration::from_secs(1);
/// How long the holder goes on for a replica that has stopped asking.
const UNASKED: Duration = Duration::from_secs(5);
/// Bytes in a word, where each takes up to four.
const CHUNK: usize = 1024;
/// A paste of this many words waits for the BMC. More is lost.
const KEYS_BACKLOG: usize = 1024;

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

impl Service {
    pub(super) fn relay(&self, name: &str, relayed: Relayed) {
        self.replicas.say(|| Word::Console(name.into(), relayed));
    }

    /// Shows another replica's console for as long as it has it. Returns once this replica has it,
    /// with whether another had it before; or `None` once nobody is looking.
    pub(super) async fn mirror_console(
        &self,
        name: &str,
        stream: &Stream,
        typed: &mut mpsc::Receiver<ConsoleKeys>,
    ) -> Option<(Option<Lock>, bool)> {
        let Some(store) = self.store().ok().filter(|_| self.replicas.exist()) else {
            return Some((None, false));
        };
        loop {
            match store.try_lock(format!("console/{name}")).await {
                Ok(Some(lock)) => {
                    stream.is_ours.store(true, Ordering::Relaxed);
                    return Some((Some(lock), stream.state.lock().is_some()));
                }
                Ok(None) => {
                    let take_over = stream.take_over.swap(false, Ordering::Relaxed);
                    self.relay(name, Relayed::Wanted { take_over });
                }
                Err(error) => stream.announce(ConsoleOutput::Notice(error.to_string())),
            }
            let next = Instant::now() + ASK_EVERY;
            loop {
                tokio::select! {
                    () = sleep_until(next) => break,
                    Some(keys) = typed.recv() => match keys {
                        ConsoleKeys::Text(text) => {
                            text.chunks(CHUNK).for_each(|it| self.relay(name, Relayed::Keys(it.into())));
                        }
                        ConsoleKeys::Break => self.relay(name, Relayed::Break),
                        ConsoleKeys::Flush(_) => {}
                    },
                }
            }
            // Under the lock, so that nobody joins a stream that is ending.
            let mut streams = self.consoles.streams.lock();
            if stream.output.receiver_count() == 0 {
                streams.remove(name);
                return None;
            }
        }
    }

    pub(in crate::service) fn hear_of_console(self: &Arc<Self>, name: &str, relayed: Relayed) {
        let stream = self.consoles.streams.lock().get(name).cloned();
        match (relayed, stream) {
            (Relayed::Record, _) => self.record_here(name, false),
            (Relayed::StopRecording, _) => self.stop_recording_here(name),
            (asked, Some(stream)) if stream.is_ours.load(Ordering::Relaxed) => {
                let mut relay = stream.relay.lock();
                relay.take_if(|relay| relay.is_closed());
                let relay = relay.get_or_insert_with(|| {
                    let (sender, asked) = mpsc::channel(KEYS_BACKLOG);
                    let viewer = self.join_console(name, false);
                    tokio::spawn(self.clone().pass_console_on(
                        name.into(),
                        stream.clone(),
                        viewer,
                        asked,
                    ));
                    sender
                });
                drop(relay.try_send(asked));
            }
            (Relayed::Text(text), Some(stream)) => {
                _ = stream.output.send(ConsoleOutput::Text(text.into()))
            }
            (Relayed::Connected, Some(stream)) => stream.announce(ConsoleOutput::Connected),
            (Relayed::Notice(notice), Some(stream)) => {
                stream.announce(ConsoleOutput::Notice(notice))
            }
            (Relayed::Failed(why), Some(stream)) => {
                stream.announce(ConsoleOutput::Failed(Refusal::broken(why)));
            }
            _ => {}
        }
    }

    async fn pass_console_on(
        self: Arc<Self>,
        name: String,
        stream: Arc<Stream>,
        mut viewer: Viewer,
        mut asked: mpsc::Receiver<Relayed>,
    ) {
        let keys = viewer.keys.clone();
        let show = |output| match output {
            ConsoleOutput::Text(text) => {
                text.chunks(CHUNK).for_each(|it| self.relay(&name, Relayed::Text(it.into())));
            }
            ConsoleOutput::Connected => self.relay(&name, Relayed::Connected),
            ConsoleOutput::Notice(notice) => self.relay(&name, Relayed::Notice(notice)),
            ConsoleOutput::Failed(refusal) => self.relay(&name, Relayed::Failed(refusal.message)),
        };
        let output = async {
            loop {
                let output = viewer.next().await;
                show(output.clone());
                if matches!(output, ConsoleOutput::Failed(_)) {
                    return;
                }
            }
        };
        let input = async {
            while let Ok(Some(asked)) = tokio::time::timeout(UNASKED, asked.recv()).await {
                match asked {
                    Relayed::Keys(text) => drop(keys.send(ConsoleKeys::Text(text)).await),
                    Relayed::Break => drop(keys.send(ConsoleKeys::Break).await),
                    Relayed::Wanted { take_over } => {
                        let state = stream.state.lock().clone();
                        if take_over && state != Some(ConsoleOutput::Connected) {
                            stream.take_over.store(true, Ordering::Relaxed);
                        }
                        // For a replica that has only just come.
                        state.into_iter().for_each(show);
                    }
                    _ => {}
                }
            }
        };
        tokio::select! { () = output => {}, () = input => {} }
    }
}
