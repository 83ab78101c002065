//! The rack itself, driven by ipmitool, so that a fault in it is not taken for one in rackboot.

mod full {
    use std::{
        fs::{self, File},
        os::unix::fs::MetadataExt,
    };

    use crate::{
        rack::{Hardware, Rack, System},
        support::{PATIENCE, run, wait_for},
    };

    #[test]
    fn a_bmc_starts_and_stops_a_guest_that_has_a_disk_and_a_kernel_of_our_choice() {
        let Some(rack) = Rack::new(&["ipmi_sim", "ipmitool", "qemu-system-x86_64"]) else { return };
        let disk = rack.dir().join("disk");
        File::create(&disk).unwrap().set_len(1 << 20).unwrap();
        let direct = Some(System::busybox(&["chosen=yes"]));
        let guest = rack.guest(1, &Hardware { disk: Some(disk), direct, ..Hardware::default() });
        let power = |verb| {
            let login = ["-I", "lanplus", "-C", "3", "-U", "admin", "-P", "secret"];
            run(rack.command("ipmitool").args(login).args(["-H", &guest.bmc, "power", verb])).ok()
        };

        assert_eq!(power("status"), "Chassis Power is off\n");
        power("on");
        assert!(guest.reported("cmdline").ends_with("chosen=yes"));
        assert_eq!(guest.reported("disk-sectors"), "2048");
        assert_eq!(power("status"), "Chassis Power is on\n");
        power("off");
        assert_eq!(power("status"), "Chassis Power is off\n");
    }

    #[test]
    fn a_relayed_bmc_answers_another_host_and_nothing_outlives_the_rack() {
        let Some(rack) = Rack::new(&["ipmi_sim", "ipmitool"]) else { return };
        rack.relay_bmc(&rack.guest(1, &Hardware::default()));
        rack.add_host("other", &["10.77.0.9/24"]);
        let words = "-I lanplus -C 3 -U admin -P secret -H 10.77.0.1 power status".split(' ');
        assert_eq!(
            run(rack.command_on("other", "ipmitool").args(words)).ok(),
            "Chassis Power is off\n"
        );

        // While it is open, no other network gets its number.
        let keeper = fs::read_to_string(rack.dir().join("pid")).unwrap();
        let network = File::open(format!("/proc/{}/ns/net", keeper.trim())).unwrap();
        let number = network.metadata().unwrap().ino();
        let is_inhabited = || {
            let processes = fs::read_dir("/proc").unwrap().flatten();
            processes
                .flat_map(|it| fs::metadata(it.path().join("ns/net")))
                .any(|it| it.ino() == number)
        };
        assert!(is_inhabited());
        drop(rack);
        wait_for("the rack's processes to end", PATIENCE, || (!is_inhabited()).then_some(()));
    }
}
