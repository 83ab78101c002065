//! The Debian example, through Debian 13's own installer, on a network with no router and no DNS.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    rack::{FIRST_DISK, Firmware, Guest, Hardware, Rack, image},
    support::{Data, Process, RACKBOOT, Ran, Server, assert_has, run, wait_for},
};

const PEERS: [&str; 8] = [
    "apt-ftparchive",
    "fakeroot",
    "gpg",
    "ipmi_sim",
    "mmdebstrap",
    "python3",
    "qemu-system-x86_64",
    "ssh",
];

/// The cached directory of a part that `tests/rack/debian` builds.
fn part(name: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rack/debian");
    run(Command::new(script).arg(name)).ok().trim_end().into()
}

/// A copy of one of a part's disks.
fn disk(rack: &Rack, name: &str, file: &str) -> Option<PathBuf> {
    let copy = rack.dir().join(file);
    run(Command::new("cp").arg("--sparse=always").arg(part(name).join(file)).arg(&copy)).ok();
    Some(copy)
}

struct Site<'a> {
    guest: Guest,
    server: Server,
    _mirror: Process,
    rack: &'a Rack,
}

impl<'a> Site<'a> {
    /// Does what the manual says. `settings` replace the group's line for `packages`.
    fn new(rack: &'a Rack, mirror: &str, hardware: Hardware, settings: &str) -> Self {
        let (data, mirror) = (Data::with(&[]), part(mirror));
        let serve = r#"exec python3 -u -m http.server --bind 10.77.0.1 --directory "$0" 80 2>"$1""#;
        let mut command = rack.command("sh");
        command.args(["-c", serve]).arg(&mirror).arg(data.scratch("mirror.log"));
        let _mirror = rack.start(&mut command, "Serving HTTP");

        run(Command::new(RACKBOOT).args(["init", "--example=debian-install"]).arg(data.path("")))
            .ok();
        let mut fetch = rack.command(RACKBOOT);
        fetch.args(["assets", "fetch", "debian", "--mirror=http://10.77.0.1/debian"]);
        fetch.arg("--keyring").arg(mirror.join("key.asc"));
        run(fetch.env("RACKBOOT_DATA_PATH", data.path("")).env("NO_PROXY", "*")).ok();

        let key = data.scratch("id");
        run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key))
            .ok();
        let read = |path: &Path| fs::read_to_string(path).unwrap().trim_end().to_owned();
        let mirror_key = read(&mirror.join("key.asc")).replace('\n', "\n    ");
        let group = read(&data.path("groups/debian-install.yaml"))
            .replace("keys: []", &format!("keys: [{}]", read(&key.with_extension("pub"))))
            .replace("mirror.example.com", &format!("10.77.0.1\n  mirror_key: |\n    {mirror_key}"))
            .replace("packages: []", settings);
        // The BIOS board has an IDE controller whose driver this installer lacks, so it needs a name.
        let is_plain = hardware.firmware != Firmware::Bios && hardware.second_disk.is_none();
        let selector = if is_plain { "null" } else { FIRST_DISK };
        data.write(
            "groups/debian-install.yaml",
            format!("{group}\nrackboot: {{disk: {selector}}}"),
        );

        let mut labels = "system: debian-install".to_owned();
        if hardware.firmware == Firmware::SecureBoot {
            labels += ", rackboot.loader: grub";
            fs::create_dir(data.path("assets/loaders")).unwrap();
            for (from, name) in [("secure-boot", "shimx64.efi"), ("recent", "grubx64.efi")] {
                symlink(image(from).join(name), data.path("assets/loaders").join(name)).unwrap();
            }
        }
        let machine = if is_plain { "sata=off" } else { "usb=off" };
        let qemu = vec!["-m", "1536", "-machine", machine];
        let board = Hardware { server_board: true, qemu, ..hardware };
        let guest = rack.guest(1, &board);
        guest.declare(&data, &format!("ip: 10.77.0.11\nlabels: {{{labels}}}"));
        data.cli(&["check", "--strict"]).ok();
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
        Self { guest, server: rack.serve(&data, &dhcp), _mirror, rack }
    }

    fn provision(&self) -> Ran {
        self.server.cli(&["machine", "provision", "node1", "--until=ready", "--timeout=5400"])
    }

    fn timeline(&self) -> String {
        self.server.cli(&["machine", "timeline", "node1"]).ok()
    }

    /// Runs a command as root, by the key that the group names.
    fn ssh(&self, command: &str) -> String {
        let options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes"];
        let mut ssh = self.rack.command("ssh");
        ssh.args(["-F", "/dev/null", "-i"]).arg(self.server.data.scratch("id"));
        ssh.args(options.iter().flat_map(|option| ["-o", option]));
        run(ssh.args(["root@10.77.0.11", command])).ok().trim_end().into()
    }

    /// Waits for a login prompt on the BMC's console, and for the agent to be ready. Returns its token.
    fn wait_for_system(&self, boots: usize) -> String {
        self.guest.wait_for_console("node1 login:");
        wait_for("its agent", crate::rack::PATIENCE, || {
            (self.server.log().matches("node1 ready:").count() == boots).then_some(())
        });
        wait_for("its SSH server", crate::rack::PATIENCE, || {
            let mut probe = self.rack.command("socat");
            (run(probe.args(["-u", "/dev/null", "TCP:10.77.0.11:22"])).code == Some(0))
                .then_some(())
        });
        self.ssh("cat /run/rackboot/tokens/default")
    }

    fn whoami(&self, token: &str) -> serde_json::Value {
        let bearer = format!("Authorization: Bearer {token}");
        let curl = ["-sS", "--noproxy", "*", "-H", &bearer, "http://10.77.0.1:8080/v1/whoami"];
        run(self.rack.command("curl").args(curl)).json()
    }

    /// From off to ready. Returns the token.
    fn install(&self) -> String {
        let printed = self.provision().ok();
        assert_has(&printed, &["the installer reported success", "local disk: installed"]);
        let token = self.wait_for_system(1);
        assert_eq!(self.whoami(&token)["machine"], "node1");
        assert!(!self.timeline().contains("failed"), "{}", self.timeline());
        token
    }

    /// Its BMC still says to boot from the network.
    fn cycle_power(&self, old_token: &str) {
        self.ssh("echo kept >/root/data && sync");
        self.server.cli(&["power", "cycle", "node1"]).ok();
        let token = self.wait_for_system(2);
        assert_eq!(self.ssh("cat /root/data"), "kept");
        assert_eq!(self.whoami(&token)["machine"], "node1");
        assert_eq!(self.whoami(old_token)["error"], "superseded");
        assert_eq!(self.timeline().matches("local disk: installed").count(), 2);
    }

    fn assert_secure_boot(&self) {
        assert_has(&self.ssh("dmesg | grep -i 'secure boot'"), &["Secure boot enabled"]);
    }
}

#[test]
fn a_setting_that_the_installer_would_misread_is_refused_before_a_provision() {
    let data = Data::with(&[("machines/node1.yaml", "macs: [52-54-00-77-00-01]")]);
    run(Command::new(RACKBOOT).args(["init", "--example=debian-install"]).arg(data.path(""))).ok();
    let render = |setting: &str| {
        let defaults = ["ssh_authorized_keys: [ssh-ed25519 AAAA]", "mirror: mirror.lan:8000"];
        let others =
            defaults.iter().filter(|line| line.split(':').next() != setting.split(':').next());
        let metadata = Vec::from_iter(others.copied().chain([setting])).join("\n  ");
        let group = format!("selector: {{}}\nprofile: debian-install\nmetadata:\n  {metadata}\n");
        data.write("groups/debian-install.yaml", group);
        data.cli(&["render", "node1", "generic"])
    };
    let refused = [
        ("mirror: http://mirror.lan/debian", "with no http://"),
        ("mirror: \"a\\nd-i preseed/run string x\"", "mirror is not a host name"),
        ("security_mirror: https://mirror.lan", "security_mirror is not"),
        ("mirror_directory: debian", "is not a path"),
        ("mirror_key: site.gpg", "gpg --armor --export"),
        ("ssh_authorized_keys: ssh-ed25519 AAAA", "SSH keys are not a list"),
        ("mirror: mirror.lan/debian", "and no /debian"),
        ("partitions: [{mount: /, size_mb: 20}]", "too small"),
        ("partitions: [{mount: /, size_mb: 1999}]", "too small"),
        ("partitions: [{mount: /etc, size_mb: 500}]", "on the root partition"),
        ("partitions: [{mount: /, size_mb: 5000}, {mount: /, size_mb: rest}]", "has / twice"),
        ("packages: vim, htop", "packages is not a list"),
        ("packages: [\"vim; reboot\"]", "not one package's name"),
        ("partitions: [/]", "only mount, size_mb and filesystem"),
        ("partitions: [{mount: /, size: 20G}]", "only mount, size_mb and filesystem"),
        ("partitions: [{mount: /, size_mb: 20G}]", "a whole number of megabytes"),
        ("partitions: [{mount: /}]", "a whole number of megabytes"),
        ("partitions: [{size_mb: 9}]", "its mount is a path"),
        ("partitions: [{mount: /boot/efi, size_mb: 500}]", "added for you"),
        ("partitions: [{mount: /, size_mb: rest, filesystem: zfs}]", "ext4, xfs or btrfs"),
        ("partitions: [{mount: /srv, size_mb: rest}]", "an entry with `mount: /`"),
    ];
    for (setting, advice) in refused {
        render(setting).fails_with(&[advice]);
    }
    ["assets/debian/linux", "assets/debian/initrd.gz"]
        .iter()
        .for_each(|path| data.write(path, "x"));
    data.serve(&[]).cli(&["machine", "provision", "node1"]).fails_with(&["`mount: /`"]);

    let taken = [
        ("packages: [vim, g++]", "include string curl vim g++\n"),
        ("packages:", "include string curl\n"),
        ("partitions: []", "select atomic\n"),
        ("partitions: [{mount: /, size_mb: 2000000}]", "  2000000 2000000 2000000 ext4 "),
    ];
    for (setting, line) in taken {
        assert_has(&render(setting).ok(), &[line]);
    }
}

mod full {
    use super::*;

    #[test]
    fn under_bios_it_goes_from_off_to_ready_and_keeps_its_disk_through_a_power_cycle() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let hardware = Hardware { disk: disk(&rack, "disk", "disk.img"), ..Hardware::default() };
        let site = Site::new(&rack, "stand-in", hardware, "");
        let network = "network:
  ethernets: {a: {match: {macaddress: '52:54:00:77:00:01'}}}
  bonds: {bond0: {interfaces: [a], addresses: [10.77.0.11/24]}}";
        let machine = fs::read_to_string(site.server.data.path("machines/node1.yaml")).unwrap();
        site.server.data.write("machines/node1.yaml", machine + network);
        wait_for("its network", crate::rack::PATIENCE, || {
            (site.server.machine("node1")["machine"]["network"] != "").then_some(())
        });
        site.cycle_power(&site.install());
        let addresses = site.ssh("ip -o -4 address show scope global");
        assert!(addresses.contains("bond0") && addresses.lines().count() == 1, "{addresses}");
    }

    #[test]
    fn under_secure_boot_it_goes_from_off_to_ready_by_way_of_grub() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let (firmware, disk) = (Firmware::SecureBoot, disk(&rack, "disk", "disk.img"));
        let site =
            Site::new(&rack, "stand-in", Hardware { firmware, disk, ..Hardware::default() }, "");
        site.install();
        site.assert_secure_boot();
    }

    #[test]
    fn a_question_ends_the_wait_and_is_drawn_as_the_screen_showed_it() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let site = Site::new(&rack, "bare", Hardware::default(), "");
        let failed = site.provision();
        failed.fails_with(&["[!!] Download installer components", "No kernel modules were found"]);
        assert_has(&failed.stdout, &["┤ [!!] Download installer components ├", "rackboot console"]);
        assert_has(&site.timeline(), &["│ No kernel modules were found."]);
        let asked = fs::read_to_string(site.server.data.scratch("mirror.log")).unwrap();
        assert_has(&asked, &["/debian-installer/binary-amd64/Packages.gz HTTP/1.1\" 200"]);
    }
}

mod systems {
    use super::*;

    /// Edits a file, and then expects the installer to report a question itself.
    fn reports_its_question(firmware: Firmware, file: &str, old: &str, new: &str) {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let mut site = Site::new(&rack, "bare", Hardware { firmware, ..Hardware::default() }, "");
        let text = fs::read_to_string(site.server.data.path(file)).unwrap();
        site.server.data.write(file, text.replace(old, new));
        site.server.crash_and_restart();
        site.provision().fails_with(&["it asks: [!!] Download", "No kernel modules were found"]);
    }

    #[test]
    fn with_no_serial_over_lan_the_installer_reports_its_question() {
        let unrecorded = "secret, record_console: false}";
        reports_its_question(Firmware::SecureBoot, "machines/node1.yaml", "secret}", unrecorded);
    }

    #[test]
    fn with_no_serial_port_the_installer_reports_its_question() {
        let profile = "profiles/debian-install.yaml";
        reports_its_question(Firmware::Bios, profile, "- console=ttyS1,115200", "");
    }

    #[test]
    fn partitions_that_do_not_fit_are_reported_before_the_disk_is_written() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let hardware = Hardware { disk: disk(&rack, "used", "sdb.img"), ..Hardware::default() };
        let site = Site::new(&rack, "whole", hardware, "partitions: [{mount: /, size_mb: 4000}]");
        site.provision().fails_with(&["the partitions need 4539 MB, and /dev/sda has 268 MB"]);
        assert_unchanged(&rack, "sdb.img");
    }

    fn assert_unchanged(rack: &Rack, file: &str) {
        run(Command::new("cmp").arg(part("used").join(file)).arg(rack.dir().join(file))).ok();
    }

    #[test]
    fn the_whole_installer_runs_under_bios_with_the_defaults() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let hardware = Hardware { disk: disk(&rack, "used", "sda.img"), ..Hardware::default() };
        let site = Site::new(&rack, "whole", hardware, "");
        site.cycle_power(&site.install());
        // The installer could not reach this archive, and the system may later.
        assert_eq!(
            site.ssh("cat /etc/apt/sources.list.d/security.list"),
            "deb http://security.debian.org/debian-security trixie-security main"
        );
    }

    #[test]
    fn the_whole_installer_runs_under_secure_boot_over_raid_and_lvm_and_spares_the_other_disk() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let hardware = Hardware {
            firmware: Firmware::SecureBoot,
            disk: disk(&rack, "used", "sda.img"),
            second_disk: disk(&rack, "used", "sdb.img"),
            ..Hardware::default()
        };
        let settings = "packages: [jq]
  partitions:
    - {mount: /, size_mb: 4000}
    - {mount: swap, size_mb: 500}
    - {mount: /srv, size_mb: rest, filesystem: xfs}";
        let site = Site::new(&rack, "whole", hardware, settings);
        let token = site.install();
        site.assert_secure_boot();
        assert_eq!(site.ssh("echo 2 | jq .+2"), "4");
        let layout = site.ssh(
            "lsblk -nrbo SIZE,FSTYPE,MOUNTPOINT /dev/$(lsblk -no PKNAME $(findmnt -no SOURCE /))",
        );
        let mounts = layout.lines().filter_map(|line| {
            let (bytes, rest) = line.split_once(' ').filter(|(_, rest)| !rest.trim().is_empty())?;
            Some(format!("{:.1} {rest}", bytes.parse::<f64>().unwrap() / 1e9))
        });
        let want = ["0.5 vfat /boot/efi", "4.0 ext4 /", "0.5 swap [SWAP]", "5.7 xfs /srv"];
        assert_eq!(mounts.collect::<Vec<_>>(), want);
        assert_has(&site.ssh("efibootmgr; ls /boot/efi/EFI/BOOT"), &["shimx64.efi", "BOOTX64.EFI"]);
        site.cycle_power(&token);
        assert_unchanged(&rack, "sdb.img");
    }
}
