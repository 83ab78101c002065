//! `doctor --machine`, over Redfish.

use serde_json::json;
use tempfile::TempDir;

use super::{Sushy, config, service::Service};
use crate::{
    bmc::{board::Board, site::Site},
    support::{assert_has, have},
};

#[test]
fn it_reads_sushy_and_finds_the_console_over_ipmi() {
    if !have(&["sushy-emulator"]) {
        return;
    }
    let (dir, board) = (TempDir::new().unwrap(), Board::start());
    let sushy = Sushy::start(&dir, &[]);
    let (address, before) = (format!("redfish+http://127.0.0.1:{}", sushy.port), sushy.system());
    let site = Site::start([config(&address, json!({"ipmi_port": board.peer.port}))]);
    let report = site.run("doctor --machine node01").ok();
    assert_has(&report, &["Redfish with Basic", "the machine is off", "Serial-over-LAN is on"]);
    assert_eq!(sushy.system(), before);
}

#[test]
fn a_board_that_cannot_boot_from_the_network_is_an_error() {
    let service = Service::start(|_, _| None);
    service.state.lock().system["Boot"]["BootSourceOverrideTarget@Redfish.AllowableValues"] =
        json!(["Hdd"]);
    let site = Site::start([config(&service.address, json!({"record_console": false}))]);
    let ran = site.run("doctor --machine node01");
    assert_eq!(ran.code, Some(1), "{ran:?}");
    assert_has(&ran.stdout, &["it offers no override to the network"]);
    assert!(service.state.lock().requests.iter().all(|request| request.method == "GET"));
}

#[test]
fn a_password_that_the_bmc_quotes_is_not_shown() {
    let service = Service::start(|_, _| {
        Some((400, json!({"error": {"message": "The value Tr0ub4dor is of the wrong format."}})))
    });
    let site = Site::start([config(&service.address, json!({"password": "Tr0ub4dor"}))]);
    for command in ["doctor --machine node01", "power on node01", "machine timeline node01"] {
        let ran = site.run(command);
        let said = ran.stdout + &ran.stderr;
        assert!(said.contains("HTTP 400") && !said.contains("Tr0ub4dor"), "{command}: {said}");
    }
}
