//! How few requests and connections a command takes, and that this trusts nothing that may have changed.

use serde_json::json;

use super::{
    config,
    service::{SYSTEM, Service},
};
use crate::bmc::site::Site;

fn site(service: &Service) -> Site {
    service.state.lock().requests_a_connection = usize::MAX;
    Site::start([config(&service.address, json!({"record_console": false}))])
}

#[test]
fn a_provision_is_one_connection_and_a_later_status_one_request() {
    let service = Service::start(|_, _| None);
    service.state.lock().system["PowerState"] = "On".into();
    let site = site(&service);
    site.run("machine provision node01 --no-wait").ok();
    assert_eq!(service.requests("POST").len(), 2);
    assert_eq!(service.state.lock().connections, 1);
    service.state.lock().requests.clear();
    assert_eq!(site.run("power status node01 --json").json()[0]["power"], "on");
    assert_eq!(service.state.lock().requests.len(), 1);
}

#[test]
fn a_connection_that_ends_unannounced_loses_no_command_and_repeats_none() {
    for most in 1..=4 {
        let service = Service::start(|_, _| None);
        let site = site(&service);
        service.state.lock().requests_a_connection = most;
        site.run("power on node01 --boot disk").ok();
        assert_eq!(service.state.lock().system["PowerState"], "On");
        assert_eq!([service.requests("PATCH").len(), service.requests("POST").len()], [1, 1]);
    }
}

#[test]
fn no_change_rests_on_a_remembered_system() {
    for command in ["power on", "power off", "power soft", "bootdev pxe", "machine release"] {
        let service = Service::start(|_, _| None);
        let site = site(&service);
        site.run("power status node01").ok();
        service.state.lock().overrule = |request, _| {
            let members = json!({"Members": [{"@odata.id": SYSTEM}, {"@odata.id": "/other"}]});
            (request.path == "/redfish/v1/Systems").then_some((200, members))
        };
        site.run(&format!("{command} node01")).fails_with(&["it manages 2 systems"]);
        assert!(service.state.lock().requests.iter().all(|request| request.method == "GET"));
    }
}

#[test]
fn a_system_that_has_moved_is_found_again() {
    for status in [404, 403] {
        let service = Service::start(|_, _| None);
        let site = site(&service);
        site.run("power status node01").ok();
        service.state.lock().system["Status"] = status.into();
        service.state.lock().overrule = |request, system| match request.path.as_str() {
            "/redfish/v1/Systems" => Some((200, json!({"Members": [{"@odata.id": "/moved"}]}))),
            "/moved" => Some((200, json!({"PowerState": "On"}))),
            _ => Some((system["Status"].as_u64()? as u16, json!({}))),
        };
        assert_eq!(site.run("power status node01 --json").json()[0]["power"], "on");
    }
}
