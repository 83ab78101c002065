//! `rackboot agent`: keeps a machine's tokens and secrets current, and runs its hooks.

mod facts;
mod files;
mod hooks;
mod join;
mod link;
mod paths;
mod system;
mod tpm;

use std::{
    collections::BTreeSet,
    fs,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow};
use files::RunDir;
pub use join::join;
use link::{Backoff, Link};
pub use paths::Paths;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Mutex, mpsc, watch},
    time::{sleep, timeout},
};

use crate::{
    client::v1::{Assignment, Order, OrderResult, report_request::News},
    model::Phase,
};

/// Reports that may wait for a server that is away. More are only logged.
const BACKLOG: usize = 256;
/// How long a shutdown waits for the server to hear of it.
const FAREWELL: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// With no news, it only marks a place in the queue.
struct Letter {
    news: Option<News>,
    _sent: Option<watch::Receiver<()>>,
}

struct Agent {
    link: Link,
    dir: RunDir,
    /// The latest assignment.
    known: watch::Sender<Option<Assignment>>,
    outbox: mpsc::Sender<Letter>,
    /// Held while stop hooks run, so that a shutdown waits for them and does not run them again.
    stop_hooks: Mutex<()>,
    stopping: AtomicBool,
}

/// Runs until it is signalled.
pub async fn run(paths: &Paths) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let path = paths.config.display();
    let config = fs::read(&paths.config).with_context(|| {
        format!("cannot read {path}; set `rackboot.agent` in the machine's profile, or run `rackboot agent join`")
    })?;
    // The parser's own message may quote the credential.
    let config = serde_json::from_slice(&config)
        .ok()
        .with_context(|| format!("{path} is damaged; run `rackboot agent join`"))?;
    let (dir, (outbox, letters)) = (RunDir::open(&paths.run_dir)?, mpsc::channel(BACKLOG));
    let link = Link::new(config, &files::load_key(&paths.key)?, paths)?;
    // A soft reboot keeps /run and the kernel's boot id.
    if dir.is_marked(files::STOPPED) && !system::is_shutting_down().await {
        [files::STOPPED, files::STARTED].into_iter().for_each(|mark| dir.unmark(mark));
    }
    let (stopping, known) = (dir.is_marked(files::STOPPED).into(), watch::Sender::new(None));
    let agent = Agent { link, dir, known, outbox, stop_hooks: Mutex::new(()), stopping };

    let leaving = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        agent.leave().await;
    };
    let working = async {
        tokio::join!(
            agent.keep_in_touch(),
            agent.post(letters),
            agent.watch_facts(paths),
            agent.start(),
            agent.obey()
        )
    };
    tokio::select! { () = leaving => {}, _ = working => {} }
    Ok(())
}

impl Agent {
    async fn keep_in_touch(&self) {
        let (mut revision, mut backoff) = (String::new(), Backoff::default());
        let (mut restarts, mut told) = (BTreeSet::new(), String::new());
        loop {
            let outcome = match self.link.check_in(&revision).await {
                Ok(same) if same.revision == revision => Ok(()),
                Ok(new) => {
                    let applied = self.apply(&new, &mut restarts).await;
                    // It is tried every few seconds, which would push all else off the timeline.
                    let fault = applied.as_ref().err().map(ToString::to_string).unwrap_or_default();
                    if let Some(error) = applied.as_ref().err().filter(|_| fault != told) {
                        self.tell(News::Trouble(format!("{error:#}")));
                    }
                    told = fault;
                    applied.map(|()| revision = new.revision)
                }
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => backoff.wait(&error).await,
            }
        }
    }

    /// `restarts` are the units that an earlier, failed try still owes a restart.
    async fn apply(&self, new: &Assignment, restarts: &mut BTreeSet<String>) -> anyhow::Result<()> {
        if new.revoked {
            tracing::warn!("its key is revoked, so its tokens and secrets are deleted");
            return self.dir.empty();
        }
        // What is stopping may still need the secret that it started with.
        let stopping = self.stopping.load(Ordering::Relaxed) || new.order.is_some();
        self.dir.write(new, !stopping && !new.secrets_withheld, restarts)?;
        let old = self.known.send_replace(Some(new.clone()));
        if old.is_none_or(|old| old.boot_id != new.boot_id) {
            tracing::info!("checked in as {}, in boot {}", new.machine, new.boot_id);
        }
        if restarts.is_empty() || stopping || system::is_shutting_down().await {
            return Ok(());
        }
        for unit in std::mem::take(restarts) {
            tracing::info!("restarting {unit}, since its secret changed");
            if let Err(error) = system::systemctl(&["--no-block", "restart", &unit]).await {
                self.trouble(error);
            }
        }
        Ok(())
    }

    fn tell(&self, news: News) {
        let _ = self.outbox.try_send(Letter { news: Some(news), _sent: None });
    }

    fn trouble(&self, error: anyhow::Error) {
        tracing::warn!("{error:#}");
        self.tell(News::Trouble(format!("{error:#}")));
    }

    /// Waits a little for the server to have heard all that it was told.
    async fn flush(&self) {
        let (sent, receipt) = watch::channel(());
        let _ = self.outbox.try_send(Letter { news: None, _sent: Some(receipt) });
        let _ = timeout(FAREWELL, sent.closed()).await;
    }

    async fn checked_in(&self) {
        let _ = self.known.subscribe().wait_for(Option::is_some).await;
    }

    /// If it changes, a clone may have spoken for the machine meanwhile, so reports are made again.
    fn boot_id(&self) -> Option<String> {
        self.known.borrow().as_ref().map(|known| known.boot_id.clone())
    }

    /// Sends reports in order, each until the server has answered.
    async fn post(&self, mut letters: mpsc::Receiver<Letter>) {
        while let Some(letter) = letters.recv().await {
            let mut backoff = Backoff::default();
            while let Some(news) = &letter.news
                && let Err(error) = self.link.report(news.clone()).await
                && !link::is_refusal(&error)
            {
                backoff.wait(&error).await;
            }
        }
    }

    /// Host keys and addresses often come after the agent has started.
    async fn watch_facts(&self, paths: &Paths) {
        self.checked_in().await;
        let mut told = None;
        loop {
            let facts = (self.boot_id(), facts::gather(&paths.ssh_dir));
            if told.as_ref() != Some(&facts) && self.outbox.capacity() > BACKLOG / 2 {
                self.tell(News::Facts(facts.1.clone()));
                told = Some(facts);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Runs the start hooks once in each boot, however often the agent restarts.
    async fn start(&self) {
        self.checked_in().await;
        // A start hook may need the secrets, and an approval will bring them.
        let must_wait = |known: &Option<Assignment>| {
            let has_hooks = |known: &Assignment| {
                known.hooks.as_ref().is_some_and(|hooks| !hooks.start.is_empty())
            };
            known.as_ref().is_some_and(|known| known.secrets_withheld && has_hooks(known))
        };
        if !self.dir.is_marked(files::STARTED) && must_wait(&self.known.borrow()) {
            let until = self.known.borrow().as_ref().map(|known| known.withheld_until.clone());
            let until = until.unwrap_or_default();
            self.trouble(anyhow!("its secrets are withheld, so its start hooks wait for {until}"));
            let _ = self.known.subscribe().wait_for(|known| !must_wait(known)).await;
        }
        let ok = self.dir.is_marked(files::STARTED) || self.run_hooks(Phase::Start).await;
        if ok {
            self.dir.mark(files::STARTED);
        }
        let (mut known, mut told) = (self.known.subscribe(), None);
        loop {
            let boot = self.boot_id();
            if told != boot && (told.is_none() || !self.stopping.load(Ordering::Relaxed)) {
                self.tell(News::Ready(ok));
            }
            told = boot;
            if known.changed().await.is_err() {
                return;
            }
        }
    }

    async fn obey(&self) {
        let (mut known, mut last) = (self.known.subscribe(), None::<OrderResult>);
        while known.changed().await.is_ok() {
            let order = known.borrow_and_update().as_ref().and_then(|it| it.order.clone());
            let Some(Order { id, kind, .. }) = order else { continue };
            // A server that crashed gives its order again, and may not have heard the answer.
            if let Some(answer) = last.as_ref().filter(|answer| answer.id == id) {
                self.tell(News::Order(answer.clone()));
                continue;
            }
            let phase = Phase::of_order(&kind);
            let ok = match phase {
                Some(Phase::Stop) => self.stop().await,
                Some(phase) => self.run_hooks(phase).await,
                None => {
                    self.trouble(anyhow!(
                        "this agent does not know the order {kind:.64?}; upgrade it"
                    ));
                    false
                }
            };
            self.tell(News::Order(last.insert(OrderResult { id, ok }).clone()));
            if phase == Some(Phase::Stop) {
                self.flush().await;
                if let Err(error) = system::systemctl(&["--no-block", "poweroff"]).await {
                    self.dir.unmark(files::STOPPED);
                    self.stopping.store(false, Ordering::Relaxed);
                    self.trouble(error);
                }
            }
        }
    }

    async fn stop(&self) -> bool {
        self.stopping.store(true, Ordering::Relaxed);
        let _running = self.stop_hooks.lock().await;
        let ok = self.dir.is_marked(files::STOPPED) || self.run_hooks(Phase::Stop).await;
        self.dir.mark(files::STOPPED);
        ok
    }

    /// A restart of the agent alone runs no hook.
    async fn leave(&self) {
        if self.stopping.load(Ordering::Relaxed) || system::is_shutting_down().await {
            self.stop().await;
            self.link.stop_checking_in();
            self.tell(News::Leaving(true));
        }
        self.flush().await;
    }

    /// A hook that fails ends a start, a drain or a delete. A stop goes on, since the power will go anyway.
    async fn run_hooks(&self, phase: Phase) -> bool {
        let all = self.dir.hooks();
        let hooks = match phase {
            Phase::Start => all.start,
            Phase::Drain => all.drain,
            Phase::Stop => all.stop,
            Phase::Delete => all.delete,
        };
        let mut ok = true;
        for (number, hook) in (1..).zip(&hooks) {
            let title = match hook.name.as_str() {
                "" => format!("{phase} hook {number}"),
                name => format!("{phase} hook {name:.64?}"),
            };
            let result = hooks::run(title, hook, &self.dir).await;
            tracing::info!("{} {}", result.title, result.outcome);
            ok &= result.ok;
            self.tell(News::Hook(result));
            if !ok && phase != Phase::Stop {
                break;
            }
        }
        ok
    }
}
