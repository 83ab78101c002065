//! The ramdisk's calls to the server. Each outlasts a restart of the server, or a gap in the network.

use std::{
    io::{self, Read},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use ureq::{Agent, BodyReader, Error};

use super::console::say;
use crate::{
    model::ramdisk::{Instruction, Report},
    transport::fetch,
};

/// For one call, and all of its tries.
const PATIENCE: Duration = Duration::from_secs(600);
const HEARTBEAT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("the operation is over")]
pub struct Stopped;

pub struct Server {
    client: Agent,
    url: String,
    /// What to say while the work goes on.
    progress: Mutex<String>,
    is_stopped: AtomicBool,
}

fn persist<T>(what: &str, mut attempt: impl FnMut() -> Result<T, Error>) -> anyhow::Result<T> {
    let (began, mut complained) = (Instant::now(), false);
    loop {
        match attempt() {
            Err(error)
                if !matches!(error, Error::StatusCode(..=500)) && began.elapsed() < PATIENCE =>
            {
                let is_late = began.elapsed() > Duration::from_secs(20);
                if is_late && !std::mem::replace(&mut complained, true) {
                    say(format_args!("cannot {what}: {error}; still trying"));
                }
                thread::sleep(Duration::from_millis(if is_late { 2000 } else { 200 }));
            }
            outcome => return outcome.with_context(|| format!("cannot {what}")),
        }
    }
}

impl Server {
    pub fn new(url: &str) -> Self {
        let (client, (progress, is_stopped)) =
            (fetch::client(Duration::from_secs(30), false), Default::default());
        Self { client, url: url.into(), progress, is_stopped }
    }

    fn post(&self, report: &Report) -> Result<Instruction, Error> {
        let body = serde_json::to_vec(report).map_err(io::Error::from)?;
        let mut reply = self.client.post(format!("{}/ramdisk", self.url)).send(&body[..])?;
        Ok(serde_json::from_slice(&reply.body_mut().read_to_vec()?).map_err(io::Error::from)?)
    }

    /// Says it until the server has a use for it. The error is [`Stopped`] once the operation is over.
    pub fn tell(&self, report: &Report) -> anyhow::Result<Instruction> {
        loop {
            match persist("reach the server", || self.post(report))? {
                Instruction::Wait => thread::sleep(Duration::from_secs(2)),
                Instruction::Stop => bail!(Stopped),
                instruction => return Ok(instruction),
            }
        }
    }

    /// Says its last, which ends the operation.
    pub fn finish(&self, report: &Report) -> anyhow::Result<Instruction> {
        match self.tell(report) {
            Err(error) if error.is::<Stopped>() => Ok(Instruction::Stop),
            answer => answer,
        }
    }

    pub fn config(&self, path: &str) -> anyhow::Result<Vec<u8>> {
        persist(&format!("fetch its {path}"), || {
            let mut reply = self.client.get(format!("{}/{path}", self.url)).call()?;
            reply.body_mut().with_config().limit(128 << 20).read_to_vec()
        })
    }

    pub fn show(&self, progress: String) {
        let mut shown = self.progress.lock();
        if *shown != progress {
            say(&progress);
            *shown = progress;
        }
    }

    pub fn check_stopped(&self) -> anyhow::Result<()> {
        ensure!(!self.is_stopped.load(Relaxed), Stopped);
        Ok(())
    }

    /// Keeps telling the server how `work` goes, and so hears of a cancel.
    pub fn while_reporting<T>(&self, work: impl FnOnce() -> T) -> T {
        let (working, done) = std::sync::mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                loop {
                    let report = Report::Progress(self.progress.lock().clone());
                    self.is_stopped
                        .fetch_or(matches!(self.post(&report), Ok(Instruction::Stop)), Relaxed);
                    if done.recv_timeout(HEARTBEAT)
                        != Err(std::sync::mpsc::RecvTimeoutError::Timeout)
                    {
                        break;
                    }
                }
            });
            let _working = working;
            work()
        })
    }

    /// `path` follows the server's URL.
    pub fn download(&self, path: &str) -> Download<'_> {
        Download { client: &self.client, url: format!("{}{path}", self.url), have: 0, body: None }
    }
}

/// It resumes where a broken connection left off.
pub struct Download<'a> {
    client: &'a Agent,
    url: String,
    have: u64,
    body: Option<BodyReader<'static>>,
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { client, url, have, body } = self;
        let attempt = || {
            let mut reader = match body.take() {
                Some(reader) => reader,
                None => {
                    let reply =
                        client.get(&*url).header("Range", format!("bytes={have}-")).call()?;
                    // A proxy may not know ranges.
                    let skipped = if reply.status() == 206 { 0 } else { *have };
                    let mut reader = reply.into_body().into_reader();
                    io::copy(&mut (&mut reader).take(skipped), &mut io::sink())?;
                    reader
                }
            };
            let read = reader.read(buffer)?;
            (*have, *body) = (*have + read as u64, Some(reader));
            Ok(read)
        };
        persist("fetch the image", attempt).map_err(|error| io::Error::other(format!("{error:#}")))
    }
}
