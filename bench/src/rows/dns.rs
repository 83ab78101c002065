//! The CPU that one DNS query costs, beside dnsmasq and beside a server that only echoes.

use std::{
    env,
    fmt::Write,
    fs,
    net::UdpSocket,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    Options, catalog,
    network::{SERVER, hall_address, on_server},
    process::Process,
    report,
    servers::Server::{self, Dnsmasq, Rackboot},
};

const PORT: u16 = 53;
const DOMAIN: &str = "lab.example";
/// Queries under way at once.
const WINDOW: u32 = 32;
const PATIENCE: Duration = Duration::from_secs(2);

/// `None` is the echo.
type Case = (Option<Server>, u32);

pub async fn run(options: &Options) -> Result<()> {
    report::heading("DNS queries for an address, over UDP");
    let mut cases = vec![(None, 10), (Some(Rackboot), 10), (Some(Rackboot), 10_000)];
    cases.extend([(Some(Dnsmasq), 10), (Some(Dnsmasq), 10_000)]);
    cases.retain(|(server, _)| server.is_none_or(|server| server.takes_part(options)));
    let measure = async |&(server, names): &Case| {
        let process = start(options, (server, names)).await?;
        process.measure(async { load((server, names), options.period) }).await
    };
    let costs = report::alternate(options, &cases, measure).await?;
    let name = |(server, names): &Case| match server {
        Some(server) => format!("{}, {names} names", server.name()),
        None => "the kernel's floor: an echo".into(),
    };
    let lines = cases
        .iter()
        .zip(&costs)
        .map(|(case, costs)| report::summarise(&name(case), "queries", costs));
    let cpu: Vec<_> = lines.map(|summary| summary.cpu_each).collect();
    for (ours, names) in [(1, "10"), (2, "10,000")] {
        let Some(theirs) = cpu.get(ours + 2) else {
            report::skipped("dnsmasq");
            break;
        };
        let what =
            format!("CPU over dnsmasq's with {names} names (the floor is {:.2})", cpu[0] / theirs);
        report::at_most(&what, cpu[ours] / theirs, 1.0);
    }
    Ok(())
}

/// One receive and one send for each query, and nothing else. It never returns.
pub fn echo() -> Result<()> {
    let (socket, mut buffer) = (UdpSocket::bind((SERVER, PORT))?, [0; 512]);
    loop {
        let (length, peer) = socket.recv_from(&mut buffer)?;
        socket.send_to(&buffer[..length], peer)?;
    }
}

/// A data directory with a machine for each name, and a hosts file that says the same.
fn names(options: &Options, count: u32) -> Result<PathBuf> {
    let root = options.work.join(format!("names-{count}"));
    if !root.exists() {
        fs::create_dir_all(root.join("machines"))?;
        let mut hosts = String::new();
        for machine in 0..count {
            let (mac, ip) = (catalog::mac_text(machine, ":"), hall_address(machine));
            fs::write(
                root.join(format!("machines/node{machine}.yaml")),
                format!("macs: ['{mac}']\nip: {ip}\n"),
            )?;
            writeln!(hosts, "{ip} node{machine}.{DOMAIN}")?;
        }
        fs::write(root.with_extension("hosts"), hosts)?;
    }
    Ok(root)
}

async fn start(options: &Options, (server, count): Case) -> Result<Process> {
    let data = names(options, count)?;
    let mut command;
    match server {
        None => {
            command = on_server(env::current_exe()?);
            command.arg("--echo-dns");
        }
        Some(Rackboot) => {
            Rackboot.forget(options)?;
            command = on_server(&options.rackboot);
            command.args([
                "serve",
                "--dns-domain",
                DOMAIN,
                &format!("--dns-address={SERVER}:{PORT}"),
            ]);
            command.arg("--data-path").arg(data).arg("--state-path").arg(Rackboot.home(options));
        }
        Some(_) => {
            command = on_server("dnsmasq");
            let flags = "--keep-in-foreground --conf-file=/dev/null --user=root --pid-file= --log-facility=- \
                         --no-resolv --no-hosts --bind-interfaces";
            command.args(flags.split(' ')).arg(format!("--listen-address={SERVER}"));
            command.arg(format!("--addn-hosts={}", data.with_extension("hosts").display()));
        }
    }
    let mut process = Process::spawn(&mut command, &options.work.join("dns.log"))?;
    process.until(async || load((server, count), Duration::ZERO).is_ok()).await?;
    Ok(process)
}

/// Keeps the window full for a while, and checks each answer.
fn load((server, names): Case, period: Duration) -> Result<f64> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.connect((SERVER, PORT))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    // A query's id is its machine's number.
    let query = |machine: u32| {
        let mut bytes =
            [&(machine as u16).to_be_bytes()[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0]].concat();
        for label in format!("node{machine}.{DOMAIN}.").split('.') {
            bytes.extend([&[label.len() as u8], label.as_bytes()].concat());
        }
        [bytes, vec![0, 1, 0, 1]].concat()
    };
    let queries = Vec::from_iter((0..names).map(query));
    let (began, mut sent, mut answered, mut reply) = (Instant::now(), 0, 0, [0; 512]);
    loop {
        while sent < answered + WINDOW && (sent == 0 || began.elapsed() < period) {
            socket.send(&queries[sent as usize * 7919 % queries.len()])?;
            sent += 1;
        }
        if answered == sent {
            return Ok(answered.into());
        }
        let length = socket.recv(&mut reply).context("a query got no answer")?;
        let address = hall_address(u16::from_be_bytes([reply[0], reply[1]]).into());
        ensure!(
            server.is_none() || reply[..length].ends_with(&address.octets()),
            "an answer is wrong"
        );
        answered += 1;
    }
}
