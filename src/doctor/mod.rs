//! `rackboot doctor`'s checks of the clock, the disks, the catalog, addresses and the BMCs.

mod addresses;
mod finding;
mod machine;

use std::{io, path::Path, process::Stdio, sync::Arc, time::Duration};

pub use finding::Finding;
use futures_util::{StreamExt, future::BoxFuture, stream};
use nix::sys::statvfs::statvfs;

use crate::{
    assets::Assets,
    bmc::Manner,
    boot::{MachineRef, Result},
    checks::Checker,
    model::{ClientCertificate, Timestamp},
    power::Power,
    records::Records,
    tasks::Blocking,
};

const LOGINS_AT_ONCE: usize = 64;
/// Before this release was written: the start of December 2026.
const EARLIEST: Timestamp = Timestamp(1_796_083_200_000);
const MIB: u64 = 1 << 20;

/// The checks of ports and flags, which only whoever started the server can make.
pub type HostChecks = Box<dyn Fn() -> BoxFuture<'static, Vec<Finding>> + Send + Sync>;

pub struct Doctor {
    pub assets: Arc<Assets>,
    pub checker: Arc<Checker>,
    pub power: Arc<Power>,
    pub records: Arc<Records>,
    pub host: HostChecks,
}

impl Doctor {
    pub async fn examine(&self) -> Vec<Finding> {
        let (mut findings, clock, logins) =
            tokio::join!((self.host)(), self.examine_clock(), self.examine_bmcs());
        findings.push(clock);
        findings.extend(self.examine_state());
        findings.extend(self.examine_clients());
        findings.extend(
            self.records.automation_advice().map(|advice| Finding::warning("automation", advice)),
        );
        findings.extend(
            self.records
                .store()
                .iter()
                .map(|store| store.dir())
                .chain(self.assets.root())
                .filter_map(examine_disk),
        );
        let faults = self.checker.blocking(|checker| Ok(checker.check())).await.unwrap_or_default();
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
        let drift = self.records.catalog.blocking(|catalog| Ok(catalog.drift())).await;
        findings
            .extend(drift.into_iter().flatten().map(|drift| Finding::warning("catalog", drift)));
        let unplaced = self.checker.blocking(|checker| checker.unplaced()).await;
        findings.extend(unplaced.into_iter().flat_map(addresses::findings));
        findings.extend(logins);
        findings
    }

    pub async fn examine_machine(&self, name: &str) -> Result<Vec<Finding>> {
        machine::examine(&self.power, &self.records, name).await
    }

    fn examine_clients(&self) -> impl Iterator<Item = Finding> {
        let known =
            self.records.store().ok().and_then(|store| store.read(|tx| tx.certificates()).ok());
        let in_use = ClientCertificate::in_use(known.unwrap_or_default()).into_iter();
        let warnings =
            in_use.filter_map(|certificate| certificate.expiry_warning(Timestamp::now()));
        warnings.map(|warning| Finding::warning("certificates", warning))
    }

    fn examine_state(&self) -> Option<Finding> {
        let store = self.records.store().ok()?;
        if let Some(fault) = self.records.state.fault() {
            return Some(Finding::error("state", fault));
        }
        if store.dir().join("rackboot.db.schema-1").exists() {
            let advice = "holds the server's keys in the clear, from before the upgrade; the server deletes it after a week, or you can once you will not go back";
            return Some(Finding::warning(
                "state",
                format!("{}/*.schema-1 {advice}", store.dir().display()),
            ));
        }
        Some(match store.read(|tx| tx.has_only_lagging_standbys()) {
            Ok(false) => Finding::ok("state", "the database takes writes"),
            Ok(true) => Finding::warning(
                "state",
                "the database commits without its standbys, so a failover may lose the last writes, and pause automation; set synchronous_standby_names",
            ),
            Err(error) => Finding::error("state", error),
        })
    }

    async fn examine_clock(&self) -> Finding {
        let now = Timestamp::now();
        let latest = self
            .records
            .store()
            .ok()
            .and_then(|store| store.read(|tx| tx.latest_event_time()).ok()?);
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
        match answer.ok().and_then(io::Result::ok).as_ref().map(|output| output.stdout.trim_ascii())
        {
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

    async fn examine_bmcs(&self) -> Vec<Finding> {
        let snapshot = self.records.snapshot();
        let subjects: Vec<_> = snapshot
            .machines
            .iter()
            .filter(|it| it.bmc.is_some())
            .map(MachineRef::of_machine)
            .collect();
        let total = subjects.len();
        let log_in = |subject: MachineRef| async move {
            let name = &subject.name;
            let read = async {
                let config = self.power.bmc_of(&subject)?;
                if !self.records.has_state()
                    && config.password.is_none()
                    && config.password_file.is_none()
                {
                    let why = "was not tried, since only its server has its password";
                    return Ok((false, Some(Finding::warning("bmc", format!("{name} {why}")))));
                }
                let mut bmc = self.power.connect(&subject, &config, Manner::InTurn).await?;
                let state = bmc.power_state().await;
                bmc.close().await;
                state?;
                let factory = self.power.factory_password(&subject).await?.map(|source| {
                    Finding::warning("bmc", format!(
                        "{name} still has its factory password, which is in {source}; change it with `rackboot ipmi --machine {name} user set password ID`"
                    ))
                });
                Result::Ok((true, factory))
            };
            read.await.unwrap_or_else(|cause| {
                (false, Some(Finding::error("bmc", format!("{name}: {cause}"))))
            })
        };
        let tried: Vec<_> =
            stream::iter(subjects).map(log_in).buffered(LOGINS_AT_ONCE).collect().await;
        let reached = tried.iter().filter(|(is_reached, _)| *is_reached).count();
        let mut findings: Vec<_> = tried.into_iter().filter_map(|(_, finding)| finding).collect();
        if total == 0 || reached > 0 {
            findings.insert(0, Finding::ok("bmc", format!("logged in to {reached} of {total}")));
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
