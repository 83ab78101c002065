//! Real firmware, from off to a fetched config.

use std::fs::{self, File};

use serde_json::json;

use super::{Firmware, Guest, Hardware, Rack, System, guest::PATIENCE};
use crate::support::{Data, Process, Server, assert_has, wait_for};

const PEERS: [&str; 4] = ["cpio", "dnsmasq", "ipmi_sim", "qemu-system-x86_64"];
const AS_SERVER: [&str; 3] =
    ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
const IGNITION: &str = "ignition.config.url=${boot_url}/ignition";
const BUTANE: &str = "variant: fcos
version: 1.4.0
storage:
  files:
    - path: /etc/token
      contents:
        inline: '{{.rackboot.token}}'
";

/// A catalog in which every machine boots `system`.
fn catalog(system: &System) -> Data {
    let group = "selector: {}\nprofile: node\n";
    let data = Data::with(&[("groups/all.yaml", group), ("ignition/node.yaml", BUTANE)]);
    let profile = json!({"ignition_id": "node.yaml", "boot": system.publish(&data, "node")});
    data.write("profiles/node.json", profile.to_string());
    data
}

/// A declared guest, and a catalog that boots it.
fn one_guest(rack: &Rack, firmware: Firmware, machine: &str) -> (Guest, Data) {
    let data = catalog(&System::busybox(&[IGNITION]));
    let guest = rack.guest(1, &Hardware { firmware, ..Hardware::default() });
    guest.declare(&data, machine);
    (guest, data)
}

/// Provisions a guest, and checks that its token works. Returns what the command printed.
fn provision(server: &Server, guest: &Guest) -> String {
    let timeout = format!("--timeout={}", PATIENCE.as_secs());
    let printed = server.data.scratch("printed");
    let output = File::create(&printed).unwrap();
    let mut command =
        server.data.command(&["machine", "provision", &guest.name, "--wait", &timeout]);
    let mut command =
        Process(command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap());
    let status = wait_for("the provision to end", 2 * PATIENCE, || {
        let console = guest.console();
        let failed = console.contains("rack: finished") && !console.contains("config=fetched");
        assert!(!failed && !console.contains("No bootable"), "the guest gave up");
        command.0.try_wait().unwrap()
    });
    let printed = fs::read_to_string(printed).unwrap();
    assert!(status.success(), "{printed}");
    assert_eq!(guest.reported("config"), "fetched");
    let whoami: serde_json::Value = serde_json::from_str(&guest.reported("whoami")).unwrap();
    assert_eq!(whoami["machine"], guest.name.as_str());
    printed
}

/// The stages that a provision printed, in order.
fn stages(printed: &str) -> String {
    let stages = printed.lines().filter_map(|line| line.split("  ").nth(2));
    let mut stages: Vec<_> = stages.map(str::trim).collect();
    stages.dedup();
    stages.join(" ")
}

const WITH_LOADER: &str = "power dhcp loader dhcp script kernel initrd dhcp config";

#[test]
fn a_bios_guest_boots_from_off_to_its_config() {
    let Some(rack) = Rack::new(&PEERS) else { return };
    let awkward = ["a=1;b&c", ";", "||", "#d", "e=\"f g\"", "h\\"];
    let data = catalog(&System::busybox(&[&[IGNITION], &awkward[..]].concat()));
    let guest = rack.guest(1, &Hardware::default());
    guest.declare(&data, "ip: 10.77.0.11");
    let printed = provision(&rack.serve(&data, &AS_SERVER), &guest);

    // Its ROM is an iPXE that can run our script, so it needs no loader.
    assert_eq!(stages(&printed), "power dhcp script kernel initrd dhcp config", "{printed}");
    assert_has(&printed, &["leased 10.77.0.11; iPXE on BIOS"]);
    assert_eq!(
        (guest.reported("address"), guest.reported("hostname")),
        ("10.77.0.11".into(), "node1".into())
    );
    assert_has(&guest.reported("cmdline"), &["BOOTIF=01-52-54-00-77-00-01", &awkward.join(" ")]);
    // iPXE prints a dot for each second that it waits, and would wait 16.
    let console = guest.console();
    let waited = console.lines().find(|line| line.contains("Configuring (net0")).unwrap();
    assert!(waited.matches('.').count() < 13, "{waited}");
}

#[test]
fn a_uefi_guest_boots_through_tftp_and_keeps_one_address() {
    let Some(rack) = Rack::new(&PEERS) else { return };
    let (guest, data) = one_guest(&rack, Firmware::Uefi, "");
    let server = rack.serve(&data, &AS_SERVER);
    let printed = provision(&server, &guest);

    assert_eq!(stages(&printed), WITH_LOADER, "{printed}");
    // The probe for its size is no download.
    assert_eq!(printed.matches("snponly.efi, ").count(), 1, "{printed}");
    assert_eq!(printed.matches("leased 10.77.0.100;").count(), 2, "{printed}");
    assert_eq!(
        (guest.reported("firmware"), guest.reported("address")),
        ("uefi".into(), "10.77.0.100".into())
    );
    assert_eq!(server.cli(&["lease", "list", "--json"]).json().as_array().unwrap().len(), 1);
}

mod full {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::{
        network::{dnsmasq, peer},
        rack::image,
        support::{RACKBOOT, run},
    };

    /// Linux gets its address from the other server, and wants nothing of a proxy.
    const BY_PROXY: &str = "power dhcp loader dhcp script kernel initrd config";

    fn add_loader(data: &Data, part: &str, name: &str) {
        fs::create_dir_all(data.path("assets/loaders")).unwrap();
        symlink(image(part).join(name), data.path("assets/loaders").join(name)).unwrap();
    }

    #[test]
    fn a_vendors_rom_chainloads_once() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let (guest, data) = one_guest(&rack, Firmware::BiosChainload, "");
        let printed = provision(&rack.serve(&data, &AS_SERVER), &guest);
        assert_eq!(stages(&printed), WITH_LOADER, "{printed}");
        assert_has(&printed, &["BIOS firmware is to load undionly.kpxe"]);
    }

    #[test]
    fn uefi_http_boot_needs_no_tftp() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let (guest, data) = one_guest(&rack, Firmware::UefiHttp, "ip: 10.77.0.11");
        let server = rack.serve(&data, &[&AS_SERVER[..], &["--tftp-address="]].concat());
        let printed = provision(&server, &guest);
        assert_eq!(stages(&printed), WITH_LOADER, "{printed}");
        assert_has(&printed, &["to load http://10.77.0.1:8080/loaders/snponly.efi"]);
    }

    /// Boots through shim and the GRUB of one image. Returns how many files went over TFTP.
    fn secure_boot(rack: &Rack, grub: &str) -> u64 {
        let awkward = "ds=x;s=http://h/?a=1&b=${mac:hexhyp} c=$d{}|<e>#f g=\"h i\" j=${serial}";
        let mut system = System::busybox(&[IGNITION, awkward, "initrd=main"]);
        system.args.retain(|arg| arg != "quiet");
        let data =
            catalog(&System { args: [system.args, vec!["loglevel=3".into()]].concat(), ..system });
        let profile = fs::read_to_string(data.path("profiles/node.json")).unwrap();
        let named = profile.replace("\"/assets/node/initrd", "\"--name main /assets/node/initrd");
        data.write("profiles/node.json", named);
        data.write("groups/all.yaml", "selector: {serial: RACK-1, uuid: 7261636b-0000-4000-8000-000000007701}\nprofile: node\n");
        add_loader(&data, "secure-boot", "shimx64.efi");
        add_loader(&data, grub, "grubx64.efi");
        let guest =
            rack.guest(1, &Hardware { firmware: Firmware::SecureBoot, ..Hardware::default() });
        guest.declare(&data, "labels: {rackboot.loader: grub}");
        let server = rack.serve(&data, &AS_SERVER);

        let printed = provision(&server, &guest);
        assert_eq!(
            stages(&printed),
            "power dhcp loader script kernel initrd dhcp config",
            "{printed}"
        );
        assert_eq!(guest.reported("secure-boot"), "on");
        let cmdline = guest.reported("cmdline");
        let arrived = "ds=x;s=http://h/?a=1&b=52-54-00-77-00-01 c=$d{}|<e>#f \"g=h i\" j=RACK-1";
        assert_has(&cmdline, &[arrived, "BOOTIF=01-52-54-00-77-00-01"]);
        assert!(!cmdline.contains("initrd="), "{cmdline}");
        crate::network::count(&server, "tftp", "sent")
    }

    #[test]
    fn secure_boot_goes_through_shim_and_a_grub_that_has_only_tftp() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        assert_eq!(secure_boot(&rack, "secure-boot"), 6);
    }

    #[test]
    fn a_grub_that_has_http_uses_it() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        // shim, GRUB and its two configs; the other GRUB adds the kernel and the initrd.
        assert_eq!(secure_boot(&rack, "recent"), 4);
    }

    /// Boots on a link that has radvd and no DHCPv4. Returns what the provision printed.
    fn over_ipv6(rack: &Rack, guest: &Guest, data: &Data) -> String {
        rack.add_host("radvd", &["fd77::2/64"]);
        let config = rack.dir().join("radvd.conf");
        let flags = "AdvSendAdvert on; AdvManagedFlag on; AdvOtherConfigFlag on;";
        fs::write(&config, format!("interface eth0 {{ {flags} prefix fd77::/64 {{}}; }};"))
            .unwrap();
        let mut radvd = peer(rack, "radvd", "radvd");
        radvd.args(["-n", "-m", "stderr", "-p", "/run/radvd.pid", "-C"]).arg(config);
        let _radvd = rack.start(&mut radvd, "started");

        let range = "--dhcp-range=fd77::100-fd77::1ff";
        let server = rack.serve(data, &["--dhcp=server", "--dhcp-interface=rack", range]);
        let printed = provision(&server, guest);
        assert_has(&printed, &["leased fd77::1", "snponly.efi, "]);
        // The advertisement gives the server a second address, which is not the one to hand out.
        assert_has(&guest.reported("cmdline"), &["=http://[fd77::1]:8080/boot/"]);
        printed
    }

    fn ran_autoexec(guest: &Guest) -> bool {
        let console = guest.console();
        console.contains("autoexec.ipxe... ok") && !console.contains("start.ipxe")
    }

    #[test]
    fn uefi_boots_over_ipv6() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let (guest, data) = one_guest(&rack, Firmware::UefiIpv6, "ip6: 'fd77::11'");
        let steps = ["offered fd77::11\n", "leased fd77::11; UEFI", "leased fd77::11; iPXE"];
        assert_has(&over_ipv6(&rack, &guest, &data), &steps);
    }

    #[test]
    fn uefi_http_boot_works_over_ipv6_and_a_recent_ipxe_runs_autoexec() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let (guest, data) = one_guest(&rack, Firmware::UefiHttp, "");
        add_loader(&data, "recent", "snponly.efi");
        let loader = "is to load http://[fd77::1]:8080/loaders/snponly.efi";
        assert_has(&over_ipv6(&rack, &guest, &data), &[loader]);
        assert!(ran_autoexec(&guest));
    }

    /// Boots two guests, one after the other, with rackboot as a proxy.
    fn by_proxy(rack: &Rack, firmware: [Firmware; 2], far: bool) -> [Guest; 2] {
        let data = catalog(&System::busybox(&[IGNITION]));
        let guests = [(1, firmware[0]), (2, firmware[1])].map(|(number, firmware)| {
            rack.guest(number, &Hardware { firmware, far, ..Hardware::default() })
        });
        guests.iter().for_each(|guest| guest.declare(&data, ""));
        let server = rack.serve(&data, &["--dhcp=proxy", "--dhcp-interface=rack"]);
        for guest in &guests {
            let printed = provision(&server, guest);
            assert_eq!(stages(&printed), BY_PROXY, "{printed}");
        }
        assert_eq!(server.cli(&["lease", "list", "--json"]).json(), json!([]));
        guests
    }

    #[test]
    fn bios_and_uefi_boot_through_a_proxy_beside_dnsmasq() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        rack.add_host("site", &["10.77.0.3/24"]);
        // The site has a file of its own for iPXE, which must not lead our machines away.
        let lines = "dhcp-userclass=set:ipxe,iPXE\ndhcp-boot=tag:ipxe,http://10.77.0.3/menu.ipxe";
        let _dnsmasq = dnsmasq(&rack, rack.command_on("site", "dnsmasq"), lines);
        for guest in by_proxy(&rack, [Firmware::BiosChainload, Firmware::Uefi], false) {
            assert!(guest.reported("address").starts_with("10.77.0.2"));
        }
    }

    #[test]
    fn uefi_boots_through_port_4011_while_dnsmasq_holds_67() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let lines = "interface=rack\ndhcp-vendorclass=set:pxe,PXEClient\ndhcp-option-force=tag:pxe,60,PXEClient";
        let _dnsmasq = dnsmasq(&rack, rack.command("dnsmasq"), lines);
        let (guest, data) = one_guest(&rack, Firmware::Uefi, "");
        let server = rack
            .serve(&data, &["--dhcp=proxy-4011", "--dhcp-interface=rack", "--tftp-single-port"]);
        let printed = provision(&server, &guest);
        assert_eq!(stages(&printed), BY_PROXY, "{printed}");
    }

    /// Adds the router, with ISC's relay agent on it.
    fn relay_to(rack: &Rack, servers: &[&str]) -> Process {
        rack.add_router(false);
        let mut relay = peer(rack, "router", "dhcrelay");
        relay.args(["-4", "-d", "--no-pid", "-a", "-D", "-id", "eth1", "-iu", "eth0"]);
        rack.start(relay.args(servers), "Socket/fallback")
    }

    #[test]
    fn pxe_and_http_boot_reach_a_proxy_through_a_relay() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let _relay = relay_to(&rack, &["10.77.0.3", "10.77.0.1"]);
        rack.add_host("site", &["10.77.0.3/24"]);
        run(rack.command_on("site", "ip").args(["route", "add", "default", "via", "10.77.0.2"]))
            .ok();
        let far = "dhcp-range=10.78.0.200,10.78.0.250,255.255.255.0\ndhcp-option=3,10.78.0.1";
        let _dnsmasq = dnsmasq(&rack, rack.command_on("site", "dnsmasq"), far);
        for guest in by_proxy(&rack, [Firmware::Uefi, Firmware::UefiHttp], true) {
            assert!(guest.reported("address").starts_with("10.78.0.2"));
        }
    }

    #[test]
    fn uefi_boots_through_iscs_relay_agent() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let _relay = relay_to(&rack, &["10.77.0.1"]);

        let data = catalog(&System::busybox(&[IGNITION]));
        let guest =
            rack.guest(1, &Hardware { firmware: Firmware::Uefi, far: true, ..Hardware::default() });
        guest.declare(&data, "");
        add_loader(&data, "recent", "snponly.efi");
        let far = "subnets:\n- {network: 10.78.0.0/24, ranges: [10.78.0.50-10.78.0.59], router: 10.78.0.1}";
        data.write("config.yaml", far);
        let config = format!("--config={}", data.path("config.yaml").display());
        provision(&rack.serve(&data, &[&AS_SERVER[..], &[&config]].concat()), &guest);
        assert_eq!(guest.reported("address"), "10.78.0.50");
        assert!(ran_autoexec(&guest));
    }

    #[test]
    fn arm64_boots_and_its_ipxe_runs_autoexec() {
        let Some(rack) = Rack::new(&["ipmi_sim", "qemu-system-aarch64"]) else { return };
        let data = catalog(&System::busybox_arm64(&[IGNITION]));
        add_loader(&data, "arm64", "ipxe-arm64.efi");
        let guest = rack.guest(1, &Hardware { firmware: Firmware::Arm64, ..Hardware::default() });
        guest.declare(&data, "");
        let printed = provision(&rack.serve(&data, &AS_SERVER), &guest);
        assert_has(&printed, &["UEFI arm64 firmware is to load ipxe-arm64.efi"]);
        assert!(ran_autoexec(&guest));
    }

    #[test]
    fn a_machine_that_is_known_by_another_nic_gets_its_own_config() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let by_mac = "ignition.config.url=${server_url}/ignition?mac=${mac:hexhyp}";
        let data = catalog(&System::busybox(&[by_mac]));
        let spare_nic =
            Hardware { spare_nic: true, firmware: Firmware::BiosChainload, ..Hardware::default() };
        let mut guest = rack.guest(1, &spare_nic);
        guest.mac = "52:54:00:77:01:01".into();
        guest.declare(&data, "");
        let server = rack.serve(&data, &[&AS_SERVER[..], &["--loader=ipxe-native"]].concat());
        // A card that its loader only lists does not show that this address is the machine's.
        server.cli(&["machine", "approve", &guest.name, "--address=10.77.0.100"]).ok();
        provision(&server, &guest);
        assert_has(&guest.reported("cmdline"), &["BOOTIF=01-52-54-00-77-00-01"]);
        assert_eq!(guest.reported("nic"), "eth1");
    }

    #[test]
    fn a_machine_with_nothing_to_do_goes_on_to_its_disk() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let group = ("groups/rack.yaml", "selector: {}\nprofile: installer\n");
        let installer = "boot: {kernel: /assets/installer}\nrackboot: {install: true}\n";
        let server =
            rack.serve(&Data::with(&[group, ("profiles/installer.yaml", installer)]), &AS_SERVER);

        // mov dx,COM1; mov si,text; mov cx,14; cs rep outsb; hlt; jmp back
        let mut sector =
            b"\xba\xf8\x03\xbe\x0f\x7c\xb9\x0e\x00\x2e\xf3\x6e\xf4\xeb\xfdfrom the disk\n".to_vec();
        sector.resize(1 << 20, 0);
        sector[510..512].copy_from_slice(&[0x55, 0xaa]);
        let disk = Some(rack.dir().join("disk"));
        fs::write(disk.as_ref().unwrap(), sector).unwrap();

        for (number, hardware, next) in [
            (1, Hardware { disk, ..Hardware::default() }, "from the disk"),
            (
                2,
                Hardware { firmware: Firmware::Uefi, ..Hardware::default() },
                "Start PXE over IPv6",
            ),
        ] {
            let guest = rack.guest(number, &hardware);
            let ipmi = |words: &[&str]| {
                let login = ["ipmi", "-H", &guest.bmc, "-U", "admin", "-P", "secret"];
                run(rack.command(RACKBOOT).args(login).args(words)).ok()
            };
            ipmi(&["chassis", "bootdev", "pxe"]);
            ipmi(&["power", "on"]);
            guest.wait_for_console(next);
            server.logged(&format!("{} script: local disk", guest.mac));
            ipmi(&["power", "off"]);
        }
    }
}
