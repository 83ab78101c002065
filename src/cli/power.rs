//! `power`, `bootdev` and `media`.

use anyhow::{Context, ensure};

use super::{
    Output, Server,
    failure::Usage,
    fleet::{Batch, Selection, Style},
    order, wait,
};
use crate::{
    client::v1::{PowerRequest, SetBootDeviceRequest, SetMediaRequest, dry_run_request::Order},
    model::MachineAction,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot power status --selector rack=7
  rackboot power cycle 'node[01-40]' --boot pxe --stagger 2
  rackboot power cycle node01 --until ready")]
pub struct Power {
    /// off and cycle cut the power, and cycle also starts a machine that is off; soft asks the OS to shut down, and cuts the power after --timeout if the machine has an agent
    #[arg(value_parser = ["status", "on", "off", "cycle", "soft"])]
    action: String,
    #[command(flatten)]
    selection: Selection,
    /// With on or cycle: boot from this device once; pxe also waits for the machine's boot request
    #[arg(long, value_name = "DEVICE", value_parser = ["pxe", "disk", "cdrom"])]
    boot: Option<String>,
    /// With on or cycle: wait until each machine's agent has run its start hooks
    #[arg(long, value_name = "STATE", value_parser = ["ready"])]
    until: Option<String>,
    /// How long to wait for each step [default: 60 for a power change, 300 for soft, 600 for a boot request, 900 for ready]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// With status: reuse a power reading up to this old, instead of asking the BMC
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    max_age: u32,
    /// With soft: say what would happen to each machine, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With soft: skip hooks and cut the power. With off or cycle: cut the power even during a secure erase, which may leave a drive locked
    #[arg(long)]
    force: bool,
}

impl Power {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let action = MachineAction::of_power(&self.action).context("there is no such action")?;
        let is_stored = action == MachineAction::Shutdown;
        ensure!(
            is_stored || !(self.dry_run || (self.force && action.harm().is_none())),
            Usage("--dry-run goes only with soft, and --force with soft, off or cycle; nothing was changed".into())
        );
        ensure!(
            self.until.is_none()
                || matches!(action, MachineAction::PowerOn | MachineAction::PowerCycle),
            Usage("--until goes only with on or cycle; to wait alone, run `rackboot machine wait`. Nothing was changed".into())
        );
        let style = if action == MachineAction::Status { Style::Table } else { Style::Results };
        // A wait of minutes is shown step by step.
        let style =
            if self.boot.as_deref() == Some("pxe") && !output.json { Style::Stages } else { style };
        let client = server.connect().await?;
        let request = |batch: &Batch| PowerRequest {
            targets: batch.targets(),
            pace: batch.pace,
            action: self.action,
            boot_device: self.boot.unwrap_or_default(),
            timeout_seconds: self.timeout.unwrap_or(0),
            max_age_seconds: self.max_age,
            force: self.force,
        };
        if is_stored {
            let describe = |batch: &Batch| Order::Power(request(batch));
            return order::send(
                &client,
                (action, self.selection, self.dry_run),
                describe,
                (style, output),
            )
            .await?
            .1;
        }
        let batch = self.selection.resolve(&client, Some(action)).await?;
        let progress = client.fleet().power(request(&batch)).await?.into_inner();
        match self.until {
            Some(_) => {
                batch.report(wait::then_ready(&client, progress, self.timeout), style, output).await
            }
            None => batch.report(progress, style, output).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Bootdev {
    /// The boot device; clear restores the firmware's own boot order
    #[arg(value_parser = ["pxe", "disk", "cdrom", "clear"])]
    device: String,
    #[command(flatten)]
    selection: Selection,
    /// Apply to every boot, not only the next; many boards ignore this
    #[arg(long)]
    persistent: bool,
}

impl Bootdev {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self { device, selection, persistent } = self;
        let client = server.connect().await?;
        let batch = selection.resolve(&client, None).await?;
        let request =
            SetBootDeviceRequest { targets: batch.targets(), pace: batch.pace, device, persistent };
        let progress = client.fleet().set_boot_device(request).await?.into_inner();
        batch.report(progress, Style::Results, output).await
    }
}

#[derive(clap::Subcommand)]
pub enum Media {
    /// Insert an image in the virtual CD drive, replacing any other
    Insert {
        /// Where the BMC can fetch the image
        url: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Eject the virtual CD
    Eject(Selection),
}

impl Media {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let (image, selection) = match self {
            Self::Insert { url, selection } => (Some(url), selection),
            Self::Eject(selection) => (None, selection),
        };
        let client = server.connect().await?;
        let batch = selection.resolve(&client, None).await?;
        let request = SetMediaRequest { targets: batch.targets(), pace: batch.pace, image };
        let progress = client.fleet().set_media(request).await?.into_inner();
        batch.report(progress, Style::Results, output).await
    }
}
