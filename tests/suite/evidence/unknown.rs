//! Nothing places the machine, as behind a router with someone else's DHCP, or on the server's own host.

use super::*;

fn hosts(server: &Server) -> [Host<'static>; 2] {
    [1, 2].map(|number| Host::on_loopback(server, number))
}

/// The profile has no ticket, so its system asks by MAC.
fn ticketless(options: Value) -> Data {
    let data = data("", json!({}));
    let boot = json!({"kernel": "/assets/kernel", "args": ["ignition.config.url=/ignition"]});
    let mut profile = json!({"generic_id": "token", "cloud_id": "user", "ignition_id": "os.bu"});
    (profile["boot"], profile["rackboot"]) = (boot, options);
    data.write("profiles/os.json", profile.to_string());
    data
}

fn seed(host: &Host) -> Vec<Reply> {
    let files = ["network-config", "meta-data", "user-data", "vendor-data"];
    Vec::from(files.map(|file| host.get(&format!("/cloud-init/{MAC}/{file}"))))
}

#[test]
fn with_no_operation_a_config_waits_for_one_approval() {
    let server = ticketless(json!({})).serve(&[]);
    let [machine, other] = hosts(&server);
    machine.by_mac("ipxe").ok();
    assert!(seed(&machine).iter().all(|reply| reply.status == 503));
    assert_has(&timeline(&server), &["nothing shows that 127.0.9.1", "`ip`", "`trust: open`"]);
    assert_has(&words(&server, "machine list").ok(), &["awaits approval"]);
    assert_has(&words(&server, "machine approve node1").ok(), &["127.0.9.1"]);
    assert!(seed(&machine).iter().all(|reply| reply.status == 200));
    assert!(machine.is_valid(&machine.by_mac("generic").ok()));
    assert_eq!(server.machine("node1")["awaits_approval"], false);
    assert_eq!(other.by_mac("generic").status, 503);

    machine.by_mac("ipxe").ok();
    assert_eq!(machine.by_mac("generic").status, 503, "the approval was for one boot");
    words(&server, "machine approve node1").fails_with(&["127.0.9.1 and 127.0.9.2", "--address"]);
}

#[test]
fn an_operation_lets_its_system_ask_from_another_address_than_its_firmware() {
    let server = ticketless(json!({})).serve(&[]);
    let ([firmware, system], late) = (hosts(&server), Host::on_loopback(&server, 3));
    provision(&server);
    firmware.by_mac("ipxe").ok();
    system.get(&format!("/cloud-init/{MAC}/meta-data")).ok();
    assert_eq!(late.by_mac("generic").status, 503, "the first to take a token is the system");
    assert!(seed(&system).iter().all(|reply| reply.status == 200), "the order ends half way");
    assert_eq!(words(&server, "operation show node1 --json").json()["state"], "succeeded");
    assert!(system.is_valid(&system.by_mac("generic").ok()));
    assert_eq!(late.by_mac("generic").status, 503);
    words(&server, "token revoke node1").ok();
    assert_eq!(system.by_mac("generic").status, 503);
}

#[test]
fn the_first_address_takes_an_operation_and_a_second_contests_it() {
    let server = data("", json!({"install": true})).serve(&[]);
    let [first, second] = hosts(&server);
    provision(&server);
    let ticket = first.ticket();
    assert_eq!(second.by_mac("generic").status, 503, "the machine has its ticket");
    assert_eq!(server.machine("node1")["status"], "installing");
    words(&server, "machine approve node1").fails_with(&["no such boot"]);
    second.by_mac("ignition?os=installed").ok();
    assert_eq!(server.machine("node1")["lifecycle"], "installing");
    let token = first.token(&ticket);
    assert_eq!(second.by_mac("ipxe").status, 403);
    assert!(!first.is_valid(&token));
    assert_ne!(first.by_mac("generic").status, 200);
    assert_has(&timeline(&server), &["both 127.0.9.1 and 127.0.9.2"]);
}

#[test]
fn after_a_contest_neither_address_gets_a_token() {
    let server = ticketless(json!({})).serve(&[]);
    let both = hosts(&server);
    provision(&server);
    assert_eq!(both.each_ref().map(|host| host.by_mac("ipxe").status), [200, 403]);
    assert_eq!(both.each_ref().map(|host| host.by_mac("generic").status), [503, 503]);
}

#[test]
fn doctor_names_a_machine_that_nobody_declared_too() {
    let server = ticketless(json!({})).serve(&[]);
    let [host, _] = hosts(&server);
    assert_eq!(host.get("/generic?role=worker&mac=02:00:00:00:00:07").status, 503);
    assert_has(&words(&server, "doctor").stdout, &["02:00:00:00:00:07 from 127.0.9.1"]);
}

#[test]
fn a_fault_that_another_address_meets_does_not_fail_the_boot() {
    let data = data("", json!({"install": true}));
    data.write("generic/token", "{{.request.query.uuid}}");
    let server = data.serve(&[]);
    let [machine, colleague] = hosts(&server);
    provision(&server);
    machine.by_mac("ipxe?uuid=1").ok();
    assert_eq!(colleague.by_mac("generic").status, 500);
    let outcomes =
        || words(&server, "machine timeline node1 --json").ok().matches(r#""failed""#).count();
    assert_eq!(outcomes(), 0);
    assert_eq!(machine.by_mac("generic").status, 500);
    assert_eq!(outcomes(), 1);
}

#[test]
fn an_installed_disk_keeps_its_seed_and_so_its_host_keys() {
    let server = ticketless(json!({"install": true})).serve(&[]);
    let [machine, moved] = hosts(&server);
    provision(&server);
    machine.by_mac("ipxe").ok();
    let bearer = format!("Bearer {}", machine.by_mac("generic").ok());
    machine.send("POST", "/v1/installed", &[("Authorization", &bearer)]).ok();
    let [first, later] = [&machine, &moved].map(seed);
    assert_has(&first[2].ok(), &["echo ey"]);
    assert_has(&later[2].ok(), &["echo withheld"]);
    assert_eq!(first[1].ok(), later[1].ok());
    assert_has(&timeline(&server), &["machine approve node1 --address 127.0.9.2"]);
}

mod full {
    use super::*;

    #[test]
    fn ignition_is_handed_a_url_that_it_retries_for_as_long_as_the_approval_takes() {
        let server = ticketless(json!({"agent": true})).serve(&[]);
        let [machine, _] = hosts(&server);
        let pointer = crate::support::wait_for("a pointer", crate::support::PATIENCE, || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            Some(machine.by_mac("ignition")).filter(|reply| reply.status != 503)
        });
        let source = pointer.json()["ignition"]["config"]["replace"]["source"].clone();
        let target = source.as_str().unwrap().strip_prefix(&server.url("")).unwrap();
        assert_eq!(machine.get(target).status, 503);
        words(&server, "machine approve node1").ok();
        assert_has(&machine.get(target).ok(), &["/etc/rackboot/agent.json"]);
    }
}
