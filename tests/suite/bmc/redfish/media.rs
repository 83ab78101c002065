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

/// The first drive serves only the BMC's console. The second wants the fields in `Needs`, and
/// names one at a time; or with `Patch`, it has no actions.
fn demanding(request: &Request, system: &mut Value) -> Option<(u16, Value)> {
    let (path, is_patch) = (request.path.as_str(), request.method == "PATCH");
    if path.starts_with("/kvm/") || (path.starts_with("/cd/") && system["Patch"] == true) {
        return Some((405, json!({})));
    }
    Some(match path {
        "/none" => (200, json!({"Members": []})),
        "/manager" => (200, json!({"VirtualMedia": {"@odata.id": "/drives"}})),
        "/drives" => (200, json!({"Members": [{"@odata.id": "/kvm"}, {"@odata.id": "/cd"}]})),
        "/kvm" if is_patch => (405, json!({})),
        "/kvm" => (200, json!({"MediaTypes": ["CD"], "Inserted": false})),
        "/cd" if !is_patch => {
            (200, json!({"MediaTypes": ["DVD"], "Inserted": system["Sent"]["Image"].is_string()}))
        }
        _ if path.starts_with("/cd") => {
            let mut needs = system["Needs"].as_array()?.iter().filter_map(Value::as_str);
            let lacks =
                |name: &&str| path.ends_with("InsertMedia") && request.body.get(name).is_none();
            if let Some(name) = needs.find(lacks) {
                let info =
                    json!({"MessageId": "Base.1.8.ActionParameterMissing", "MessageArgs": [name]});
                return Some((400, json!({"error": {"@Message.ExtendedInfo": [info]}})));
            }
            system["Sent"] = request.body.clone();
            (204, json!({}))
        }
        _ => return None,
    })
}

#[test]
fn the_next_drive_is_tried_and_gets_the_fields_that_it_asks_for() {
    let service = Service::start(demanding);
    let site = Site::start([config(&service.address, json!({}))]);
    let image = INSERT.split(' ').nth(2).unwrap();
    let all = json!({"Image": image, "TransferProtocolType": "HTTP", "TransferMethod": "Stream", "UserName": "none", "Password": "none"});
    for (is_patch, expected) in [(false, all), (true, json!({"Image": image, "Inserted": true}))] {
        service.state.lock().system = json!({
            "VirtualMedia": {"@odata.id": "/none"},
            "Links": {"ManagedBy": [{"@odata.id": "/manager"}]},
            "Needs": ["TransferMethod", "TransferProtocolType", "UserName"],
            "Patch": is_patch,
        });
        site.run(INSERT).ok();
        assert_eq!(service.state.lock().system["Sent"], expected);
        assert_eq!(site.run("media eject node01 --json").json()[0]["changed"], true);
        assert!(service.state.lock().system["Sent"]["Image"].is_null());
    }
}

#[test]
fn dell_boots_its_virtual_drive_by_its_own_setting_or_says_that_it_cannot() {
    let service = Service::start(|request, system| {
        (request.path == "/idrac/Attributes").then_some(())?;
        if request.method == "PATCH" {
            system["Manager"] = request.body.clone();
        }
        Some((200, system["Manager"].clone()))
    });
    let site = Site::start([config(&service.address, json!({}))]);
    let dell = |manager| json!({"Manufacturer": "Dell Inc.", "Links": {"ManagedBy": [{"@odata.id": manager}]}});
    service.state.lock().system = dell("/old");
    site.run("bootdev cdrom node01").refuses("cannot be told to boot its virtual CD");
    service.state.lock().system = dell("/idrac");
    site.run("bootdev cdrom node01").ok();
    let expected =
        json!({"ServerBoot.1.FirstBootDevice": "VCD-DVD", "ServerBoot.1.BootOnce": "Enabled"});
    assert_eq!(service.state.lock().system["Manager"]["Attributes"], expected);
    assert_eq!(service.requests("PATCH").len(), 1);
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
    assert_eq!(boards[0].state().boots, [[0xa0, 0x14, 0, 0, 0]]);
    site.run(INSERT).refuses("use a redfish:// address");
}
