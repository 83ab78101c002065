//! One operation, from the ramdisk's side.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use anyhow::{Context, anyhow, bail};

use super::{
    console::say,
    dhcp,
    drivers::Drivers,
    erase::Plan,
    imaging, inspect, lldp,
    server::{Server, Stopped},
    uefi,
};
use crate::{
    disks::sysfs,
    model::{
        Hardware, MacAddr,
        ramdisk::{Instruction, Report},
    },
};

struct Work<'a> {
    server: &'a Server,
    booted: Option<MacAddr>,
    /// Whether the machine has a system to go to if the work ends now.
    restarts: bool,
}

/// Returns whether the machine is to restart, and not to power off.
pub fn run(url: &str, boot_interface: Option<String>) -> bool {
    let booted = boot_interface.and_then(|text| text.strip_prefix("01-")?.parse().ok());
    let mut work = Work { server: &Server::new(url), booted, restarts: true };
    let mut outcome = Ok(());
    let loaded = catch_unwind(AssertUnwindSafe(|| Drivers::with(|all| outcome = work.run(all))));
    let outcome = loaded
        .unwrap_or_else(|_| Err(anyhow!("the ramdisk has a bug; see its console")))
        .and(outcome);
    if let Err(error) = outcome {
        let cause = format!("{error:#}");
        say(&cause);
        if !error.is::<Stopped>() {
            drop(work.server.finish(&Report::Failed(cause)));
        }
    }
    work.restarts
}

impl Work<'_> {
    fn run(&mut self, drivers: &mut Drivers<'_>) -> anyhow::Result<()> {
        let (server, booted) = (self.server, self.booted);
        say("loading drivers");
        drivers.load_first();
        thread::spawn(move || dhcp::keep_address(booted));
        let begun = thread::scope(|scope| {
            let begun = scope.spawn(|| {
                let instruction = server.tell(&Report::Started)?;
                let inspects = matches!(instruction, Instruction::Begin { inspects: true, .. });
                anyhow::Ok((instruction, inspects.then(lldp::Listener::start).transpose()?))
            });
            drivers.settle();
            begun.join().unwrap_or_else(|_| Err(anyhow!("cannot reach the server")))
        });
        let (Instruction::Begin { was_running, .. }, switches) = begun? else {
            bail!("the server is of another version; give the order again")
        };
        self.restarts = was_running;
        if let Some(switches) = switches {
            say("inspecting, and listening for switches");
            let found = inspect::machine();
            let hardware = Hardware { nics: inspect::nics(switches.finish()), ..found };
            let answer = server.finish(&Report::Inspected(hardware.into()))?;
            self.restarts &= !matches!(answer, Instruction::PowerOff);
            return Ok(());
        }

        match server
            .tell(&Report::Found { storage: sysfs::storage(), is_uefi: uefi::is_in_use() })?
        {
            Instruction::Write { disk, image, configs } => {
                let configs = imaging::Configs::fetch(server, configs, booted)?;
                server.tell(&Report::Ready)?;
                self.restarts = false;
                let written = imaging::write(server, &disk, &image, &configs);
                written.with_context(|| format!("cannot write the image to {disk}"))?;
                self.restarts = true;
            }
            Instruction::Erase { disks, secure, spares_system } => {
                let plan = Plan::new(disks, secure)?;
                server.tell(&Report::Ready)?;
                self.restarts &= spares_system;
                plan.run(server)?;
            }
            _ => bail!("the server is of another version; give the order again"),
        }
        server.finish(&Report::Done(sysfs::storage().disks)).map(drop)
    }
}
