//! An IPMI client, for a BMC on the network or in this machine.

mod abilities;
mod boot_options;
pub mod channels;
pub mod chassis;
mod command;
mod console;
pub mod dcmi;
pub mod dcmi_settings;
mod effects;
pub mod event_names;
mod fields;
pub mod fru;
mod health;
mod lan;
pub mod lan_settings;
mod local;
pub mod mailbox;
pub mod mc;
pub mod multirecord;
pub mod names;
pub mod passwords;
mod recent;
mod relay;
pub mod repository;
mod route;
pub mod sdr;
mod sdr_reader;
#[cfg(test)]
mod sdr_tests;
pub mod sel;
pub mod sensors;
pub mod sessions;
mod severity;
pub mod sol_settings;
pub mod supermicro;
mod survey;
pub mod thresholds;
pub mod users;
pub mod watchdog;

use std::{path::Path, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

pub use boot_options::{BootFlags, BootOption, CD, DISK, GET_BOOT_OPTIONS, NETWORK, is_selector};
pub use chassis::Control;
use command::Command;
pub use console::{Console, ConsoleInput};
pub use effects::Effect;
pub use fields::{Privilege, Progress, latin1};
pub(super) use lan::connect as open_socket;
pub use relay::Relay;
pub use route::Addressing;

use super::{
    Cause,
    backoff::{Backoff, PATIENCE},
    lock::BmcLock,
    rmcp::{Hop, Login, Reply, Request, Suite},
};

/// A task that talks to the BMC. It logs out once `commands` is dropped.
struct Link {
    commands: mpsc::Sender<Command>,
    task: JoinHandle<()>,
}

pub struct Ipmi {
    /// The host and port, unless the BMC is local.
    remote: Option<((String, u16), Login)>,
    link: Option<Link>,
    lock: Arc<BmcLock>,
    suite: Option<Suite>,
    /// How long to keep trying while the BMC is busy or has no free login slot.
    pub patience: Duration,
    /// Overrides the vendor's boot device selector for a UEFI disk.
    pub uefi_disk_selector: Option<u8>,
    pub addressing: Addressing,
    /// The bytes of sensor records that stand in for the BMC's own.
    pub stored_records: Option<Vec<Vec<u8>>>,
    /// Owners of sensors that did not answer, and are not waited for again.
    silent: Vec<Hop>,
}

impl Ipmi {
    /// Does no I/O: `log_in` follows, so that `close` can clean up after an interrupted one.
    pub fn remote(host: &str, port: u16, login: Login) -> Self {
        Self::new(Some(((host.to_owned(), port), login)), None)
    }

    pub fn local(path: &Path) -> Result<Self, Cause> {
        let device = local::open(path)?;
        let (commands, receiver) = mpsc::channel(1);
        let task = tokio::task::spawn_blocking(move || local::run(device, receiver));
        Ok(Self::new(None, Some(Link { commands, task })))
    }

    /// A BMC that is only a function.
    #[cfg(any(test, fuzzing))]
    pub fn answered_by(
        mut bmc: impl FnMut(Request) -> Result<Reply, Cause> + Send + 'static,
    ) -> Self {
        let (commands, mut receiver) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            while let Some(Command::Request(request, answer)) = receiver.recv().await {
                drop(answer.send(bmc(request)));
            }
        });
        Self::new(None, Some(Link { commands, task }))
    }

    fn new(remote: Option<((String, u16), Login)>, link: Option<Link>) -> Self {
        let lock = Arc::default();
        Self {
            remote,
            link,
            lock,
            suite: None,
            patience: PATIENCE,
            uefi_disk_selector: None,
            addressing: Addressing::default(),
            stored_records: None,
            silent: Vec::new(),
        }
    }

    pub(super) fn with_lock(self, lock: Arc<BmcLock>) -> Self {
        Self { lock, ..self }
    }

    /// The cipher suite of the login, under IPMI 2.0.
    pub fn suite(&self) -> Option<Suite> {
        self.suite
    }

    /// Logs in, in place of any earlier login.
    pub async fn log_in(&mut self) -> Result<(), Cause> {
        let Some((peer, mut login)) = self.remote.clone() else { return Ok(()) };
        login.check()?;
        let known = self.lock.memory().suite;
        login.suites.sort_by_key(|suite| Some(*suite) != known);
        let mut backoff = Backoff::new(self.patience);
        loop {
            self.close().await;
            self.lock.pace().await;
            let (commands, receiver) = mpsc::channel(1);
            let (ready, outcome) = oneshot::channel();
            let driver = lan::run(peer.clone(), login.clone(), ready, receiver);
            // The next in the queue waits until this login is closed, even if we are dropped.
            let lock = self.lock.clone();
            let task = tokio::spawn(async move {
                driver.await;
                drop(lock);
            });
            self.link = Some(Link { commands, task });
            match outcome.await.unwrap_or(Err(Cause::NoAnswer)) {
                Ok(suite) => {
                    (self.suite, self.lock.memory().suite) = (suite, suite);
                    return Ok(());
                }
                Err(cause) if cause.is_busy() && backoff.wait().await => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    /// Sends a request and returns the reply, whatever its completion code.
    pub async fn send(&mut self, request: &Request) -> Result<Reply, Cause> {
        self.send_to(self.addressing, request).await
    }

    async fn send_to(&mut self, addressing: Addressing, request: &Request) -> Result<Reply, Cause> {
        self.send_routed(Request { route: addressing.route(), ..request.clone() }).await
    }

    async fn send_routed(&mut self, request: Request) -> Result<Reply, Cause> {
        let most = Request::MAX_DATA - request.route.len() * Request::HOP_BYTES;
        if request.data.len() > most {
            return Err(Cause::Config(format!("a request holds at most {most} bytes here")));
        }
        self.lock.pace().await;
        let (answer, outcome) = oneshot::channel();
        self.tell(Command::Request(request, answer)).await?;
        outcome.await.unwrap_or(Err(Cause::NoAnswer))
    }

    async fn tell(&self, command: Command) -> Result<(), Cause> {
        let link = self.link.as_ref().ok_or(Cause::NoAnswer)?;
        link.commands.send(command).await.map_err(|_| Cause::NoAnswer)
    }

    /// Like `send`, but waits out a busy BMC.
    async fn exchange(&mut self, request: &Request) -> Result<Reply, Cause> {
        let mut backoff = Backoff::new(self.patience);
        loop {
            let reply = self.send(request).await?;
            let is_busy = match reply.code {
                // A command that timed out inside the BMC may have run.
                0xc3 if !request.is_repeatable() => return Err(Cause::Unconfirmed),
                // That is how a BMC says that another controller is not there.
                0xc3 if !self.addressing.route().is_empty() => false,
                code => Cause::Refused { what: request.what, code }.is_busy(),
            };
            if !is_busy || !backoff.wait().await {
                return Ok(reply);
            }
        }
    }

    /// Runs a command, waiting out a busy BMC, and returns the data of its reply.
    pub async fn call(&mut self, request: Request) -> Result<Vec<u8>, Cause> {
        match self.exchange(&request).await? {
            Reply { code: 0, data } => Ok(data),
            Reply { code, .. } => Err(Cause::Refused { what: request.what, code }),
        }
    }

    /// Like `call`, for a reply of at least `N` bytes.
    pub async fn fetch<const N: usize>(&mut self, request: Request) -> Result<[u8; N], Cause> {
        let what = request.what;
        self.call(request).await?.first_chunk().copied().ok_or(Cause::Malformed(what))
    }

    /// Like `call`, for something that a BMC may lack.
    pub async fn call_optional(&mut self, request: Request) -> Result<Option<Vec<u8>>, Cause> {
        match self.call(request).await {
            // Busy, starting up and not allowed say nothing of what it has.
            Err(Cause::Refused { code, .. }) if !matches!(code, 0xc0 | 0xd2 | 0xd4) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Logs out and waits for the BMC to confirm it. Dropping logs out without the wait.
    pub async fn close(&mut self) {
        if let Some(Link { commands, task }) = self.link.take() {
            drop(commands);
            drop(task.await);
        }
    }
}
