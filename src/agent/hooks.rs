//! Running one hook.

use std::{io, process::Stdio, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command, time::timeout};

use super::files::RunDir;
use crate::client::v1::{Hook, HookResult};

/// Far more than is reported, so that a secret is hidden whole before the cut.
const KEPT_BYTES: usize = 512 * 1024;
const REPORTED_CHARS: usize = 800;
/// From SIGTERM to SIGKILL.
const LAST_WORDS: Duration = Duration::from_secs(2);
const DRAIN: Duration = Duration::from_millis(100);
/// A shorter line of a secret, such as a brace, would be found everywhere.
const SHORTEST_LINE: usize = 8;

pub async fn run(title: String, hook: &Hook, dir: &RunDir) -> HookResult {
    let (mut credentials, mut printed) = (dir.credentials(), Vec::new());
    let (ok, outcome) = match execute(hook, dir, &mut printed).await {
        Ok(Some(status)) => match status.code() {
            Some(code) => (code == 0, format!("exited with status {code}")),
            None => (false, format!("was ended by {status}")),
        },
        Ok(None) => (false, format!("was stopped after its limit of {} s", hook.timeout_seconds)),
        Err(error) => (false, format!("could not be run: {error}")),
    };
    credentials.extend(dir.credentials());
    HookResult { title, ok, outcome, output: redact(&printed, &credentials) }
}

/// `None` if it ran out of time.
async fn execute(
    hook: &Hook,
    dir: &RunDir,
    printed: &mut Vec<u8>,
) -> io::Result<Option<std::process::ExitStatus>> {
    let (reader, writer) = io::pipe()?;
    let mut child = Command::new("/bin/sh")
        .args(["-c", &hook.run])
        .env("RACKBOOT_RUN_DIR", dir.path())
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;
    let group = child.id().map(|id| Pid::from_raw(id as i32));
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let ended = async {
        if let Ok(status) =
            timeout(Duration::from_secs(hook.timeout_seconds.into()), child.wait()).await
        {
            return status.map(Some);
        }
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let _ = group.map(|group| killpg(group, signal));
            let _ = timeout(LAST_WORDS, child.wait()).await;
        }
        Ok(None)
    };
    tokio::pin!(ended);
    let status = tokio::select! {
        status = &mut ended => status,
        () = collect(&mut reader, printed) => ended.await,
    };
    // A daemon that the hook left behind holds the pipe open, and must not die of its closing.
    if timeout(DRAIN, collect(&mut reader, printed)).await.is_err() {
        // Another process reads it, since this one's descriptors close at an upgrade.
        let _ = reader.into_blocking_fd().and_then(|pipe| {
            Command::new("/bin/sh")
                .args(["-c", "exec cat"])
                .stdin(pipe)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        });
    }
    status
}

async fn collect(reader: &mut pipe::Receiver, printed: &mut Vec<u8>) {
    while let Ok(1..) = reader.read_buf(printed).await {
        if printed.len() > 2 * KEPT_BYTES {
            printed.drain(..printed.len() - KEPT_BYTES);
        }
    }
}

/// The end of the output, with each credential hidden, and each line of one.
fn redact(printed: &[u8], credentials: &[Vec<u8>]) -> String {
    let texts: Vec<_> = credentials.iter().map(|it| String::from_utf8_lossy(it)).collect();
    let lines = texts
        .iter()
        .flat_map(|it| it.lines().map(str::trim))
        .filter(|it| it.len() >= SHORTEST_LINE);
    let mut hidden: Vec<_> =
        texts.iter().map(|it| it.trim()).filter(|it| !it.is_empty()).chain(lines).collect();
    hidden.sort_by_key(|it| std::cmp::Reverse(it.len()));
    let text = hidden
        .iter()
        .fold(String::from_utf8_lossy(printed).into_owned(), |text, it| text.replace(it, "\0"));
    let text = text.trim();
    let start = text.char_indices().rev().nth(REPORTED_CHARS).map_or(0, |(at, _)| at);
    text[start..].replace('\0', "<hidden>")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_survives_the_cut() {
        let secrets = [b"hunter2\n".to_vec(), b"{\nfirst-long-line\nsecond-long-line\n}".to_vec()];
        let said = redact(b"a hunter2 b second-long-line {}\n", &secrets);
        assert_eq!(said, "a <hidden> b <hidden> {}");
        for padding in REPORTED_CHARS - 10..REPORTED_CHARS + 2 {
            let said = redact(format!("hunter2{}", ".".repeat(padding)).as_bytes(), &secrets);
            assert!(!said.contains('2') && said.len() < REPORTED_CHARS + 10, "{said}");
        }
    }
}
