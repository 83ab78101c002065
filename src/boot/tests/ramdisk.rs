//! What time does to a ramdisk's operation.

use std::time::Duration;

use serde_json::{from_value, json};

use super::server::{Server, request};
use crate::{
    boot::*,
    model::{ImageLayout, ramdisk::Report},
};

/// Its one machine has been let to write.
fn writing(kind: OperationKind, secure: bool) -> (Server, impl Fn(&mut Server, Report) -> bool) {
    let mut server = Server::new();
    let image = json!({"rackboot": {"image": {"path": "disk.raw", "format": "raw"}}});
    server.put_profile("image", json!(as_served(from_value(image).unwrap())));
    server.put_group("all", json!({"profile": "image"}));
    server.put_machine("node1", &[1], json!({}));
    let mut operation = server.propose(1, kind, "", OrderOptions::default()).unwrap();
    operation.approval.erase.iter_mut().for_each(|order| order.secure = secure);
    let id = server.order(1, operation).unwrap().id;
    let step = MachineEvent::Stepped { operation: id, from: Step::Queued, to: Step::AwaitingBoot };
    server.apply(1, step).unwrap();
    server.script(&request(1, "", 1));

    let boot = server.record_of(1).boot().unwrap().id.clone();
    let report = move |server: &mut Server, report: Report| {
        let layout = ImageLayout { sector_bytes: 512, has_esp: true, ..ImageLayout::default() };
        let (boot, report, layout) = (boot.clone(), report.into(), Some(layout.into()));
        server.apply(1, MachineEvent::Ramdisk { boot, report, layout }).is_ok()
    };
    let storage = json!({"disks": [{"name": "sda", "serial": "S1", "sector_bytes": 512}]});
    let found = Report::Found { storage: from_value(storage).unwrap(), is_uefi: true };
    for said in [Report::Started, found, Report::Ready, Report::Progress("at 40%".into())] {
        assert!(report(&mut server, said));
    }
    (server, report)
}

fn is_live_after(server: &mut Server, seconds: u64) -> bool {
    server.now = server.now + Duration::from_secs(seconds);
    server.apply(1, MachineEvent::Refreshed).unwrap();
    server.machine(1).operation.is_some()
}

#[test]
fn a_write_lasts_while_its_ramdisk_reports_and_fails_once_that_is_silent() {
    let (mut server, report) = writing(OperationKind::Provision, false);
    for _ in 0..200 {
        assert!(is_live_after(&mut server, 170));
        assert!(report(&mut server, Report::Progress("at 40%".into())));
    }
    assert!(!is_live_after(&mut server, 181));
    let reason = &server.ended[0].outcome.as_ref().unwrap().reason;
    for words in ["as in a power cut, while it was at 40%", "serial=S1) was partly written"] {
        assert!(reason.contains(words), "{reason}");
    }
    assert_eq!(server.machine(1).lifecycle, Lifecycle::Failed);
    // A ramdisk that was only cut off from the server asks before it writes the partition table.
    assert!(!report(&mut server, Report::Ready));
}

#[test]
fn only_an_erase_by_firmware_outlasts_hours_of_silence() {
    for secure in [false, true] {
        let (mut server, _) = writing(OperationKind::Erase, secure);
        assert_eq!(is_live_after(&mut server, 20 * 3600), secure);
    }
}
