//! Large files, which are resumed and checked.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use ring::digest;
use ureq::Agent;

use crate::terminal::Progress;

/// In a row, with nothing gained.
const TRIES: u32 = 3;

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
