//! Showing a console that another replica holds.

use std::{sync::atomic::Ordering, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    Consoles,
    stream::{ConsoleKeys, ConsoleOutput, Relayed, Stream},
};
use crate::state::Lock;

const ASK_EVERY: Duration = Duration::from_secs(1);

/// Bytes in a word, where each takes up to four.
pub(super) const CHUNK: usize = 1024;

impl Consoles {
    pub(super) fn relay(&self, name: &str, relayed: Relayed) {
        self.replicas.say("Console", || (name, relayed));
    }

    /// Shows another replica's console for as long as it has it. Returns once this replica has it,
    /// with whether another had it before; or `None` once nobody is looking.
    pub(super) async fn mirror_console(
        &self,
        name: &str,
        stream: &Stream,
        typed: &mut mpsc::Receiver<ConsoleKeys>,
    ) -> Option<(Option<Lock>, bool)> {
        let Some(store) = self.records.store().ok().filter(|_| self.replicas.exist()) else {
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
            let mut streams = self.open.streams.lock();
            if stream.output.receiver_count() == 0 {
                streams.remove(name);
                return None;
            }
        }
    }
}
