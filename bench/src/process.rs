//! Processes under measurement: their CPU time and their memory.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    time::{ClockId, clock_getcpuclockid},
    unistd::Pid,
};
use tokio::time::sleep;

const PATIENCE: Duration = Duration::from_secs(120);

/// What a command that must succeed prints.
pub fn output(command: &mut Command) -> Result<String> {
    let name = format!("{command:?}");
    let done = command.stdin(Stdio::null()).output().with_context(|| name.clone())?;
    let said = [&done.stderr[..], &done.stdout].concat();
    ensure!(done.status.success(), "{name:.200}: {:.400}", String::from_utf8_lossy(&said));
    Ok(String::from_utf8(done.stdout)?)
}

/// The same with its seconds, while the load's tasks go on.
pub async fn timed(mut command: Command) -> Result<(f64, String)> {
    let run = move || {
        let began = Instant::now();
        output(&mut command).map(|text| (began.elapsed().as_secs_f64(), text))
    };
    tokio::task::spawn_blocking(run).await?
}

/// It is killed when it is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
    clock: ClockId,
}

/// What some work cost.
#[derive(Clone, Copy)]
pub struct Cost {
    pub operations: f64,
    pub seconds: f64,
    /// Seconds of the server's CPU, with what it did behind its replies.
    pub cpu: f64,
    /// Whether the load's core was full while the server's was not.
    pub load_bound: bool,
    pub peak_mib: f64,
}

impl Cost {
    pub fn rate(&self) -> f64 {
        self.operations / self.seconds
    }

    pub fn cpu_each(&self) -> f64 {
        self.cpu / self.operations
    }
}

fn seconds(clock: ClockId) -> Result<f64> {
    Ok(Duration::from(clock.now()?).as_secs_f64())
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("{command:?}"))?;
        let clock = clock_getcpuclockid(Pid::from_raw(child.id().try_into()?))?;
        Ok(Self { child, log: log.into(), clock })
    }

    /// Tries `is_ready` every few milliseconds, for as long as the process lives.
    pub async fn until(&mut self, mut is_ready: impl AsyncFnMut() -> bool) -> Result<()> {
        let began = Instant::now();
        while !is_ready().await {
            if self.child.try_wait()?.is_some() || began.elapsed() > PATIENCE {
                let log = fs::read_to_string(&self.log)?;
                bail!("{} ends with: {}", self.log.display(), log.lines().last().unwrap_or(""));
            }
            sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    pub fn cpu(&self) -> Result<f64> {
        seconds(self.clock).with_context(|| format!("it has stopped; see {}", self.log.display()))
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(kib.context("it has stopped")?.trim().parse::<f64>()? / 1024.0)
    }

    /// Waits until it is all but idle, for longer than rackboot holds back its timeline.
    pub async fn settle(&self) -> Result<()> {
        for _ in 0..100 {
            let before = self.cpu()?;
            sleep(Duration::from_millis(300)).await;
            if self.cpu()? - before < 0.03 {
                break;
            }
        }
        Ok(())
    }

    /// Runs `load`, which returns how many operations it has checked.
    pub async fn measure(&self, load: impl Future<Output = Result<f64>>) -> Result<Cost> {
        self.settle().await?;
        let own = || seconds(ClockId::CLOCK_PROCESS_CPUTIME_ID);
        let (began, cpu_before, own_before) = (Instant::now(), self.cpu()?, own()?);
        let operations = load.await?;
        let seconds = began.elapsed().as_secs_f64();
        let (theirs, ours) = (self.cpu()? - cpu_before, own()? - own_before);
        self.settle().await?;
        Ok(Cost {
            operations,
            seconds,
            cpu: self.cpu()? - cpu_before,
            load_bound: ours > theirs && theirs < 0.95 * seconds && ours > 0.8 * seconds,
            peak_mib: self.peak_mib()?,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
