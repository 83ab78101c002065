//! One replica holds a machine's console, and passes it on to viewers at the others.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::sync::mpsc;

use super::{
    Consoles,
    mirror::CHUNK,
    stream::{ConsoleKeys, ConsoleOutput, Relayed, Stream, Viewer},
};
use crate::boot::Refusal;

/// How long the holder goes on for a replica that has stopped asking.
const UNASKED: Duration = Duration::from_secs(5);
/// A paste of this many words waits for the BMC. More is lost.
const KEYS_BACKLOG: usize = 1024;

impl Consoles {
    pub fn hear_of_console(self: &Arc<Self>, name: &str, relayed: Relayed) {
        let stream = self.open.streams.lock().get(name).cloned();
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
