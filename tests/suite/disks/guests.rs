//! The real ramdisk, in guests that have 512 MB, an NVMe disk and a SATA disk.

mod full {
    use std::{
        fs::{self, File},
        os::unix::fs::symlink,
        path::Path,
        thread,
        time::Duration,
    };

    use serde_json::{Value, json};

    use crate::{
        disks::{
            images::{image, sh},
            part,
        },
        identity::swtpm::Swtpm,
        orders::assert_fields,
        rack::{self, Firmware, Guest, Hardware, PATIENCE, Rack},
        support::{Data, Ran, Server, assert_has, run, wait_for},
    };

    const PEERS: [&str; 7] =
        ["btrfs", "ipmi_sim", "ipmitool", "mcopy", "mmdebstrap", "qemu-system-x86_64", "swtpm"];
    const DHCP: [&str; 3] =
        ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
    /// Each of these saves seconds under emulation.
    const QUICK: &str = "mitigations=off no_timer_check norandmaps";
    const LLDP: &[u8] = b"\x01\x80\xc2\0\0\x0e\x02\0\0\0\0\x01\x88\xcc\
        \x02\x07\x04\x02\0\0\0\0\x01\x04\x05\x05swp7\x06\x02\0\x78\x0a\x04tor1\0\0";

    struct Site {
        guest: Guest,
        server: Server,
        rack: Rack,
    }

    impl Site {
        /// The guest's disks are the files `nvme` and `sata`, beside the images. Both hold old data.
        fn new(firmware: Firmware, tpm: Option<&mut Swtpm>, more: &str) -> Option<Self> {
            let (rack, data) = (Rack::new(&PEERS)?, Data::with(&[]));
            run(data.command(&["assets", "fetch", "ramdisk", "--packages"]).arg(part("packages")))
                .ok();
            sh(
                &data,
                "truncate -s 1100M nvme; head -c 200M /dev/urandom >sata
                 for disk in nvme sata; do
                     printf 'label: gpt\n1M,40M\n80M,40M\n' | sfdisk -q $disk
                     mkfs.ext4 -q -F -L old-$disk -E offset=$((80<<20)),nodiscard $disk 40M
                     cp $disk $disk.before
                 done",
            );
            let mut qemu = format!(
                "-m 512{more} -drive if=none,id=sata,format=raw,cache=unsafe,file={} \
                 -device ahci,id=ahci -device ide-hd,bus=ahci.0,drive=sata,serial=SATA1,wwn=0x5000c500000000aa",
                data.path("assets/images/sata").display()
            );
            if let Some(tpm) = tpm {
                tpm.start_for_qemu(&data.scratch("tpm"));
                qemu += &format!(
                    " -chardev socket,id=tpm,path={} -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm",
                    data.scratch("tpm").display()
                );
            }
            let (disk, qemu) =
                (Some(data.path("assets/images/nvme")), qemu.leak().split(' ').collect());
            let hardware = Hardware {
                firmware,
                disk,
                qemu,
                server_board: true,
                nvme: true,
                in_band_bmc: true,
                ..Hardware::default()
            };
            let guest = rack.guest(1, &hardware);
            let mut labels = json!({"rackboot.ramdisk-args": QUICK});
            if firmware == Firmware::SecureBoot {
                labels["rackboot.loader"] = "grub".into();
                fs::create_dir(data.path("assets/loaders")).unwrap();
                for (from, name) in [("secure-boot", "shimx64.efi"), ("recent", "grubx64.efi")] {
                    symlink(rack::image(from).join(name), data.path("assets/loaders").join(name))
                        .unwrap();
                }
            }
            guest.declare(&data, &format!("ip: 10.77.0.11\nlabels: {labels}"));
            data.write(
                "cloud/node.yaml",
                "#cloud-config\nruncmd: ['echo rack: seed={{.rackboot.machine}} >/dev/ttyS1']\n",
            );
            data.write("ignition/node.bu", "variant: fcos\nversion: 1.4.0\n");
            Some(Self { server: rack.serve(&data, &DHCP), guest, rack })
        }

        fn run(&self, words: &str) -> Ran {
            self.server.cli(&Vec::from_iter(words.split(' ')))
        }

        #[track_caller]
        fn sh(&self, script: &str) -> String {
            sh(&self.server.data, script)
        }

        #[track_caller]
        fn assert_unchanged(&self, disk: &str) {
            self.sh(&format!("cmp {disk} {disk}.before"));
        }

        fn put(&self, kind: &str, object: Value) {
            let file = self.server.data.scratch("node.json");
            fs::write(&file, object.to_string()).unwrap();
            self.server.cli(&[kind, "put", file.to_str().unwrap()]).ok();
        }

        /// `configs` are keys of the profile, and `options` more keys under its `rackboot`.
        fn use_image(&self, file: &str, mut configs: Value, mut options: Value) {
            (options["image"], options["agent"]) =
                (image(&self.server.data, file, "raw"), true.into());
            (configs["rackboot"], configs["boot"]) = (options, json!({"args": [QUICK]}));
            self.put("profile", configs);
            self.put("group", json!({"profile": "node", "selector": {}}));
        }

        fn use_debian(&self, options: Value) {
            let link = self.server.data.path("assets/images/debian.raw.zst");
            if !link.exists() {
                fs::copy(part("image").join("debian.raw.zst"), link).unwrap();
            }
            self.use_image("debian.raw.zst", json!({"cloud_id": "node.yaml"}), options);
        }

        /// Returns the hardware. Meanwhile a switch speaks on the guest's port.
        fn inspect(&self) -> Value {
            let frame = self.server.data.scratch("lldp");
            fs::write(&frame, [LLDP, &[0; 20]].concat()).unwrap();
            thread::scope(|scope| {
                let words = ["machine", "inspect", "node1", "--wait", "--timeout=600"];
                let mut command = self.server.data.command(&words);
                let order = scope.spawn(move || run(&mut command));
                while !order.is_finished() {
                    let mut socat = self.rack.command("socat");
                    run(socat
                        .args(["-u", "-", "INTERFACE:tap1"])
                        .stdin(File::open(&frame).unwrap()));
                    thread::sleep(Duration::from_secs(1));
                }
                order.join().unwrap().ok();
            });
            ["nvme", "sata"].iter().for_each(|disk| self.assert_unchanged(disk));
            self.server.machine("node1")["hardware"].clone()
        }

        fn ipmitool(&self, words: &str) -> String {
            let words = format!("-I lanplus -C 3 -U admin -P secret -H {} {words}", self.guest.bmc);
            run(self.rack.command("ipmitool").args(words.split(' '))).ok()
        }

        fn wait_until_off(&self) {
            wait_for("it to power off", PATIENCE, || {
                thread::sleep(Duration::from_millis(300));
                self.ipmitool("power status").contains("off").then_some(())
            });
        }
    }

    fn disk_with<'a>(hardware: &'a Value, serial: &str) -> &'a Value {
        let mut disks = hardware["disks"].as_array().unwrap().iter();
        disks.find(|disk| disk["serial"] == serial).unwrap_or_else(|| panic!("{hardware:#}"))
    }

    fn length(path: &Path) -> u64 {
        path.metadata().unwrap().len()
    }

    #[test]
    fn under_uefi_a_machine_is_inspected_imaged_ready_and_erased() {
        let Some(site) = Site::new(Firmware::Uefi, None, "") else { return };
        let hardware = site.inspect();
        assert_eq!(hardware["firmware"]["mode"], "uefi");
        assert_fields(
            disk_with(&hardware, "NVME1"),
            json!({"bus": "nvme", "size_bytes": 1100 << 20}),
        );
        assert_fields(
            disk_with(&hardware, "SATA1"),
            json!({"bus": "sata", "wwn": "0x5000c500000000aa"}),
        );
        site.wait_until_off();

        site.use_debian(json!({}));
        let refused = site.run("machine provision node1 --yes");
        assert_has(&(refused.stdout + &refused.stderr), &["2 fixed disks", "NVME1", "SATA1"]);
        site.use_debian(json!({"disk": {"serial": "NVME1"}}));
        let printed = site.run("machine provision node1 --yes --until ready --timeout 1500").ok();
        assert_has(&printed, &["writing nvme0n1: ", "its image was written and verified"]);
        assert_eq!(site.guest.reported("seed"), "node1");
        let table = site.sh("sfdisk --verify nvme 2>&1; sfdisk --list nvme 2>&1");
        assert!(table.contains("No errors detected") && !table.contains("backup"), "{table}");
        site.assert_unchanged("sata");

        // QEMU's SATA disk has no erase in its firmware, so neither disk is touched.
        let failed = site.run("machine erase node1 --secure --wait --yes --force");
        failed.fails_with(&["serial=SATA1", "neither Sanitize nor", "No disk was written"]);
        assert_eq!(site.server.machine("node1")["lifecycle"], "installed");
        site.sh("sfdisk --dump nvme");

        site.run("machine erase node1 --secure --disk serial=NVME1 --wait --yes --force").ok();
        let operation = site.run("operation show node1 --json").json();
        assert_eq!(operation["erased"][0]["method"], "nvme_format_user_data");
        site.sh("cmp -n 1100M nvme /dev/zero");
        site.assert_unchanged("sata");
        assert_eq!(site.server.machine("node1")["lifecycle"], "discovered");
    }

    #[test]
    fn a_power_cut_in_mid_write_leaves_nothing_that_boots_and_the_operation_says_so() {
        let slow_disk = " -set drive.disk.throttling.bps-write=20000000";
        let Some(site) = Site::new(Firmware::Uefi, None, slow_disk) else { return };
        site.use_debian(json!({"disk": {"min_size": "1GB"}, "max_attempts": 1}));
        site.run("machine provision node1 --yes --no-wait").ok();
        site.guest.wait_for_console("writing nvme0n1: 10%");
        site.ipmitool("power off");
        // The EFI partition is there, and no table leads to it.
        site.sh("cmp -n 1M nvme /dev/zero; mdir -i nvme@@1M ::EFI; ! sfdisk --dump nvme");
        site.assert_unchanged("sata");

        site.ipmitool("chassis bootdev disk");
        site.ipmitool("power on");
        let operation = wait_for("the operation to end", PATIENCE, || {
            thread::sleep(Duration::from_millis(300));
            Some(site.run("operation show node1 --json").json()).filter(|it| it["state"] != "live")
        });
        assert_eq!(operation["state"], "failed");
        let words = ["serial=NVME1) was partly written, and does not boot"];
        assert_has(operation["reason"].as_str().unwrap(), &words);
        assert_eq!(site.server.machine("node1")["lifecycle"], "failed");
    }

    #[test]
    fn under_bios_it_finds_every_part_images_the_sata_disk_and_erases_both() {
        let mut tpm = Swtpm::new();
        let Some(site) = Site::new(Firmware::Bios, Some(&mut tpm), "") else { return };
        // It begins as a machine that is known only by its BMC.
        let file = fs::read_to_string(site.server.data.path("machines/node1.yaml")).unwrap();
        site.server.data.write("machines/node1.yaml", file.split_once('\n').unwrap().1);
        let macs = || site.server.machine("node1")["machine"]["macs"].clone();
        wait_for("its MACs to go", PATIENCE, || (macs() == json!([])).then_some(()));
        let hardware = site.inspect();
        assert_eq!(macs()[0], site.guest.mac);
        assert_fields(&hardware, json!({"cpus": 1, "memory_bytes": 512 << 20, "serial": "RACK-1"}));
        assert_fields(&hardware["firmware"], json!({"mode": "bios", "vendor": "SeaBIOS"}));
        assert_fields(
            &hardware["nics"][0],
            json!({"mac": site.guest.mac, "switch": "tor1", "port": "swp7"}),
        );
        assert_eq!(hardware["memory_modules"][0]["size_bytes"], 512 << 20);
        assert_eq!(hardware["bmc"]["address"], site.guest.bmc);
        assert_eq!(hardware["tpm"]["version"], "2.0");
        let sata = disk_with(&hardware, "SATA1");
        assert_eq!(sata["contents"][0]["kind"], "gpt");
        assert_fields(&sata["contents"][2], json!({"kind": "ext4", "label": "old-sata"}));
        let [kernel, drivers] =
            ["vmlinuz", "initrd.img"].map(|name| format!("assets/ramdisk/{name}"));
        // The rest of 60 MB is for a release build of the program.
        assert!(
            length(&site.server.data.path(&kernel)) + length(&site.server.data.path(&drivers))
                < 48_000_000
        );

        // Laid out as Fedora CoreOS is. Its boot code is one endless jump.
        site.sh("truncate -s 40M coreos; printf 'label: gpt\n1M,30M\n' | sfdisk -q coreos
             mkfs.ext4 -q -L boot -E offset=$((1<<20)) coreos 30M
             printf '\\xeb\\xfe' | dd of=coreos conv=notrunc 2>&1; bzip2 coreos");
        site.use_image(
            "coreos.bz2",
            json!({"ignition_id": "node.bu"}),
            json!({"disk": {"wwn": "0x5000c500000000aa"}}),
        );
        site.wait_until_off();
        tpm.start_for_qemu(&site.server.data.scratch("tpm"));
        site.run("machine provision node1 --yes --wait").ok();
        let config = site.sh("debugfs -R 'cat ignition/config.ign' \"sata?offset=$((1<<20))\"");
        assert_has(&config, &["rackboot-agent.service"]);
        site.assert_unchanged("nvme");

        site.run("power off node1").ok();
        tpm.start_for_qemu(&site.server.data.scratch("tpm"));
        assert_has(&site.run("machine erase node1 --wait --yes").ok(), &["erased and verified"]);
        let found = "for disk in nvme sata; do wipefs $disk; done
                     blkid -p -O $((80<<20)) nvme || true; blkid -p -O $((1<<20)) sata || true";
        assert_eq!(site.sh(found), "");
        assert_eq!(
            disk_with(&site.server.machine("node1")["hardware"], "SATA1")["contents"],
            json!([])
        );
    }

    #[test]
    fn under_secure_boot_it_loads_its_drivers_and_puts_a_config_where_flatcar_reads_it() {
        let Some(site) = Site::new(Firmware::SecureBoot, None, "") else { return };
        site.sh(
            "truncate -s 140M flatcar; printf 'label: gpt\n1M,4M,U\n8M,128M\n' | sfdisk -q flatcar
             mkfs.fat --offset 2048 flatcar 4096; echo loader >bootx64.efi
             mmd -i flatcar@@1M ::EFI ::EFI/boot; mcopy -i flatcar@@1M bootx64.efi ::EFI/boot
             truncate -s 128M oem; mkfs.btrfs -q --mixed -L OEM oem
             dd if=oem of=flatcar bs=1M seek=8 conv=notrunc,sparse 2>&1",
        );
        site.use_image(
            "flatcar",
            json!({"ignition_id": "node.bu"}),
            json!({"disk": {"pick": "largest"}}),
        );
        let printed = site.run("machine provision node1 --yes --wait").ok();
        assert!(!printed.contains("relying on the firmware"), "{printed}");
        site.run("power off node1").ok();
        let read =
            "dd if=nvme of=oem bs=1M skip=8 count=128 2>&1; mkdir out; btrfs restore oem out";
        site.sh(read);
        assert_has(&site.sh("cat out/config.ign"), &["rackboot-agent.service"]);
        site.assert_unchanged("sata");
    }
}
