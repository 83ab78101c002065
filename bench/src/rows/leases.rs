//! The highest rate of new leases that loses under 1% of perfdhcp's clients.

use std::{
    collections::HashMap,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{SockaddrIn, getsockname, setsockopt, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::{
    Options,
    catalog::{self, Credentials},
    network::{RELAY, SERVER},
    process::{Cost, output},
    report,
    servers::{
        Server::{self, Dnsmasq, Kea, Rackboot},
        rackboot_command,
    },
};

const STEP: f64 = 1.2;
const FINEST: f64 = 1.05;
const SECONDS: f64 = 2.0;
/// What perfdhcp waits at its end for replies that are on their way.
const GRACE: f64 = 0.1;

pub async fn run(options: &Options) -> Result<()> {
    report::heading("DHCP leases under perfdhcp, at the highest rate that loses under 1%");
    let data = catalog::catalog(options, 10, Credentials::None)?;
    let mut servers = vec![Rackboot, Kea, Dnsmasq];
    servers.retain(|server| server.takes_part(options));
    let mut starts =
        HashMap::from([("rackboot".into(), 20e3), ("kea".into(), 12e3), ("dnsmasq".into(), 400.0)]);
    let measure = async |server: &Server| {
        let start: &mut f64 = starts.entry(server.name()).or_default();
        highest_rate(options, &data, *server, start).await
    };
    let costs = report::alternate(options, &servers, measure).await?;
    let lines = servers.iter().zip(&costs);
    let all: Vec<_> =
        lines.map(|(it, costs)| report::summarise(&it.name(), "leases", costs)).collect();
    match all.get(1) {
        Some(kea) => {
            let what = format!("CPU over Kea's (rate over Kea's, {:.2})", all[0].rate / kea.rate);
            report::at_most(&what, all[0].cpu_each / kea.cpu_each, 0.5)
        }
        None => report::skipped("Kea"),
    }

    let process = Rackboot.start(options, &data).await?;
    let acknowledged = perfdhcp(all[0].rate.min(10e3))?.leases;
    drop(process);
    let _process = Rackboot.restart(options, &data).await?;
    let listed = output(&mut rackboot_command(options, &["lease", "list"]))?;
    let kept = serde_json::from_str::<Vec<serde_json::Value>>(&listed)?.len() as f64;
    let text = format!("after SIGKILL it has {kept} leases, of {acknowledged} acknowledged");
    report::require(kept >= acknowledged, &text)
}

/// Steps up from `rate` while the server keeps up, or else down until it does, and then halves the
/// last step twice. It leaves `rate` there for the next round.
async fn highest_rate(
    options: &Options,
    data: &Path,
    server: Server,
    rate: &mut f64,
) -> Result<Cost> {
    let (mut best, mut passed, mut failed) = (None, None::<f64>, None::<f64>);
    while *rate > 10.0 {
        let (process, mut trial) = (server.start(options, data).await?, Trial::default());
        let load = async {
            trial = perfdhcp(*rate)?;
            Ok(trial.leases)
        };
        let cost = process.measure(load).await?;
        let kept_up = trial.leases >= 0.99 * trial.clients;
        // perfdhcp spins, so its CPU says nothing. It is the limit when it cannot offer the rate.
        let load_bound = trial.clients < 0.95 * *rate * SECONDS;
        if kept_up {
            best = Some(Cost { seconds: trial.seconds, load_bound, ..cost });
            passed = Some(*rate);
        } else {
            failed = Some(*rate);
        }
        *rate = match (passed, failed) {
            _ if kept_up && load_bound => break,
            (Some(low), Some(high)) if high / low < FINEST => break,
            (Some(low), Some(high)) => f64::sqrt(low * high),
            (Some(low), None) => low * STEP,
            (None, _) => *rate / STEP,
        };
    }
    best.with_context(|| format!("{} grants no leases", server.name()))
}

#[derive(Default)]
struct Trial {
    clients: f64,
    leases: f64,
    seconds: f64,
}

/// perfdhcp's one socket stands for every client. At its own size, the ACKs of one commit overflow it.
fn enlarge_receive_buffer(perfdhcp: &Child) -> Result<()> {
    let process = pidfd_open(Pid::from_child(perfdhcp), PidfdFlags::empty())?;
    let is_dhcp = |fd: &OwnedFd| {
        getsockname::<SockaddrIn>(fd.as_raw_fd()).is_ok_and(|address| address.port() == 67)
    };
    for _ in 0..2000 {
        let mut open = (3..16).flat_map(|fd| pidfd_getfd(&process, fd, PidfdGetfdFlags::empty()));
        if let Some(socket) = open.find(is_dhcp) {
            return Ok(setsockopt(&socket, sockopt::RcvBufForce, &(16 << 20))?);
        }
        thread::sleep(Duration::from_millis(1));
    }
    anyhow::bail!("perfdhcp opened no socket")
}

fn perfdhcp(rate: f64) -> Result<Trial> {
    let arguments = format!(
        "-4 -u -g single -R 1000000 -r {rate:.0} -p {SECONDS} -W {} -l {RELAY} {SERVER}",
        GRACE * 1e6
    );
    let began = Instant::now();
    // Its status is 3 when it lost a packet, so only its report counts.
    let mut command = Command::new("perfdhcp");
    let child =
        command.args(arguments.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    enlarge_receive_buffer(&child)?;
    let done = child.wait_with_output()?;
    let seconds = began.elapsed().as_secs_f64();
    let report = String::from_utf8_lossy(&done.stdout);
    let figures = |name: &str| -> Vec<f64> {
        report.lines().filter_map(|line| line.strip_prefix(name)?.trim().parse().ok()).collect()
    };
    let (&[clients, _], &[_, leases]) =
        (&figures("sent packets:")[..], &figures("received packets:")[..])
    else {
        anyhow::bail!("perfdhcp: {report}{}", String::from_utf8_lossy(&done.stderr));
    };
    for fault in ["non unique addresses:", "rejected leases:"] {
        ensure!(figures(fault) == [0.0; 2], "perfdhcp found {fault} {:?}", figures(fault));
    }
    Ok(Trial { clients, leases, seconds })
}
