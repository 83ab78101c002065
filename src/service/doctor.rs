//! The checks of `rackboot doctor` that need the service, and not the server's flags.

use std::{path::Path, process::Stdio, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream};
use nix::sys::statvfs::statvfs;

use super::Service;
use crate::{boot::Subject, model::Timestamp, snapshot::Severity};

const LOGINS_AT_ONCE: usize = 64;
/// Before this release was written: the start of December 2026.
const EARLIEST: Timestamp = Timestamp(1_796_083_200_000);
const MIB: u64 = 1 << 20;

pub type Examiner = Box<dyn Fn(Arc<Service>) -> BoxFuture<'static, Vec<Finding>> + Send + Sync>;

pub struct Finding {
    pub check: &'static str,
    /// `None` if all is well.
    pub severity: Option<Severity>,
    pub message: String,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl ToString) -> Self {
        Self { check, severity: None, message: message.to_string() }
    }

    pub fn warning(check: &'static str, message: impl ToString) -> Self {
        Self { severity: Some(Severity::Warning), ..Self::ok(check, message) }
    }

    pub fn error(check: &'static str, message: impl ToString) -> Self {
        Self { severity: Some(Severity::Error), ..Self::ok(check, message) }
    }
}

impl Service {
    /// `examiner` adds the checks that only the one who started the server can make.
    pub fn set_examiner(&self, examiner: Examiner) {
        let _ = self.examiner.set(examiner);
    }

    pub async fn examine(self: &Arc<Self>) -> Vec<Finding> {
        let own = async {
            match self.examiner.get() {
                Some(examiner) => examiner(self.clone()).await,
                None => Vec::new(),
            }
        };
        let (mut findings, clock, logins) =
            tokio::join!(own, self.examine_clock(), self.examine_bmcs());
        findings.push(clock);
        findings
            .extend(self.automation_advice().map(|advice| Finding::warning("automation", advice)));
        findings.extend(
            self.store()
                .iter()
                .map(|store| store.dir())
                .chain(self.assets.root())
                .filter_map(examine_disk),
        );
        let faults = self.blocking(|service| Ok(service.check())).await.unwrap_or_default();
        findings.push(match faults.first() {
            None => Finding::ok("catalog", "it has no fault"),
            Some(worst) => Finding {
                severity: Some(worst.severity),
                ..Finding::ok(
                    "catalog",
                    format!(
                        "`rackboot check` has {} to report, first: {}",
                        faults.len(),
                        worst.message
                    ),
                )
            },
        });
        findings.extend(logins);
        findings
    }

    async fn examine_clock(&self) -> Finding {
        let now = Timestamp::now();
        let latest =
            self.store().ok().and_then(|store| store.read(|tx| tx.latest_event_time()).ok()?);
        if let Some(known) =
            [Some(EARLIEST), latest].into_iter().flatten().find(|it| it.since(now).as_secs() > 60)
        {
            return Finding::error(
                "clock",
                format!(
                    "it says {now}, and {known} has already passed; set it, or tokens will be refused"
                ),
            );
        }
        let mut ask = tokio::process::Command::new("timedatectl");
        ask.args(["show", "--property=NTPSynchronized", "--value"])
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let answer = tokio::time::timeout(Duration::from_secs(5), ask.output()).await;
        match answer.ok().and_then(Result::ok).as_ref().map(|output| output.stdout.trim_ascii()) {
            Some(b"yes") => Finding::ok("clock", format!("{now}, synchronised")),
            Some(b"no") => Finding::warning(
                "clock",
                format!("it says {now}, and is not synchronised; run an NTP client"),
            ),
            _ => Finding::ok(
                "clock",
                format!("{now}; timedatectl does not say whether it is synchronised"),
            ),
        }
    }

    async fn examine_bmcs(self: &Arc<Self>) -> Vec<Finding> {
        let snapshot = self.snapshot();
        let subjects: Vec<_> = snapshot
            .machines
            .iter()
            .filter(|it| it.bmc.is_some())
            .map(Subject::of_machine)
            .collect();
        let total = subjects.len();
        let log_in = |subject: Subject| async move {
            let read = async {
                let config = self.bmc_of(&subject)?;
                if self.state.is_none()
                    && config.password.is_none()
                    && config.password_file.is_none()
                {
                    return Ok(Some(Finding::warning(
                        "bmc",
                        format!(
                            "{} was not tried, since only its server has its password",
                            subject.name
                        ),
                    )));
                }
                let mut bmc = self.bmcs.connect(&config).await?;
                let state = bmc.power_state().await;
                bmc.close().await;
                super::Result::Ok(state.map(|_| None)?)
            };
            read.await.unwrap_or_else(|cause| {
                Some(Finding::error("bmc", format!("{}: {cause}", subject.name)))
            })
        };
        let tried: Vec<_> =
            stream::iter(subjects).map(log_in).buffered(LOGINS_AT_ONCE).collect().await;
        let mut findings: Vec<_> = tried.into_iter().flatten().collect();
        if total == 0 || findings.len() < total {
            findings.insert(
                0,
                Finding::ok("bmc", format!("logged in to {} of {total}", total - findings.len())),
            );
        }
        findings
    }
}

fn examine_disk(dir: &Path) -> Option<Finding> {
    let found = statvfs(dir)
        .ok()
        .filter(|it| !it.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY))?;
    let free = found.blocks_available().saturating_mul(found.fragment_size()) / MIB;
    let said = format!("{} has {free} MiB free", dir.display());
    Some(match free {
        0..64 => Finding::error("disk", format!("{said}; make room, or writes will fail")),
        64..1024 => Finding::warning("disk", format!("{said}; make room")),
        _ => Finding::ok("disk", said),
    })
}
