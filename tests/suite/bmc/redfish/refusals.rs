//! Boot overrides that go elsewhere, refusals that pass, and logins.

use serde_json::{Value, json};

use super::{
    config,
    service::{Request, SYSTEM, Service},
};
use crate::bmc::{
    site::{Site, with},
    until,
};

const SETTINGS: &str = "/redfish/v1/Systems/1/SD";
const MODE: &str = "BootSourceOverrideMode";

fn site_of(service: &Service, options: Value) -> Site {
    Site::start([config(&service.address, options)])
}

fn refusal(status: u16, id: &str) -> Option<(u16, Value)> {
    Some((status, json!({"error": {"@Message.ExtendedInfo": [{"MessageId": id}]}})))
}

/// The settings take the fields in `Takes`, and the system the others. Each needs its own ETag.
fn with_settings(request: &Request, system: &mut Value) -> Option<(u16, Value)> {
    let is_settings = request.path == SETTINGS;
    if request.method != "PATCH" {
        return is_settings.then(|| match &system["Pending"] {
            Value::Null => (404, json!({})),
            boot => (200, json!({"Boot": boot, "ETag": "\"settings\""})),
        });
    }
    let takes = |name: &String| system["Takes"].as_array().unwrap().contains(&json!(name));
    if request.body["Boot"].as_object()?.keys().any(|name| takes(name) != is_settings) {
        return refusal(400, "Base.1.12.PropertyNotWritable");
    }
    let (place, tag) = if is_settings { ("Pending", "\"settings\"") } else { ("Boot", "W/\"7\"") };
    if !system[place].is_null() && request.headers.get("if-match").map(String::as_str) != Some(tag)
    {
        return Some((428, json!({})));
    }
    let old = Some(system[place].take()).filter(Value::is_object).unwrap_or(json!({}));
    system[place] = with(old, request.body["Boot"].clone());
    Some((204, json!({})))
}

#[test]
fn each_field_of_an_override_goes_to_the_resource_that_takes_it() {
    let service = Service::start(with_settings);
    let site = site_of(&service, json!({}));
    let first = service.state.lock().system.clone();
    let [target, enabled] = ["BootSourceOverrideTarget", "BootSourceOverrideEnabled"];
    let all = json!([target, enabled, MODE]);
    for (takes, listed, place) in [
        (&all, first["Boot"].clone(), "Pending"),
        (&all, json!({}), "Pending"),
        (&all, Value::Null, "Pending"),
        (&json!([target, enabled]), json!({target: "None", enabled: "Disabled"}), "Pending"),
        (&json!([MODE]), json!({MODE: "UEFI"}), "Boot"),
        (&json!([]), json!({"BootOrder": []}), "Boot"),
        (&json!([]), first["Boot"].clone(), "Boot"),
    ] {
        let link = json!({"SettingsObject": {"@odata.id": SETTINGS}});
        let more = json!({"@Redfish.Settings": link, "Takes": takes, "Pending": listed});
        service.state.lock().system = with(first.clone(), more);
        site.run("bootdev pxe node01").ok();
        let boot = service.state.lock().system[place].clone();
        assert_eq!([&boot[target], &boot[enabled]], ["Pxe", "Once"], "{takes} {listed}");
    }
}

/// Gives the answer in `Refuse` twice to the requests that it names, once the machine is off.
fn for_a_while(request: &Request, system: &mut Value) -> Option<(u16, Value)> {
    let [method, status, id, left] = system["Refuse"].as_array()?.clone().try_into().unwrap();
    if system["PowerState"] != "Off" || method != request.method || left == 0 {
        return None;
    }
    system["Refuse"][3] = (left.as_u64()? - 1).into();
    refusal(status.as_u64()? as u16, id.as_str()?)
}

#[test]
fn a_passing_refusal_never_leaves_a_machine_off() {
    let refusals = [
        json!(["POST", 409, "Base.1.18.ActionParameterValueConflict", 2]),
        json!(["POST", 400, "iLO.2.15.InvalidOperationForSystemState", 2]),
        json!(["POST", 500, "IDRAC.2.8.SYS518", 2]),
        json!(["PATCH", 400, "iLO.2.15.UnableToModifyDuringSystemPOST", 2]),
        json!(["PATCH", 500, "Base.1.0.InternalError", 1]),
        json!(["GET", 500, "Base.1.0.InternalError", 7]),
        // A system with no power state in it.
        json!(["GET", 200, "", 2]),
    ];
    let services = refusals.map(|refusal| {
        let service = Service::start(for_a_while);
        service.state.lock().system["Refuse"] = refusal;
        service.state.lock().system["PowerState"] = "On".into();
        service
    });
    let site = Site::start(services.iter().map(|service| config(&service.address, json!({}))));
    site.run("power cycle node[01-07] --boot disk --stagger 0 --yes").ok();
    for service in &services {
        let system = service.state.lock().system.clone();
        assert_eq!(
            (&system["PowerState"], &system["Refuse"][3]),
            (&json!("On"), &json!(0)),
            "{system}"
        );
        assert_eq!(system["Boot"]["BootSourceOverrideTarget"], "Hdd");
    }
}

#[test]
fn a_refusal_that_stays_is_reported_and_a_lasting_one_at_once() {
    let service = Service::start(for_a_while);
    let site = site_of(&service, json!({"power_timeout_seconds": 1}));
    service.state.lock().system["Refuse"] = json!(["POST", 400, "Base.1.0.ActionNotSupported", 99]);
    site.run("power on node01").refuses("HTTP 400");
    assert_eq!(service.requests("POST").len(), 1);
    service.state.lock().system["Refuse"][1] = 409.into();
    site.run("power on node01").refuses("HTTP 409");
    assert!(service.requests("POST").len() > 2);
}

#[test]
fn a_mode_that_changes_only_at_the_next_boot_is_pending() {
    let service = Service::start(|request, system| {
        let boot = request.body.get("Boot")?.clone();
        system["Boot"] = with(boot, json!({MODE: "Legacy"}));
        Some((202, json!({})))
    });
    service.state.lock().system["Boot"][MODE] = "Legacy".into();
    let printed = site_of(&service, json!({"boot_mode": "uefi"})).run("bootdev pxe node01").ok();
    assert!(printed.contains("UEFI, which the BMC has yet to apply"), "{printed}");
    // One that we did not ask to change, and that changes, is a fault.
    service.state.lock().system["Boot"][MODE] = "UEFI".into();
    site_of(&service, json!({})).run("bootdev pxe node01").refuses("but reports \"Legacy\"");
}

/// It has Basic turned off, and keeps its sessions' tokens in `Tokens`.
fn only_sessions(request: &Request, system: &mut Value) -> Option<(u16, Value)> {
    let token = request.headers.get("x-auth-token").map_or("", String::as_str);
    let number = system["Logins"].as_u64().unwrap_or(0) + 1;
    match (request.method.as_str(), request.path.as_str()) {
        ("GET", "/redfish/v1/") => {
            Some((200, json!({"Links": {"Sessions": {"@odata.id": "/sessions"}}})))
        }
        ("POST", "/sessions") => {
            system["Logins"] = number.into();
            if request.body != json!({"UserName": "admin", "Password": "password"}) {
                return Some((401, json!({})));
            }
            system["Tokens"][number.to_string()] = true.into();
            let place = format!("http://bmc.example/sessions/{number}");
            Some((201, json!({"X-Auth-Token": number.to_string(), "Location": place})))
        }
        _ if system["Tokens"][token] != true => Some((401, json!({}))),
        ("DELETE", path) => {
            system["Tokens"].as_object_mut()?.remove(path.strip_prefix("/sessions/")?);
            Some((204, json!({})))
        }
        // As when the BMC restarts with its host.
        ("POST", _) => {
            system["Tokens"] = json!({});
            None
        }
        _ => None,
    }
}

#[test]
fn a_service_with_no_basic_login_gets_a_session_that_is_closed() {
    let service = Service::start(only_sessions);
    let site = site_of(&service, json!({}));
    let with_password = || {
        let requests = service.requests("GET");
        requests.iter().filter(|request| request.headers.contains_key("authorization")).count()
    };
    for args in ["power status", "power on", "bootdev pxe", "media eject"] {
        assert_eq!(site.run(&format!("{args} node01")).worked(), args != "media eject");
        until("the logout", || service.state.lock().system["Tokens"] == json!({}));
    }
    assert_eq!((with_password(), &service.state.lock().system["Logins"]), (1, &json!(5)));
    site_of(&service, json!({"password": "wrong"}))
        .run("power off node01")
        .refuses("wrong password");
    assert_eq!(service.state.lock().system["Logins"], 6);
}

#[test]
fn a_password_that_basic_refused_is_not_tried_again_and_an_expired_one_is_named() {
    let service = Service::start(|request, system| match request.path.as_str() {
        "/redfish/v1/Systems" => Some((401, json!({"WWW-Authenticate": "Basic realm=\"BMC\""}))),
        SYSTEM => refusal(403, "Base.1.13.PasswordChangeRequired"),
        _ => only_sessions(request, system),
    });
    site_of(&service, json!({})).run("power on node01").refuses("wrong password");
    assert_eq!(service.state.lock().requests.len(), 1);
    let site = Site::start([config(&format!("{}{SYSTEM}", service.address), json!({}))]);
    site.run("power on node01").refuses("must be changed before it can be used");
}
