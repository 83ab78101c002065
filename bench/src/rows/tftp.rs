//! 200 clients that fetch one loader, again and again.

use std::{cell::Cell, rc::Rc, time::Instant};

use anyhow::{Context, Result};

use crate::{
    Options,
    catalog::{self, Credentials},
    load::{tftp, together},
    network::hall_address,
    report,
    servers::Server::{self, Atftpd, Dnsmasq, Rackboot},
};

const CLIENTS: usize = 200;
const SIZE: usize = 850_000;

pub async fn run(options: &Options) -> Result<()> {
    let loader = Rc::new(catalog::asset(options, "ipxe.efi", SIZE)?);
    let data = catalog::catalog(options, 10, Credentials::None)?;
    let (board, downloads) = (tftp::switchboard().await?, Rc::new(Cell::new(0)));
    let mut servers = vec![Rackboot, Dnsmasq, Atftpd];
    servers.retain(|server| server.takes_part(options));
    // Behind NAT, clients differ only by their ports.
    let mut ports = Vec::new();
    for _ in 0..CLIENTS {
        ports.push(tftp::switchboard().await?);
    }
    for (window, is_behind_nat, target) in [(4, false, 1.5), (1, false, 1.0), (1, true, 1.0)] {
        let from = if is_behind_nat { ", from one address" } else { "" };
        report::heading(&format!(
            "TFTP: 850 KB to 200 clients that ask for a window of {window}{from}"
        ));
        let measure = async |server: &Server| {
            let (process, granted) = (server.start(options, &data).await?, Rc::new(Cell::new(0)));
            let client = |number: usize| {
                let board = if is_behind_nat { &ports[number] } else { &board };
                let (board, loader, period) = (board.clone(), loader.clone(), options.period);
                let (downloads, granted) = (downloads.clone(), granted.clone());
                async move {
                    let (began, mut bytes) = (Instant::now(), 0);
                    while began.elapsed() < period {
                        // A new address, so that no late datagram is taken for this download's.
                        let count = downloads.replace(downloads.get() + 1);
                        let address = hall_address(if is_behind_nat { 0 } else { count });
                        let done = tftp::download(&board, address, "ipxe.efi", window, &loader);
                        granted.set(done.await?.context("a download timed out")?.window);
                        bytes += SIZE;
                    }
                    Ok(bytes as f64 / f64::from(1 << 20))
                }
            };
            Ok((process.measure(together((0..CLIENTS).map(client))).await?, granted.get()))
        };
        let mut lines = Vec::new();
        for (server, all) in
            servers.iter().zip(report::alternate(options, &servers, measure).await?)
        {
            let (costs, granted): (Vec<_>, Vec<_>) = all.into_iter().unzip();
            let name = format!("{}, which grants {}", server.name(), granted[0]);
            lines.push(report::summarise(&name, "MiB", &costs));
        }
        match lines.get(1) {
            Some(dnsmasq) => report::speed("dnsmasq", lines[0], *dnsmasq, target),
            None => report::skipped("dnsmasq"),
        }
    }
    Ok(())
}
