//! Other people's BMCs: OpenIPMI's `ipmi_sim` and pyghmi's.

use std::{
    fs,
    net::UdpSocket,
    process::{Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

use super::{Peer, program};
use crate::support::{PATIENCE, Process, ReservedPort, have, wait_for};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/bmc");
/// Get Channel Authentication Capabilities, which needs no login.
const PROBE: &[u8] = b"\x06\0\xff\x07\0\0\0\0\0\0\0\0\0\x09\x20\x18\xc8\x81\0\x38\x8e\x04\xb5";

fn read_script(name: &str) -> String {
    fs::read_to_string(format!("{DATA}/{name}")).unwrap()
}

/// The first three of `bmc.emu`, which are temperatures.
pub fn sensor_records() -> Vec<Vec<u8>> {
    let script = read_script("bmc.emu").replace("\\\n", "");
    let lines = script.lines().filter_map(|line| line.strip_prefix("main_sdr_add 0x20"));
    let byte = |word: &str| u8::from_str_radix(&word[2..], 16).unwrap();
    lines.take(3).map(|line| line.split_whitespace().map(byte).collect()).collect()
}

pub struct Simulator {
    pub peer: Peer,
    _process: Process,
    _dir: TempDir,
}

impl Simulator {
    /// With the sensors, events and FRU data of `bmc.emu`. It lacks suite 17.
    pub fn openipmi() -> Self {
        Self::openipmi_with_serial(None)
    }

    /// `serial` is the TCP port that stands for the host's serial line.
    pub fn openipmi_with_serial(serial: Option<u16>) -> Self {
        Self::openipmi_of(&["bmc.emu"], serial)
    }

    /// With a second controller, at 0x30.
    pub fn openipmi_with_satellite() -> Self {
        Self::openipmi_of(&["bmc.emu", "satellite.emu"], None)
    }

    fn openipmi_of(scripts: &[&str], serial: Option<u16>) -> Self {
        let script: String = scripts.iter().map(|name| read_script(name)).collect();
        let sol =
            serial.map_or(String::new(), |it| format!("sol \"telnet:127.0.0.1:{it}\" 115200\n"));
        // With port 0 it would tell a client that the console is there.
        let reserved = ReservedPort::new();
        let port = reserved.port;
        Self::start(|Peer { user, password, .. }, dir| {
            let auths = ["callback", "user", "operator", "admin"]
                .map(|it| format!("allowed_auths_{it} md5 straight\n"));
            let config = format!(
                "name \"node\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\n{}\
                 guid a123456789abcdefa123456789abcdef\nendlan\nchassis_control \"{DATA}/chassis.sh\"\n\
                 {sol}user 2 true \"{user}\" \"{password}\" admin 10 md5 straight\n",
                auths.concat()
            );
            for (name, text) in [
                ("lan.conf", &config[..]),
                ("all.emu", &script),
                ("power", "0"),
                ("boot", "default"),
            ] {
                fs::write(dir.path().join(name), text).unwrap();
            }
            let mut command = program("ipmi_sim");
            command.args(["-n", "-c", "lan.conf", "-s", ".", "-f", "all.emu"]);
            command
        })
    }

    /// Its own `fakebmc` command would listen on every address.
    pub fn pyghmi() -> Self {
        Self::start(|Peer { user, password, .. }, _| {
            let script = format!(
                "from pyghmi.cmd.fakebmc import FakeBmc, bmc\n\
                 it = FakeBmc.__new__(FakeBmc)\n\
                 bmc.Bmc.__init__(it, {{'{user}': '{password}'}}, 0, address='::ffff:127.0.0.1')\n\
                 it.port = it.serversocket.getsockname()[1]\n\
                 it.powerstate, it.bootdevice = 'off', 'default'\n\
                 it.listen()"
            );
            let mut command = program("python3");
            command.args(["-c", &script]);
            command
        })
    }

    fn start(command: impl Fn(Peer, &TempDir) -> Command) -> Self {
        let (probe, dir) = (UdpSocket::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
        let child = command(Peer::at(0), &dir)
            .current_dir(&dir)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn();
        let mut process = Process(child.unwrap());
        probe.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let port = wait_for("the simulator to answer", PATIENCE, || {
            assert_eq!(process.0.try_wait().unwrap(), None, "the simulator has stopped");
            let ports = process.ports("udp");
            ports.first()?;
            ports.iter().for_each(|port| _ = probe.send_to(PROBE, ("127.0.0.1", *port)).unwrap());
            let port = probe.recv_from(&mut [0; 64]).ok()?.1.port();
            ports.contains(&port).then_some(port)
        });
        Self { peer: Peer::at(port), _process: process, _dir: dir }
    }
}

#[test]
fn power_and_boot_device_work_on_pyghmi() {
    if !have(&["fakebmc", "ipmitool"]) {
        return;
    }
    let bmc = Simulator::pyghmi();
    for (verb, state) in [("on", "on"), ("off", "off"), ("on", "on"), ("soft", "off")] {
        bmc.peer.ipmi(&format!("power {verb}")).ok();
        let expected = format!("Chassis Power is {state}\n");
        assert_eq!(bmc.peer.ipmitool("-C 3 power status").ok(), expected);
        assert_eq!(bmc.peer.ipmi("power status").ok(), expected);
    }
    for (device, words) in [("pxe", "Force PXE"), ("disk", "Hard-Drive")] {
        bmc.peer.ipmi(&format!("chassis bootdev {device}")).ok();
        assert!(bmc.peer.ipmitool("-C 3 chassis bootparam get 5").ok().contains(words));
    }
    bmc.peer.ipmi("-P wrong power on").refuses("wrong password");
}
