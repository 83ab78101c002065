//! Serial consoles. A BMC has one Serial-over-LAN stream, so the server holds it for all viewers.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    sync::{broadcast, mpsc},
    time::sleep,
};

use super::{
    Consoles,
    stream::{ConsoleKeys, ConsoleOutput, Stream, Viewer},
};
use crate::{
    bmc::{Cause, Console, ConsoleInput},
    boot::{MachineRef, Refusal, Result},
    model::{Outcome, Stage},
};

/// Packets of output that a viewer may fall behind by, before it misses some.
const BACKLOG: usize = 1024;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);

impl Consoles {
    /// Joins a machine's console. Someone else's own login to it is ended only with `take_over`.
    pub fn open_console(
        self: &Arc<Self>,
        name: &str,
        take_over: bool,
        caller: &str,
    ) -> Result<Viewer> {
        let subject = MachineRef::find(&self.records.snapshot(), name)?;
        self.power
            .bmc_of(&subject)
            .map_err(|it| Refusal::invalid(format!("{name} has no console: {it}")))?;
        let verb = if take_over { "take over" } else { "open" };
        self.timeline.record_for(
            &subject.name,
            Stage::Power,
            Outcome::Done,
            format_args!("{caller} asked to {verb} its console"),
        );
        Ok(self.join_console(&subject.name, take_over))
    }

    pub(super) fn join_console(self: &Arc<Self>, name: &str, take_over: bool) -> Viewer {
        let mut streams = self.open.streams.lock();
        let mut new = None;
        let stream = streams.entry(name.into()).or_insert_with(|| {
            let (keys, typed) = mpsc::channel(16);
            new = Some(typed);
            let (state, take_over, reconnect, is_ours, relay) = Default::default();
            Arc::new(Stream {
                output: broadcast::channel(BACKLOG).0,
                keys,
                state,
                take_over,
                reconnect,
                is_ours,
                relay,
            })
        });
        let state = stream.state.lock();
        let viewer = Viewer {
            first: state.clone(),
            output: stream.output.subscribe(),
            keys: stream.keys.clone(),
        };
        if take_over && *state != Some(ConsoleOutput::Connected) {
            stream.take_over.store(true, Ordering::Relaxed);
        }
        if let Some(typed) = new {
            tokio::spawn(self.clone().hold_console(name.into(), stream.clone(), typed));
        }
        viewer
    }

    /// A BMC can lose the stream at a power change and say nothing, so it is not waited for.
    pub fn reconnect_console(&self, name: &str) {
        if let Some(stream) = self.open.streams.lock().get(name) {
            stream.reconnect.notify_waiters();
        }
    }

    async fn hold_console(
        self: Arc<Self>,
        name: String,
        stream: Arc<Stream>,
        mut typed: mpsc::Receiver<ConsoleKeys>,
    ) {
        let Some((_lock, mut was_ours)) = self.mirror_console(&name, &stream, &mut typed).await
        else {
            return;
        };
        let mut retry = FIRST_RETRY;
        loop {
            let reconnect = stream.reconnect.notified();
            let failure = match self.connect_console(&name, &stream, was_ours).await {
                Ok(Ok(mut console)) => {
                    // Keys from before could land in the firmware's set-up.
                    while typed.try_recv().is_ok() {}
                    stream.take_over.store(false, Ordering::Relaxed);
                    stream.announce(ConsoleOutput::Connected);
                    let input = console.input();
                    let why = tokio::select! {
                        biased;
                        why = show(&mut console, &stream) => why,
                        () = type_into(input, &mut typed) => "reconnecting".into(),
                        () = reconnect => "reconnecting after a power change".into(),
                        () = stream.output.closed() => "connecting".into(),
                    };
                    stream.announce(ConsoleOutput::Notice(why));
                    console.close().await;
                    (retry, was_ours) = (FIRST_RETRY, true);
                    None
                }
                Ok(Err(passing)) => {
                    stream.announce(ConsoleOutput::Notice(format!("{passing}; trying again")));
                    tokio::select! {
                        () = sleep(retry) => retry = LAST_RETRY.min(retry * 2),
                        () = async { while typed.recv().await.is_some() {} } => {}
                        () = reconnect => retry = FIRST_RETRY,
                        () = stream.output.closed() => {}
                    }
                    None
                }
                Err(refusal) => Some(refusal),
            };
            // Under the lock, so that nobody joins a stream that is ending.
            let mut streams = self.open.streams.lock();
            if failure.is_some() || stream.output.receiver_count() == 0 {
                streams.remove(&name);
                return failure
                    .into_iter()
                    .for_each(|it| stream.announce(ConsoleOutput::Failed(it)));
            }
        }
    }

    /// The inner error is one that may pass.
    async fn connect_console(
        &self,
        name: &str,
        stream: &Stream,
        was_ours: bool,
    ) -> Result<std::result::Result<Console, String>> {
        // A BMC that drops each console at once must not be hammered.
        if was_ours {
            sleep(FIRST_RETRY).await;
        }
        let subject = MachineRef::find(&self.records.snapshot(), name)?;
        let take_over = stream.take_over.load(Ordering::Relaxed);
        match self.power.open_console(&subject, &self.power.bmc_of(&subject)?, take_over).await {
            Ok(console) => Ok(Ok(console)),
            // Later on, the other login may be our own last one, until the BMC expires it.
            Err(error) if error.cause == Cause::SolInUse && !was_ours => {
                Err(Refusal::broken(format!("{error} with --force")))
            }
            Err(error) if error.cause.is_lasting() => Err(error.into()),
            Err(error) => Ok(Err(error.to_string())),
        }
    }
}

/// Returns why the output ended.
async fn show(console: &mut Console, stream: &Stream) -> String {
    loop {
        match console.read().await {
            Ok(text) => drop(stream.output.send(ConsoleOutput::Text(text.into()))),
            Err(_) => return "the link dropped; reconnecting".into(),
        }
    }
}

/// A failure to send shows on the reading side.
async fn type_into(input: ConsoleInput, typed: &mut mpsc::Receiver<ConsoleKeys>) {
    while let Some(keys) = typed.recv().await {
        match keys {
            ConsoleKeys::Text(text) => input.write(&text).await,
            ConsoleKeys::Break => input.send_break().await,
            ConsoleKeys::Flush(_done) => input.flush().await,
        };
    }
}
