//! Many commands on one login, and programs that run ipmitool.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    process::Command,
};

use super::{on_boards, on_openipmi};
use crate::{
    bmc::{
        Peer,
        board::{Board, Quirks},
        program,
        simulators::Simulator,
    },
    support::{RACKBOOT, find, have, run},
};

const SCRIPT: &str = "# Fans first.\n\necho the 'two words'\nsensor reading \"CPU1 Temp\" # why\n\
    set csv\nsensor reading 12V\nset csv 0\npower on\nset targetaddr 0x20\npower status\n";

#[test]
fn exec_and_shell() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("script").display().to_string();
    on_openipmi(|twins| {
        fs::write(&file, SCRIPT).unwrap();
        twins.change(&[&format!("exec {file}")], "power status");
        fs::write(&file, "raw 6 0xee\nnonsense\npower off\n").unwrap();
        twins.change(&[&format!("!exec {file}"), "!exec missing"], "power status");
        let shell = |command: fn(Peer, &str) -> Command, input: &str| {
            fs::write(&file, input).unwrap();
            let mut command = command(twins.ours, "-C 3 shell");
            let ran = run(command.env("TERM", "dumb").stdin(File::open(&file).unwrap()));
            (ran.code, ran.stdout)
        };
        let input = "power status\n\nraw 6 0xee\necho a\nquit\npower on\n";
        assert_eq!(shell(Peer::ipmitool_command, input), shell(Peer::ipmi_command, input));
        // On a network login, ipmitool never sees the end of its input.
        assert_eq!(shell(Peer::ipmi_command, "raw 6 0xee\n").0, Some(1));
        assert_eq!(shell(Peer::ipmi_command, "raw 6 0xee\necho a\n").0, Some(0));
    });
    on_boards(|twins, [_, board]| {
        fs::write(&file, "power on\nmc info\npower off\n").unwrap();
        twins.ours.ipmi(&format!("exec {file}")).ok();
        assert_eq!(board.state().offers.len(), 1);
        assert_eq!(board.state().logins(), 0);
        // Each further try would count towards a lockout.
        twins.ours.ipmi(&format!("-P wrong exec {file}")).refuses("wrong password");
        assert_eq!(board.state().offers.len(), 2);
        fs::write(&file, format!("exec {file}\n")).unwrap();
        twins.ours.ipmi(&format!("exec {file}")).refuses("check for a loop");
    });
}

#[test]
fn ironic_finds_the_flags_that_it_asks_about() {
    if !have(&["ipmitool"]) {
        return;
    }
    for flags in ["-N 0 -R 0", "-m 0 -b 0 -t 0", "-m 0 -b 0 -t 0 -B 0 -T 0"] {
        run(program("ipmitool").args(flags.split(' ')).arg("-h")).ok();
        run(Command::new(RACKBOOT).arg("ipmi").args(flags.split(' ')).arg("-h")).ok();
    }
    Board::start().peer.ipmi("-N 0 -R 0 power status").ok();
}

mod full {
    use super::*;

    #[test]
    fn fence_ipmilan_works_as_it_does_with_ipmitool() {
        if !have(&["fence_ipmilan", "ipmitool", "ipmi_sim"]) {
            return;
        }
        let dir = tempfile::tempdir().unwrap();
        symlink(RACKBOOT, dir.path().join("ipmitool")).unwrap();
        let [theirs, ours] = [find("ipmitool").unwrap(), dir.path().join("ipmitool")].map(|tool| {
            let board = Board::with(Quirks { kg: b"key".into(), ..Quirks::default() });
            let old = Simulator::openipmi();
            let fence = |peer: Peer, args: &str| {
                let Peer { port, user, password } = peer;
                let line =
                    format!("-a 127.0.0.1 -u {port} -l {user} -p {password} --power-wait=0 {args}");
                let mut command = program("fence_ipmilan");
                let ran = run(command.arg("--ipmitool-path").arg(&tool).args(line.split(' ')));
                (ran.code.unwrap(), ran.stdout)
            };
            let mut results = Vec::from_iter(
                [
                    "-o status",
                    "-o on --target=0x20",
                    "-o reboot -C 17 --ipmitool-timeout=2",
                    "-o reboot -m cycle -L operator",
                    "-o diag",
                    "-o monitor",
                    "-o off -p wrong",
                    "-o off",
                ]
                .map(|args| fence(board.peer, &format!("-P --hexadecimal-kg=6b6579 {args}"))),
            );
            results.extend(
                ["-o on -A md5", "-o status -A password"].map(|args| fence(old.peer, args)),
            );
            let log = board.state().power_log.clone();
            (results, log)
        });
        assert_eq!(theirs, ours);
        assert_eq!(Vec::from_iter(ours.0.iter().map(|ran| ran.0)), [2, 0, 0, 0, 0, 0, 1, 0, 0, 0]);
        assert_eq!(ours.1, ["on", "off", "on", "cycle", "off"]);
    }
}
