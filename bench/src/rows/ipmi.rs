//! How many requests a command sends. A real BMC takes some 20 ms over each.

use std::{fmt::Write, fs, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{
    Options,
    network::{hall_address, on_server},
    process::output,
    report,
    simulator::{self, PASSWORD, USER},
};

const SENSORS: u8 = 100;
const EVENTS: usize = 500;
/// Each with whether a second call is held to half of ipmitool's requests.
const COMMANDS: [(&str, bool); 8] = [
    ("sdr", true),
    ("sensor", true),
    ("sensor reading Temp3", true),
    ("sensor reading Temp90", true),
    ("fru", true),
    ("sel list last 10", true),
    ("sel elist last 10", true),
    ("sel elist", false),
];

pub async fn run(options: &Options) -> Result<()> {
    report::heading(
        "IPMI requests to a board with 100 sensors and 500 events, the login's among them",
    );
    let (address, cache) = (hall_address(0), options.work.join("cache"));
    let _simulator = simulator::start(&options.work, address, &parts()?).await?;
    for (words, is_halved) in COMMANDS {
        let line = format!("-I lanplus -C 3 -H {address} -U {USER} -P {PASSWORD} {words}");
        let _ = fs::remove_dir_all(&cache);
        let ours = || {
            let mut command = on_server(&options.rackboot);
            count(command.arg("ipmi").args(line.split(' ')).env("XDG_CACHE_HOME", &cache))
        };
        let ((first, text), (again, same)) = (ours()?, ours()?);
        let (theirs, expected) = count(on_server("ipmitool").args(line.split(' ')))?;
        ensure!(text == expected && same == expected, "{words} does not print what ipmitool does");
        println!(
            "{words:<32} {first:>7} at first, and {again} when asked again; ipmitool {theirs}"
        );
        report::at_most("the first call, over ipmitool's", first / theirs, 1.0);
        report::at_most("the second", again / theirs, if is_halved { 0.5 } else { 1.0 });
    }
    Ok(())
}

/// The datagrams that a command sends, and what it prints.
fn count(command: &mut Command) -> Result<(f64, String)> {
    let sent = || -> Result<f64> {
        let counters = output(on_server("cat").arg("/proc/self/net/snmp"))?;
        let udp = counters.lines().rfind(|line| line.starts_with("Udp:"));
        Ok(udp.and_then(|line| line.split(' ').nth(4)).context("UDP has no counters")?.parse()?)
    };
    let (before, text) = (sent()?, output(command)?);
    Ok((sent()? - before, text))
}

fn parts() -> Result<String> {
    let words = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!(" {byte:#04x}")));
    let mut text = String::from("sel_enable 0x20 1000 0x0a\n");
    for number in 1..=SENSORS {
        let name = format!("Temp{number}");
        // A full record of a temperature in degrees, with an upper threshold.
        let mut record = [0; 48];
        let head = [0x51, 1, 43 + name.len() as u8, 0x20, 0, number, 3, 1, 0x7f, 0x68, 1, 1];
        record[2..14].copy_from_slice(&head);
        (record[18], record[21], record[24], record[47]) = (0x10, 1, 1, 0xc0 | name.len() as u8);
        writeln!(text, "main_sdr_add 0x20{}{}", words(&record), words(name.as_bytes()))?;
        writeln!(text, "sensor_add 0x20 0 {number} 1 1")?;
        writeln!(text, "sensor_set_threshold 0x20 0 {number} readable 010000 0 120 0 0 0 0")?;
        let events = " 000000000000000".repeat(4);
        writeln!(
            text,
            "sensor_set_event_support 0x20 0 {number} enable scanning per-state{events}"
        )?;
        writeln!(text, "sensor_set_value 0x20 0 {number} {number} 0")?;
    }
    // A product area that holds a maker's name.
    let fru = b"\x01\0\0\0\x01\0\0\xfe\x01\x02\0\xc4Acme\xc0\xc0\xc0\xc0\xc0\xc0\xc1\x82";
    writeln!(text, "mc_add_fru_data 0x20 0 {} data{}", fru.len(), words(fru))?;
    for number in (1..=5).cycle().take(EVENTS) {
        let entry = [2, 0, 0, 0, 0, 0x20, 0, 4, 1, number, 1, 0x59, 121, 120];
        writeln!(text, "sel_add 0x20{}", words(&entry))?;
    }
    Ok(text)
}
