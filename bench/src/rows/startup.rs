//! Starting, idling, and noticing one changed file.

use std::{fs, path::Path, time::Instant};

use anyhow::{Result, ensure};

use crate::{
    Options,
    catalog::{self, Credentials, PROFILES},
    load::http::{self, Connection},
    network::RELAY,
    process::Process,
    report::{self, median},
    servers::Server::Rackboot,
};

const EDITS: u32 = 50;

struct Figures {
    first_start: f64,
    restart: f64,
    idle_mib: f64,
    edit: f64,
}

pub async fn run(options: &Options) -> Result<()> {
    report::heading("Start-up and reload");
    let sizes = [10, 10_000, 100_000];
    let all = report::alternate(options, &sizes, async |it| measure(options, *it).await).await?;
    let mut medians = Vec::new();
    for (groups, rounds) in sizes.iter().zip(all) {
        let of = |figure: fn(&Figures) -> f64| median(rounds.iter().map(figure));
        let (first_start, restart) = (of(|it| it.first_start), of(|it| it.restart));
        let (idle_mib, edit) = (of(|it| it.idle_mib), of(|it| it.edit));
        println!(
            "{:<32} serves after {first_start:.3} s, or {restart:.3} s with state; idles in \
             {idle_mib:.0} MiB; an edit is served after {:.2} ms",
            format!("rackboot, {groups} groups"),
            edit * 1e3
        );
        medians.push(Figures { first_start, restart, idle_mib, edit });
    }
    let slower_start = medians[1].first_start.max(medians[1].restart);
    report::at_most("seconds to serve 10,000 groups", slower_start, 1.0);
    // "The same", give or take the noise of a figure well under a millisecond.
    report::at_most("an edit among 100,000 groups over 10", medians[2].edit / medians[0].edit, 1.5);
    report::at_most("MiB when idle, with 10 groups", medians[0].idle_mib, 25.0);
    report::at_most("MiB when idle, with 10,000", medians[1].idle_mib, 25.0);
    Ok(())
}

async fn measure(options: &Options, groups: u32) -> Result<Figures> {
    let (data, last) = (catalog::catalog(options, groups, Credentials::None)?, groups - 1);
    let start = async || -> Result<(Process, f64)> {
        let began = Instant::now();
        let process = Rackboot.restart(options, &data).await?;
        let script = http::fetch(&format!("/ipxe?slot={last}")).await?;
        let seconds = began.elapsed().as_secs_f64();
        let expected = catalog::script(last % PROFILES, Credentials::None);
        ensure!(script == expected.as_bytes(), "the script is wrong");
        process.settle().await?;
        Ok((process, seconds))
    };
    Rackboot.forget(options)?;
    let first_start = start().await?.1;
    let (process, restart) = start().await?;
    let idle_mib = process.resident_mib()?;
    let mut connection = Connection::open(RELAY, http::PORT).await?;
    let mut edits = Vec::new();
    // The last edit puts the file back as it was.
    for step in (0..EDITS).rev() {
        edits.push(edit(&data, &mut connection, last, (last + step) % PROFILES).await?);
    }
    Ok(Figures { first_start, restart, idle_mib, edit: median(edits) })
}

/// Seconds from the renaming of a group's file until its new profile is served.
async fn edit(data: &Path, connection: &mut Connection, group: u32, profile: u32) -> Result<f64> {
    let (draft, path) = (data.join("draft"), format!("/ipxe?slot={group}"));
    let expected = catalog::script(profile, Credentials::None);
    catalog::write_group(&draft, group, profile)?;
    tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    let began = Instant::now();
    fs::rename(draft, data.join(format!("groups/g{group}.json")))?;
    while connection.get(&path).await? != expected.as_bytes() {
        ensure!(began.elapsed().as_secs() < 60, "an edit was not noticed");
    }
    Ok(began.elapsed().as_secs_f64())
}
