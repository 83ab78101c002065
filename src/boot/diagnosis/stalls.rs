//! Boots that have gone silent.

use super::common::{Diagnosis, Outlook, has, is, is_done, last_start};
use crate::model::{Event, EventKind, Stage, Timestamp};
use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);

/// The step that has not come.
pub(super) fn stall(boot: &[Event], outlook: Outlook, now: Timestamp) -> Option<Diagnosis> {
    let start = last_start(boot);
    // With no order about its boot device, only a machine that never ran is bound for the network.
    let is_for_network = has(boot, EventKind::NetworkStart)
        || has(boot, EventKind::NetworkNext)
        || has(boot, EventKind::Offer)
        || !(outlook.has_run || has(boot, EventKind::DiskNext));
    let boot = &boot[start.unwrap_or(0)..];
    let done = |stage| boot.iter().find(|it| is_done(it, stage));
    let marked = |mark| boot.iter().find(|it| is(it, mark));
    if has(boot, EventKind::PoweredOff) || done(Stage::Ready).is_some() {
        return None;
    }
    let checked_in = marked(EventKind::DiskBoot).or(marked(EventKind::Enrolled));
    let to_disk =
        marked(EventKind::LocalDisk).or(done(Stage::Install)).or(marked(EventKind::Start).filter(
            |_| !is_for_network && !has(boot, EventKind::BootFile) && done(Stage::Script).is_none(),
        ));
    let no_agent = |since| {
        (
            "agent_silent",
            since,
            10,
            "its agent has not checked in".into(),
            "see `journalctl -u rackboot-agent` on the machine, and that it reaches the HTTP port and --agent-address",
        )
    };
    let (code, since, minutes, cause, next): (_, &Event, u32, String, _) = if let Some(event) =
        checked_in
    {
        (
            "hooks_running",
            event,
            10,
            "its agent checked in, and its start hooks have not ended".into(),
            "see `journalctl -u rackboot-agent` on the machine",
        )
    } else if let Some(event) = to_disk {
        let is_due =
            outlook.keyed || (outlook.agent && outlook.installs && event.stage != Stage::Power);
        is_due.then(|| no_agent(event))?
    } else if let Some(event) = boot.iter().rfind(|event| is_done(event, Stage::Ramdisk)) {
        let cause = format!("its ramdisk is at work: {}", event.detail);
        let next = "see `rackboot operation show {name}`, and its console";
        is(event, EventKind::Progress).then_some(("ramdisk_working", event, 30, cause, next))?
    } else if let Some(event) = done(Stage::Config) {
        match has(boot, EventKind::Install) {
            true => (
                "install_silent",
                event,
                60,
                "its installer has its config, and has not reported".into(),
                "see its console, and that the installer posts to ${boot_url}/installed",
            ),
            false => outlook.agent.then(|| no_agent(event))?,
        }
    } else if let Some(event) = done(Stage::Initrd).or(done(Stage::Kernel)).or(done(Stage::Script))
    {
        let cause = format!("it got its {}, and has not fetched its config", event.stage);
        outlook.config.then_some(("config_not_fetched", event, 5, cause, "see its console; check that the profile's arguments name the config's URL, and that its kernel has a driver for its network card"))?
    } else if let Some(event) = done(Stage::Loader) {
        (
            "loader_not_run",
            event,
            1,
            format!("it fetched its loader ({}), which has not asked for a script", event.detail),
            "if Secure Boot is on, give it the label rackboot.loader=grub; otherwise check that the loader is for its architecture, and that it reaches the HTTP port",
        )
    } else if let Some(event) = marked(EventKind::BootFile) {
        (
            "loader_not_fetched",
            event,
            1,
            "DHCP told it what to load, and it has not fetched that".into(),
            "check that TFTP and HTTP are not filtered, and that another server gives it an address if rackboot is a proxy",
        )
    } else if let Some(event) = marked(EventKind::Offer) {
        (
            "offer_not_taken",
            event,
            1,
            format!("DHCP {}, and it has not taken the offer", event.detail),
            "another DHCP server may have won (`rackboot doctor` looks for one), or replies do not reach it; check DHCP snooping and the relay",
        )
    } else if let Some(event) = done(Stage::Dhcp).filter(|_| is_for_network && start.is_some()) {
        (
            "not_a_network_boot",
            event,
            1,
            "it took an address, but not to boot from the network".into(),
            "check that it did not boot its disk, and that its firmware boots from this card in the mode that the BMC was told",
        )
    } else {
        (
            "no_dhcp",
            marked(EventKind::NetworkStart).or(marked(EventKind::Start))?,
            5,
            "it was started, and no request came from it".into(),
            "check its cable, its MAC and its boot order, and that DHCP reaches its network",
        )
    };
    Some(Diagnosis {
        code,
        cause,
        next: next.into(),
        overdue: now.since(since.at) > MINUTE * minutes,
    })
}
