//! `rackboot agent`: keeps a machine's tokens and secrets current, and runs its hooks.

mod binaries;
mod contact;
mod download;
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
    fs, io,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use binaries::{Binaries, TRIAL_TIME, Trial, own_hash};
use contact::Contact;
use files::RunDir;
pub use join::join;
use link::{Backoff, Link};
pub use paths::Paths;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Mutex, RwLock, mpsc, watch},
    time::{sleep, timeout},
};

use crate::{
    client::v1::{Assignment, Order, OrderResult, Upgrade, UpgradeResult, report_request::News},
    model::{AgentConfig, Phase},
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
    binaries: Binaries,
    saved_hooks: PathBuf,
    /// The latest assignment, and whether its tokens and secrets have ever been written.
    known: watch::Sender<Option<Assignment>>,
    written: watch::Sender<bool>,
    outbox: mpsc::Sender<Letter>,
    /// Whether the start hooks succeeded, once they have run.
    started: parking_lot::Mutex<Option<bool>>,
    /// Shared while hooks run or an order is obeyed. An upgrade waits for it.
    working: RwLock<()>,
    /// Held while stop hooks run, so that a shutdown waits for them and does not run them again.
    stop_hooks: Mutex<()>,
    stopping: AtomicBool,
    signalled: AtomicBool,
}

fn open_link(paths: &Paths) -> anyhow::Result<Link> {
    let path = paths.config.display();
    let config = fs::read(&paths.config).with_context(|| {
        format!("cannot read {path}; set `rackboot.agent` in the machine's profile, or run `rackboot agent join`")
    })?;
    // The parser's own message may quote the credential.
    let config: AgentConfig = serde_json::from_slice(&config)
        .ok()
        .with_context(|| format!("{path} is damaged; run `rackboot agent join`"))?;
    let contact = Contact::of(&config, paths).with_what_was_learnt();
    Link::new(contact, config.credential, &files::load_key(&paths.key)?, paths)
}

/// Checks in once, and returns the hash of this binary.
pub async fn probe(paths: &Paths) -> anyhow::Result<&'static str> {
    open_link(paths)?.check_in("").await.map(|_| own_hash())
}

/// Runs until it is signalled.
pub async fn run(paths: &Paths) -> anyhow::Result<()> {
    let binaries = Binaries::new(paths)?;
    let trial = binaries.hand_over();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (link, dir) = (open_link(paths)?, RunDir::open(paths)?);
    // A soft reboot keeps /run and the kernel's boot id.
    if dir.is_marked(files::STOPPED) && !system::is_shutting_down().await {
        [files::STOPPED, files::STARTED].into_iter().for_each(|mark| dir.unmark(mark));
    }
    let (outbox, letters) = mpsc::channel(BACKLOG);
    let in_this_boot = trial.as_ref().filter(|trial| trial.session == link.session);
    let agent = Agent {
        started: in_this_boot.and_then(|trial| trial.started).into(),
        stopping: dir.is_marked(files::STOPPED).into(),
        link,
        dir,
        binaries,
        saved_hooks: paths.hooks(),
        known: watch::Sender::new(None),
        written: watch::Sender::new(false),
        outbox,
        working: RwLock::default(),
        stop_hooks: Mutex::default(),
        signalled: false.into(),
    };

    let leaving = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        agent.signalled.store(true, Ordering::Relaxed);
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
    tokio::select! {
        () = leaving => Ok(()),
        _ = working => Ok(()),
        error = agent.take_upgrades(trial) => Err(error),
    }
}

/// The same words each time, and so without the name of a temporary file.
fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref::<io::Error>() {
        Some(cause) => format!("{error}: {}", cause.kind()),
        None => error.to_string(),
    }
}

impl Agent {
    async fn keep_in_touch(&self) {
        let (mut revision, mut backoff) = (String::new(), Backoff::default());
        let mut restarts = BTreeSet::new();
        loop {
            let outcome = match self.link.check_in(&revision).await {
                Ok(same) if same.revision == revision => Ok(()),
                Ok(new) => {
                    let applied = self.apply(&new, &mut restarts).await;
                    let fault = applied.as_ref().err().map(describe).unwrap_or_default();
                    let told = std::mem::replace(&mut *self.link.fault.lock(), fault.clone());
                    // It is tried every few seconds, which would push all else off the timeline.
                    if !fault.is_empty() && fault != told {
                        self.tell(News::Trouble(fault));
                    }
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
        let written = self.dir.write(new, !stopping && !new.secrets_withheld, restarts);
        self.written.send_if_modified(|ever| written.is_ok() && !std::mem::replace(ever, true));
        let saved = files::save_hooks(&self.saved_hooks, &new.hooks.clone().unwrap_or_default());
        let learnt = self.link.contact.lock().learn(&new.announced_server, &new.authorities);
        // An order is obeyed whatever could not be written.
        let old = self.known.send_replace(Some(new.clone()));
        if old.is_none_or(|old| old.boot_id != new.boot_id) {
            tracing::info!("checked in as {}, in boot {}", new.machine, new.boot_id);
        }
        written?;
        if restarts.is_empty() || stopping || system::is_shutting_down().await {
            return saved.and(learnt);
        }
        for unit in std::mem::take(restarts) {
            tracing::info!("restarting {unit}, since its secret changed");
            if let Err(error) = system::systemctl(&["--no-block", "restart", &unit]).await {
                self.trouble(error);
            }
        }
        saved.and(learnt)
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
        let _ = self.written.subscribe().wait_for(|written| *written).await;
        let earlier = self.started.lock().or(self.dir.is_marked(files::STARTED).then_some(true));
        // A start hook may need the secrets, and an approval will bring them.
        let must_wait = |known: &Option<Assignment>| {
            let has_hooks = |known: &Assignment| {
                known.hooks.as_ref().is_some_and(|hooks| !hooks.start.is_empty())
            };
            known.as_ref().is_some_and(|known| known.secrets_withheld && has_hooks(known))
        };
        if earlier.is_none() && must_wait(&self.known.borrow()) {
            let until = self.known.borrow().as_ref().map(|known| known.withheld_until.clone());
            let until = until.unwrap_or_default();
            self.trouble(anyhow!("its secrets are withheld, so its start hooks wait for {until}"));
            let _ = self.known.subscribe().wait_for(|known| !must_wait(known)).await;
        }
        let working = self.working.read().await;
        let ok = match earlier {
            Some(ok) => ok,
            None => self.run_hooks(Phase::Start).await,
        };
        *self.started.lock() = Some(ok);
        drop(working);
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
            let _working = self.working.read().await;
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

    /// It returns only if this binary has failed its trial, and the old one cannot be started.
    async fn take_upgrades(&self, trial: Option<Trial>) -> anyhow::Error {
        let mut last = String::new();
        if let Some(Trial { id, binary, .. }) = trial {
            let is_own = binary == own_hash();
            if is_own
                && timeout(TRIAL_TIME, self.checked_in()).await.is_err()
                && !self.signalled.load(Ordering::Relaxed)
            {
                return self.binaries.restore();
            }
            self.checked_in().await;
            let result = self.binaries.settle().and_then(|()| {
                is_own.then_some(()).context("the new binary was started, and did not check in")
            });
            last = self.tell_of_upgrade(id, result);
        }
        let mut known = self.known.subscribe();
        loop {
            let offer = known.borrow_and_update().as_ref().and_then(|known| known.upgrade.clone());
            if let Some(offer) = offer.filter(|offer| offer.id != last) {
                let result = self.upgrade(&offer).await;
                let _ = self.binaries.settle();
                last = self.tell_of_upgrade(offer.id, result);
            }
            let _ = known.changed().await;
        }
    }

    fn tell_of_upgrade(&self, id: String, result: anyhow::Result<()>) -> String {
        let fault = result.err().map(|error| format!("{error:#}"));
        fault.iter().for_each(|fault| tracing::warn!("it is not upgraded: {fault}"));
        self.tell(News::Upgrade(UpgradeResult {
            id: id.clone(),
            fault: fault.unwrap_or_default(),
        }));
        id
    }

    /// Where it succeeds, the process becomes the new binary.
    async fn upgrade(&self, Upgrade { id, binary }: &Upgrade) -> anyhow::Result<()> {
        if binary == own_hash() {
            return Ok(());
        }
        let session = self.link.session.clone();
        // The server would take the new binary for a clone.
        ensure!(
            files::is_session_kept(self.dir.path(), &session),
            "it could not write to {} when it started; make room, and restart the agent",
            self.dir.path().display()
        );
        download::fetch(&self.link, &self.binaries, binary).await?;
        download::probe(&self.binaries, binary).await?;
        let _idle = self.working.write().await;
        let started = *self.started.lock();
        self.binaries.open_trial(Trial {
            id: id.clone(),
            binary: binary.clone(),
            started,
            session,
        })?;
        self.flush().await;
        let is_going = system::is_shutting_down().await
            || [&self.stopping, &self.signalled].iter().any(|flag| flag.load(Ordering::Relaxed));
        ensure!(!is_going, "it is stopping");
        tracing::info!("upgrading to {binary:.8}");
        Err(self.binaries.start_trial(binary))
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
        let known =
            self.known.borrow().as_ref().map(|known| known.hooks.clone().unwrap_or_default());
        let all = known.unwrap_or_else(|| files::load_hooks(&self.saved_hooks));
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
