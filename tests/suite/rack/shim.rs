//! A profile's shim, through which iPXE starts a distribution's kernel under Secure Boot.

use crate::{
    server::{LIVE, MAC, data},
    support::{Data, assert_has},
};

fn with_shim(shim: &str, loader: &str) -> Data {
    let data = data();
    data.write("profiles/live.yaml", format!("{LIVE}rackboot: {{shim: '{shim}'}}\n"));
    let labels = format!("{{role: worker, rackboot.loader: {loader}}}");
    data.write("machines/node1.yaml", format!("macs: [\"{MAC}\"]\nlabels: {labels}\n"));
    data
}

#[test]
fn only_our_own_ipxe_script_names_the_shim() {
    let server = with_shim("${server_url}/assets/shim.efi", "ipxe").serve(&[]);
    let script = server.get(&format!("/machine.ipxe?mac={MAC}")).ok();
    let line = format!("iseq ${{platform}} efi && shim {} ||", server.url("/assets/shim.efi"));
    assert!(script.ends_with(&format!("\n{line}\nboot\n")), "{script}");
    for route in ["ipxe", "grub"] {
        assert!(!server.get(&format!("/{route}?mac={MAC}")).ok().contains("shim"));
    }
    for shim in ["--allow-pxe", "/a.efi || shell", "${boot_url}/shim.efi"] {
        let checked = with_shim(shim, "ipxe").cli(&["check"]);
        assert_eq!(checked.code, Some(1), "{shim}");
        assert_has(&checked.stdout, &["profiles/live.yaml", "shim"]);
    }
}

#[test]
fn a_missing_shim_refuses_only_the_machines_that_need_it() {
    let provision = ["machine", "provision", "node1"];
    for loader in ["ipxe", "grub"] {
        let server = with_shim("/assets/shim.efi", loader).serve(&[]);
        server.cli(&["check", "--strict"]).ok();
        server.cli(&provision).ok();
    }
    for shim in ["/assets/shim.efi", "${server_url}/assets/shim.efi"] {
        let server = with_shim(shim, "ipxe-shim").serve(&[]);
        let refused = server.cli(&provision);
        assert_eq!(refused.code, Some(1));
        assert_has(&(refused.stdout + &refused.stderr), &["the shim ", "shim.efi is missing"]);
        assert_has(
            &server.cli(&["machine", "timeline", "node1", "--json"]).ok(),
            &["missing_asset"],
        );
        server.data.write("assets/shim.efi", "a shim");
        server.cli(&provision).ok();
    }
    assert_has(&with_shim("", "ipxe-shim").cli(&["explain", "node1"]).ok(), &["names no shim"]);
}

mod full {
    use std::{fs, process::Command};

    use serde_json::{Value, json};

    use crate::{
        rack::{Firmware, Guest, Hardware, Rack, System, image},
        support::{Data, Server, assert_has, find, have, run},
    };

    const PEERS: [&str; 3] = ["cpio", "ipmi_sim", "qemu-system-x86_64"];
    const DHCP: [&str; 3] =
        ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
    const SHIM: &str = "/assets/shim.efi";

    /// A catalog with no profile yet, and that profile's `boot`.
    fn catalog() -> (Data, Value) {
        let data = Data::with(&[("groups/all.yaml", "selector: {}\nprofile: node\n")]);
        let boot = System::busybox(&[]).publish(&data, "node");
        (data, boot)
    }

    fn start(server: &Server, guest: &Guest, boot: &Value, shim: &str) {
        let file = server.data.scratch("node.json");
        fs::write(&file, json!({"boot": boot, "rackboot": {"shim": shim}}).to_string()).unwrap();
        server.cli(&["profile", "put", file.to_str().unwrap()]).ok();
        server.cli(&["machine", "provision", &guest.name, "--no-wait"]).ok();
    }

    /// Stands in for the iPXE project's signed build: Debian's, under a key that the firmware trusts.
    fn sign_ipxe(data: &Data, guest: &Guest) {
        let dir = data.path("assets/loaders");
        fs::create_dir_all(&dir).unwrap();
        let tool = |program: &str, args: &str| {
            let mut command = Command::new(find(program).unwrap());
            command.current_dir(data.scratch("")).args(args.split(' '));
            command
        };
        let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert.pem";
        run(&mut tool("openssl", request)).ok();
        let mut sign = tool("sbsign", "--key key --cert cert.pem --output");
        run(sign.arg(dir.join("snponly.efi")).arg(image("recent").join("snponly.efi"))).ok();
        let enrol = "--add-db 7261636b-0000-4000-8000-000000000000 cert.pem --output vars --input";
        run(tool("virt-fw-vars", enrol).arg(guest.variables())).ok();
        fs::copy(data.scratch("vars"), guest.variables()).unwrap();
    }

    #[test]
    fn under_secure_boot_ipxe_starts_debians_kernel_only_through_its_shim() {
        if !have(&["openssl", "sbsign", "virt-fw-vars"]) {
            return;
        }
        let Some(rack) = Rack::new(&PEERS) else { return };
        let (data, boot) = catalog();
        fs::copy(image("secure-boot").join("shimx64.efi"), data.path(&SHIM[1..])).unwrap();
        let hardware = Hardware { firmware: Firmware::SecureBoot, ..Hardware::default() };
        let guest = rack.guest(1, &hardware);
        guest.declare(&data, "");
        sign_ipxe(&data, &guest);
        let server = rack.serve(&data, &DHCP);

        start(&server, &guest, &boot, "");
        guest.wait_for_console("Could not boot");
        assert_has(&guest.console(), &["initrd.img... ok"]);

        start(&server, &guest, &boot, SHIM);
        assert_eq!(guest.reported("secure-boot"), "on");
        assert_has(&guest.console(), &["shim.efi... ok"]);
    }

    #[test]
    fn without_secure_boot_an_absent_shim_stops_no_ipxe() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let (data, boot) = catalog();
        data.write("assets/recent.efi", fs::read(image("recent").join("snponly.efi")).unwrap());
        // Debian 12's own iPXE is older than the command.
        let cases = [
            (Firmware::Bios, "ipxe"),
            (Firmware::Uefi, "ipxe"),
            (Firmware::Uefi, "file:recent.efi"),
        ];
        let guests = Vec::from_iter((1..).zip(cases).map(|(number, (firmware, loader))| {
            let guest = rack.guest(number, &Hardware { firmware, ..Hardware::default() });
            guest.declare(&data, &format!("labels: {{rackboot.loader: '{loader}'}}"));
            guest
        }));
        let server = rack.serve(&data, &DHCP);
        for guest in guests {
            start(&server, &guest, &boot, SHIM);
            assert_has(&guest.reported("cmdline"), &["BOOTIF="]);
            assert!(!guest.console().contains("shim.efi"));
            server.cli(&["power", "off", &guest.name]).ok();
        }
    }
}
