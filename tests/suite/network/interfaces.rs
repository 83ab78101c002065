//! A machine's `network` and addresses, in `check`, in templates and in each kind of config.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};

use crate::{
    consumers::{Lab, kernel_arguments},
    support::{Data, assert_has},
};

const MAC: &str = "52:54:00:00:00:01";
const MACHINE: &str = r#"macs: ["52:54:00:00:00:01", "52:54:00:00:00:02", "52:54:00:00:00:03"]
network:
  ethernets:
    a: {match: {macaddress: 52:54:00:00:00:01}}
    b: {match: {macaddress: "52:54:00:00:00:02"}, set-name: right}
    c: {match: {macaddress: "52:54:00:00:00:03"}, dhcp4: true}
  bonds:
    bond0: {interfaces: [a, b], mtu: 9000, parameters: {mode: 802.3ad, lacp-rate: fast}}
  vlans:
    prod:
      id: 20
      link: bond0
      addresses: [198.51.100.11/24, "2001:db8::11/64"]
      routes: [{to: default, via: 198.51.100.1}]
      nameservers: {addresses: [198.51.100.53], search: [lab.example]}
"#;

fn data() -> Data {
    let boot = "boot: {kernel: /k, args: ['ignition.config.url=${boot_url}/ignition']}";
    Data::with(&[
        ("machines/node1.yaml", MACHINE),
        ("groups/all.yaml", "selector: {}\nprofile: os"),
        (
            "profiles/os.yaml",
            &format!("ignition_id: os.bu\ncloud_id: os.yaml\ngeneric_id: os\n{boot}"),
        ),
        ("ignition/os.bu", "variant: fcos\nversion: 1.4.0"),
        ("cloud/os.yaml", "#cloud-config\n{}"),
        (
            "generic/os",
            "{{.rackboot.ip}}/{{.rackboot.subnet.prefix}} {{.rackboot.subnet.router}} {{index .rackboot.macs 1}}",
        ),
    ])
}

fn files_in(ignition: &str) -> Vec<(String, String)> {
    let config: Value = serde_json::from_str(ignition).unwrap();
    let file = |file: &Value| {
        let (_, encoded) = file["contents"]["source"].as_str().unwrap().split_once(',').unwrap();
        (
            file["path"].as_str().unwrap().into(),
            String::from_utf8(BASE64.decode(encoded).unwrap()).unwrap(),
        )
    };
    config["storage"]["files"].as_array().into_iter().flatten().map(file).collect()
}

#[test]
fn it_goes_to_the_installed_system_and_not_to_its_installer() {
    let data = data();
    let render = |config| data.cli(&["render", "node1", config]).ok();
    let files = files_in(&render("ignition"));
    let file = |end: &str| &files.iter().find(|(path, _)| path.ends_with(end)).unwrap().1;
    assert_has(file("-bond0.netdev"), &["Mode=802.3ad", "MACAddress=52:54:00:00:00:01"]);
    assert_has(file("-prod.nmconnection"), &["parent=bond0", "route1=0.0.0.0/0,198.51.100.1"]);
    assert_eq!(render("generic"), "198.51.100.11/24 198.51.100.1 52:54:00:00:00:02");

    let options = "rackboot: {install: true, disk_ignition_id: os.bu}";
    data.write("profiles/os.yaml", format!("ignition_id: os.bu\nboot: {{kernel: /k}}\n{options}"));
    assert_eq!(
        (files_in(&render("ignition")), files_in(&render("disk-ignition"))),
        (Vec::new(), files)
    );
}

#[test]
fn the_ubuntu_example_passes_it_on() {
    let data = Data::with(&[]);
    crate::examples::configs::init(&data, "ubuntu-install", &[]);
    data.write("machines/node1.yaml", format!("{MACHINE}labels: {{system: ubuntu-install}}"));
    let seed: Value =
        serde_saphyr::from_str(&data.cli(&["render", "node1", "user-data"]).ok()).unwrap();
    assert_eq!(
        seed["autoinstall"]["network"]["bonds"]["bond0"]["interfaces"],
        json!(["a", "right"])
    );
}

#[test]
fn templates_have_the_subnet_that_dhcp_serves_and_fail_for_a_machine_with_no_address() {
    let Some(rack) = crate::rack::Rack::new(&[]) else { return };
    let data = data();
    data.write(
        "machines/node1.yaml",
        format!("macs: ['{MAC}', '52:54:00:00:00:02']\nip: 10.77.0.11"),
    );
    data.write("machines/node2.yaml", "macs: ['52:54:00:00:01:01', '52:54:00:00:01:02']");
    let flags = "--dhcp=server --dhcp-interface=rack --dhcp-range=10.77.0.50-10.77.0.59 --dhcp-router=10.77.0.2";
    let server = rack.serve(&data, &Vec::from_iter(flags.split(' ')));
    assert_eq!(
        server.cli(&["render", "node1", "generic"]).ok(),
        "10.77.0.11/24 10.77.0.2 52:54:00:00:00:02"
    );
    server.cli(&["render", "node2", "generic"]).fails_with(&["ip"]);
}

#[test]
fn check_finds_an_address_or_a_mac_that_is_used_twice_in_any_two_places() {
    let card =
        "ethernets: {a: {match: {macaddress: '52:54:00:00:01:01'}, addresses: [198.51.100.11/25]}}";
    for (keys, address) in [
        ("ip: 198.51.100.11", "198.51.100.11"),
        ("ip6: '2001:DB8:0::11'", "2001:db8::11"),
        (&format!("network: {{{card}}}"), "198.51.100.11"),
        ("bmc: {address: 'ipmi://198.51.100.11', username: a}", "198.51.100.11"),
        ("bmc: {address: 'ipmi://192.0.2.9', username: a}\nip: 192.0.2.9", "192.0.2.9"),
        (
            "bmc: {address: 'ipmi://192.0.2.9', username: a, mac: '52:54:00:00:00:03'}",
            "52:54:00:00:00:03",
        ),
    ] {
        let data = data();
        data.write("machines/node2.yaml", format!("macs: ['52:54:00:00:01:01']\n{keys}"));
        let checked = data.cli(&["check"]);
        assert_eq!(checked.code, Some(1), "{keys}");
        assert_has(
            &(checked.stdout + &checked.stderr),
            &["\"node2\"", &format!("both declare {address};")],
        );
    }
    let data = data();
    data.write("machines/node1.yaml", MACHINE.replace("link: bond0", "link: bond1"));
    let checked = data.cli(&["check"]);
    assert_has(
        &(checked.stdout + &checked.stderr),
        &["node1.yaml, line 10", "network.vlans.prod", "bond1"],
    );
}

#[test]
fn ignition_writes_it_and_cloud_init_understands_it() {
    Lab::run(|lab| {
        let data = data();
        data.write("machines/node1.yaml", format!("{MACHINE}ip: 127.0.0.1"));
        let (server, machine) = (data.serve(&[]), lab.machine());
        machine.ignition(&kernel_arguments(&server, MAC)).ok();
        let unit = machine.read("sysroot/etc/systemd/network/10-rackboot-prod.network");
        assert_has(&unit, &["Address=198.51.100.11/24", "Gateway=198.51.100.1"]);

        machine
            .write("tmp/network", &server.get(&format!("/cloud-init/{MAC}/network-config")).ok());
        let convert =
            "cloud-init devel net-convert -p /tmp/network -k yaml -d /tmp/out -D debian -O eni";
        machine.run(&Vec::from_iter(convert.split(' '))).ok();
        let interfaces = machine.read("tmp/out/etc/network/interfaces.d/50-cloud-init");
        let wanted =
            ["iface right ", "bond-master bond0", "bond-mode 802.3ad", "vlan-raw-device bond0"];
        assert_has(&interfaces, &wanted);
        assert_has(&interfaces, &["address 198.51.100.11/24", "gw 198.51.100.1"]);
        assert_eq!(interfaces.matches("bond-master bond0").count(), 2);
    });
}
