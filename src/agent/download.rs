//! Getting a new binary from the server, and seeing it work before it replaces the one that runs.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use anyhow::{Context, ensure};
use ring::digest::{self, SHA256};
use tokio::{process::Command, time::timeout};

use super::{
    binaries::{Binaries, TRIAL_TIME, same_command},
    link::{self, Backoff, Link},
};

const MOST_BYTES: u64 = 1 << 30;
/// For each chunk. The server closes a connection every ten minutes.
const TRIES: usize = 5;

pub async fn fetch(link: &Link, binaries: &Binaries, hash: &str) -> anyhow::Result<()> {
    ensure!(hex::decode(hash).is_ok_and(|bytes| bytes.len() == 32), "{hash:.64?} is not a SHA-256");
    let dir = binaries.dir();
    let unwritable = || format!("cannot write to {}", dir.display());
    fs::create_dir_all(dir).with_context(unwritable)?;
    let mut file = tempfile::NamedTempFile::new_in(dir).with_context(unwritable)?;
    let (mut found, mut offset) = (digest::Context::new(&SHA256), 0);
    while let chunk = chunk_at(link, hash, offset).await?
        && !chunk.is_empty()
        && offset < MOST_BYTES
    {
        found.update(&chunk);
        file.write_all(&chunk).with_context(unwritable)?;
        offset += chunk.len() as u64;
    }
    ensure!(
        hex::encode(found.finish()) == hash,
        "the download does not have the hash that was offered"
    );
    file.as_file().set_permissions(Permissions::from_mode(0o755))?;
    file.as_file().sync_all().with_context(unwritable)?;
    file.persist(binaries.path(hash)).map(drop).with_context(unwritable)
}

async fn chunk_at(link: &Link, hash: &str, offset: u64) -> anyhow::Result<Vec<u8>> {
    let mut backoff = Backoff::default();
    for _ in 1..TRIES {
        match link.fetch_binary(hash, offset).await {
            Err(error) if !link::is_refusal(&error) => backoff.wait(&error).await,
            answer => return answer,
        }
    }
    link.fetch_binary(hash, offset).await
}

/// Has it check in once, as `rackboot agent probe`, which takes no order and writes nothing.
pub async fn probe(binaries: &Binaries, hash: &str) -> anyhow::Result<()> {
    let mut command = Command::from(same_command(&binaries.path(hash)));
    let run = command.arg("probe").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = timeout(TRIAL_TIME, run).await.context("the new binary did not check in")?;
    let output = output
        .with_context(|| format!("cannot run the new binary in {}", binaries.dir().display()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && output.stdout.trim_ascii() == hash.as_bytes(),
        "the new binary did not check in ({}): {:.200}",
        output.status,
        said.lines().next().unwrap_or_default()
    );
    Ok(())
}
