//! Large files: the cost of a byte, slow readers, and a file that is cut short.

use std::{
    fs::File,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::time::{sleep, timeout};

use crate::{
    Options,
    catalog::{self, Credentials},
    load::{
        http::{Connection, PORT},
        together,
    },
    network::{RELAY, hall_address},
    process::Process,
    report::{self, median},
    servers::Server::{self, Matchbox, Nginx, Rackboot},
};

const SIZE: usize = 256 << 20;
const SLOW_READERS: u32 = 1000;
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn run(options: &Options) -> Result<()> {
    report::heading("An asset of 256 MiB, to 8 clients");
    let image = Rc::new(catalog::asset(options, "image", SIZE)?);
    let data = catalog::catalog(options, 10, Credentials::None)?;
    let mut servers = vec![Rackboot, Nginx, Matchbox];
    servers.retain(|server| server.takes_part(options));
    let measure = async |server: &Server| {
        let process = server.start(options, &data).await?;
        let clients = (0..8).map(|_| download_for(options.period, image.clone()));
        let cost = timeout(options.period + PATIENCE, process.measure(together(clients))).await??;
        Ok((cost, timeout(PATIENCE, growth_with_slow_readers(&process)).await??))
    };
    let (mut cpu, mut growths) = (Vec::new(), Vec::new());
    for (server, all) in servers.iter().zip(report::alternate(options, &servers, measure).await?) {
        let (costs, growth): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let each = report::summarise(&server.name(), "MiB", &costs).cpu_each;
        let growth = median(growth);
        println!(
            "{:32} {:.3} s of CPU a GiB; 1,000 slow readers add {growth:.1} MiB",
            "",
            each * 1024.0
        );
        cpu.push(each);
        growths.push(growth);
    }
    match cpu.get(1) {
        Some(nginx) => report::at_most("CPU over nginx's", cpu[0] / nginx, 1.1),
        None => report::skipped("nginx"),
    }
    // Flat: a connection's own state, and no part of the file.
    report::at_most(
        "KiB for each slow reader",
        growths[0] * 1024.0 / f64::from(SLOW_READERS),
        32.0,
    );

    let _process = Rackboot.start(options, &data).await?;
    let alone = timeout(PATIENCE, truncation_ends_one_transfer(options, &image)).await??;
    report::require(alone, "a file that is truncated on its way ends only that transfer")?;
    if !Matchbox.takes_part(options) {
        report::skipped("matchbox; pass --matchbox");
    }
    Ok(())
}

async fn download_for(period: Duration, image: Rc<Vec<u8>>) -> Result<f64> {
    let (mut connection, began, mut mib) =
        (Connection::open(RELAY, PORT).await?, Instant::now(), 0);
    while began.elapsed() < period {
        ensure!(connection.begin("/assets/image").await? == Some(SIZE), "the length is wrong");
        ensure!(connection.compare(&image).await? == SIZE, "the asset is cut short");
        mib += SIZE >> 20;
    }
    Ok(mib as f64)
}

/// In MiB. Each reader takes the head, and then nothing.
async fn growth_with_slow_readers(process: &Process) -> Result<f64> {
    let (before, mut readers) = (process.resident_mib()?, Vec::new());
    for reader in 0..SLOW_READERS {
        let mut connection = Connection::open(hall_address(reader), PORT).await?;
        ensure!(connection.begin("/assets/image").await? == Some(SIZE), "the length is wrong");
        readers.push(connection);
    }
    sleep(Duration::from_millis(500)).await;
    Ok(process.resident_mib()? - before)
}

async fn truncation_ends_one_transfer(options: &Options, image: &[u8]) -> Result<bool> {
    let doomed = catalog::asset(options, "doomed", SIZE / 4)?;
    let (mut cut, mut whole) =
        (Connection::open(RELAY, PORT).await?, Connection::open(RELAY, PORT).await?);
    cut.begin("/assets/doomed").await?;
    whole.begin("/assets/image").await?;
    let file = File::options().write(true).open(catalog::assets(options)?.join("doomed"))?;
    file.set_len(SIZE as u64 / 8)?;
    Ok(cut.compare(&doomed).await? < doomed.len() && whole.compare(image).await? == SIZE)
}
