//! The DHCP and TFTP listeners of `serve`.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::value_parser;
use ipnet::IpNet;

use super::config_file::ConfigFile;
use crate::{
    assets::{check_boot_url, loader_name},
    dhcp::{self, Interface, Mode},
    model::{
        BootOptions, Firmware, Loader, LocalBoot,
        network::{AddressRange, Subnet},
    },
    parts::Parts,
    settings::{NameService, NetworkSettings, Settings},
    tftp,
    transport::{Shutdown, explain_bind_error},
};

const TFTP_PORT: u16 = 69;
const RELOAD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Dhcp {
    Off,
    /// Give out addresses and boot files
    Server,
    /// ProxyDHCP: give out only boot files, while another DHCP server gives out addresses
    Proxy,
    /// ProxyDHCP on port 4011 only, for when the other DHCP server runs on this host
    #[value(name = "proxy-4011")]
    Proxy4011,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "DHCP and TFTP")]
pub struct NetworkFlags {
    /// How to answer DHCP
    #[arg(long, value_name = "MODE", default_value = "off")]
    pub dhcp: Dhcp,
    /// An interface to answer DHCP on; repeatable
    #[arg(long, value_name = "NAME")]
    pub dhcp_interface: Vec<String>,
    /// IPv4 or IPv6 addresses to lease on an interface's own network; repeatable. For more options, use `subnets` in the config file
    #[arg(long, value_name = "FIRST-LAST")]
    dhcp_range: Vec<AddressRange>,
    /// The default gateway for the --dhcp-range network
    #[arg(long, value_name = "IP")]
    dhcp_router: Option<Ipv4Addr>,
    /// A DNS server for the --dhcp-range network; repeatable
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    dhcp_dns: Vec<IpAddr>,
    /// Answer only machines that are declared
    #[arg(long)]
    dhcp_known_only: bool,
    /// Do not probe whether an address is in use before offering it; for a router that answers for every address
    #[arg(long)]
    dhcp_no_probe: bool,
    /// Do not send iPXE the empty router advertisement that spares it a wait for IPv6
    #[arg(long)]
    pub dhcp_no_empty_ra: bool,
    /// The boot loader sent to firmware: ipxe, ipxe-native, ipxe-shim, grub or file:PATH. A machine's rackboot.loader label overrides this
    #[arg(long, default_value = "ipxe")]
    pub loader: Loader,
    /// How iPXE hands over to the local disk: auto, exit, sanboot, 404 or no-offer. A machine's rackboot.local-boot label overrides this
    #[arg(long, value_name = "WAY", default_value = "auto")]
    local_boot: LocalBoot,
    /// The TFTP listener; empty turns it off [default: port 69 on DHCP's interfaces]
    #[arg(long, value_name = "HOST:PORT")]
    pub tftp_address: Option<String>,
    /// The largest TFTP block size, if the MTU allows it
    #[arg(long, value_name = "BYTES", default_value_t = 1468, value_parser = value_parser!(u16).range(512..=65464))]
    tftp_max_block_size: u16,
    /// The largest TFTP window size; 1 turns windowing off
    #[arg(long, value_name = "BLOCKS", default_value_t = 16, value_parser = value_parser!(u16).range(1..=64))]
    tftp_max_window: u16,
    /// The most TFTP transfers at once; further clients wait
    #[arg(long, value_name = "COUNT", default_value_t = 1024, value_parser = value_parser!(u16).range(1..))]
    tftp_max_transfers: u16,
    /// Send TFTP replies from the listening port, for firewalls that block other ports
    #[arg(long)]
    tftp_single_port: bool,
    /// Serve FILE to a TFTP client that asks for NAME; spell NAME as the debug log does; repeatable
    #[arg(long, value_name = "NAME=FILE", value_parser = alias)]
    tftp_alias: Vec<(String, String)>,
}

fn alias(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.rsplit_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
    pair.map(|(name, file)| (name.into(), file.into())).ok_or("write it as NAME=FILE")
}

/// Binds the sockets and starts serving. An error stops the server before it says that it is ready.
pub async fn start(
    flags: &NetworkFlags,
    names: Option<NameService>,
    config: Option<&ConfigFile>,
    parts: &Parts,
) -> anyhow::Result<()> {
    let shutdown = &parts.shutdown;
    let mut settings = NetworkSettings {
        known_only: flags.dhcp_known_only,
        boot: BootOptions { loader: flags.loader.clone(), local_boot: flags.local_boot },
        names,
        ..NetworkSettings::default()
    };
    let mode = match flags.dhcp {
        Dhcp::Off => None,
        Dhcp::Server => Some(Mode::Server),
        Dhcp::Proxy => Some(Mode::Proxy),
        Dhcp::Proxy4011 => Some(Mode::Proxy4011),
    };
    let interfaces =
        mode.map(|_| interfaces(flags, &parts.settings)).transpose()?.unwrap_or_default();
    let has_subnets = !flags.dhcp_range.is_empty() || !with_file(&[], config)?.is_empty();
    let mut from_flags = Vec::new();
    if mode == Some(Mode::Server) {
        ensure!(
            has_subnets || flags.dhcp_known_only,
            "--dhcp server has no addresses to give; pass --dhcp-range FIRST-LAST, or list `subnets` in the config file"
        );
        from_flags = simple_subnets(flags, &interfaces, has_subnets)?;
        settings.subnets = with_file(&from_flags, config)?;
    } else if has_subnets || (mode.is_none() && !flags.dhcp_interface.is_empty()) {
        tracing::warn!("no addresses are leased; pass --dhcp server for that");
    }

    if let Some((server, address)) = bind_tftp(flags, parts).await? {
        tracing::info!("serving TFTP on {address}");
        if mode.is_some() && address.port() != TFTP_PORT {
            tracing::warn!(
                "firmware asks for TFTP on port {TFTP_PORT} alone, so forward that port"
            );
        }
        settings.tftp_address = Some(address.ip()).filter(|ip| !ip.is_unspecified());
        shutdown.spawn(server.run(shutdown.begun()));
    }
    parts.settings.network.store(Arc::new(settings));
    if mode == Some(Mode::Server) {
        parts.leases.load_leases().context("cannot lease addresses")?;
    }

    let Some(mode) = mode else { return Ok(()) };
    let options =
        dhcp::Options { mode, cut_ipv6_wait: !flags.dhcp_no_empty_ra, probe: !flags.dhcp_no_probe };
    let dhcp_parts = dhcp::ListenerParts {
        leases: parts.leases.clone(),
        metrics: parts.metrics.clone(),
        netboot: parts.netboot.clone(),
        settings: parts.settings.clone(),
    };
    let bind = |interface| dhcp::Listener::bind(interface, options, &dhcp_parts);
    let listeners = interfaces.iter().map(bind).collect::<anyhow::Result<Vec<_>>>()?;
    listeners.into_iter().flatten().for_each(|listener| until_stop(shutdown, listener.run()));
    for interface in &interfaces {
        let role = if mode == Mode::Server { "server" } else { "proxy" };
        tracing::info!("serving DHCP on {}, as a {role}", interface.name);
    }
    let usual = [Firmware::Bios, Firmware::UefiX64].map(|it| loader_name(it, &flags.loader).0);
    usual
        .iter()
        .filter_map(|name| parts.assets.loader_fault(name))
        .for_each(|it| tracing::warn!("{it}"));
    if let (Mode::Server, Some(config)) = (mode, config) {
        until_stop(shutdown, follow(config.path.clone(), from_flags, parts.settings.clone()));
    }
    Ok(())
}

fn until_stop(shutdown: &Shutdown, task: impl Future<Output = ()> + Send + 'static) {
    let stop = shutdown.clone();
    shutdown.spawn(async move {
        tokio::select! { () = task => {}, () = stop.begun() => {} }
    });
}

/// The interfaces for DHCP, once it is clear that a machine on them could boot.
fn interfaces(flags: &NetworkFlags, settings: &Settings) -> anyhow::Result<Vec<Interface>> {
    let mut names = flags.dhcp_interface.clone();
    names.sort();
    names.dedup();
    ensure!(!names.is_empty(), "DHCP runs only where it is told to; pass --dhcp-interface NAME");
    let read = |name: &String| Interface::read(name).context("--dhcp-interface");
    let interfaces = names.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    for interface in &interfaces {
        let mut networks = interface.addresses(true).chain(interface.addresses(false));
        match networks.next() {
            None => tracing::warn!(
                "{} has no address, and DHCP is silent there until it has",
                interface.name
            ),
            Some(network) => {
                let http = settings.http.address;
                ensure!(
                    settings.public_url.is_some()
                        || !http.ip().is_loopback()
                        || network.addr().is_loopback(),
                    "machines cannot reach HTTP on {http}; pass --address {}",
                    SocketAddr::new(network.addr(), http.port())
                );
                check_boot_url(&settings.base_url(network.addr())).map_err(anyhow::Error::msg)?;
            }
        }
    }
    Ok(interfaces)
}

/// The subnets that the flags describe. With no subnet anywhere, they are the interfaces' own
/// networks, for reservations alone.
fn simple_subnets(
    flags: &NetworkFlags,
    interfaces: &[Interface],
    has_subnets: bool,
) -> anyhow::Result<Vec<Subnet>> {
    let all = interfaces.iter().flat_map(|it| it.addresses(true).chain(it.addresses(false)));
    let mut networks: Vec<IpNet> = all.map(|network| network.trunc()).collect();
    networks.sort();
    networks.dedup();
    let mut subnets: Vec<_> = networks.iter().copied().map(Subnet::new).collect();
    for range in &flags.dhcp_range {
        let Some(subnet) = subnets.iter_mut().find(|it| it.network.contains(&range.first)) else {
            let networks: Vec<_> = networks.iter().map(ToString::to_string).collect();
            bail!(
                "--dhcp-range {range} is on none of DHCP's networks ({}); correct it, or for a \
                 network behind a relay, list `subnets` in the config file",
                networks.join(", ")
            );
        };
        subnet.ranges.push(*range);
    }
    subnets.retain(|it| !it.ranges.is_empty() || (!has_subnets && it.network.addr().is_ipv4()));
    for subnet in &mut subnets {
        let ipv4 = subnet.network.addr().is_ipv4();
        subnet.router = flags.dhcp_router.filter(|router| subnet.has_host((*router).into()));
        subnet.dns = flags.dhcp_dns.iter().copied().filter(|it| it.is_ipv4() == ipv4).collect();
    }
    if let Some(router) = flags.dhcp_router.filter(|_| subnets.iter().all(|it| it.router.is_none()))
    {
        bail!(
            "--dhcp-router {router} is not on the network of a --dhcp-range; correct one of the two"
        );
    }
    if let Some(dns) =
        flags.dhcp_dns.iter().find(|dns| subnets.iter().all(|it| !it.dns.contains(dns)))
    {
        bail!(
            "--dhcp-dns {dns} has no --dhcp-range of its IP version; a subnet in the config file has a `dns` key"
        );
    }
    Subnet::check_all(&subnets).map_err(|fault| anyhow!("--dhcp-range: {fault}"))?;
    Ok(subnets)
}

fn with_file(from_flags: &[Subnet], config: Option<&ConfigFile>) -> anyhow::Result<Vec<Subnet>> {
    let mut subnets = from_flags.to_vec();
    let Some(config) = config else { return Ok(subnets) };
    subnets.extend(config.section::<Option<Vec<Subnet>>>("subnets")?.flatten().unwrap_or_default());
    Subnet::check_all(&subnets).map_err(|fault| anyhow!("{}: {fault}", config.path))?;
    Ok(subnets)
}

/// Applies changes to the config file's subnets. A fault leaves them as they are.
async fn follow(path: String, from_flags: Vec<Subnet>, settings: Arc<Settings>) {
    let (mut seen, mut settled) = (None, None);
    loop {
        tokio::time::sleep(RELOAD).await;
        let (path, from_flags) = (path.clone(), from_flags.clone());
        let read = move || with_file(&from_flags, Some(&ConfigFile::read(&path)?));
        let Ok(read) = tokio::task::spawn_blocking(read).await else { continue };
        let read = Some(read.map_err(|error| format!("{error:#}")));
        // A file that is half written may parse, so it must read the same twice.
        if std::mem::replace(&mut seen, read) != seen || seen == settled {
            continue;
        }
        settled.clone_from(&seen);
        let current = settings.network.load_full();
        match settled.clone() {
            Some(Ok(subnets)) if subnets != current.subnets => {
                let count = subnets.len();
                settings.network.store(Arc::new(NetworkSettings { subnets, ..(*current).clone() }));
                tracing::info!("reloaded the subnets; there are {count}");
            }
            Some(Err(fault)) => tracing::error!("{fault}; DHCP keeps the subnets that it has"),
            _ => {}
        }
    }
}

async fn bind_tftp(
    flags: &NetworkFlags,
    parts: &Parts,
) -> anyhow::Result<Option<(tftp::Server, SocketAddr)>> {
    let (address, interfaces) = match (flags.tftp_address.as_deref(), flags.dhcp) {
        (Some(""), _) | (None, Dhcp::Off) => return Ok(None),
        (None, _) => (format!(":{TFTP_PORT}"), flags.dhcp_interface.clone()),
        (Some(address), _) => (address.to_owned(), Vec::new()),
    };
    let fail = |error| explain_bind_error("TFTP", "--tftp-address", &address, &error);
    let options = tftp::Options {
        max_block_size: flags.tftp_max_block_size,
        max_window: flags.tftp_max_window,
        max_transfers: flags.tftp_max_transfers.into(),
        single_port: flags.tftp_single_port,
        aliases: flags.tftp_alias.clone(),
        interfaces,
    };
    let bind = |address| {
        tftp::Server::bind(address, options.clone(), parts.netboot.clone(), parts.metrics.clone())
    };
    // As for HTTP, an empty or wildcard host means every address of both families.
    let server = match address.strip_prefix(':').or(address.strip_prefix("0.0.0.0:")) {
        Some(port) => {
            let port: u16 = port.parse().map_err(|_| fail(ErrorKind::InvalidInput.into()))?;
            bind((Ipv6Addr::UNSPECIFIED, port).into())
                .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into()))
        }
        None => {
            let found = tokio::net::lookup_host(&address).await.map_err(fail)?;
            bind(
                found
                    .min_by_key(SocketAddr::is_ipv6)
                    .ok_or_else(|| fail(ErrorKind::AddrNotAvailable.into()))?,
            )
        }
    };
    let server = server.map_err(fail)?;
    let address = server.address()?;
    Ok(Some((server, address)))
}
