//! A real firmware and kernel behind `ipmi_sim`, on the virtual rack.

mod full {
    use nix::sys::signal::Signal;
    use serde_json::json;

    use crate::{
        bmc::{Terminal, board::Quirks, pallet, until},
        rack::{Firmware, Guest, Hardware, Rack, System},
        support::{Data, Server, assert_has, run},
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
    fn a_guests_console_is_recorded_and_typed_on_across_a_power_cycle() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let (guest, server) = serve(&rack, &Hardware::default());
        server.cli(&["machine", "provision", "node1"]).ok();
        guest.reported("finished");
        assert_eq!(server.machine("node1")["boot_mode"], "bios");

        let [mut typist, watcher] = [(); 2].map(|()| open(&server, "console node1"));
        [&typist, &watcher].iter().for_each(|viewer| viewer.expect("connected"));
        let mut say = |words: &str| {
            let echo = format!("rack: heard={words}");
            typist.press(&format!("{words}\r"));
            [&typist, &watcher].iter().for_each(|viewer| viewer.expect(&echo));
            until("the recording", || {
                server.cli(&["console", "node1", "--log"]).stdout.contains(&echo)
            });
        };
        say("before");
        server.cli(&["power", "cycle", "node1", "--boot", "pxe"]).ok();
        guest.reported("finished");
        say("after");
        typist.press("~.");
        assert_eq!(typist.exit(), Some(0));
    }

    #[test]
    fn a_pallet_goes_from_its_sheet_to_a_provisioned_machine() {
        let Some(rack) = Rack::for_sockets(&PEERS) else { return };
        let boards = [1, 2, 3].map(|number| pallet::deliver(&rack, number, Quirks::default()));
        let (guest, server) = serve(&rack, &Hardware::default());
        server.cli(&["machine", "delete", "node1", "--forget"]).ok();
        let rows = [3, 1, 2].map(|it| format!("S00{it}X,3CECEF00000{it},UNIQUEPW0{it}\n"));
        let sheet = format!("Serial Number,BMC MAC,BMC Password\n{}", rows.concat());
        assert_has(
            &pallet::discover(&server, &sheet, "127.78.0.0/24 --adopt").ok(),
            &["3 adopted"],
        );

        let mut order = open(&server, "machine provision node-s001x");
        // The first board's power line leads to the guest, which has the MAC that the board told.
        boards[0].wait("a network boot", |state| state.boots.first().is_some_and(|it| it[1] == 4));
        let wire = ["ipmi", "-H", &guest.bmc, "-U", "admin", "-P", "secret", "power", "on"];
        run(rack.command(crate::support::RACKBOOT).args(wire)).ok();
        guest.reported("finished");
        assert_eq!(order.exit(), Some(0), "{}", order.screen());
        assert_has(&server.cli(&["machine", "timeline", "node-s001x"]).ok(), &["script", "initrd"]);
        assert!(boards[1..].iter().all(|board| board.state().power_log.is_empty()));
    }

    #[test]
    fn a_console_outlives_a_guest_that_is_switched_off_while_it_prints() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let chatter = "rdinit=/bin/busybox -- sh -c \"while usleep 2000; do echo chatter; done\"";
        let direct = Some(System::busybox(&[chatter]));
        let (guest, server) = serve(&rack, &Hardware { direct, ..Hardware::default() });
        let viewer = open(&server, "console node1");
        viewer.expect("connected");
        for (verb, starts) in [("on", 1), ("cycle", 2)] {
            server.cli(&["power", verb, "node1"]).ok();
            guest.wait_for_console("chatter\nchatter");
            until("what it prints after this start", || {
                let screen = viewer.screen();
                let since = screen.split("after a power change").nth(starts);
                since.is_some_and(|it| it.matches("chatter").count() > 500)
            });
        }
    }

    #[test]
    fn a_uefi_guests_request_is_waited_for_and_its_forced_mode_is_not_learnt() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let uefi = Hardware { firmware: Firmware::Uefi, ..Hardware::default() };
        let (_guest, server) = serve(&rack, &uefi);
        let printed = server.cli(&["power", "on", "node1", "--boot", "pxe"]).ok();
        assert_has(&printed, &["firmware mode not known yet", "node1  dhcp", "node1  loader"]);
        assert_has(
            &server.cli(&["bootdev", "disk", "node1"]).ok(),
            &["from the disk (firmware mode not known yet"],
        );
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
