//! A million made-up MACs, against a server with one declared machine.

use std::{fs, time::Instant};

use anyhow::{Context, Result};

use crate::{
    Options,
    catalog::{self, Credentials},
    ignition,
    load::{
        dhcp,
        http::{self, Connection, Until, hammer},
    },
    network::RELAY,
    process::output,
    report,
    servers::{Server::Rackboot, rackboot_command},
};

const WAVES: u32 = 10;
const WAVE: u32 = 100_000;
const DECLARED: u32 = WAVES * WAVE;
const GROUPS: u32 = 2;

pub async fn run(options: &Options) -> Result<()> {
    report::heading("A million made-up MACs, each with a DHCP discovery and a config with a token");
    let data = catalog::catalog(options, GROUPS, Credentials::Token)?;
    let (process, board) = (Rackboot.start_open(options, &data).await?, dhcp::switchboard().await?);
    let mac = catalog::mac_text(DECLARED, ":");
    output(&mut rackboot_command(options, &["machine", "add", "declared", "--mac", &mac]))?;
    let config = http::fetch(&format!("/ignition?{}", catalog::query(DECLARED, 0))).await?;
    let config = serde_json::from_slice(&config)?;
    let token = ignition::setting(&config, "TOKEN=").context("the config has no token")?;

    let (began, mut sizes) = (Instant::now(), Vec::new());
    for first in (0..WAVES).map(|wave| wave * WAVE) {
        let board = board.clone();
        let path = move |number| {
            dhcp::discover(&board, first + number);
            format!("/ignition?{}", catalog::query(first + number, 0)).into()
        };
        let check = move |number, body: &[u8]| ignition::check(body, first + number, 0, None);
        hammer(64, Until::Count(WAVE), path, check).await?;
        sizes.push(database_mib(options)?);
    }
    let (seconds, half, all) = (began.elapsed().as_secs(), sizes[4], database_mib(options)?);
    println!("{seconds} s; the database has {half:.0} MiB half way, and {all:.0} MiB at the end");
    report::at_most("MiB of memory", process.peak_mib()?, 256.0);
    report::at_most("the database at the end over half way", all / half, 1.1);

    let mut connection = Connection::open(RELAY, http::PORT).await?.with_token(token);
    let is_kept = connection.get("/v1/whoami").await.is_ok();
    report::require(is_kept, "the token that the declared machine had before still counts")
}

/// With its write-ahead log.
fn database_mib(options: &Options) -> Result<f64> {
    let mut bytes = 0;
    for entry in fs::read_dir(Rackboot.home(options).join("state"))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with("rackboot.db") {
            bytes += entry.metadata()?.len();
        }
    }
    Ok(bytes as f64 / f64::from(1 << 20))
}
