//! Each snippet, run by the server that it is for.

mod full {
    use std::fs;

    use dhcproto::v4::{DhcpOption, OptionCode};

    use crate::{
        network::{
            capture, dnsmasq, peer,
            wire::{HTTP_BOOT, IPXE, Nic, with_architecture},
        },
        rack::Rack,
        support::{Data, Process, assert_has},
    };

    fn check(product: &str, start: impl FnOnce(&Rack, &str) -> Process) {
        let Some(rack) = Rack::for_sockets(&["dnsmasq"]) else { return };
        let nic = Nic::new(&rack);
        let lines = Data::with(&[]).cli(&["dhcp", "snippet", product, "--server=10.77.0.9"]).ok();
        assert_has(&lines, &["--address 10.77.0.9:8080 --tftp-address 10.77.0.9:69"]);
        let _server = start(&rack, &lines);
        for (mut discover, file) in [
            (with_architecture(0), "undionly.kpxe"),
            (with_architecture(7), "snponly.efi"),
            (with_architecture(11), "ipxe-arm64.efi"),
            (capture(HTTP_BOOT), "http://10.77.0.9:8080/loaders/snponly.efi"),
            (capture(IPXE), "http://10.77.0.9:8080/start.ipxe"),
        ] {
            // The address on offer is not this host's, so it must ask for a broadcast.
            discover[10] = 0x80;
            assert_eq!(nic.file(&discover), file);
            let offer = nic.ask(&discover, 67);
            assert_eq!(offer.siaddr().to_string(), "10.77.0.9");
            let class = DhcpOption::ClassIdentifier(b"HTTPClient".into());
            let has_class = offer.opts().get(OptionCode::ClassIdentifier) == Some(&class);
            assert_eq!(has_class, file.contains("/loaders/"), "{file}");
            let awaits_no_proxy = matches!(
                offer.opts().get(175.into()),
                Some(DhcpOption::Unknown(ipxe)) if ipxe.data().starts_with(&[176, 1, 1])
            );
            assert_eq!(awaits_no_proxy, file.ends_with("start.ipxe"), "{file}");
        }
    }

    #[test]
    fn dnsmasq_sends_each_firmware_here() {
        check("dnsmasq", |rack, lines| dnsmasq(rack, rack.command("dnsmasq"), lines));
    }

    #[test]
    fn kea_sends_each_firmware_here() {
        check("kea", |rack, lines| {
            let rest = r#""interfaces-config": {"interfaces": ["rack"]},
                "lease-database": {"type": "memfile", "persist": false},
                "subnet4": [{"id": 1, "subnet": "10.77.0.0/24", "pools": [{"pool": "10.77.0.208/28"}]}]"#;
            let config = rack.dir().join("kea.conf");
            fs::write(&config, format!("{{\"Dhcp4\": {{\n{lines}{rest}}}}}")).unwrap();
            let mut kea = peer(rack, "", "kea-dhcp4");
            kea.env("KEA_PIDFILE_DIR", "/run").env("KEA_LOCKFILE_DIR", "/run");
            rack.start(kea.arg("-c").arg(config), "DHCP4_STARTED")
        });
    }

    #[test]
    fn iscs_dhcpd_sends_each_firmware_here() {
        check("isc", |rack, lines| {
            let subnet =
                "subnet 10.77.0.0 netmask 255.255.255.0 { range 10.77.0.200 10.77.0.250; }";
            let (config, leases) = (rack.dir().join("dhcpd.conf"), rack.dir().join("leases"));
            fs::write(&config, format!("ping-check false;\n{lines}{subnet}")).unwrap();
            fs::write(&leases, "").unwrap();
            let mut dhcpd = peer(rack, "", "dhcpd");
            dhcpd.args(["-d", "--no-pid", "-cf"]).arg(config).arg("-lf").arg(leases).arg("rack");
            rack.start(&mut dhcpd, "Server starting service")
        });
    }
}
