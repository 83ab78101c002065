//! A real firmware and kernel behind `ipmi_sim`, on the virtual rack.

mod full {
    use nix::sys::signal::Signal;
    use serde_json::json;

    use crate::{
        bmc::{Terminal, until},
        rack::{Firmware, Guest, Hardware, Rack, System},
        support::{Data, Server, assert_has},
    };

    const PEERS: [&str; 3] = ["cpio", "ipmi_sim", "qemu-system-x86_64"];

    fn serve(rack: &Rack, hardware: &Hardware) -> (Guest, Server) {
        let data = Data::with(&[("groups/all.yaml", "selector: {}\nprofile: node\n")]);
        let profile = json!({"boot": System::busybox(&[]).publish(&data, "node")});
        data.write("profiles/node.json", profile.to_string());
        let guest = rack.guest(1, hardware);
        guest.declare(&data, "");
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
        (guest, rack.serve(&data, &dhcp))
    }

    fn open(server: &Server, args: &str) -> Terminal {
        Terminal::open(server.data.command(&args.split(' ').collect::<Vec<_>>()))
    }

    #[test]
    fn a_guests_console_is_recorded_and_typed_on() {
        type_on_a_guest(false);
    }

    #[test]
    #[ignore = "the console sometimes stays silent after the cycle; the cause may be ours or ipmi_sim's"]
    fn a_guests_console_is_typed_on_across_a_power_cycle() {
        type_on_a_guest(true);
    }

    fn type_on_a_guest(across_a_cycle: bool) {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let (guest, server) = serve(&rack, &Hardware::default());
        server.cli(&["machine", "provision", "node1"]).ok();
        guest.reported("finished");
        assert_eq!(server.machine("node1")["boot_mode"], "bios");

        let [mut typist, watcher] = [(); 2].map(|()| open(&server, "console node1"));
        [&typist, &watcher].iter().for_each(|viewer| viewer.expect("connected"));
        // ipmi_sim looks for a new QEMU's serial port every ten seconds, and drops keys till then.
        let mut say = |words: &str| {
            let echo = format!("rack: heard={words}");
            until("the guest's answer", || {
                typist.press(&format!("{words}\r"));
                watcher.screen().contains(&echo)
            });
            typist.expect(&echo);
            until("the recording", || {
                server.cli(&["console", "node1", "--log"]).stdout.contains(&echo)
            });
        };
        say("before");
        if across_a_cycle {
            server.cli(&["power", "cycle", "node1", "--boot", "pxe"]).ok();
            guest.reported("finished");
            say("after");
        }
        typist.press("~.");
        assert_eq!(typist.exit(), Some(0));
    }

    #[test]
    fn a_uefi_guests_request_is_waited_for_and_tells_its_mode() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let uefi = Hardware { firmware: Firmware::Uefi, ..Hardware::default() };
        let (_guest, server) = serve(&rack, &uefi);
        let printed = server.cli(&["power", "on", "node1", "--boot", "pxe"]).ok();
        assert_has(&printed, &["firmware mode not known yet", "node1  dhcp", "node1  loader"]);
        assert_has(&server.cli(&["bootdev", "disk", "node1"]).ok(), &["from the disk (UEFI)"]);
    }

    #[test]
    fn an_installed_systems_lease_is_not_taken_for_a_network_boot() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        // It starts whatever the BMC was told, and takes an address in order to fetch this.
        let direct = Some(System::busybox(&["ignition.config.url=http://10.77.0.1:8080/healthz"]));
        let (guest, server) = serve(&rack, &Hardware { direct, ..Hardware::default() });
        let mut waiting = open(&server, "power on node1 --boot pxe");
        guest.reported("finished");
        waiting.expect("leased 10.77.0.1");
        waiting.signal(Signal::SIGTERM);
        assert_eq!(waiting.exit(), None, "it had stopped waiting");
    }
}
