//! A provision, from the command to each machine's request for its script.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    Options, catalog,
    load::boards::{Boards, SELF_TEST, SWITCH, host_address},
    network::hall_address,
    process::timed,
    report::{self, median},
    servers::{Server::Rackboot, rackboot_command},
    terraform::Tofu,
};

const STAGGER: Duration = Duration::from_millis(20);
/// The least time off that IPMI gives a power cycle.
const REST: Duration = Duration::from_secs(1);

pub async fn run(options: &Options) -> Result<()> {
    report::heading("A provision: each change of power takes 4 s, and a self-test 6 s");
    let boards = Boards::open()?;
    let mut tools = vec!["the CLI"];
    match Tofu::is_there(options) {
        true => tools.push("Terraform"),
        false => report::skipped("Terraform; install OpenTofu"),
    }
    // The hardware sets these times, so each is taken once.
    for (tool, machines) in tools.into_iter().flat_map(|tool| [(tool, 1), (tool, 1000)]) {
        let stagger = STAGGER.as_secs_f64().to_string();
        let data = declare(options, &boards, machines)?;
        let server = Rackboot.start_with(options, &data, &[("RACKBOOT_STAGGER", &stagger)]).await?;
        let command = order(options, tool, machines)?;
        boards.reset();
        let seconds = timed(command).await?.0;
        ensure!(boards.booted.get() == machines, "{} of {machines} booted", boards.booted.get());
        let floor = (STAGGER * (machines - 1) + SWITCH * 2 + REST + SELF_TEST).as_secs_f64();
        println!(
            "{:<32} {seconds:>7.1} s, where the hardware and the stagger need {floor:.1}; peak {:.0} MiB",
            format!("{machines} by {tool}"),
            server.peak_mib()?
        );
        report::at_most("time over that", seconds / floor, 1.25);
        let connections = f64::from(boards.connections.get()) / f64::from(machines);
        report::at_most("TLS connections for each machine", connections, 1.0);
        if machines > 1 {
            let starts = boards.starts.take();
            let gap = median(starts.windows(51).map(|it| (it[50] - it[0]).as_secs_f64())) / 50.0;
            report::at_least(
                "time between two starts, over the stagger",
                gap / STAGGER.as_secs_f64(),
                0.99,
            );
            // The boards share a core with much else, so they hear of some starts late.
            let close = starts.windows(2).filter(|it| it[1] - it[0] < STAGGER / 2).count();
            report::at_most("share that is under half of it apart", close as f64 / 999.0, 0.1);
        }
    }

    let _server = Rackboot.start(options, &declare(options, &boards, 1)?).await?;
    for (which, most) in [("the server's first", 2.0), ("a later one", 1.0)] {
        boards.reset();
        timed(rackboot_command(options, &["power", "status", "node0"])).await?;
        report::at_most(
            &format!("Redfish requests for a status, {which}"),
            boards.requests.get().into(),
            most,
        );
    }
    Ok(())
}

fn order(options: &Options, tool: &str, machines: u32) -> Result<Command> {
    if tool != "Terraform" {
        return Ok(rackboot_command(options, &["machine", "provision", "--all", "--yes"]));
    }
    let each =
        format!("count = {machines}\nmachine = \"node${{count.index}}\"\nuntil = \"script\"");
    let tofu =
        Tofu::new(options, &format!("resource \"rackboot_provision\" \"all\" {{\n{each}\n}}\n"))?;
    Ok(tofu.command(&["apply", "-auto-approve", &format!("-parallelism={machines}")]))
}

fn declare(options: &Options, boards: &Boards, machines: u32) -> Result<PathBuf> {
    let data = catalog::plain(options, "boards")?;
    for machine in 0..machines {
        let bmc = json!({
            "address": format!("redfish://{}", hall_address(machine)),
            "username": "admin",
            "password": "simulated",
            "tls_pin": boards.pin,
            "record_console": false,
        });
        let file = json!({"macs": [catalog::mac_text(machine, ":")], "ip": host_address(machine), "bmc": bmc});
        fs::write(data.join(format!("machines/node{machine}.json")), file.to_string())?;
    }
    Ok(data)
}
