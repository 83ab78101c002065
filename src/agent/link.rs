//! The agent's connection to the server, made anew whenever it fails.

use std::{env::consts::ARCH, fs, time::Duration};

use anyhow::{Context, anyhow, bail};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tonic::{Code, Response, Status};

use super::{Paths, binaries::own_hash, contact::Contact, files, tpm::Prover};
use crate::{
    client::{
        Client,
        v1::{
            Assignment, CheckInRequest, FetchBinaryRequest, ReportRequest, TpmOffer,
            report_request::News,
        },
    },
    model::{Phase, Sensitive},
    transport::pinned,
};

/// The server holds a check-in for twenty seconds.
const CALL_TIME: Duration = Duration::from_secs(35);
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// So that a secret that changed while the server was away still arrives within five seconds.
const LONGEST_DELAY: Duration = Duration::from_secs(4);
const DELAY_WHEN_REFUSED: Duration = Duration::from_secs(30);
/// How long one of the server's addresses has to itself, before the next is tried too.
const HEAD_START: Duration = Duration::from_secs(1);

/// One asks for the keys, and one for the proof. A challenge may go stale, and be given again.
const MOST_CHALLENGES: usize = 5;

pub struct Link {
    pub contact: Mutex<Contact>,
    /// Why the last assignment could not be written.
    pub fault: Mutex<String>,
    key: Sensitive,
    kernel_boot_id: String,
    pub session: String,
    prover: Prover,
    /// Offered until the first answer.
    credential: Mutex<Option<Sensitive>>,
    client: Mutex<Option<Client>>,
    left: tokio_util::sync::CancellationToken,
}

#[derive(Debug, thiserror::Error)]
#[error("the server refuses: {0}")]
struct Refused(String);

/// Whether asking again soon would be of no use.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    error.is::<Refused>()
}

impl Link {
    pub fn new(
        contact: Contact,
        credential: Option<Sensitive>,
        key: &Sensitive,
        paths: &Paths,
    ) -> anyhow::Result<Self> {
        let boot_id = fs::read_to_string(&paths.boot_id);
        let boot_id =
            boot_id.with_context(|| format!("cannot read {}", paths.boot_id.display()))?;
        let kernel_boot_id = boot_id.trim().to_owned();
        let unusable = || format!("cannot use {}; run `rackboot agent join`", paths.key.display());
        let fingerprint = pinned::own_fingerprint(key).with_context(unusable)?;
        Ok(Self {
            contact: contact.into(),
            fault: Mutex::default(),
            key: key.clone(),
            prover: Prover::new(&paths.tpm, kernel_boot_id.clone(), fingerprint),
            kernel_boot_id,
            session: files::load_session(&paths.run_dir),
            credential: credential.into(),
            client: Mutex::default(),
            left: Default::default(),
        })
    }

    /// It answers the server's challenges to the TPM on the way.
    pub async fn check_in(&self, revision: &str) -> anyhow::Result<Assignment> {
        let (mut offer, mut loaded) = (self.prover.offer(), None);
        for _ in 0..MOST_CHALLENGES {
            let mut answer = self.ask(revision, offer).await?;
            let Some(challenge) = answer.challenge.take() else {
                *self.credential.lock() = None;
                return Ok(answer);
            };
            offer = Some(self.prover.answer(challenge, &mut loaded).await);
        }
        bail!("the server goes on challenging the TPM; check that its replicas' clocks agree")
    }

    async fn ask(&self, revision: &str, tpm: Option<TpmOffer>) -> anyhow::Result<Assignment> {
        let Contact { announced, authorities, .. } = self.contact.lock().clone();
        let request = CheckInRequest {
            credential: self.credential.lock().clone().unwrap_or_default().expose().into(),
            kernel_boot_id: self.kernel_boot_id.clone(),
            revision: revision.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            orders: Phase::ORDERS.map(|phase| phase.name().into()).into(),
            session: self.session.clone(),
            tpm,
            binary: own_hash().into(),
            arch: ARCH.into(),
            announced_server: announced,
            authorities,
            fault: self.fault.lock().clone(),
        };
        let call = self.call(async |client| client.agent().check_in(request).await);
        let Some(assignment) = self.left.run_until_cancelled(call).await else {
            return std::future::pending().await;
        };
        assignment
    }

    /// Another check-in would tell the server that the machine is still up.
    pub fn stop_checking_in(&self) {
        self.left.cancel();
    }

    pub async fn report(&self, news: News) -> anyhow::Result<()> {
        let request = ReportRequest {
            kernel_boot_id: self.kernel_boot_id.clone(),
            session: self.session.clone(),
            news: Some(news),
        };
        self.call(async |client| client.agent().report(request).await).await.map(drop)
    }

    pub async fn fetch_binary(&self, hash: &str, offset: u64) -> anyhow::Result<Vec<u8>> {
        let request = FetchBinaryRequest {
            kernel_boot_id: self.kernel_boot_id.clone(),
            binary: hash.into(),
            offset,
        };
        Ok(self.call(async |client| client.agent().fetch_binary(request).await).await?.chunk)
    }

    async fn dial(&self) -> anyhow::Result<Client> {
        let contact = self.contact.lock().clone();
        let tls = &pinned::as_agent(&self.key, &contact.authorities)?;
        let tries = (0..).zip(contact.addresses()).map(|(place, server)| {
            Box::pin(async move {
                sleep(HEAD_START * place).await;
                Client::dial(&server, tls.clone()).await.map(|client| (client, server))
            })
        });
        let tries: Vec<_> = tries.collect();
        anyhow::ensure!(!tries.is_empty(), "its config names no server; run `rackboot agent join`");
        let ((client, server), _) = select_ok(tries).await?;
        if let Err(error) = self.contact.lock().answered_at(server) {
            tracing::warn!("{error:#}");
        }
        Ok(client)
    }

    async fn call<T>(
        &self,
        call: impl AsyncFnOnce(Client) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        let known = self.client.lock().clone();
        let client = match known {
            Some(client) => client,
            None => self.dial().await?,
        };
        *self.client.lock() = Some(client.clone());
        let status = match timeout(CALL_TIME, call(client)).await {
            Ok(Ok(answer)) => return Ok(answer.into_inner()),
            Ok(Err(status)) => status,
            Err(_) => Status::deadline_exceeded("no answer"),
        };
        *self.client.lock() = None;
        Err(match status.code() {
            Code::PermissionDenied | Code::InvalidArgument | Code::OutOfRange => {
                Refused(status.message().into()).into()
            }
            _ => anyhow!("{}: {}", self.contact.lock().server, status.message()),
        })
    }
}

/// Waits longer after each failure, and never in step with the rest of the rack.
#[derive(Default)]
pub struct Backoff {
    delay: Duration,
    said: String,
}

impl Backoff {
    pub async fn wait(&mut self, error: &anyhow::Error) {
        let cause = format!("{error:#}");
        if cause != self.said {
            tracing::warn!("{cause}; trying again");
            self.said = cause;
        }
        let longest = if is_refusal(error) { DELAY_WHEN_REFUSED } else { LONGEST_DELAY };
        self.delay = (self.delay * 2).clamp(FIRST_DELAY, longest);
        sleep(self.delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
