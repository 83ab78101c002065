//! The rack itself, driven by ipmitool, so that a fault in it is not taken for one in rackboot.

mod full {
    use std::fs::File;

    use crate::{
        rack::{Hardware, Rack, System},
        support::run,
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
}
