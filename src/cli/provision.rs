//! `machine provision`, `boot`, `inspect` and `erase`.

use super::{
    Output,
    fleet::{Batch, Selection, Style},
    order::{self, OrderFlags},
    output, timeline,
};
use crate::{
    boot::diagnosis::{BOOT_STOPPED, INSTALL_FAILED},
    client::{
        Client,
        v1::{
            BootRequest, EraseRequest, GetTimelineRequest, InspectRequest, ProvisionRequest,
            dry_run_request::Order,
        },
    },
    model::{DiskSelector, MachineAction},
};

#[derive(clap::Args)]
struct Start {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    flags: OrderFlags,
    /// Show each stage as it happens, until each machine has fetched its config or the ramdisk has finished
    #[arg(long)]
    wait: bool,
    /// Like --wait, but until this stage, such as dhcp, token or install
    #[arg(long, value_name = "STAGE")]
    until: Option<String>,
    /// Return at power-on, without waiting for the machine to request a loader or boot script
    #[arg(long, conflicts_with_all = ["wait", "until", "timeout"])]
    no_wait: bool,
    /// How long to wait [default: 600 for the boot request, 1800 with --wait or --until]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// The machine's owner; required if the machine is allocated
    #[arg(long)]
    owner: Option<String>,
}

#[derive(clap::Args)]
pub struct Provision {
    #[command(flatten)]
    start: Start,
    /// An idempotency key: if the machine's last provision had this key, and began and has not failed, only wait for it
    #[arg(long)]
    key: Option<String>,
}

#[derive(clap::Args)]
pub struct Boot {
    #[command(flatten)]
    start: Start,
    /// The profile to boot; an installer is refused
    #[arg(long, value_name = "NAME")]
    profile: String,
}

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    start: Start,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot machine erase node1 --dry-run
  rackboot machine erase 'node[01-40]' --secure --wait --yes
  rackboot machine erase node1 --disk serial=S64FNE0R801234 --wait")]
pub struct Erase {
    #[command(flatten)]
    start: Start,
    /// Have each drive's firmware erase the whole disk, and fail if it cannot; a plain erase leaves files recoverable
    #[arg(long)]
    secure: bool,
    /// Erase only this disk: a path, or a selector such as serial=S1; repeatable [default: every fixed disk]
    #[arg(long, value_name = "SELECTOR")]
    disk: Vec<DiskSelector>,
}

impl Inspect {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let order = |request| Order::Inspect(InspectRequest { start: Some(request) });
        self.start.run(MachineAction::Inspect, order, client, output).await
    }
}

impl Erase {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let (secure, disks) = (self.secure, self.disk.iter().map(ToString::to_string).collect());
        let order = |request| Order::Erase(EraseRequest { start: Some(request), secure, disks });
        self.start.run(MachineAction::Erase, order, client, output).await
    }
}

impl Provision {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let key = self.key.unwrap_or_default();
        let order = |request| Order::Provision(ProvisionRequest { key, ..request });
        self.start.run(MachineAction::Provision, order, client, output).await
    }
}

impl Boot {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let order =
            |request| Order::Boot(BootRequest { start: Some(request), profile: self.profile });
        self.start.run(MachineAction::Boot, order, client, output).await
    }
}

impl Start {
    async fn run(
        self,
        action: MachineAction,
        order: impl FnOnce(ProvisionRequest) -> Order,
        client: &Client,
        output: &Output,
    ) -> anyhow::Result<()> {
        let Self { selection, flags, wait, until, no_wait, timeout, owner } = self;
        let describe = |batch: &Batch| {
            order(ProvisionRequest {
                targets: batch.targets(),
                pace: batch.pace,
                wait,
                until: until.unwrap_or_default(),
                wait_for_request: !no_wait,
                timeout_seconds: timeout.unwrap_or(0),
                owner: owner.unwrap_or_default(),
                force: flags.force,
                ..ProvisionRequest::default()
            })
        };
        let (batch, outcome) = order::send(
            client,
            (action, selection, flags.dry_run),
            describe,
            (Style::Stages, output),
        )
        .await?;
        if outcome.is_err() && !output.json {
            show_stops(client, &batch.names).await?;
        }
        outcome?;
        if no_wait && !output.json && !flags.dry_run {
            output::line(format_args!(
                "`rackboot machine timeline NAME` shows whether its request comes"
            ))?;
        }
        Ok(())
    }
}

/// Draws the screens at which the first few machines stopped.
async fn show_stops(client: &Client, names: &[String]) -> anyhow::Result<()> {
    const SHOWN: usize = 3;
    let mut shown = 0;
    for name in names {
        let request = GetTimelineRequest { name: name.clone(), limit: 1 };
        let Ok(timeline) = client.machines().get_timeline(request).await else { break };
        let Some(diagnosis) = timeline.into_inner().diagnosis else { continue };
        if [INSTALL_FAILED, BOOT_STOPPED].contains(&&*diagnosis.code) {
            output::line(format_args!("{name} has stopped: {}", diagnosis.next))?;
            timeline::show_console(&diagnosis.console)?;
            shown += 1;
        }
        if shown == SHOWN {
            break;
        }
    }
    Ok(())
}
