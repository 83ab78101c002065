//! Fetching from other servers.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Read, Seek, Write},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use ring::digest;
use ureq::{
    Agent,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::output;
use crate::transport::{provider, system_roots};

/// In a row, with nothing gained.
const TRIES: u32 = 3;

/// `patience` is for each silence. `proxied` obeys HTTPS_PROXY and its kin.
pub fn client(patience: Duration, proxied: bool) -> Agent {
    let roots = system_roots().into_iter().map(|root| Certificate::from_der(&root).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .unversioned_rustls_crypto_provider(provider());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(patience))
        .timeout_per_read(Some(patience))
        .proxy(ureq::Proxy::try_from_env().filter(|_| proxied))
        .user_agent(concat!("rackboot/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

/// At most 10 MB.
pub fn bytes(client: &Agent, url: &str) -> anyhow::Result<Vec<u8>> {
    client
        .get(url)
        .call()
        .and_then(|mut it| it.body_mut().read_to_vec())
        .with_context(|| format!("cannot fetch {url}"))
}

/// As [`bytes`], but `None` if the server has no such file. Object stores say that with 403.
pub fn if_present(client: &Agent, url: &str) -> anyhow::Result<Option<Vec<u8>>> {
    bytes(client, url).map(Some).or_else(|error| match error.downcast_ref() {
        Some(ureq::Error::StatusCode(403 | 404 | 410)) => Ok(None),
        _ => Err(error),
    })
}

pub fn text(client: &Agent, url: &str) -> anyhow::Result<String> {
    Ok(String::from_utf8_lossy(&bytes(client, url)?).into())
}

/// `checksum` is a SHA-256 or a SHA-512 in hexadecimal.
pub fn has_checksum(path: &Path, checksum: &str) -> io::Result<bool> {
    let algorithm = if checksum.len() == 128 { &digest::SHA512 } else { &digest::SHA256 };
    let (mut file, mut hash, mut chunk) =
        (File::open(path)?, digest::Context::new(algorithm), vec![0; 1 << 20]);
    while let read @ 1.. = file.read(&mut chunk)? {
        hash.update(&chunk[..read]);
    }
    Ok(hex::encode(hash.finish()).eq_ignore_ascii_case(checksum))
}

/// Completes `part`, which may hold the start of the file, and checks it.
pub fn complete(client: &Agent, url: &str, part: &Path, checksum: &str) -> anyhow::Result<()> {
    let mut file = File::options()
        .append(true)
        .create(true)
        .open(part)
        .with_context(|| format!("cannot write {}", part.display()))?;
    ensure!(file.try_lock().is_ok(), "another fetch is writing {}; wait for it", part.display());
    let (mut failures, mut most, mut from_scratch) = (0, 0, false);
    loop {
        let before = file.seek(io::SeekFrom::End(0))?;
        from_scratch |= before == 0;
        match resume(client, url, &mut file, before) {
            Ok(()) if has_checksum(part, checksum)? => return Ok(file.sync_all()?),
            // What an earlier run left may be the damaged part.
            Ok(()) if !from_scratch => file.set_len(0)?,
            Ok(()) => {
                fs::remove_file(part)?;
                bail!(
                    "{url} does not have its published checksum; try again later, or use another mirror"
                );
            }
            Err(error) => {
                let size = file.metadata()?.len();
                (failures, most) = (if size > most { 0 } else { failures + 1 }, size.max(most));
                if failures >= TRIES || matches!(error, ureq::Error::StatusCode(400..500)) {
                    bail!("cannot fetch {url}: {error}; run this again to resume");
                }
                std::thread::sleep(Duration::from_millis(250) * failures);
            }
        }
    }
}

fn resume(client: &Agent, url: &str, file: &mut File, mut have: u64) -> Result<(), ureq::Error> {
    let request = client.get(url);
    let request =
        if have > 0 { request.header("Range", format!("bytes={have}-")) } else { request };
    let mut response = match request.call() {
        Err(ureq::Error::StatusCode(416)) => return Ok(()),
        response => response?,
    };
    if response.status() != 206 {
        file.set_len(0)?;
        have = 0;
    }
    let mut progress =
        Progress::new(url, response.body().content_length().map(|rest| rest.saturating_add(have)));
    let (mut body, mut chunk) = (response.body_mut().as_reader(), vec![0; 256 * 1024]);
    while let read @ 1.. = body.read(&mut chunk)? {
        file.write_all(&chunk[..read])?;
        have += read as u64;
        progress.show(have);
    }
    Ok(())
}

/// One line that changes on a terminal, and a line now and then in a log.
struct Progress<'a> {
    name: &'a str,
    total: Option<u64>,
    shown: Instant,
}

impl<'a> Progress<'a> {
    fn new(url: &'a str, total: Option<u64>) -> Self {
        Self { name: url.rsplit('/').next().unwrap_or(url), total, shown: Instant::now() }
    }

    fn show(&mut self, have: u64) {
        let is_terminal = io::stderr().is_terminal();
        let every = Duration::from_millis(if is_terminal { 200 } else { 10_000 });
        if self.shown.elapsed() < every && Some(have) != self.total {
            return;
        }
        self.shown = Instant::now();
        let of = self.total.map(|total| {
            format!(
                " of {:.1} MB ({}%)",
                total as f64 / 1e6,
                have.saturating_mul(100) / total.max(1)
            )
        });
        let line = format!(
            "{}: {:.1}{}",
            self.name.escape_debug(),
            have as f64 / 1e6,
            of.unwrap_or(" MB".into())
        );
        if is_terminal { drop(write!(io::stderr(), "\r{line}")) } else { output::note(line) }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if io::stderr().is_terminal() {
            output::note("");
        }
    }
}
