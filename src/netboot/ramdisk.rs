//! Answers to the ramdisk, and to an installer that asks which disk to write.

use std::{
    fs::File,
    time::{Duration, Instant},
};

use super::Netboot;
use crate::{
    boot::{
        self, Applied, Boot, Cause, Lifecycle, MachineEvent, MachineRecord, OperationKind, Refusal,
        Result,
    },
    disks::listing,
    model::{
        ImageSource, Timestamp,
        ramdisk::{Instruction, Report},
    },
    records::Locator,
    token::Purpose,
};

fn image_of(boot: &Boot) -> Option<&ImageSource> {
    boot.approved.as_ref()?.fixed.profile.rackboot.image.as_ref()
}

impl Netboot {
    /// The boot that a ticket is for. Its work may outlast the hour in which it can fetch configs.
    pub fn boot_of_ticket(&self, ticket: &str) -> Result<(Boot, MachineRecord)> {
        self.identity.boot_of(Purpose::Config, ticket)
    }

    /// `None` if the boot's operation is over.
    async fn tell(&self, record: &MachineRecord, event: MachineEvent) -> Result<Option<Applied>> {
        match self.records.apply_if_needed(Locator::Id(record.id()), event).await {
            Err(refusal) if refusal.cause == Some(Cause::OperationEnded) => Ok(None),
            applied => applied.map(Some),
        }
    }

    /// Why the machine that has this boot is no longer the one that the order was for.
    fn doubt(&self, boot: &Boot, record: &MachineRecord) -> Option<String> {
        let (live, mac) = (record.machine().operation.as_ref()?, boot.request().mac()?);
        let why = live.approval.excludes(&self.records.snapshot(), mac)?;
        Some(format!("{why}; give the order again"))
    }

    pub async fn ramdisk_report(
        &self,
        (boot, record): (Boot, MachineRecord),
        report: Report,
    ) -> Result<Instruction> {
        let is_writing =
            record.machine().operation.as_ref().is_some_and(|live| live.work.is_writing);
        let has_place = || self.images.streams.take(&boot.id, is_writing, Instant::now());
        let wait =
            |why: &str| (Report::Progress(format!("waiting {why}")), Some(Instruction::Wait));
        let mut image = None;
        let (report, answer) = match (report, image_of(&boot)) {
            (Report::Ready, _) if let Some(why) = self.doubt(&boot, &record) => {
                (Report::Failed(why), None)
            }
            (report @ Report::Found { .. }, Some(source)) => {
                match self.images.stream(source, Duration::ZERO).await {
                    Ok(None) => wait("for the server to check and convert its image"),
                    Ok(ready) => {
                        image = ready;
                        (report, None)
                    }
                    Err(refusal) => (Report::Failed(refusal.message), None),
                }
            }
            (Report::Ready, Some(_)) if !has_place() => {
                wait("for other machines' images to be written")
            }
            (report, source) => {
                if source.is_some() && is_writing {
                    has_place();
                }
                (report, None)
            }
        };
        let (has_started, has_found) =
            (matches!(report, Report::Started), matches!(report, Report::Found { .. }));
        let layout = image.as_ref().map(|image| image.layout.clone().into());
        let event = MachineEvent::Ramdisk { boot: boot.id.clone(), report: report.into(), layout };
        let applied = self.tell(&record, event).await?;
        let machine = applied.as_ref().map(|applied| applied.record.machine());
        let Some((machine, live)) = machine.and_then(|own| Some((own, own.operation.as_ref()?)))
        else {
            self.images.streams.leave(&boot.id);
            return Ok(Instruction::Stop);
        };
        let (work, profile) = (&live.work, boot.approved.as_ref().map(|own| &own.fixed.profile));
        Ok(match (&live.approval.erase, image.zip(profile), work.disks.first()) {
            _ if has_started => Instruction::Begin {
                inspects: live.kind == OperationKind::Inspect,
                was_running: work.was_running,
            },
            (Some(order), ..) if has_found => Instruction::Erase {
                disks: work.disks.clone(),
                secure: order.secure,
                spares_system: machine.lifecycle == Lifecycle::Installed
                    && !boot::takes_system(live, machine.system_disk.as_deref()),
            },
            (_, Some((image, profile)), Some(disk)) => Instruction::Write {
                disk: disk.clone().into(),
                image,
                configs: boot::image_configs(profile),
            },
            _ => answer.unwrap_or(Instruction::GoOn),
        })
    }

    /// Only a boot that has been let to write gets it, so that the limit on streams holds.
    pub async fn ramdisk_image(&self, (boot, record): (Boot, MachineRecord)) -> Result<File> {
        let live = record.machine().live_operation(Timestamp::now());
        let may_write = record.is_current(&boot) && live.is_some_and(|live| live.work.is_writing);
        let source = image_of(&boot).filter(|_| may_write);
        self.images.open(source.ok_or_else(|| Refusal::absent("this boot writes no image"))?).await
    }

    /// The line for an installer's script: `disk DEVICE`, or else why there is none.
    pub async fn choose_disk(
        &self,
        (boot, record): (Boot, MachineRecord),
        listing: &str,
    ) -> Result<String> {
        let storage = listing::parse(listing).into();
        let event = MachineEvent::DisksOffered { boot: boot.id.clone(), storage };
        let Some(applied) = self.tell(&record, event).await? else {
            return Ok("no install is under way, so no disk is chosen".into());
        };
        let chosen = applied.record.machine().operation.as_ref().and_then(|live| {
            let unlisted = || live.approval.shown()?.choice.path(None);
            live.work.disks.first().map(|disk| disk.device()).or_else(unlisted)
        });
        Ok(match chosen {
            Some(device) => format!("disk {device}"),
            None => applied.last_note().unwrap_or("no disk was chosen").into(),
        })
    }
}
