//! Thresholds, stored records, inventories, and controllers behind the BMC.

use std::fs;

use super::{compare, on_openipmi};
use crate::{bmc::simulators::Simulator, support::have};

#[test]
fn thresholds() {
    on_openipmi(|twins| {
        twins.change(
            &[
                "sensor thresh FAN1 lower 100 200 300",
                "sensor thresh FAN1 lower 0 150 249",
                "sensor thresh CPU1^Temp upper 80 85.5 90",
                "sensor thresh CPU1^Temp ucr 88",
                "sensor thresh 12V lnc 11.3",
                "!sensor thresh CPU1^Temp ucr 90",
                "!sensor thresh CPU1^Temp lnc 80",
                "!sensor thresh PS1^Status ucr 1",
                "!sensor thresh nothing ucr 1",
                "!sensor thresh FAN1 lower 100 200",
                "!sensor thresh FAN1 lcr fast",
            ],
            "sensor",
        );
        // ipmitool would store what is left after 256, and so raise an alarm at 44 degrees.
        twins.ours.ipmi("sensor thresh CPU1^Temp upper 100 200 300").fails("300 is off the scale");
        twins.change(&["sensor reading 12V"], "sensor");
    });
}

#[test]
fn stored_records() {
    on_openipmi(|twins| {
        let file = twins.write("sdr dump");
        // With only the first record in it, the output shows which were read.
        let first = fs::read(&file).unwrap()[..57].to_vec();
        fs::write(&file, &first).unwrap();
        for command in ["sdr", "sdr elist", "sel elist", "sdr type Temperature"] {
            twins.read(&[&format!("-S {file} {command}")]);
        }
        assert_eq!(twins.ours.ipmi(&format!("-S {file} sdr")).ok().lines().count(), 1);
        fs::write(&file, &first[..50]).unwrap();
        let ran = twins.ours.ipmi(&format!("-S {file} sdr"));
        assert!(ran.stderr.contains("not a whole file"), "{ran:?}");
        assert_eq!(ran.ok(), twins.ours.ipmi("sdr").ok());
        twins.read(&[&format!("-S {file}.missing sdr")]);
    });
}

#[test]
fn inventories() {
    on_openipmi(|twins| {
        twins.read(&["fru print 2", "-v fru print 2", "-v fru print 0"]);
        let (supply, board) = (twins.write("fru read 1"), twins.write("fru read 0"));
        twins.change(&[&format!("fru write 0 {supply}")], "fru print 0");
        twins.ours.ipmi(&format!("fru write 1 {board}")).refuses("168 bytes do not fit FRU 1");
        twins.change(&["fru print 1"], "fru print 1");
    });
}

#[test]
fn other_controllers() {
    if !have(&["ipmitool", "ipmi_sim"]) {
        return;
    }
    let bmcs = [(); 2].map(|()| Simulator::openipmi_with_satellite());
    compare(bmcs.each_ref().map(|bmc| bmc.peer), |twins| {
        twins.change(&["-t 0x20 chassis power on", "-b 0 -t 0x20 power off"], "power status");
        twins.read(&[
            "-t 0x30 mc info",
            "-b 0 -t 0x30 raw 6 1",
            "-I lan -t 0x30 raw 6 1",
            "-m 0x30 -t 0x30 raw 6 1",
            "!-t 0x30 raw 6 0xee",
            "-t 0x30 fru print 1",
            "sdr",
            "sensor get Far^Temp",
            "fru",
        ]);
        assert_ne!(twins.ours.ipmi("-t 0x30 raw 6 1").ok(), twins.ours.ipmi("raw 6 1").ok());
        assert_eq!(twins.ours.ipmi("-c sensor reading Far^Temp").ok(), "Far Temp,33\n");
        twins.change(&["sensor thresh Far^Temp upper 50 60 70"], "sensor");
        // A command for a controller that is not there must not fall to the BMC.
        twins.ours.ipmi("-t 0x40 power on").refuses("check the controller's address");
        assert_eq!(twins.ours.ipmi("power status").ok(), "Chassis Power is off\n");
    });
}
