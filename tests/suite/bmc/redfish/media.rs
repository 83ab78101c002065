//! The virtual CD drive.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Sushy, config,
    service::{Request, Service},
};
use crate::{
    bmc::{board::Board, site::Site},
    support::{assert_has, have},
};

const INSERT: &str = "media insert http://127.0.0.1/boot.iso?signature=hunter2 node01";

/// The drives belong to the manager, and take nothing but the image's URL.
fn supermicro(request: &Request, system: &mut Value) -> Option<(u16, Value)> {
    let body = match request.path.as_str() {
        "/manager" => json!({"VirtualMedia": {"@odata.id": "/drives"}}),
        "/drives" => json!({"Members": [{"@odata.id": "/stick"}, {"@odata.id": "/cd"}]}),
        "/stick" => json!({"MediaTypes": ["USBStick"]}),
        "/cd" => json!({"MediaTypes": ["CD", "DVD"], "Inserted": system["Image"].is_string()}),
        "/cd/Actions/VirtualMedia.InsertMedia" if system["Unlicensed"] == true => {
            return Some((403, json!({"error": {"code": "SMC.1.0.OemLicenseNotPassed"}})));
        }
        "/cd/Actions/VirtualMedia.InsertMedia" => {
            if request.body.as_object()?.len() != 1 || system["Image"].is_string() {
                return Some((400, json!({})));
            }
            if system["Unreachable"] != true {
                system["Image"] = request.body["Image"].clone();
            }
            json!({})
        }
        "/cd/Actions/VirtualMedia.EjectMedia" => system["Image"].take(),
        _ => return None,
    };
    Some((200, body))
}

#[test]
fn it_works_on_sushy() {
    if !have(&["sushy-emulator"]) {
        return;
    }
    let dir = TempDir::new().unwrap();
    let sushy = Sushy::start(&dir, &[]);
    let site =
        Site::start([config(&format!("redfish+http://127.0.0.1:{}", sushy.port), json!({}))]);
    let drive = format!("{}/Cd", sushy.system()["VirtualMedia"]["@odata.id"].as_str().unwrap());
    let url = site.0.url("/assets/vmlinuz");
    site.run(&format!("media insert {url} node01")).ok();
    site.run("bootdev cdrom node01").ok();
    assert_eq!(sushy.get(&drive)["Image"], url);
    assert_eq!(sushy.system()["Boot"]["BootSourceOverrideTarget"], "Cd");
    site.run("media eject node01").ok();
    assert_eq!(sushy.get(&drive)["Inserted"], false);
}

#[test]
fn supermicro_gets_only_the_url_and_each_failure_is_named() {
    let service = Service::start(supermicro);
    let site = Site::start([config(&service.address, json!({"power_timeout_seconds": 1}))]);
    site.run(INSERT).refuses("it lists no virtual CD drive");
    service.state.lock().system["Links"] = json!({"ManagedBy": [{"@odata.id": "/manager"}]});
    for _ in 0..2 {
        assert_eq!(site.run(INSERT).ok(), "node01: its virtual CD drive holds \"boot.iso\"\n");
    }
    for url in ["boot.iso", "http://admin:hunter2@127.0.0.1/boot.iso"] {
        site.run(&format!("media insert {url} node01")).refuses("a URL with no password");
    }
    for changed in [true, false] {
        assert_eq!(site.run("media eject node01 --json").json()[0]["changed"], changed);
    }
    service.state.lock().system["Unreachable"] = true.into();
    site.run(INSERT).refuses("still empty; check that the BMC can reach the URL");
    service.state.lock().system["Unlicensed"] = true.into();
    site.run(INSERT).refuses("licence required for virtual media");
    let timeline = site.timeline("node01");
    assert_has(&timeline, &["asked for a change of virtual CD", "boot.iso"]);
    assert!(!timeline.contains("hunter2"));
}

#[test]
fn the_boot_target_is_one_that_the_bmc_allows() {
    let service = Service::start(|_, _| None);
    let site = Site::start([config(&service.address, json!({}))]);
    for (vendor, allowed, expected) in [
        ("Supermicro", json!(["Cd", "UsbCd"]), "UsbCd"),
        ("Supermicro", json!(["Cd"]), "Cd"),
        ("Other", json!(["Cd", "UsbCd"]), "Cd"),
        ("Other", json!(["UsbCd"]), "UsbCd"),
    ] {
        service.state.lock().system = json!({
            "Manufacturer": vendor,
            "Boot": {"BootSourceOverrideTarget@Redfish.AllowableValues": allowed},
        });
        site.run("bootdev cdrom node01").ok();
        assert_eq!(service.state.lock().system["Boot"]["BootSourceOverrideTarget"], expected);
    }
}

#[test]
fn ipmi_boots_from_a_cd_but_cannot_insert_one() {
    let boards = [Board::start()];
    let site = Site::of_boards(&boards);
    site.run("power on node01 --boot cdrom").ok();
    assert_eq!(boards[0].state().boots, [[0x80, 0x14, 0, 0, 0]]);
    site.run(INSERT).refuses("use a redfish:// address");
}
