//! The DNS listeners of `serve`.

use std::{
    collections::HashMap,
    io::ErrorKind,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use tokio::task::{AbortHandle, JoinSet, spawn_blocking};

use crate::{
    dhcp::Interface,
    dns::{Service, ServiceParts, Site},
    model::network::{is_domain, is_unicast},
    parts::Parts,
    settings::NameService,
    transport::{
        Listener, explain_bind_error,
        udp::{ServerSocket, socket_address},
    },
};

const PORT: u16 = 53;
/// How often the zone follows the catalog and the leases, and the listeners their interfaces.
const REFRESH: Duration = Duration::from_millis(250);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "DNS")]
pub struct DnsFlags {
    /// Serve forward and reverse DNS for machines, in this domain [default: off]
    #[arg(long, value_name = "NAME", value_parser = domain)]
    dns_domain: Option<String>,
    /// The DNS listener [default: port 53 of DHCP's interfaces]
    #[arg(long, value_name = "HOST:PORT", value_parser = listener)]
    dns_address: Option<SocketAddr>,
    /// An upstream DNS server for other names, as IP or IP:PORT; repeatable. Without one, such queries are refused
    #[arg(long, value_name = "IP", value_parser = upstream, value_delimiter = ',')]
    dns_forward: Vec<SocketAddr>,
}

fn domain(text: &str) -> Result<String, &'static str> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    // It must leave room for a host's label.
    (is_domain(&name) && name.len() < 190)
        .then_some(name)
        .ok_or("give a domain, such as lab.example.com")
}

fn listener(text: &str) -> Result<SocketAddr, &'static str> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let text = text.replace("localhost:", "127.0.0.1:");
    format!("{host}{text}").parse().map_err(|_| "give it as IP:PORT, such as 192.0.2.1:53")
}

fn upstream(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let server = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, PORT)));
    let server =
        server.ok().map(|server| SocketAddr::new(server.ip().to_canonical(), server.port()));
    server
        .filter(|server| is_unicast(server.ip()) && server.port() != 0)
        .ok_or("give a server's IP address")
}

impl DnsFlags {
    /// What DHCP hands out. A client can be told no port, and cannot reach our loopback.
    pub fn name_service(&self) -> Option<NameService> {
        let is_reachable = |own: SocketAddr| own.port() == PORT && !own.ip().is_loopback();
        let domain =
            self.dns_domain.clone().filter(|_| self.dns_address.is_none_or(is_reachable))?;
        let address = self.dns_address.map(|own| own.ip()).filter(|ip| !ip.is_unspecified());
        Some(NameService { domain, address })
    }
}

/// Where to listen, which changes with the interfaces.
#[derive(Clone)]
struct Places {
    address: Option<SocketAddr>,
    interfaces: Vec<String>,
}

fn host_networks() -> Vec<IpNet> {
    let networks = getifaddrs().into_iter().flatten().filter_map(|entry| {
        let [ip, mask] = [entry.address?, entry.netmask?].map(|address| socket_address(&address));
        IpNet::with_netmask(ip?.ip(), mask?.ip()).ok()
    });
    networks.collect()
}

impl Places {
    /// Named addresses, since another resolver may hold port 53 of loopback.
    fn read(&self) -> (Vec<SocketAddr>, Site) {
        let interfaces = self.interfaces.iter().flat_map(|name| Interface::read(name));
        let of_interface =
            |own: Interface| Vec::from_iter(own.addresses(true).chain(own.addresses(false)));
        let mut networks = Vec::from_iter(interfaces.flat_map(of_interface));
        let mut addresses = Vec::from_iter(networks.iter().map(IpNet::addr));
        if let Some(own) = self.address.map(|own| own.ip()).filter(|ip| !ip.is_unspecified()) {
            networks.extend(host_networks().into_iter().filter(|network| network.addr() == own));
            addresses = vec![own];
        } else if self.interfaces.is_empty() {
            let is_outward = |network: &IpNet| match network.addr() {
                IpAddr::V4(own) => !own.is_loopback(),
                IpAddr::V6(own) => !own.is_loopback() && !own.is_unicast_link_local(),
            };
            networks = host_networks().into_iter().filter(is_outward).collect();
            addresses = networks.iter().map(IpNet::addr).collect();
        }
        let on_each = || addresses.iter().map(|ip| SocketAddr::new(*ip, PORT)).collect();
        (self.address.map_or_else(on_each, |own| vec![own]), Site { addresses, networks })
    }
}

async fn bind(address: SocketAddr) -> anyhow::Result<(ServerSocket, Listener)> {
    // The port that TCP is given may be taken for UDP.
    let mut tries = if address.port() == 0 { 20 } else { 1 };
    loop {
        let tcp = Listener::bind("DNS", "--dns-address", &address.to_string()).await?;
        tries -= 1;
        match ServerSocket::bind(tcp.address, None) {
            Ok(udp) => {
                tracing::info!("serving DNS on {}", tcp.address);
                return Ok((udp, tcp));
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse && tries > 0 => {}
            Err(error) => return Err(explain_bind_error("DNS", "--dns-address", address, &error)),
        }
    }
}

fn is_ourselves(server: SocketAddr, own: SocketAddr) -> bool {
    let is_local =
        |ip: IpAddr| ip.is_loopback() || host_networks().iter().any(|own| own.addr() == ip);
    server == own
        || (server.port() == own.port() && own.ip().is_unspecified() && is_local(server.ip()))
}

/// Binds the sockets and starts serving, after DHCP has its subnets and its leases.
pub async fn start(flags: &DnsFlags, interfaces: &[String], parts: &Parts) -> anyhow::Result<()> {
    let Some(domain) = flags.dns_domain.clone() else {
        let is_unused = flags.dns_address.is_none() && flags.dns_forward.is_empty();
        ensure!(is_unused, "DNS is off until it has a domain; pass --dns-domain NAME");
        return Ok(());
    };
    ensure!(
        flags.dns_address.is_some() || !interfaces.is_empty(),
        "DNS runs only where it is told to; pass --dns-address IP:53, or --dhcp-interface NAME"
    );
    for name in interfaces {
        Interface::read(name).context("--dhcp-interface")?;
    }
    let places = Places { address: flags.dns_address, interfaces: interfaces.to_vec() };
    let (addresses, site) = places.read();
    for server in &flags.dns_forward {
        ensure!(
            !addresses.iter().any(|own| is_ourselves(*server, *own)),
            "--dns-forward {server} is this server itself; name one that resolves other names"
        );
    }
    warn_of_subnets(flags, &site, parts);

    let own_parts = ServiceParts {
        leases: parts.leases.clone(),
        metrics: parts.metrics.clone(),
        presence: parts.presence.clone(),
        records: parts.records.clone(),
        settings: parts.settings.clone(),
    };
    let service = Service::new(domain, flags.dns_forward.clone(), own_parts);
    service.refresh(site);
    let mut listeners = Listeners { service, tasks: JoinSet::new(), open: HashMap::new() };
    for address in addresses {
        // An interface's new IPv6 address cannot be bound until the kernel has checked it.
        let may_be_new = flags.dns_address.is_none() && address.is_ipv6();
        listeners.open(address).await.or_else(|error| may_be_new.then_some(()).ok_or(error))?;
    }
    let (stop, metrics) = (parts.shutdown.clone(), parts.metrics.clone());
    parts.shutdown.spawn(async move {
        let follow = async {
            loop {
                tokio::time::sleep(REFRESH).await;
                if let Err(error) = listeners.follow(&places).await {
                    metrics.network.warn("dns", "socket_error", format_args!("{error}"));
                }
            }
        };
        tokio::select! { () = follow => {}, () = stop.begun() => {} }
    });
    Ok(())
}

fn warn_of_subnets(flags: &DnsFlags, site: &Site, parts: &Parts) {
    let subnets = &parts.settings.network.load().subnets;
    if !subnets.is_empty() && flags.name_service().is_none() {
        return tracing::warn!(
            "DHCP cannot hand out this DNS, as clients ask only port 53 of their network; change --dns-address"
        );
    }
    let is_told_of_others = |dns: &[IpAddr]| {
        !dns.is_empty() && !dns.iter().any(|server| site.addresses.contains(server))
    };
    for subnet in subnets.iter().filter(|subnet| is_told_of_others(&subnet.dns)) {
        tracing::warn!(
            "DHCP gives {} other name servers than this one; have them ask it, or name them in --dns-forward instead",
            subnet.network
        );
    }
}

struct Listeners {
    service: Arc<Service>,
    tasks: JoinSet<()>,
    open: HashMap<SocketAddr, AbortHandle>,
}

impl Listeners {
    async fn open(&mut self, address: SocketAddr) -> anyhow::Result<()> {
        if !self.open.contains_key(&address) {
            let (udp, tcp) = bind(address).await?;
            self.open.insert(address, self.tasks.spawn(self.service.clone().serve(udp, tcp)));
        }
        Ok(())
    }

    async fn follow(&mut self, places: &Places) -> anyhow::Result<()> {
        let (service, places) = (self.service.clone(), places.clone());
        let refresh = move || {
            let (addresses, site) = places.read();
            service.refresh(site);
            addresses
        };
        let addresses = spawn_blocking(refresh).await?;
        self.open
            .extract_if(|address, _| !addresses.contains(address))
            .for_each(|(_, task)| task.abort());
        while self.tasks.try_join_next().is_some() {}
        let mut opened = Ok(());
        for address in addresses {
            opened = opened.and(self.open(address).await);
        }
        opened
    }
}
