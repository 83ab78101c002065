//! The benchmark behind `bench/run`, which starts it in empty namespaces.

mod catalog;
mod ignition;
mod load;
mod network;
mod process;
mod report;
mod rows;
mod servers;
mod simulator;
mod terraform;

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

const ROWS: [&str; 14] = [
    "provision",
    "ipmi",
    "power",
    "fleet",
    "agents",
    "ipxe",
    "ignition",
    "assets",
    "tftp",
    "leases",
    "dns",
    "storm",
    "startup",
    "flood",
];

pub struct Options {
    pub rackboot: PathBuf,
    pub matchbox: Option<PathBuf>,
    /// Catalogs, state and logs.
    pub work: PathBuf,
    pub rounds: usize,
    pub period: Duration,
    pub peers: bool,
}

fn main() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    if args.contains("--echo-dns") {
        return rows::dns::echo();
    }
    let path = |text: &str| fs::canonicalize(text);
    let options = Options {
        rackboot: args.value_from_fn("--rackboot", path)?,
        matchbox: args.opt_value_from_fn("--matchbox", path)?,
        work: args.value_from_fn("--work", path)?,
        rounds: args.opt_value_from_str("--rounds")?.unwrap_or(3).max(1),
        period: Duration::from_secs(args.opt_value_from_str("--seconds")?.unwrap_or(2).max(1)),
        peers: !args.contains("--no-peers"),
    };
    let wanted = args.finish();
    if let Some(unknown) = wanted.iter().find(|name| !ROWS.iter().any(|row| name == row)) {
        bail!("{} is no row and no option; see bench/run --help", unknown.display());
    }
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    network::build()?;
    report::hardware(&options)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut failed = Vec::new();
    // The flood alone takes as long as all the rest.
    let is_wanted =
        |row: &&str| wanted.iter().any(|it| it == row) || (wanted.is_empty() && *row != "flood");
    for row in ROWS.into_iter().filter(is_wanted) {
        // Dropping the set ends whatever load a failed row left behind.
        let tasks = tokio::task::LocalSet::new();
        if let Err(error) = tasks.block_on(&runtime, rows::run(row, &options)) {
            println!("FAILED: {error:#}");
            failed.push(row);
        }
    }
    if !failed.is_empty() {
        bail!("no figures for {}; the logs are in {}", failed.join(", "), options.work.display());
    }
    Ok(())
}
