//! The examples' own scripts and units, around stand-ins for the installers and for k3s.

use super::{
    configs::KEY,
    stand_in::{Disk, Site},
};
use crate::{rack::Firmware, support::assert_has};

/// Installs over LVM, RAID and swap that are all in use.
fn install_over_a_used_disk(site: &Site) {
    site.provision("install").ok();
    assert_has(&site.guest.console(), &["rack: used=disk lvm part raid1"]);
}

/// `/dev/sdb` has half of a mirror and half of a volume group, and both can still be read.
fn assert_the_other_disk_is_whole(site: &Site) {
    let labels = site.shell(
        "mdadm --assemble --scan --run; mdadm --incremental --run --scan; udevadm settle
         vgchange --activate y --activationmode partial; blkid /dev/mirrored/root /dev/spanning/kept",
    );
    assert_has(&labels, &["root-survives", "kept-survives"]);
}

/// It booted by the one entry of that label, and has the profile's consoles and the group's key.
fn assert_installed(site: &Site, label: &str) {
    let entries = site.shell("efibootmgr");
    let ours: Vec<_> = entries.lines().filter(|line| line.contains("HD(")).collect();
    assert_eq!(ours.len(), 1, "{entries}");
    assert_has(ours[0], &[&format!("* {label}\t")]);
    assert_has(&entries, &[&format!("BootCurrent: {}", &ours[0][4..8])]);
    assert_has(&site.shell("cat /proc/cmdline"), &[" console=tty0 console=ttyS1,115200 "]);
    site.shell("echo rack: console=lit >/dev/console");
    assert_eq!(site.guest.reported("console"), "lit");
    assert_has(&site.shell("cat ~core/.ssh/authorized_keys.d/*"), &[KEY]);
}

mod full {
    use super::*;

    #[test]
    fn fedora_coreos_goes_over_lvm_and_raid_and_boots_by_its_own_entry() {
        let Some(site) = Site::new("fedora-coreos-install", "", Firmware::Uefi, Disk::Used) else {
            return;
        };
        install_over_a_used_disk(&site);
        // The network was first, and stays so.
        let console = site.guest.console();
        let entry = |before| &console.split_once(before).unwrap().1[..4];
        let (new, network) = (entry("is boot entry "), entry("this boot was "));
        assert_has(&console, &[&format!("BootOrder: {network},{new},")]);
        site.start_from_disk();
        assert_installed(&site, "Fedora CoreOS");
        assert_the_other_disk_is_whole(&site);
    }

    #[test]
    fn with_two_disks_and_no_selector_an_installer_lists_them_and_writes_neither() {
        let Some(site) = Site::new("flatcar-install", "", Firmware::Bios, Disk::Unselected) else {
            return;
        };
        site.provision("install").fails_with(&[
            "2 fixed disks and no disk selector",
            "(1.07 GB",
            "(209.72 MB",
        ]);
        site.guest.wait_for_console("reboot: Restarting system");
        for (disk, length) in [("sda", "1G"), ("sdb", "200M")] {
            let mut compare = std::process::Command::new("cmp");
            crate::support::run(
                compare.args(["-n", length, "/dev/zero"]).arg(site.rack.dir().join(disk)),
            )
            .ok();
        }
    }
}

mod systems {
    use std::{
        collections::HashMap,
        fs,
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        sync::mpsc,
        thread,
    };

    use super::*;
    use crate::support::{PATIENCE, wait_for};

    const JOIN_KEY: &str = "the-join-key";

    /// k3s's server keeps the first password that it hears for a name. Gives each password, and its fate.
    fn k3s_server(site: &Site) -> mpsc::Receiver<(String, bool)> {
        let listener = site.rack.within("server", || TcpListener::bind("10.77.0.1:6443").unwrap());
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let mut passwords = HashMap::new();
            for mut stream in listener.incoming().flatten() {
                let line = BufReader::new(&stream).lines().next().unwrap().unwrap();
                let [key, name, password] = line.split(' ').collect::<Vec<_>>()[..] else {
                    panic!("k3s sent {line:?}")
                };
                let known = passwords.entry(name.to_owned()).or_insert(password.to_owned());
                let is_welcome = key == JOIN_KEY && known == password;
                sender.send((password.to_owned(), is_welcome)).unwrap();
                writeln!(stream, "{}", if is_welcome { "welcome" } else { "rejected" }).unwrap();
            }
        });
        receiver
    }

    #[test]
    fn a_k3s_worker_on_flatcar_rejoins_after_a_reinstall() {
        let Some(site) = Site::new("kubernetes", "role: worker", Firmware::Uefi, Disk::Used) else {
            return;
        };
        let (joins, file) = (k3s_server(&site), site.server.data.scratch("join_key"));
        fs::write(&file, JOIN_KEY).unwrap();
        let put =
            ["secret", "put", "join_key", "--group=kubernetes-workers", "--restart=k3s.service"];
        site.server.cli(&[&put[..], &["--file", file.to_str().unwrap()]].concat()).ok();

        install_over_a_used_disk(&site);
        site.start_from_disk();
        let (password, is_welcome) = joins.try_recv().expect("it is ready, and has not joined");
        assert!(is_welcome && password.len() == 64, "{password}");
        assert_the_other_disk_is_whole(&site);
        // As another system on this disk would have left.
        site.shell("efibootmgr --create --disk /dev/sda --label former --loader former.efi");

        site.provision("install").ok();
        site.start_from_disk();
        assert_eq!(joins.try_recv().unwrap(), (password.clone(), true));
        assert_installed(&site, "Flatcar");
        let config = site.server.cli(&["render", "node1", "disk-ignition"]).ok();
        assert!(!config.contains(JOIN_KEY) && !config.contains(&password));
    }

    #[track_caller]
    fn assert_fails(site: &Site, words: &str) {
        let ran = site.provision("install");
        assert_eq!(ran.code, Some(1), "{ran:?}");
        assert_has(&(ran.stdout + &ran.stderr), &[words]);
    }

    #[test]
    fn a_failure_of_coreos_installer_is_told_in_its_words() {
        let Some(site) = Site::new("fedora-coreos-install", "", Firmware::Bios, Disk::TooSmall)
        else {
            return;
        };
        assert_fails(&site, "decoding and writing image Caused by: No space left on device");
    }

    #[test]
    fn a_failure_of_flatcar_install_is_told_in_its_words() {
        let Some(site) = Site::new("flatcar-install", "", Firmware::Bios, Disk::Blank) else {
            return;
        };
        site.server.data.write("assets/flatcar/1.0.0/flatcar_production_image.bin.bz2.sig", "bad");
        assert_fails(&site, "GPG signature verification failed");
    }

    #[test]
    fn ubuntu_spares_the_other_disk_and_tells_why_it_failed() {
        let Some(site) = Site::new("ubuntu-install", "", Firmware::Bios, Disk::Used) else {
            return;
        };
        install_over_a_used_disk(&site);
        assert_the_other_disk_is_whole(&site);

        // The server still records failures of this boot, which saves a boot for each. Its order is
        // over, so each disk is written into the template.
        let path = "generic/parts/install.sh";
        let text = fs::read_to_string(site.server.data.path(path)).unwrap();
        site.shell("mknod /dev/unlisted b 8 0");
        for (disk, words) in [
            ("/dev/sda1", "/dev/sda1 is not a whole disk; set disk to one of: /dev/sda"),
            ("/dev/unlisted", "Failed to find matching device"),
            ("/dev/sdb", "No space left on device"),
        ] {
            let choice = format!("choose_disk() {{ disk={disk}; }}");
            site.server.data.write(path, format!("{text}\n{choice}\n"));
            wait_for("the edit to count", PATIENCE, || {
                site.server
                    .cli(&["render", "node1", "generic"])
                    .ok()
                    .contains(&choice)
                    .then_some(())
            });
            site.shell("rm /var/log/installer/*; env --default-signal subiquity.py");
            assert_has(&site.timeline(), &[words]);
        }
    }
}
