//! The listener of the web page and the metrics.

use std::{path::PathBuf, sync::Arc, time::Duration};

use crate::{
    grpc::{Api, JsonApi},
    parts::Parts,
    transport::{Listener, TlsFiles, TlsServer, http},
    web::{DashboardCache, PowerPoll, Scraper, Web},
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "The web page and metrics")]
pub struct AdminFlags {
    /// The listener for the web page and metrics; keep it off the boot network [default: off]
    #[arg(long, value_name = "HOST:PORT")]
    pub admin_address: Option<String>,
    /// The HTTPS certificate for --admin-address [default: one from the server's CA; plain HTTP on loopback]
    #[arg(long, value_name = "FILE")]
    pub admin_cert_file: Option<PathBuf>,
    /// The private key for --admin-cert-file
    #[arg(long, value_name = "FILE")]
    admin_key_file: Option<PathBuf>,
    /// Serve plain HTTP even if --admin-address is not loopback; an eavesdropper can steal a session
    #[arg(long, conflicts_with = "admin_cert_file")]
    admin_plain_http: bool,
    /// How often to poll each BMC's power state while the web page is open; 0 turns polling off
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    power_poll: u32,
}

pub async fn start(
    flags: &AdminFlags,
    own_tls: impl FnOnce() -> anyhow::Result<TlsServer>,
    (parts, api): (&Parts, Arc<Api>),
) -> anyhow::Result<()> {
    let Some(address) = flags.admin_address.as_ref().filter(|it| !it.is_empty()) else {
        return Ok(());
    };
    let tls = match (flags.admin_cert_file.clone(), flags.admin_key_file.clone()) {
        (None, None) => None,
        (Some(certificate), Some(key)) => {
            Some(TlsServer::from_files(TlsFiles { certificate, key, client_roots: None })?)
        }
        _ => anyhow::bail!("--admin-cert-file and --admin-key-file go together; pass both"),
    };
    let listener = Listener::bind("the web page", "--admin-address", address).await?;
    let address = listener.address;
    let needs_tls = tls.is_none() && !address.ip().is_loopback() && !flags.admin_plain_http;
    let tls = if needs_tls { Some(own_tls()?) } else { tls };
    let scheme = if tls.is_some() { "https" } else { "http" };
    parts.sessions.url.get_or_init(|| format!("{scheme}://{address}/"));
    tracing::info!(
        "serving the web page on {address}, with metrics at /metrics; `rackboot ui` signs in"
    );
    let power_poll = Some(Duration::from_secs(flags.power_poll.into())).filter(|it| !it.is_zero());
    let web = web(parts, power_poll, JsonApi::new(api).await?);
    parts.shutdown.spawn(http::serve(listener, tls, web, parts.shutdown.clone()));
    Ok(())
}

/// `power_poll` is how old a reading may grow while a page is open. With none, no BMC is asked.
fn web(parts: &Parts, power_poll: Option<Duration>, calls: JsonApi) -> Web {
    let poll = PowerPoll::new(parts.catalog.clone(), parts.power.clone(), power_poll);
    let board = DashboardCache::new(
        parts.catalog.clone(),
        parts.presence.clone(),
        (parts.status.clone(), parts.checker.clone()),
        parts.timeline.clone(),
        poll.clone(),
    );
    let scraper = Arc::new(Scraper {
        leases: parts.leases.clone(),
        metrics: parts.metrics.clone(),
        presence: parts.presence.clone(),
        records: parts.records.clone(),
    });
    Web {
        access: parts.access.clone(),
        checker: parts.checker.clone(),
        consoles: parts.consoles.clone(),
        inventory: parts.inventory.clone(),
        calls: Arc::new(calls),
        power: parts.power.clone(),
        viewers: Default::default(),
        records: parts.records.clone(),
        sessions: parts.sessions.clone(),
        shutdown: parts.shutdown.clone(),
        status: parts.status.clone(),
        scraper,
        scrapes: Arc::default(),
        poll,
        board: Arc::new(board.into()),
    }
}
