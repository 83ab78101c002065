//! The machine's TPM. It is opened only when the server asks for a proof.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::{fs::FileTypeExt, net::UnixStream},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use crate::{
    client::v1::{TpmChallenge, TpmOffer},
    tpm::{self, Challenge, Tpm, Transport},
};

/// Some TPMs take a minute to derive their endorsement key.
const PATIENCE: Duration = Duration::from_secs(180);
const SOCKET_PATIENCE: Duration = Duration::from_secs(30);
/// Before a TPM that failed is tried again.
const REST: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);
const LARGEST_RESPONSE: usize = 4096;

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Device(Box<dyn Stream>);

impl Transport for Device {
    /// A device gives its response in one read, and a socket may not.
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        self.0.write_all(command)?;
        let (mut response, mut length) = (vec![0; LARGEST_RESPONSE], 0);
        loop {
            match self.0.read(&mut response[length..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                more => length += more,
            }
            let size = response[..length].get(2..).and_then(<[u8]>::first_chunk);
            if size.is_some_and(|size| length >= u32::from_be_bytes(*size) as usize) {
                response.truncate(length);
                return Ok(response);
            }
        }
    }

    fn pause(&mut self) {
        thread::sleep(PAUSE);
    }
}

fn load(path: &Path) -> anyhow::Result<Tpm<Device>> {
    let kind = fs::metadata(path)?.file_type();
    let stream: Box<dyn Stream> = if kind.is_socket() {
        let socket = UnixStream::connect(path)?;
        socket.set_read_timeout(Some(SOCKET_PATIENCE))?;
        Box::new(socket)
    } else if kind.is_char_device() {
        Box::new(File::options().read(true).write(true).open(path)?)
    } else {
        // A command written to a file or a disk would destroy what is there.
        bail!("it is neither a character device nor a socket; check --tpm");
    };
    Ok(Tpm::load(Device(stream), !kind.is_socket())?)
}

pub struct Prover {
    path: PathBuf,
    kernel_boot: String,
    fingerprint: String,
    /// Its keys or its fault, and when that was learnt.
    last: Mutex<Option<(TpmOffer, Instant)>>,
}

impl Prover {
    pub fn new(path: &Path, kernel_boot: String, fingerprint: String) -> Self {
        Self { path: path.into(), kernel_boot, fingerprint, last: Mutex::default() }
    }

    /// What is known without asking the TPM. A fault is forgotten after a while.
    pub fn offer(&self) -> Option<TpmOffer> {
        let last = self.last.lock().clone();
        let last = last.filter(|(offer, at)| offer.fault.is_empty() || at.elapsed() < REST);
        self.path.exists().then(|| last.map(|(offer, _)| offer).unwrap_or_default())
    }

    /// `loaded` keeps the keys in the TPM from the server's asking for them to its challenge.
    pub async fn answer(
        &self,
        challenge: TpmChallenge,
        loaded: &mut Option<Tpm<Device>>,
    ) -> TpmOffer {
        let offer = match self.ask_tpm(challenge, loaded.take()).await {
            Ok((offer, tpm)) => {
                *loaded = tpm;
                offer
            }
            Err(error) => {
                let fault = format!("{}: {error:#}", self.path.display());
                tracing::warn!("cannot use the TPM {fault}");
                TpmOffer { fault, ..TpmOffer::default() }
            }
        };
        let kept = TpmOffer { challenge: String::new(), proof: Vec::new(), ..offer.clone() };
        *self.last.lock() = Some((kept, Instant::now()));
        offer
    }

    /// On a thread that nothing waits for, so that a TPM which hangs holds up no shutdown.
    async fn ask_tpm(
        &self,
        TpmChallenge { id, credential_blob, encrypted_seed }: TpmChallenge,
        loaded: Option<Tpm<Device>>,
    ) -> anyhow::Result<(TpmOffer, Option<Tpm<Device>>)> {
        let (path, offered) = (self.path.clone(), self.offer().unwrap_or_default());
        let (kernel_boot, fingerprint) = (self.kernel_boot.clone(), self.fingerprint.clone());
        let work = move || {
            let mut tpm = loaded.map_or_else(|| load(&path), Ok)?;
            let offer = TpmOffer {
                endorsement_key: tpm.endorsement.area().into(),
                attestation_key: tpm.attestation.area().into(),
                ..TpmOffer::default()
            };
            // A TPM that was reset has another attestation key than the challenge is for.
            if id.is_empty() || offer != offered {
                return Ok((offer, Some(tpm)));
            }
            let secret = tpm.activate(&Challenge { credential_blob, encrypted_seed })?;
            let proof = tpm::proof(&secret, (&kernel_boot, &fingerprint));
            Ok((TpmOffer { challenge: id, proof, ..offer }, None))
        };
        let (sender, result) = oneshot::channel();
        thread::Builder::new().spawn(move || drop(sender.send(work())))?;
        timeout(PATIENCE, result).await.ok().context("it does not answer")??
    }
}
