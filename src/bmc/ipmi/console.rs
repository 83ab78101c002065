//! A Serial-over-LAN stream.

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    Ipmi,
    command::{Command, Serial, deactivation},
};
use crate::bmc::{
    BmcError, Cause,
    rmcp::{Reply, Request, Sol, SolInput},
};

/// A BMC may drop the payload without a word, as when someone else takes it over.
const CHECK_EVERY: Duration = Duration::from_secs(15);
/// Packets of output that wait for a slow reader before the BMC is made to hold them.
const BACKLOG: usize = 1024;

/// A machine's serial console, on a login of its own. Dropping it logs out.
pub struct Console {
    address: String,
    ipmi: Ipmi,
    input: ConsoleInput,
    output: mpsc::Receiver<Vec<u8>>,
    dropped: oneshot::Receiver<Cause>,
    next_check: Instant,
    check: Option<oneshot::Receiver<Result<Reply, Cause>>>,
}

/// The keyboard side of a console. Each method returns false once the link has dropped.
#[derive(Clone)]
pub struct ConsoleInput(mpsc::Sender<SolInput>);

impl ConsoleInput {
    /// Waits while the BMC is behind, so call it from another task than the one that reads.
    pub async fn write(&self, bytes: &[u8]) -> bool {
        self.0.send(SolInput::Bytes(bytes.to_vec())).await.is_ok()
    }

    pub async fn send_break(&self) -> bool {
        self.0.send(SolInput::Break).await.is_ok()
    }

    /// Waits until the BMC has taken all that was written.
    pub async fn flush(&self) -> bool {
        // The driver takes the next input only once the last is acknowledged.
        self.write(&[]).await && self.0.reserve_many(self.0.max_capacity()).await.is_ok()
    }
}

impl Ipmi {
    /// Ends whichever login's Serial-over-LAN is active. False if none was.
    pub async fn deactivate_sol(&mut self) -> Result<bool, Cause> {
        match self.call(deactivation()).await {
            Err(Cause::Refused { code: 0x80, .. }) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Hands this login over to a console. After an error it is still the caller's to close.
    pub async fn activate_sol(&mut self, address: &str, take_over: bool) -> Result<Console, Cause> {
        let other = |text: &str| Cause::Other(text.to_owned());
        let needs_plus = "Serial-over-LAN needs IPMI 2.0; use the lanplus interface";
        let suite = self.suite.ok_or_else(|| Cause::Config(needs_plus.into()))?;
        if !self.addressing.route().is_empty() {
            let advice = "Serial-over-LAN cannot be bridged; leave out the target";
            return Err(Cause::Config(advice.into()));
        }
        // Asking first tells "in use" from the answer to a repeat of our own request.
        let status = self.call_optional(activation_status()).await?;
        let in_use = status.as_deref().and_then(is_active);
        if take_over && in_use != Some(false) {
            self.deactivate_sol().await?;
        } else if in_use == Some(true) {
            return Err(Cause::SolInUse);
        }
        // The last flag defers serial alerts while the console is open.
        let flags = u8::from(suite.encrypts()) << 7 | u8::from(suite.signs()) << 6 | 0x04;
        let activate = Request::app("Activate Payload", 0x48, &[1, 1, flags, 0, 0, 0]);
        let mut outcome = self.fetch::<6>(activate.clone()).await;
        if in_use.is_some() && matches!(outcome, Err(Cause::Refused { code: 0x80, .. })) {
            // A new login releases the payload only if it was ours.
            self.log_in().await?;
            outcome = self.fetch(activate).await;
        }
        // The reply also names a port, but some Supermicro X8 boards name the wrong one.
        let [.., low, high] = outcome.map_err(|cause| match cause {
            Cause::Refused { code: 0x80, .. } => Cause::SolInUse,
            Cause::Refused { code: 0x81, .. } => {
                other("Serial-over-LAN is disabled; enable it on the BMC, and for this user")
            }
            Cause::Refused { code: 0x82, .. } => {
                other("Serial-over-LAN has reached its limit of logins; close one")
            }
            Cause::Refused { code: 0x83, .. } => {
                other("Serial-over-LAN cannot be encrypted here; use cipher suite 16 or 2")
            }
            Cause::Refused { code: 0x84, .. } => {
                other("Serial-over-LAN must be encrypted here; use cipher suite 17 or 3")
            }
            cause => cause,
        })?;

        let (input, typed) = mpsc::channel(16);
        let (printed, output) = mpsc::channel(BACKLOG);
        let (dropping, dropped) = oneshot::channel();
        let sol = Sol::new(u16::from_le_bytes([low, high]));
        let serial = Serial { sol, input: typed, output: printed, dropped: dropping };
        self.tell(Command::Attach(Box::new(serial))).await?;
        Ok(Console {
            address: address.to_owned(),
            ipmi: std::mem::replace(self, Self::new(None, None)),
            input: ConsoleInput(input),
            output,
            dropped,
            next_check: Instant::now() + CHECK_EVERY,
            check: None,
        })
    }
}

fn activation_status() -> Request {
    Request::app("Get Payload Activation Status", 0x4a, &[1])
}

fn is_active(status: &[u8]) -> Option<bool> {
    status.get(1).map(|instances| instances & 1 == 1)
}

impl Console {
    pub fn input(&self) -> ConsoleInput {
        self.input.clone()
    }

    /// The next output. An error is always `Cause::SolDropped`, and is final. Cancel safe.
    pub async fn read(&mut self) -> Result<Vec<u8>, BmcError> {
        let silent = Cause::SolDropped("the BMC stopped answering");
        loop {
            let checked = async {
                match &mut self.check {
                    Some(check) => Some(check.await),
                    None => {
                        sleep_until(self.next_check).await;
                        None
                    }
                }
            };
            let outcome = tokio::select! {
                biased;
                output = self.output.recv() => {
                    let cause = || self.dropped.try_recv().unwrap_or(silent).at(&self.address);
                    return output.ok_or_else(cause);
                }
                outcome = checked => outcome,
            };
            (self.check, self.next_check) = (None, Instant::now() + CHECK_EVERY);
            let cause = match outcome {
                None => {
                    let (answer, check) = oneshot::channel();
                    drop(self.ipmi.tell(Command::Request(activation_status(), answer)).await);
                    self.check = Some(check);
                    continue;
                }
                Some(Ok(Ok(Reply { code: 0, data }))) if is_active(&data) == Some(false) => {
                    Cause::SolDropped("the BMC closed it")
                }
                Some(Ok(Ok(_))) => continue,
                Some(_) => silent,
            };
            // The payload may be someone else's by now, so it is not deactivated.
            drop(self.ipmi.tell(Command::Detach).await);
            return Err(cause.at(&self.address));
        }
    }

    pub async fn close(mut self) {
        self.ipmi.close().await;
    }
}
