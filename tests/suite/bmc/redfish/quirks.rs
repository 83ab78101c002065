//! What vendors' Redfish services are reported to do.

use serde_json::{Value, json};

use super::{
    config,
    service::{SYSTEM, Service},
};
use crate::bmc::{board::Board, site::Site, until};

fn site_of(service: &Service, options: Value) -> Site {
    Site::start([config(&service.address, options)])
}

fn boot(service: &Service) -> String {
    let boot = service.state.lock().system["Boot"].clone();
    ["Target", "Enabled", "Mode"]
        .map(|it| boot[format!("BootSourceOverride{it}")].as_str().unwrap().to_owned())
        .join(" ")
}

#[test]
fn all_three_fields_are_sent_and_an_unknown_mode_is_kept() {
    let service = Service::start(|_, _| None);
    let [any, bios] =
        [json!({}), json!({"boot_mode": "bios"})].map(|options| site_of(&service, options));
    for (site, args, expected) in [
        (&any, "pxe node01", "Pxe Once UEFI"),
        (&any, "clear node01", "None Disabled UEFI"),
        (&bios, "disk node01 --persistent", "Hdd Continuous Legacy"),
    ] {
        site.run(&format!("bootdev {args}")).ok();
        assert_eq!(boot(&service), expected);
    }
    // Its "Legacy" says nothing of the firmware.
    service.state.lock().system["Manufacturer"] = "Supermicro".into();
    any.run("bootdev pxe node01").ok();
    assert_eq!(boot(&service), "Pxe Once UEFI");
    assert!(service.requests("GET").iter().all(|it| it.headers["accept-encoding"] == "identity"));
}

#[test]
fn an_override_that_is_accepted_but_not_kept_is_a_failure() {
    let service = Service::start(|request, system| {
        let target = request.body["Boot"].get("BootSourceOverrideTarget")?;
        system["Boot"]["BootSourceOverrideTarget"] = target.clone();
        Some((200, json!({})))
    });
    site_of(&service, json!({}))
        .run("bootdev pxe node01")
        .refuses(r#"accepted BootSourceOverrideEnabled "Once" but reports "Disabled""#);
}

#[test]
fn a_read_only_mode_is_left_out_unless_it_would_have_to_change() {
    let service = Service::start(|request, _| {
        request.body["Boot"].get("BootSourceOverrideMode")?;
        Some((400, json!({"error": {"message": "The property is read-only"}})))
    });
    for options in [json!({}), json!({"boot_mode": "uefi"})] {
        service.state.lock().system["Boot"]["BootSourceOverrideMode"] = "UEFI".into();
        site_of(&service, options).run("bootdev pxe node01").ok();
    }
    site_of(&service, json!({"boot_mode": "uefi"}))
        .run("bootdev disk node01")
        .refuses("correct boot_mode");
    let options = json!({"boot_mode": "uefi", "workarounds": ["omit_boot_mode"]});
    site_of(&service, options).run("bootdev disk node01").ok();
}

#[test]
fn the_etag_is_tried_as_given_then_strong_then_not_at_all() {
    let service = Service::start(|request, _| {
        request.headers.contains_key("if-match").then(|| (412, json!({})))
    });
    let site = site_of(&service, json!({}));
    site.run("bootdev pxe node01").ok();
    service.state.lock().etag = "W/\"\"";
    site.run("bootdev pxe node01").ok();
    let patches = service.requests("PATCH");
    let tags: Vec<_> =
        patches.iter().map(|it| it.headers.get("if-match").map(String::as_str)).collect();
    assert_eq!(tags, [Some("W/\"7\""), Some("\"7\""), None, None]);
}

#[test]
fn without_a_licence_ipmi_does_the_job_or_the_licence_is_named() {
    let service = Service::start(|request, _| {
        let error = json!({"error": {"@Message.ExtendedInfo": [{"MessageId": "SMC.1.0.OemLicenseNotPassed"}]}});
        (request.method != "GET").then_some((403, error))
    });
    let board = Board::start();
    let site = site_of(&service, json!({"ipmi_port": board.peer.port}));
    site.run("power on node01 --boot disk").ok();
    assert_eq!(board.state().boots, [[0xa0, 0x24, 0, 0, 0]]);
    assert_eq!(service.requests("PATCH").len(), 1);
    board.state().users[1].enabled = false;
    site.run("bootdev pxe node01").refuses("licence required for the boot override");
}

#[test]
fn ipmi_stands_in_for_one_of_several_systems_only_at_a_port_that_is_named() {
    let service = Service::start(|request, _| {
        (request.method != "GET").then_some((403, json!({"error": "OemLicenseNotPassed"})))
    });
    let (board, address) = (Board::start(), format!("{}{SYSTEM}", service.address));
    let [site, with_port] = [json!({}), json!({"ipmi_port": board.peer.port})]
        .map(|options| Site::start([config(&address, options)]));
    for args in ["bootdev pxe node01", "power on node01", "console node01"] {
        site.run(args).refuses("set ipmi_port if it reaches this one");
    }
    with_port.run("power on node01").ok();
}

#[test]
fn a_reset_whose_answer_is_lost_is_not_sent_again() {
    let service =
        Service::start(|request, _| (request.method == "POST").then_some((0, Value::Null)));
    let site = site_of(&service, json!({}));
    for action in ["on", "cycle", "soft"] {
        site.run(&format!("power {action} node01")).ok();
    }
    let resets: Vec<_> =
        service.requests("POST").iter().map(|it| it.body["ResetType"].clone()).collect();
    assert_eq!(resets, ["On", "ForceOff", "On", "GracefulShutdown"]);
}

#[test]
fn a_machine_between_on_and_off_is_taken_for_neither() {
    let service = Service::start(|_, _| None);
    let site = site_of(&service, json!({}));
    for state in ["PoweringOn", "PoweringOff"] {
        service.state.lock().system["PowerState"] = state.into();
        site.run("power on node01 --timeout 1").refuses("still between on and off");
        assert_eq!(site.run("power off node01").ok(), "node01: powered off\n");
    }
    service.state.lock().system["PowerState"] = "PoweringOff".into();
    let before = service.requests("GET").len();
    let mut waiting = site.open("power on node01");
    until("polling", || service.requests("GET").len() > before + 3);
    service.state.lock().system["PowerState"] = "Off".into();
    waiting.expect("node01: powered on");
    assert_eq!(waiting.exit(), Some(0));
}

#[test]
fn a_change_follows_a_redirect_as_a_read_does() {
    let service = Service::start(|request, _| {
        let target = match request.path.as_str() {
            "/redfish/v1/Systems/moved" => SYSTEM,
            again @ "/redfish/v1/Systems/again" => again,
            _ => return None,
        };
        Some((308, json!({"Location": target})))
    });
    let at = |name| config(&format!("{}/redfish/v1/Systems/{name}", service.address), json!({}));
    let site = Site::start(["moved", "again"].map(at));
    site.run("bootdev pxe node01").ok();
    assert_eq!(boot(&service), "Pxe Once UEFI");
    site.run("power status node02").refuses("use redfish:// if it needs TLS");
}

#[test]
fn a_busy_service_is_waited_for() {
    let service = Service::start(|_, system| {
        system.as_object_mut()?.remove("Busy").map(|_| (503, json!({})))
    });
    service.state.lock().system["Busy"] = true.into();
    site_of(&service, json!({})).run("power on node01").ok();
}

#[test]
fn a_wrong_login_several_systems_and_nonsense_are_named() {
    let service = Service::start(|request, _| match request.path.as_str() {
        "/redfish/v1/Systems" => Some((200, json!({"Members": [{"@odata.id": SYSTEM}, {}]}))),
        "/redfish/v1/Systems/2" => Some((200, json!([{"PowerState": 7}]))),
        _ => None,
    });
    let at = |path: &str, options| config(&format!("{}{path}", service.address), options);
    let site = Site::start([at(SYSTEM, json!({})), at("/redfish/v1/Systems/2", json!({}))]);
    site.run("power on node01").ok();
    Site::start([at(SYSTEM, json!({"password": "wrong"}))])
        .run("power on node01")
        .refuses("wrong password, or unknown user \"admin\"");
    Site::start([at("", json!({}))]).run("power off node01").refuses("it manages 2 systems");
    // The first system's state is no answer for the second.
    site.run("power status node02 --max-age 3600").refuses("is malformed");
}
