//! Health and discovery over Redfish.

use std::fs;

use rcgen::generate_simple_self_signed;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Sushy, config,
    service::{Request, SYSTEM, Service},
};
use crate::{
    bmc::site::Site,
    support::{assert_has, have, run},
};

fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

fn members(paths: &[&str]) -> Value {
    json!({"Members": Vec::from_iter(paths.iter().map(|path| link(path)))})
}

/// A Dell with a failed supply and a failed memory module, whose cards are only under its chassis.
fn dell(request: &Request, system: &mut Value) -> Option<(u16, Value)> {
    let status = |health: &str| json!({"State": "Enabled", "Health": health});
    let body = match request.path.as_str() {
        "/redfish/v1/" => json!({
            "RedfishVersion": "1.11.0",
            "Links": {"Sessions": link("/sessions")},
            "Oem": {"Dell": {"ServiceTag": "7XK2P93"}},
        }),
        "/sessions" if request.body["Password"] != "password" => return Some((401, json!({}))),
        "/sessions" => json!({"X-Auth-Token": "token", "Location": "/sessions/1"}),
        SYSTEM => json!({
            "PowerState": system["PowerState"],
            "Manufacturer": "Dell Inc.", "Model": "PowerEdge R650", "SerialNumber": "CNIVC001", "SKU": "7XK2P93",
            "Status": {"Health": "OK", "HealthRollup": "Critical"},
            "Memory": link("/memory"), "Processors": link("/absent"), "EthernetInterfaces": link("/cards"),
            "Links": {"Chassis": [link("/chassis")], "ManagedBy": [link("/manager")]},
        }),
        "/memory" => members(&["/dimm"]),
        "/dimm" => json!({"DeviceLocator": "DIMM A3", "Status": status("Critical")}),
        "/cards" => members(&["/blank", "/usb"]),
        "/blank" => json!({"MACAddress": "00:00:00:00:00:00"}),
        "/usb" => json!({"Id": "ToManager", "MACAddress": "be:3a:f2:b6:05:9f"}),
        "/chassis" => {
            json!({"Thermal": link("/thermal"), "Power": link("/power"), "NetworkAdapters": link("/adapters")})
        }
        "/adapters" => members(&["/adapter"]),
        "/adapter" => json!({"NetworkPorts": link("/ports")}),
        "/ports" => members(&["/port"]),
        "/port" => json!({"AssociatedNetworkAddresses": ["B0:7B:25:00:00:01", ""]}),
        "/thermal" => json!({
            "Temperatures": [{"Name": "Inlet", "ReadingCelsius": 41, "Status": status("Warning")}],
            "Fans": [{"Name": "Fan1", "Status": status("OK")}, {"Name": "Fan2", "Status": {"State": "Absent", "Health": "Critical"}}],
        }),
        "/power" => {
            json!({"PowerSupplies": [{"Name": "PS1", "Status": status("OK")}, {"Name": "PS2", "Status": status("Critical")}]})
        }
        "/manager" => {
            json!({"LogServices": link("/logs"), "DateTime": "2020-03-02T12:00:00-06:00"})
        }
        "/logs" => members(&["/sel"]),
        "/sel" => json!({"Id": "Sel", "Entries": link("/entries")}),
        "/entries" => json!({
            "Members": [{"Created": "2020-01-01T00:00:00Z", "Severity": "Critical", "Message": "Long ago."}],
            "Members@odata.nextLink": "/entries?$skip=1",
        }),
        "/entries?$skip=1" => {
            json!({"Members": [{"Created": "2020-03-02T17:30:00Z", "Severity": "Critical", "Message": "PS2 has lost its input."}]})
        }
        _ => return None,
    };
    Some((200, body))
}

#[test]
fn failed_parts_and_new_events_are_named() {
    let service = Service::start(dell);
    let ran = Site::start([config(&service.address, json!({}))]).run("machine health node01");
    assert_eq!(ran.code, Some(1));
    assert_has(
        &ran.stdout,
        &[
            "1 of 2 work",
            "critical: PS2: ",
            "critical: DIMM A3: ",
            "warning: Inlet: 41 degrees C",
            "PS2 has lost its input.",
        ],
    );
    assert!(
        !["Fan", "Long ago", "System"].iter().any(|it| ran.stdout.contains(it)),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_service_gets_only_its_own_password_and_only_once() {
    let (service, site) = (Service::start(dell), Site::start([]));
    let port = service.address.rsplit(':').next().unwrap();
    let discover = |rows: &str| {
        let sheet = site.0.data.scratch("sheet.csv");
        fs::write(&sheet, format!("Service Tag,iDRAC Password\nOTHER,another\n{rows}")).unwrap();
        let args = format!(
            "bmc discover 127.0.0.1 --protocol redfish+http:{port} --username admin --adopt --sheet"
        );
        run(site.command(&args).arg(sheet))
    };
    let logins = || {
        let requests = service.state.lock().requests.clone();
        requests
            .iter()
            .filter(|it| it.method == "POST" || it.headers.contains_key("authorization"))
            .count()
    };
    discover("").fails("no login was tried");
    assert_eq!(logins(), 0);
    discover("7XK2P93,wrong").fails("wrong password");
    assert_eq!(logins(), 1);
    let table = discover("7xk2p93,password").ok();
    assert_has(&table, &["Dell Inc.  PowerEdge R650  7XK2P93  off", "node-7xk2p93  adopted"]);
    assert_eq!((logins(), service.requests("DELETE").len()), (2, 1));
    assert_eq!(site.0.machine("node-7xk2p93")["machine"]["macs"], json!(["b0:7b:25:00:00:01"]));
    assert_has(&site.run("power status node-7xk2p93").ok(), &["off"]);
}

#[test]
fn sushy_is_adopted_with_its_certificate_pinned() {
    if !have(&["sushy-emulator"]) {
        return;
    }
    let (dir, site) = (TempDir::new().unwrap(), Site::start([]));
    let own = generate_simple_self_signed(["bmc".to_owned()]).unwrap();
    for (name, text) in [
        ("own", own.cert.pem()),
        ("key", own.signing_key.serialize_pem()),
        ("pw", "password".into()),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let sushy = Sushy::start(&dir, &["--ssl-certificate", "own", "--ssl-key", "key"]);
    let args = format!(
        "bmc discover 127.0.0.1 --protocol redfish:{} --adopt --json --password-file",
        sushy.port
    );
    let found = run(site.command(&args).arg(dir.path().join("pw"))).json();
    let name = found["bmcs"][0]["machine"].as_str().unwrap();
    let machine = &site.0.machine(name)["machine"];
    let pin = format!("sha256:{}", hex::encode(digest(&SHA256, own.cert.der())));
    assert_eq!(
        (machine["macs"].as_array().unwrap().len(), &machine["bmc"]["options"]["tls_pin"]),
        (1, &json!(pin))
    );
    assert_eq!(site.run(&format!("machine health {name} --json")).json()[0]["power"], "off");
}
