//! Each subcommand beside the real ipmitool: the same output, exit status and effect.
//!
//! What `ipmi_sim` does not implement is compared on the board as well.

mod events;
mod scripts;
mod sensors;
mod settings;

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
};

use regex_lite::Regex;
use tempfile::TempDir;

use super::{PATIENCE, Peer, Terminal, board::Board, simulators::Simulator};
use crate::support::have;

/// Two BMCs that start alike. ipmitool changes one, and rackboot the other.
struct Twins {
    theirs: Peer,
    ours: Peer,
    differences: Vec<String>,
    dir: TempDir,
}

impl Twins {
    /// Commands that change nothing, run on one BMC since the twins' clocks differ.
    fn read(&mut self, commands: &[&str]) {
        commands.iter().for_each(|args| self.compare(self.ours, args));
    }

    /// Commands whose effect ipmitool shows with `readback`.
    fn change(&mut self, commands: &[&str], readback: &str) {
        for args in commands {
            self.compare(self.theirs, args);
            let [theirs, ours] = [self.theirs, self.ours]
                .map(|it| without_uptime(&it.ipmitool(&format!("-C 3 {readback}")).ok()));
            if theirs != ours {
                self.differences.push(format!(
                    "{readback}, after {args}\n--- ipmitool\n{theirs}--- rackboot\n{ours}"
                ));
            }
        }
    }

    /// A command whose last word is a file that it writes. Returns the file's path.
    fn write(&mut self, args: &str) -> String {
        let path = self.dir.path().join(args.replace(' ', "-")).display().to_string();
        let line = format!("-C 3 {args} {path}");
        let [theirs, ours] = [Peer::ipmitool, Peer::ipmi].map(|run| {
            drop(fs::remove_file(&path));
            (run(self.ours, &line).ok(), fs::read(&path).unwrap())
        });
        assert_eq!(theirs, ours, "{args}");
        path
    }

    /// A command marked `!` must fail in both, and any other must succeed.
    fn compare(&mut self, their_bmc: Peer, args: &str) {
        let (code, args) = args.strip_prefix('!').map_or((0, args), |args| (1, args));
        // Unless it is told the suite, ipmitool spends ten seconds on asking ipmi_sim.
        let (theirs, ours) = (their_bmc.ipmitool(&format!("-C 3 {args}")), self.ours.ipmi(args));
        if (theirs.code, ours.code) != (Some(code), Some(code))
            || mended(&theirs.stdout) != mended(&ours.stdout)
        {
            let [theirs, ours] =
                [theirs, ours].map(|it| format!("{:?} {:?}\n{}", it.code, it.stderr, it.stdout));
            self.differences.push(format!("{args}\n--- ipmitool {theirs}--- rackboot {ours}"));
        }
    }
}

/// `ipmi_sim` stamps its first events with the host's uptime, which may tick between the twins' starts.
fn without_uptime(output: &str) -> String {
    let uptime = Regex::new(r"(Pre-Init[ ,|]+)\d+").unwrap();
    uptime.replace_all(output, "$1").into()
}

/// Hides slips of ipmitool's that we do not copy: a missing line break in a power reading, a NUL
/// after a name, and a verbose event's date printed in place of its time.
fn mended(output: &str) -> String {
    let lines =
        output.split_inclusive('\n').filter(|it| !it.starts_with(" Timestamp             :"));
    lines.collect::<String>().replace("UTC    Sampling", "UTC\n    Sampling").replace('\0', "")
}

fn compare([theirs, ours]: [Peer; 2], test: impl FnOnce(&mut Twins)) {
    let mut twins = Twins { theirs, ours, differences: Vec::new(), dir: TempDir::new().unwrap() };
    test(&mut twins);
    assert!(twins.differences.is_empty(), "=== {}", twins.differences.join("\n=== "));
}

fn on_openipmi(test: impl FnOnce(&mut Twins)) {
    if have(&["ipmitool", "ipmi_sim"]) {
        let bmcs = [Simulator::openipmi(), Simulator::openipmi()];
        compare(bmcs.each_ref().map(|bmc| bmc.peer), test);
    }
}

fn on_the_board(test: impl FnOnce(&mut Twins)) {
    on_boards(|twins, _| test(twins));
}

/// The second board is rackboot's, and the one that both read.
fn on_boards(test: impl FnOnce(&mut Twins, &[Board; 2])) {
    if have(&["ipmitool"]) {
        let bmcs = [Board::start(), Board::start()];
        compare(bmcs.each_ref().map(|bmc| bmc.peer), |twins| test(twins, &bmcs));
    }
}

#[test]
fn power() {
    on_openipmi(|twins| {
        twins.read(&[
            "power status",
            "chassis power status",
            "chassis status",
            "-I lan power status",
        ]);
        twins.change(
            &[
                "power on",
                "power on",
                "power reset",
                "power soft",
                "chassis power off",
                "-I lan power up",
                "power down",
            ],
            "power status",
        );
        twins.read(&["!chassis policy list", "!power sideways"]);
    });
    on_the_board(|twins| {
        twins.change(
            &[
                "power on",
                "power cycle",
                "power diag",
                "power soft",
                "chassis policy always-on",
                "chassis policy previous",
                "chassis policy always-off",
            ],
            "chassis status",
        );
        twins.read(&[
            "chassis status",
            "chassis policy list",
            "chassis identify",
            "chassis identify 0",
            "chassis identify 30",
            "chassis identify force",
        ]);
    });
}

#[test]
fn boot_device() {
    on_openipmi(|twins| {
        twins.change(
            &[
                "chassis bootdev pxe",
                "chassis bootdev disk",
                "chassis bootdev cdrom",
                "chassis bootdev bios",
                "chassis bootdev none",
                "chassis bootparam set bootflag force_pxe",
            ],
            "chassis bootparam get 5",
        );
        twins.read(&[
            "chassis bootparam get 5",
            "chassis bootparam get 5 0 0",
            "!chassis bootdev tape",
        ]);
    });
    on_the_board(|twins| {
        for args in [
            "chassis bootdev pxe options=efiboot",
            "chassis bootdev pxe options=persistent,efiboot",
            "chassis bootdev disk options=persistent",
            "chassis bootdev floppy clear-cmos=yes",
            "chassis bootdev safe options=lockkbd,screenblank,lockoutreset,lockout_power,verbose=yes",
            "chassis bootdev diag options=force_pet,upw_bypass,lockout_sleep,cons_redirect=enable",
            "chassis bootparam set bootflag force_disk",
        ] {
            twins.change(&[args], "chassis bootparam get 5");
            twins.read(&["chassis bootparam get 5"]);
        }
        twins.change(
            &["chassis bootparam set bootflag force_pxe options=timeout"],
            "chassis bootparam get 3",
        );
        (0..=6).for_each(|number| twins.read(&[&format!("chassis bootparam get {number}")]));
    });
}

#[test]
fn controller() {
    on_openipmi(|twins| {
        twins.read(&["mc info", "bmc info", "mc guid", "-I lan mc info"]);
        twins.read(&[
            "raw 6 1",
            "raw 0x0a 0x11 0 0 0 32",
            "raw 0x0a 0x11 0 0 0 15",
            "raw 0 2 1",
            "raw chassis 1",
            "!raw 6 0xee",
            "!raw 6 256",
        ]);
        twins.read(&["!mc reset warm"]);
    });
    on_the_board(|twins| {
        twins.read(&["mc info", "mc guid", "mc reset warm", "mc reset cold", "dcmi power reading"]);
        twins.read(&["-o supermicro mc guid"]);
        for period in "5_sec 15_sec 30_sec 1_min 3_min 7_min 15_min 30_min 1_hour".split(' ') {
            twins.read(&[&format!("dcmi power reading {period}")]);
        }
    });
}

#[test]
fn lan() {
    on_openipmi(|twins| {
        twins.read(&["lan print", "lan print 1", "!lan print 5"]);
        twins.change(
            &[
                "lan set 1 ipsrc static",
                "lan set 1 ipaddr 192.0.2.7",
                "lan set 1 netmask 255.255.254.0",
            ],
            "lan print 1",
        );
    });
    on_the_board(|twins| {
        twins.read(&["lan print"]);
        twins.change(
            &[
                "lan set 1 ipsrc static",
                "lan set 1 ipaddr 192.0.2.7",
                "lan set 1 netmask 255.255.254.0",
                "lan set 1 macaddr 0c:c4:7a:00:00:02",
                "lan set 1 defgw ipaddr 192.0.2.254",
                "lan set 1 bakgw macaddr 0c:c4:7a:00:00:03",
                "lan set 1 snmp private",
                "lan set 1 vlan id 300",
                "lan set 1 vlan priority 5",
                "lan set 1 arp generate on",
                "lan set 1 arp respond off",
                "lan set 1 arp interval 5",
                "lan set 1 auth user md5",
                "lan set 1 cipher_privs XaaoXXXXXXXXXXu",
                "lan set 1 access on",
            ],
            "lan print 1",
        );
        twins.read(&["lan print 1"]);
        twins.change(&["lan set 1 vlan id off"], "lan print 1");
        twins.change(&["lan set 1 user"], "channel getaccess 1 1");
        twins.change(&["lan set 1 password hunter2"], "user test 1 16 hunter2");
    });
}

#[test]
fn users() {
    on_openipmi(|twins| {
        twins.change(
            &[
                "user set name 3 deploy",
                "user set password 3 hunter2",
                "user priv 3 3 1",
                "user enable 3",
            ],
            "user list 1",
        );
        twins.change(
            &[
                "channel setaccess 1 3 callin=on ipmi=on link=on privilege=4",
                "channel setaccess 1 3 privilege=3",
            ],
            "channel getaccess 1 3",
        );
        twins.read(&[
            "user list",
            "user list 1",
            "-c user list 1",
            "user summary 1",
            "-c user summary 1",
            "channel getaccess 1 3",
        ]);
        twins.read(&["-U deploy -P hunter2 power status"]);
        twins.change(&["user disable 3"], "channel getaccess 1 3");
    });
    on_the_board(|twins| {
        twins.change(
            &[
                "user set name 3 deploy",
                "user set password 3 twenty-bytes-exactly 20",
                "user enable 3",
                "user priv 3 4 1",
            ],
            "channel getaccess 1",
        );
        twins.read(&[
            "user test 3 20 twenty-bytes-exactly",
            "!user test 3 16 other",
            "channel getaccess 1",
        ]);
    });
}

#[test]
fn sensors() {
    on_openipmi(|twins| {
        twins.read(&[
            "sdr",
            "sdr list",
            "sdr elist",
            "sdr list all",
            "sdr elist all",
            "sdr list compact",
            "sdr elist full",
            "sdr info",
        ]);
        twins.read(&[
            "sdr type Temperature",
            "sdr type fan",
            "sdr type 0x08",
            "sdr type list",
            "sdr entity 10",
            "sdr entity 3.2",
        ]);
        twins.read(&[
            "-c sdr",
            "-c sdr elist all",
            "sensor",
            "sensor list",
            "-c sensor",
            "-I lan sensor",
        ]);
        twins.read(&["sensor reading 12V CPU1^Temp", "-c sensor reading FAN1"]);
    });
}

#[test]
fn sensors_in_detail() {
    on_openipmi(|twins| {
        twins.read(&[
            "sensor get 12V CPU2^Temp FAN1",
            "!sensor get FAN2",
            "!sensor get FAN3",
            "sensor get PS1^Status",
            "!sensor get nothing",
        ]);
        twins.read(&["sdr get 12V", "sdr get PS1^Status", "-v sdr", "-v sensor"]);
        twins.read(&["-c sdr get 12V FAN1 FAN2 PS1^Status", "-c -v sdr", "-c -v sdr elist"]);
    });
}

#[test]
fn events() {
    on_openipmi(|twins| {
        // The simulator stamps its first events with its uptime, and later ones with this date.
        twins.ours.ipmitool("-C 3 raw 0x0a 0x49 0x00 0x5e 0xd0 0x65").ok();
        twins
            .ours
            .ipmitool("-C 3 raw 0x0a 0x44 0 0 2 0 0 0 0 0x20 0 4 7 0x50 0x6f 0 0xff 0xff")
            .ok();
        twins.read(&[
            "sel",
            "sel info",
            "sel list",
            "sel elist",
            "-c sel list",
            "-c sel elist",
            "sel list first 2",
            "sel elist last 3",
        ]);
        twins.change(&["sel clear"], "sel list");
        twins.read(&["sel list", "sel info"]);
        for record in
            ["2 0 0 0 0 0x20 0 4 1 2 0x81 0x59 90 95", "0xc1 0 0 0 0 0x7c 0x2a 0 1 2 3 0x41 5 6"]
        {
            twins.ours.ipmitool(&format!("-C 3 raw 0x0a 0x44 0 0 {record}")).ok();
        }
        twins.read(&["-v sel list"]);
    });
}

#[test]
fn inventory() {
    on_openipmi(|twins| {
        twins.read(&["fru", "fru print", "fru print 0", "fru print 1", "!fru print 9"])
    });
}

#[test]
fn serial_over_lan() {
    on_openipmi(|twins| twins.read(&["!sol deactivate", "!sol info 1"]));
    on_the_board(|twins| {
        twins.read(&["sol info", "sol info 1", "-c sol info 1", "!sol deactivate"])
    });
}

#[test]
fn sol_activate() {
    if !have(&["ipmitool", "ipmi_sim"]) {
        return;
    }
    let [theirs, ours] = [Peer::ipmitool_command, Peer::ipmi_command].map(|command| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let bmc = Simulator::openipmi_with_serial(Some(listener.local_addr().unwrap().port()));
        let mut terminal = Terminal::open(command(bmc.peer, "-C 3 sol activate"));
        terminal.expect("for help]");
        let mut serial = listener.accept().unwrap().0;
        serial.set_read_timeout(Some(PATIENCE)).unwrap();
        serial.write_all(b"login: ").unwrap();
        terminal.expect("login: ");
        terminal.press("root\r");
        // The typing follows the simulator's Telnet options.
        let mut typed = Vec::new();
        while !typed.ends_with(b"root\r") {
            typed.push(0);
            serial.read_exact(typed.last_chunk_mut::<1>().unwrap()).unwrap();
        }
        let screen = terminal.screen().replace('\r', "");
        terminal.press("~.");
        (screen, terminal.exit())
    });
    assert_eq!(theirs, ours);
}
