//! The controller's own settings, its channels and DCMI.

use super::{on_boards, on_openipmi, on_the_board};
use crate::bmc::simulators::sensor_records;

#[test]
fn counters_and_self_tests() {
    on_boards(|twins, [_, board]| {
        for counter in [[60, 0x39, 0x30, 0, 0], [5, 0x39, 0x30, 0, 0], [1, 0, 0, 0, 0]] {
            board.state().settings.power_on_time = counter;
            twins.read(&["chassis poh"]);
        }
        for cause in 0..=12 {
            board.state().settings.restart_cause = cause;
            twins.read(&["chassis restart_cause"]);
        }
        for (result, mark) in [
            ([0x55, 0], ""),
            ([0x56, 0], "!"),
            ([0x57, 0xff], "!"),
            ([0x57, 0x42], "!"),
            ([0x58, 0xab], "!"),
            ([0x8a, 0x0b], ""),
            ([0xff, 0], "!"),
        ] {
            board.state().settings.self_test = result;
            twins.read(&["chassis selftest", &format!("{mark}mc selftest")]);
        }
        twins.read(&[
            "mc guid smbios",
            "mc guid ipmi",
            "mc guid dump",
            "mc guid auto",
            "lan stats get 1",
        ]);
    });
    on_the_board(|twins| twins.change(&["lan stats clear 1"], "lan stats get"));
}

#[test]
fn watchdog() {
    on_the_board(|twins| {
        twins.read(&["mc watchdog get", "!mc watchdog reset"]);
        for args in [
            "set timeout=600 use=sms action=cycle",
            "reset",
            "set t=6553 pretimeout=9 int=nmi use=osload clear=post clear=sms a=poweroff nolog dontstop",
            "off",
        ] {
            twins.change(&[&format!("mc watchdog {args}")], "mc watchdog get");
            twins.read(&["mc watchdog get"]);
        }
    });
    on_openipmi(|twins| {
        twins.change(&["mc watchdog set timeout=90 use=sms", "mc watchdog off"], "raw 6 0x25");
        // Its reply is short, and ipmitool shows whatever was in its buffer.
        assert!(
            twins
                .ours
                .ipmi("mc watchdog get")
                .ok()
                .ends_with("300.0 sec\nPresent Countdown:      unknown\n")
        );
        twins.read(&["mc getenables"]);
    });
}

#[test]
fn names_and_enables() {
    on_the_board(|twins| {
        for (name, text) in
            [("os_name", "Linux"), ("system_name", "node1.rack7.a-long-name.example.com")]
        {
            let get = format!("mc getsysinfo {name}");
            twins.change(&[&format!("mc setsysinfo {name} {text}")], &get);
            twins.read(&[&get]);
        }
        // ipmitool 1.8.19 ignores every setting here, so it can only read ours back.
        let changed = twins.ours.ipmi("mc setenables oem1=on system_event_log=off").ok();
        let read = twins.ours.ipmitool("-C 3 mc getenables").ok();
        assert_eq!(
            changed,
            format!("Enabling OEM 1\nDisabling System Event Logging\n\nVerifying...\n{read}")
        );
        assert_eq!(twins.ours.ipmitool("-C 3 raw 6 0x2f").ok(), " 44\n");
        twins.read(&["mc getenables"]);
    });
}

#[test]
fn mailbox() {
    on_the_board(|twins| {
        twins.change(
            &[
                "chassis bootmbox set text 343 a^message^that^takes^three^blocks",
                "chassis bootmbox set 674 1 2 0xff",
                "chassis bootmbox set block 2 674 0x41 0x42",
            ],
            "chassis bootmbox get",
        );
        twins.ours.ipmi("chassis bootmbox set block 3 674 1").refuses("out of range");
        twins.read(&[
            "chassis bootmbox get",
            "chassis bootmbox get block 0",
            "chassis bootmbox get text block 1",
            "chassis bootparam get 7 2",
        ]);
    });
}

#[test]
fn channels_and_sessions() {
    on_openipmi(|twins| {
        twins.read(&[
            "channel info 0",
            "channel info 15",
            "!channel info 9",
            "!channel authcap 1 4",
        ])
    });
    on_the_board(|twins| {
        twins.read(&[
            "channel info",
            "channel info 1",
            "!channel info 3",
            "channel authcap 1 4",
            "channel getciphers ipmi",
            "-c channel getciphers sol 1",
            "session info active",
            "session info all",
            "-c session info all",
            "session info handle 9",
            "session info id 0x01020304",
            "!session info handle 8",
        ]);
        twins.change(
            &[
                "lan set 1 vlan id off",
                "lan set 1 vlan id 300",
                "lan set 1 vlan id off",
                "lan set 1 vlan id off",
            ],
            "raw 0x0c 2 1 20 0 0",
        );
    });
}

#[test]
fn console_settings() {
    on_boards(|twins, boards| {
        twins.change(
            &[
                "sol set enabled false",
                "sol set force-encryption false 1",
                "sol set force-authentication false noguard",
                "sol set force-encryption true 1 noguard",
                "sol set privilege-level admin",
                "sol set character-accumulate-level 3",
                "sol set character-send-threshold 200",
                "sol set retry-count 2",
                "sol set retry-interval 25",
                "sol set non-volatile-bit-rate 38.4 1",
                "sol set volatile-bit-rate serial",
                "!sol set retry-count 8",
                "sol set set-in-progress set-in-progress",
                "!sol set enabled true",
                "sol set set-in-progress set-complete",
            ],
            "sol info 1",
        );
        for board in boards {
            board.state().quirks.refusals = vec![(&[0x0c, 0x21, 0x0e, 1], 0x82)];
        }
        twins.change(&["!sol set enabled true"], "sol info 1");
        twins.change(
            &["sol payload enable 1 3", "sol payload disable 1 2"],
            "sol payload status 1 3",
        );
        twins.change(&["sol payload enable", "sol payload disable 1"], "sol payload status");
        twins.read(&["sol payload status 1 3", "sol payload status"]);
        let [theirs, ours] =
            [twins.ours.ipmitool("-C 3 sol deactivate"), twins.ours.ipmi("sol deactivate")];
        assert_eq!(theirs.stderr, ours.stderr);
    });
}

#[test]
fn dcmi() {
    on_the_board(|twins| {
        twins.read(&["dcmi discover", "dcmi get_temp_reading", "dcmi power get_limit"]);
        twins.read(&["dcmi asset_tag", "dcmi get_mc_id_string", "dcmi get_conf_param"]);
        twins.change(
            &[
                "dcmi power set_limit limit 450",
                "dcmi power activate",
                "dcmi power set_limit action sel_logging correction 70000",
                "dcmi power set_limit action no_action limit 300 correction 2000 sample 9",
                "dcmi power deactivate",
            ],
            "dcmi power get_limit",
        );
        twins
            .ours
            .ipmi("dcmi power set_limit limit 0")
            .refuses("the limit is out of this BMC's range");
        twins.change(&["dcmi set_asset_tag rack^7,^unit^12,^left^half"], "dcmi asset_tag");
        twins.change(&["dcmi set_mc_id_string sixteen-bytes-id"], "dcmi get_mc_id_string");
        let policy = "dcmi thermalpolicy get 0x40 1";
        twins.change(&["dcmi thermalpolicy set 0x40 1 nonvolatile nopoweroff sel 45 300"], policy);
        twins.read(&[policy]);
        twins.ours.ipmi("dcmi thermalpolicy get 0x41 1").refuses("Invalid data field");
        for setting in ["activate_dhcp", "dhcp_config 2", "init 9", "timeout 400", "retry 33"] {
            twins.change(&[&format!("dcmi set_conf_param {setting}")], "dcmi get_conf_param");
        }
    });
}

#[test]
fn dcmi_sensors() {
    on_boards(|twins, [_, board]| {
        board.state().settings.records = sensor_records();
        twins.read(&["dcmi sensors"]);
    });
}
