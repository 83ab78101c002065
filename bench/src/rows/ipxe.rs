//! The boot script, at several sizes of catalog.

use std::{fs, rc::Rc};

use anyhow::{Result, ensure};

use crate::{
    Options,
    catalog::{self, Credentials, PROFILES},
    load::http::{Until, hammer},
    process::{Cost, output},
    report,
    servers::{
        Server::{self, Matchbox, Nginx, Rackboot},
        rackboot_command,
    },
};

const MACHINES: u32 = 10_000;

/// A server, its groups, and the level of rackboot's log.
type Case = (Server, u32, &'static str);

pub async fn run(options: &Options) -> Result<()> {
    report::heading("/ipxe for 10,000 machines");
    fs::write(catalog::assets(options)?.join("ipxe"), catalog::script(0, Credentials::None))?;
    let mut cases = Vec::from([10, 10_000, 100_000].map(|groups| (Rackboot, groups, "info")));
    cases.extend([(Rackboot, 10_000, "warn"), (Nginx, 10, "")]);
    cases.extend([(Matchbox, 10, ""), (Matchbox, 10_000, "")]);
    cases.retain(|(server, ..)| server.takes_part(options));
    let mut first_requests = Vec::new();
    let each = async |it: &_| measure(options, *it, &mut first_requests).await;
    let costs = report::alternate(options, &cases, each).await?;
    let line = |((server, groups, log_level), costs): (&Case, &Vec<Cost>)| {
        let name = match server {
            Nginx => "nginx, from a file".into(),
            _ if *log_level == "warn" => "rackboot, with no request logged".into(),
            _ => format!("{}, {groups} groups", server.name()),
        };
        report::summarise(&name, "scripts", costs)
    };
    let all: Vec<_> = cases.iter().zip(&costs).map(line).collect();
    report::summarise("rackboot, each one's first since a start", "scripts", &first_requests);
    match all.get(4) {
        Some(nginx) => {
            report::speed("nginx", all[1], *nginx, 0.7);
            report::speed("nginx with no request logged", all[3], *nginx, 0.85);
        }
        None => report::skipped("nginx"),
    }
    report::at_most("CPU with 100,000 groups over 10", all[2].cpu_each / all[0].cpu_each, 1.2);
    if !Matchbox.takes_part(options) {
        report::skipped("matchbox; pass --matchbox");
    }
    Ok(())
}

async fn measure(
    options: &Options,
    (server, groups, log_level): Case,
    first_requests: &mut Vec<Cost>,
) -> Result<Cost> {
    let data = catalog::catalog(options, groups, Credentials::None)?;
    let process = server.start_with(options, &data, &[("RACKBOOT_LOG_LEVEL", log_level)]).await?;
    // The stride spreads the machines over a catalog of any size.
    let group = move |number: u32| number % MACHINES * 7919 % groups;
    let path = |machine| format!("/ipxe?{}", catalog::query(machine, group(machine))).into();
    let paths: Rc<[Rc<str>]> = (0..MACHINES).map(path).collect();
    let scripts: Rc<[_]> = (0..PROFILES).map(|it| catalog::script(it, Credentials::None)).collect();
    // matchbox reads every group for each request, so a queue would outlast the period.
    let connections = if server == Matchbox && groups > 10 { 2 } else { 64 };
    let load = |until| {
        let (paths, scripts) = (paths.clone(), scripts.clone());
        let check = move |number, body: &[u8]| {
            let profile = if server == Nginx { 0 } else { group(number) % PROFILES };
            ensure!(body == scripts[profile as usize].as_bytes(), "the script is wrong");
            Ok(())
        };
        hammer(connections, until, move |it| paths[(it % MACHINES) as usize].clone(), check)
    };
    if server != Matchbox {
        // After a power cut, the server has seen these machines before. The first pass stores them,
        // and the second reads them back, which has a line of its own below.
        for _ in 0..2 {
            load(Until::Count(MACHINES)).await?;
            process.settle().await?;
        }
    }
    let cost = process.measure(load(Until::Elapsed(options.period))).await?;
    if server == Rackboot {
        // The machine that asked last must have that request on its timeline.
        let last = (cost.operations as u32 - 1) % MACHINES;
        let words = ["machine", "timeline", &catalog::mac_text(last, ":")];
        let timeline = output(&mut rackboot_command(options, &words))?;
        let (kept, asked) = (timeline.matches("of group").count(), cost.operations as u32);
        // The oldest go once undeclared machines have 200,000 events.
        let due = (asked.div_ceil(MACHINES) + 1).min(200_000 / MACHINES);
        ensure!(kept >= due as usize, "a timeline has {kept} requests of {due}");
    }
    if (server, groups, log_level) == (Rackboot, 10_000, "info") {
        // Now it has none of them in memory.
        drop(process);
        let process = server.restart(options, &data).await?;
        first_requests.push(process.measure(load(Until::Count(MACHINES))).await?);
    }
    Ok(cost)
}
