//! A hall that boots at once, against a server that has never seen it.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    Options,
    catalog::{self, Credentials, PROFILES},
    ignition::{self, Tokens},
    load::{
        dhcp,
        http::{Connection, PORT},
        switchboard::Switchboard,
        tftp, together,
    },
    network::{self, SERVER},
    report::{self, median},
    servers::{
        LOADER,
        Server::{self, Dnsmasq, Matchbox, Rackboot},
    },
};

/// Every machine sends its first packet within this time.
const SPREAD: Duration = Duration::from_secs(1);
/// So few that matchbox, which reads them all for each request, is not held back by them.
const GROUPS: u32 = 10;
/// The load's host has only so many descriptors.
const CONNECTIONS: usize = 15_000;
/// iPXE asks for its script once. Ignition tries again for two minutes, at growing intervals.
const SCRIPT_PATIENCE: Duration = Duration::from_secs(30);
const CONFIG_PATIENCE: Duration = Duration::from_secs(120);
/// As large as the ramdisk's kernel and initrds.
const KERNEL: usize = 52_000_000;
const KERNELS: u32 = 300;
/// What the load's one core can still check.
const LINK_BITS: u64 = 5_000_000_000;

type ByStage = BTreeMap<&'static str, u32>;

struct Hall {
    dhcp: Rc<Switchboard>,
    tftp: Rc<Switchboard>,
    loader: Rc<Vec<u8>>,
    kernel: Option<Rc<Vec<u8>>>,
    tokens: Option<Tokens>,
    connections: Semaphore,
    leased: RefCell<HashMap<Ipv4Addr, u32>>,
    retries: Cell<u32>,
    /// How many machines gave up at each stage.
    failures: RefCell<ByStage>,
}

struct Outcome {
    seconds: f64,
    cpu: f64,
    peak_mib: f64,
    retries: u32,
    failures: ByStage,
}

pub async fn run(options: &Options) -> Result<()> {
    report::heading("The storm: DHCP, a loader of 74 KB in lock-step, a script and a config");
    let loader = Rc::new(catalog::asset(options, LOADER, 74_000)?);
    let boards = (dhcp::switchboard().await?, tftp::switchboard().await?);
    let storm = async |servers: &[Server], machines, kernel| {
        storm(options, servers, (machines, kernel), boards.clone(), loader.clone()).await
    };
    let rounds =
        report::alternate(options, &[()], async |()| storm(&[Rackboot], 10_000, None).await);
    let rounds = rounds.await?.remove(0);
    rounds.iter().for_each(|round| round.print("rackboot, 10,000"));
    let failed: u32 = rounds.iter().flat_map(|it| it.failures.values()).sum();
    report::require(failed == 0, "no machine gave up")?;
    report::at_most("MiB", rounds.iter().map(|it| it.peak_mib).fold(0.0, f64::max), 200.0);

    // The rest take long, so each runs once.
    let large = storm(&[Rackboot], 30_000, None).await?;
    large.print("rackboot, 30,000");
    let failed: u32 = large.failures.values().sum();
    report::at_most("times that firmware would have started over", failed.into(), 0.0);
    let seconds = median(rounds.iter().map(|it| it.seconds));
    report::at_most("time over that of 10,000", large.seconds / seconds, 3.3);

    let kernel = Rc::new(catalog::asset(options, "kernel", KERNEL)?);
    let shaped = network::limit_link(LINK_BITS)?;
    let outcome = storm(&[Rackboot], KERNELS, Some(kernel)).await?;
    outcome.print("rackboot, 300 with 52 MB each");
    report::require(outcome.failures.is_empty(), "no machine gave up")?;
    let full = shaped.sent_bits()? / outcome.seconds / LINK_BITS as f64;
    report::at_least("share of a link of 5 Gbit/s that was in use", full, 0.9);
    drop(shaped);
    if Matchbox.takes_part(options) {
        storm(&[Matchbox, Dnsmasq], 10_000, None).await?.print("dnsmasq and matchbox, 10,000");
    } else {
        report::skipped("dnsmasq with matchbox; pass --matchbox");
    }
    Ok(())
}

impl Outcome {
    fn print(&self, name: &str) {
        let Self { seconds, cpu, peak_mib, retries, failures } = self;
        let failures = match failures.len() {
            0 => "none gave up".into(),
            _ => format!("gave up: {failures:?}"),
        };
        println!(
            "{name:<32} {seconds:>7.1} s, {cpu:.1} s of CPU, peak {peak_mib:.0} MiB, {retries} retries, {failures}"
        );
    }
}

async fn storm(
    options: &Options,
    servers: &[Server],
    (machines, kernel): (u32, Option<Rc<Vec<u8>>>),
    (dhcp, tftp): (Rc<Switchboard>, Rc<Switchboard>),
    loader: Rc<Vec<u8>>,
) -> Result<Outcome> {
    let has_tokens = servers == [Rackboot];
    let credentials = if has_tokens { Credentials::Token } else { Credentials::None };
    let (data, mut processes) = (catalog::catalog(options, GROUPS, credentials)?, Vec::new());
    for server in servers {
        processes.push(server.start(options, &data).await?);
    }
    let hall = Rc::new(Hall {
        dhcp,
        tftp,
        loader,
        kernel,
        tokens: if has_tokens { Some(Tokens::of_server().await?) } else { None },
        connections: Semaphore::new(CONNECTIONS),
        leased: RefCell::default(),
        retries: Cell::new(0),
        failures: RefCell::default(),
    });
    let began = Instant::now();
    let machine = |machine| {
        let hall = hall.clone();
        async move {
            sleep_until(began + SPREAD * machine / machines).await;
            if let Some(stage) =
                hall.boot(machine).await.with_context(|| format!("machine {machine}"))?
            {
                *hall.failures.borrow_mut().entry(stage).or_default() += 1;
            }
            Ok(0.0)
        }
    };
    together((0..machines).map(machine)).await?;
    let mut outcome = Outcome {
        seconds: began.elapsed().as_secs_f64(),
        cpu: 0.0,
        peak_mib: 0.0,
        retries: hall.retries.get(),
        failures: hall.failures.take(),
    };
    for process in &processes {
        process.settle().await?;
        outcome.cpu += process.cpu()?;
        outcome.peak_mib += process.peak_mib()?;
    }
    Ok(outcome)
}

impl Hall {
    /// Returns the stage at which the machine gave up, if it did. A wrong answer is an error.
    async fn boot(&self, machine: u32) -> Result<Option<&'static str>> {
        let retried = |count| self.retries.set(self.retries.get() + count);
        let Some(lease) = dhcp::lease(&self.dhcp, machine).await? else { return Ok(Some("DHCP")) };
        let address = lease.address;
        let holder = *self.leased.borrow_mut().entry(address).or_insert(machine);
        ensure!(holder == machine, "{address} is leased twice");
        retried(lease.timeouts);

        let download = tftp::download(&self.tftp, address, &lease.file, 1, &self.loader);
        let Some(download) = download.await? else { return Ok(Some("TFTP")) };
        retried(download.timeouts);

        let _connection = self.connections.acquire().await?;
        // Each stage is another program, with a connection of its own.
        let get = async |path: &str| {
            anyhow::Ok(Connection::open(address, PORT).await?.get(path).await?.to_vec())
        };
        let group = machine % GROUPS;
        let query = catalog::query(machine, group);
        let Ok(Ok(script)) = timeout(SCRIPT_PATIENCE, get(&format!("/ipxe?{query}"))).await else {
            return Ok(Some("script"));
        };
        let path = self.config_path(str::from_utf8(&script)?, group, &query)?;

        if let Some(kernel) = &self.kernel {
            let mut connection = Connection::open(address, PORT).await?;
            connection.begin("/assets/kernel").await?;
            if connection.compare(kernel).await? < kernel.len() {
                return Ok(Some("kernel"));
            }
        }

        let config = async {
            let mut pause = Duration::from_millis(200);
            loop {
                if let Ok(Ok(config)) = timeout(Duration::from_secs(10), get(&path)).await {
                    return config;
                }
                retried(1);
                sleep(pause).await;
                pause = (pause * 2).min(Duration::from_secs(5));
            }
        };
        let Ok(config) = timeout(CONFIG_PATIENCE, config).await else { return Ok(Some("config")) };
        ignition::check(&config, machine, group, self.tokens.as_ref())?;
        Ok(None)
    }

    /// Checks a script, and says where it sends the machine.
    fn config_path(&self, script: &str, group: u32, query: &str) -> Result<String> {
        if self.tokens.is_none() {
            ensure!(script == catalog::script(group % PROFILES, Credentials::None), "wrong script");
            return Ok(format!("/ignition?{query}"));
        }
        let expected = catalog::script(group % PROFILES, Credentials::Token);
        let (before, after) = expected.split_once("${boot_url}").context("it has no ticket")?;
        let url = script.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
        let path = url.and_then(|url| url.strip_prefix(&format!("http://{SERVER}:{PORT}")));
        Ok(format!("{}/ignition", path.context("wrong script")?))
    }
}
