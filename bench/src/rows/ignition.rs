//! Butane that differs for each machine, with and without a token.

use anyhow::Result;

use crate::{
    Options,
    catalog::{self, Credentials},
    ignition::{self, Tokens},
    load::http::{Until, hammer},
    process::Cost,
    report,
    servers::Server::{self, Matchbox, Rackboot},
};

const GROUPS: u32 = 10;

pub async fn run(options: &Options) -> Result<()> {
    report::heading("/ignition: 5 KB of Butane, 10 groups, each request from a new machine");
    let mut cases = vec![
        ("rackboot", Rackboot, Credentials::None),
        ("rackboot, new boot and token", Rackboot, Credentials::Token),
        ("matchbox", Matchbox, Credentials::None),
    ];
    cases.retain(|case| case.1.takes_part(options));
    let costs =
        report::alternate(options, &cases, async |it| measure(options, it.1, it.2).await).await?;
    let lines = cases.iter().zip(&costs);
    let all: Vec<_> = lines.map(|(it, costs)| report::summarise(it.0, "configs", costs)).collect();
    if let [plain, with_token, matchbox] = all[..] {
        report::at_most("CPU over matchbox's", plain.cpu_each / matchbox.cpu_each, 0.05);
        report::at_most("with a token", with_token.cpu_each / matchbox.cpu_each, 0.1);
    } else {
        report::skipped("both targets, which are against matchbox; pass --matchbox");
    }
    Ok(())
}

async fn measure(options: &Options, server: Server, credentials: Credentials) -> Result<Cost> {
    let data = catalog::catalog(options, GROUPS, credentials)?;
    let (process, tokens) = match credentials {
        Credentials::Token => {
            (server.start_open(options, &data).await?, Some(Tokens::of_server().await?))
        }
        Credentials::None => (server.start(options, &data).await?, None),
    };
    let path = |machine| format!("/ignition?{}", catalog::query(machine, machine % GROUPS)).into();
    let check = move |machine, body: &[u8]| {
        ignition::check(body, machine, machine % GROUPS, tokens.as_ref())
    };
    process.measure(hammer(64, Until::Elapsed(options.period), path, check)).await
}
