//! The power state of 200 of OpenIPMI's simulated BMCs.

use std::{collections::BTreeSet, fs, net::UdpSocket, path::Path, time::Instant};

use anyhow::{Result, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use serde_json::{Value, json};

use crate::{
    Options,
    load::http,
    network::{hall_address, on_server},
    process::{Process, output},
    report::{self, median},
    servers::{Server::Rackboot, rackboot_command},
    simulator::{self, PASSWORD, USER},
};

const LIVE: u32 = 200;
const DEAD: u32 = 100;

pub async fn run(options: &Options) -> Result<()> {
    report::heading("The power state of 200 BMCs: a login, one command and a logout for each");
    let data = options.work.join("bmcs");
    fs::create_dir_all(data.join("machines"))?;
    fs::write(data.join("password"), PASSWORD)?;
    let (mut simulators, mut silent) = (Vec::new(), Vec::new());
    for index in 0..LIVE + DEAD {
        let address = hall_address(index);
        // The dead ones' names come first, so they are asked first.
        let kind = if index < LIVE { "live" } else { "dead" };
        let bmc = json!({
            "address": format!("ipmi://{address}"),
            "username": USER,
            "password_file": data.join("password"),
        });
        let mac = crate::catalog::mac_text(index, ":");
        let machine = json!({"macs": [mac], "labels": {"hall": "a", "bmc": kind}, "bmc": bmc});
        fs::write(data.join(format!("machines/{kind}{index}.json")), machine.to_string())?;
        match index {
            ..LIVE => simulators.push(simulator::start(&data, address, "").await?),
            _ => silent.push(UdpSocket::bind((address, 623))?),
        }
    }
    let hosts: Vec<_> = (0..LIVE).map(|index| hall_address(index).to_string()).collect();
    fs::write(data.join("hosts"), hosts.join("\n"))?;

    let tools = &["rackboot", "ipmipower", "ipmitool"][..if options.peers { 3 } else { 1 }];
    // A simulator's first login is slow, and would count against whoever came first.
    let _ = count_off(options, "ipmipower", &hosts, &data);
    let measure = async |tool: &&str| {
        // A fresh server has learnt nothing about any BMC, as the other two have not.
        let server = Rackboot.start(options, &data).await?;
        server.settle().await?;
        let simulated = || simulators.iter().map(Process::cpu).sum::<Result<f64>>();
        let (floor_before, cpu_before) = (simulated()?, children_cpu()? + server.cpu()?);
        let began = Instant::now();
        let off = count_off(options, tool, &hosts, &data)?;
        ensure!(off == hosts.len(), "{tool} found {off} machines off, of {LIVE}");
        let seconds = began.elapsed().as_secs_f64();
        let cpu = children_cpu()? + server.cpu()? - cpu_before;
        Ok([seconds, cpu, server.peak_mib()?, simulated()? - floor_before])
    };
    let mut times = Vec::new();
    for (tool, rounds) in tools.iter().zip(report::alternate(options, tools, measure).await?) {
        let [time, cpu, mib, floor] = [0, 1, 2, 3].map(|at| median(rounds.iter().map(|it| it[at])));
        let each = cpu * 1e6 / f64::from(LIVE);
        let peak = if *tool == "rackboot" { format!(", peak {mib:.0} MiB") } else { String::new() };
        println!("{tool:<32} {time:>7.3} s, {each:.0} µs of CPU each{peak}");
        println!("{:<32} {floor:>7.3} s", "  the simulators' own core");
        times.push(time);
    }

    let beside_dead =
        report::alternate(options, &[()], async |()| beside_dead(options, &data).await);
    let beside_dead = median(beside_dead.await?.concat());
    println!("{:<32} {beside_dead:>7.3} s", "rackboot, behind 100 dead BMCs");
    match times.get(1) {
        Some(ipmipower) => {
            report::at_most("time over ipmipower's", times[0] / ipmipower, 0.5);
            report::at_most("the same behind dead BMCs", beside_dead / ipmipower, 0.5);
        }
        None => report::skipped("ipmipower"),
    }
    Ok(())
}

/// In seconds, of the commands that have ended.
fn children_cpu() -> Result<f64> {
    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6)
}

/// The simulators' machines are all off.
fn count_off(options: &Options, tool: &str, hosts: &[String], data: &Path) -> Result<usize> {
    Ok(match tool {
        "rackboot" => {
            let words = ["power", "status", "--selector", "bmc=live"];
            let results: Vec<Value> =
                serde_json::from_str(&output(&mut rackboot_command(options, &words))?)?;
            let off = results.iter().filter(|it| it["power"] == "off");
            off.filter_map(|it| it["machine"].as_str()).collect::<BTreeSet<_>>().len()
        }
        "ipmipower" => {
            let login = ["-D", "LAN_2_0", "-I", "3", "-u", USER, "-p", PASSWORD, "--stat", "-h"];
            // ipmi_sim needs this workaround.
            let quirk = ["-W", "opensesspriv"];
            let lines = output(on_server(tool).args(quirk).args(login).arg(hosts.join(",")))?;
            lines.lines().filter_map(|it| it.strip_suffix(": off")).collect::<BTreeSet<_>>().len()
        }
        _ => {
            let each = format!(
                "-P 32 -I HOST {tool} -I lanplus -C 3 -U {USER} -P {PASSWORD} -H HOST power status"
            );
            let mut xargs = on_server("xargs");
            let lines = output(xargs.arg("-a").arg(data.join("hosts")).args(each.split(' ')))?;
            lines.matches("Chassis Power is off").count()
        }
    })
}

/// Seconds until the server has read every live BMC. The command prints only at its end.
async fn beside_dead(options: &Options, data: &Path) -> Result<f64> {
    let mut server = Rackboot.start(options, data).await?;
    server.settle().await?;
    let began = Instant::now();
    let mut command = rackboot_command(options, &["power", "status", "--selector", "hall=a"]);
    let _command = Process::spawn(&mut command, &data.join("log"))?;
    let line = format!("rackboot_machine_tasks_total{{outcome=\"done\",task=\"status\"}} {LIVE}\n");
    let are_read = async || {
        let metrics = http::fetch_from(http::ADMIN_PORT, "/metrics").await.unwrap_or_default();
        String::from_utf8_lossy(&metrics).contains(&line)
    };
    server.until(are_read).await?;
    Ok(began.elapsed().as_secs_f64())
}
