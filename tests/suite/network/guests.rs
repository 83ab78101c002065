//! Guests on the rack's network: what their firmware reports, and what their systems set up.

mod full {
    use std::{fs::File, os::unix::fs::symlink, process::Command};

    use serde_json::json;

    use crate::{
        rack::{Hardware, Rack, System},
        support::{Data, assert_has, run},
    };

    const AS_SERVER: [&str; 3] =
        ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
    const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rack");

    #[test]
    fn under_a_bios_its_labels_are_its_processor_and_its_whole_serial_number() {
        let Some(rack) = Rack::new(&["cpio", "ipmi_sim", "qemu-system-x86_64"]) else { return };
        let selector = json!({"arch": "x86_64", "serial": "A+b;c&d=%41 #é"});
        let group = json!({"selector": selector, "profile": "os"}).to_string();
        let data = Data::with(&[
            ("groups/own.json", &group),
            ("groups/rest.yaml", "selector: {}\nprofile: other"),
        ]);
        for name in ["os", "other"] {
            let boot = System::busybox(&[&format!("profile={name}")]).publish(&data, name);
            data.write(&format!("profiles/{name}.json"), json!({"boot": boot}).to_string());
        }
        let qemu = vec!["-smbios", "type=1,serial=A+b;c&d=%41 #é"];
        let guest = rack.guest(1, &Hardware { qemu, ..Hardware::default() });
        guest.declare(&data, "");
        let server = rack.serve(&data, &AS_SERVER);
        server.cli(&["power", "on", "node1"]).ok();
        assert_has(&guest.reported("cmdline"), &["profile=os"]);
    }

    const MACHINE: &str = r#"macs: ["52:54:00:77:00:01", "52:54:00:77:02:01"]
bmc: {address: "ipmi://127.77.0.1", username: admin, password: secret}
network:
  ethernets:
    a: {match: {macaddress: "52:54:00:77:00:01"}}
    b: {match: {macaddress: "52:54:00:77:02:01"}, set-name: second}
  bonds:
    bond0: {interfaces: [a, b], parameters: {mode: active-backup, primary: b}}
  vlans:
    prod:
      id: 20
      link: bond0
      addresses: [10.88.0.11/24]
      routes: [{to: default, via: 10.88.0.1}]
      nameservers: {addresses: [10.77.0.1], search: [lab.example]}
"#;
    const START: &str = r#"say() { name=$1; shift; echo "rack: $name=$("$@" | tr '\n' ' ')" >/dev/console; }
say bond cat /proc/net/bonding/bond0
say addresses busybox ip -o -4 address
say fetched curl -sS -w ' from %{local_ip}' http://rackboot:8080/healthz
say group busybox nslookup api.lab.example
say reverse busybox nslookup 10.88.0.11"#;

    #[test]
    fn it_comes_up_on_a_tagged_bond_and_checks_in_and_resolves_names_from_there() {
        let peers = [
            "cpio",
            "depmod",
            "ipmi_sim",
            "mcopy",
            "python3",
            "qemu-system-x86_64",
            "sfdisk",
            "syslinux",
        ];
        let Some(rack) = Rack::new(&peers) else { return };
        let image = run(Command::new(format!("{SCRIPTS}/disk")).arg("networkd")).ok();
        let args = "rdinit=/installer install=${boot_url} console=ttyS0 quiet cryptomgr.notests mitigations=off no_timer_check norandmaps";
        let profile = json!({
            "boot": {"kernel": "/assets/disk/vmlinuz", "initrd": ["/assets/disk/initrd.img"], "args": [args]},
            "rackboot": {"install": true, "agent": true, "hooks": {"start": [{"run": START, "timeout_seconds": 300}]}},
        });
        let data = Data::with(&[
            ("groups/all.yaml", "profile: os\nselector: {}\nrackboot: {dns_names: [api]}"),
            ("profiles/os.json", &profile.to_string()),
            ("machines/node1.yaml", MACHINE),
            ("assets/index.html", ""),
        ]);
        symlink(image.trim_end(), data.path("assets/disk")).unwrap();
        let disk = rack.dir().join("disk.img");
        File::create(&disk).unwrap().set_len(1 << 30).unwrap();

        let cable = "ip tuntap add second mode tap; ip link set second master rack up";
        run(rack.command("sh").args(["-ec", cable])).ok();
        let _vlan = rack.start(
            rack.command(format!("{SCRIPTS}/vlan.py")).args(["20", "10.88.0.1/24"]),
            "ready",
        );
        let qemu = "-m 512 -netdev tap,id=second,ifname=second,script=no,downscript=no \
                    -device virtio-net-pci,netdev=second,mac=52:54:00:77:02:01,romfile=";
        let qemu = qemu.split(' ').collect();
        let guest = rack.guest(1, &Hardware { disk: Some(disk), qemu, ..Hardware::default() });
        let server = rack.serve(&data, &[&AS_SERVER[..], &["--dns-domain=lab.example"]].concat());

        server.cli(&["machine", "provision", "node1", "--until=ready", "--timeout=600"]).ok();
        let bond = guest.reported("bond");
        assert_has(&bond, &["Currently Active Slave: second", "HW addr: 52:54:00:77:00:01"]);
        let addresses = guest.reported("addresses");
        assert!(
            addresses.contains("prod    inet 10.88.0.11/24") && !addresses.contains("10.77."),
            "{addresses}"
        );
        assert_eq!(server.machine("node1")["agent"]["address"], "10.88.0.11");
        assert_has(&guest.reported("fetched"), &["from 10.88.0.11"]);
        assert_has(&guest.reported("group"), &["Address: 10.88.0.11"]);
        assert_has(&guest.reported("reverse"), &["node1.lab.example"]);
    }
}
