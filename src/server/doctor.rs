//! The checks of `rackboot doctor` that depend on how the server is started.

use std::{
    fs,
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{
    api,
    flags::Flags,
    network::Dhcp,
    settings::{assets_path, settings},
};
use crate::{
    assets::{Assets, loader_name},
    catalog::Catalog,
    dhcp,
    doctor::Finding,
    grpc::Api,
    host::require_directory,
    identity::Identity,
    model::{Firmware, Timestamp},
    parts::Parts,
    settings::Settings,
    transport::{Listener, explain_bind_error, fetch, udp::ServerSocket},
};

const CAPABILITIES: [(u32, &str); 2] = [(10, "CAP_NET_BIND_SERVICE"), (13, "CAP_NET_RAW")];
const DAY: i64 = 24 * 3600;

struct Host {
    assets: Arc<Assets>,
    identity: Arc<Identity>,
    settings: Arc<Settings>,

    flags: Flags,
    state_dir: Option<PathBuf>,
    is_running: bool,
}

/// The API of a running server, which answers `rackboot doctor` for itself.
pub fn running_api(flags: &Flags, parts: &Parts, state_dir: Option<PathBuf>) -> Arc<Api> {
    Host::api(parts, flags.clone(), state_dir, true)
}

/// The API that `serve` would have with these flags, less its listeners and its state.
pub async fn unstarted_api(
    flags: Flags,
    data_path: PathBuf,
    state_path: PathBuf,
) -> anyhow::Result<Arc<Api>> {
    let state_dir = flags
        .state_path
        .clone()
        .or(flags.data_path.as_ref().map(|it| it.join("state")))
        .or(Some(state_path));
    let data_path = flags.data_path.clone().unwrap_or(data_path);
    require_directory("--data-path", &data_path)?;
    let any = flags
        .address
        .strip_prefix(':')
        .map_or(flags.address.clone(), |port| format!("0.0.0.0:{port}"));
    let address = tokio::net::lookup_host(any).await.ok().and_then(|mut all| all.next());
    let address = address.unwrap_or((Ipv4Addr::LOCALHOST, 8080).into());
    let settings = settings(&flags, address, assets_path(&flags, &data_path)?);
    let parts = Parts::new(settings, Arc::new(Catalog::open(&data_path, None)?), None).await?;
    Ok(Host::api(&parts, flags, state_dir, false))
}

impl Host {
    fn api(parts: &Parts, flags: Flags, state_dir: Option<PathBuf>, is_running: bool) -> Arc<Api> {
        let host = Arc::new(Self {
            assets: parts.assets.clone(),
            identity: parts.identity.clone(),
            settings: parts.settings.clone(),
            flags,
            state_dir,
            is_running,
        });
        api::with_host_checks(parts, Box::new(move || host.clone().examine().boxed()))
    }

    async fn examine(self: Arc<Self>) -> Vec<Finding> {
        let mut findings = self.ports().await;
        findings.push(self.privileges());
        findings.extend(self.loaders());
        findings.push(self.public_url().await);
        findings.extend(
            self.identity.issuer_advice().map(|advice| Finding::warning("public url", advice)),
        );
        findings.extend(self.certificates());
        let interfaces = self.flags.network.dhcp_interface.iter().filter(|_| self.serves_dhcp());
        findings
            .extend(join_all(interfaces.map(|name| self.rivals(name))).await.into_iter().flatten());
        findings
    }

    fn serves_dhcp(&self) -> bool {
        self.flags.network.dhcp != Dhcp::Off
    }

    fn tftp(&self) -> Option<&str> {
        let given = self.flags.network.tftp_address.as_deref();
        given.or(self.serves_dhcp().then_some(":69")).filter(|it| !it.is_empty())
    }

    async fn ports(&self) -> Vec<Finding> {
        let Flags { address, rpc_address, agent_address, network, .. } = &self.flags;
        let mut tried = Vec::new();
        let tcp = [
            ("HTTP", "--address", Some(address)),
            ("gRPC", "--rpc-address", rpc_address.as_ref()),
            ("agents", "--agent-address", agent_address.as_ref()),
        ];
        for (protocol, flag, address) in tcp {
            let Some(address) = address.filter(|it| !it.is_empty()) else { continue };
            let bound = if self.is_running {
                Ok(())
            } else {
                Listener::bind(protocol, flag, address).await.map(drop)
            };
            tried.push((format!("{protocol} on {address}"), bound));
        }
        let udp = |protocol: &str, flag, address: &str, interface: Option<&str>| {
            let whole =
                address.strip_prefix(':').map_or(address.into(), |port| format!("0.0.0.0:{port}"));
            let bind = || {
                let parsed: SocketAddr = std::net::ToSocketAddrs::to_socket_addrs(&whole)?
                    .next()
                    .ok_or(ErrorKind::InvalidInput)?;
                ServerSocket::bind(parsed, interface).map(drop)
            };
            let place = format!("{}{address}", interface.unwrap_or_default());
            let bound = if self.is_running { Ok(()) } else { bind() };
            (
                format!("{protocol} on {place}"),
                bound.map_err(|error| explain_bind_error(protocol, flag, &place, &error)),
            )
        };
        tried.extend(self.tftp().map(|address| udp("TFTP", "--tftp-address", address, None)));
        let ports: &[&str] = match network.dhcp {
            Dhcp::Off => &[],
            Dhcp::Proxy4011 => &[":4011"],
            Dhcp::Server | Dhcp::Proxy => &[":67", ":4011"],
        };
        for name in network.dhcp_interface.iter().filter(|_| self.serves_dhcp()) {
            match dhcp::Interface::read(name) {
                Ok(_) => {
                    tried.extend(ports.iter().map(|port| udp("DHCP", "--dhcp", port, Some(name))))
                }
                Err(error) => tried.push((String::new(), Err(error.into()))),
            }
        }
        let state = if self.is_running { "is served" } else { "is free" };
        let finding = |(what, bound): (String, anyhow::Result<()>)| match bound {
            Ok(()) => Finding::ok("ports", format!("{what} {state}")),
            Err(error) => Finding::error("ports", error),
        };
        tried.into_iter().map(finding).collect()
    }

    fn privileges(&self) -> Finding {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let held = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
        let lacking: Vec<_> = CAPABILITIES
            .iter()
            .filter(|(bit, _)| held.unwrap_or(0) >> bit & 1 == 0)
            .map(|it| it.1)
            .collect();
        let lacks = format!("this process lacks {}", lacking.join(" and "));
        match (lacking.is_empty(), self.serves_dhcp()) {
            (true, _) => Finding::ok("privileges", "it may bind low ports and send raw frames"),
            (false, false) => {
                Finding::ok("privileges", format!("{lacks}, which only DHCP and TFTP need"))
            }
            (false, true) => Finding::warning(
                "privileges",
                format!("{lacks}; run it as root, or set AmbientCapabilities in its unit"),
            ),
        }
    }

    fn loaders(&self) -> Vec<Finding> {
        let usual = [Firmware::Bios, Firmware::UefiX64]
            .map(|it| loader_name(it, &self.flags.network.loader));
        let finding = |name: &str| match self.assets.loader_fault(name) {
            None if self.assets.is_old_ipxe(name) => self.old_ipxe(name),
            None => Finding::ok("loaders", format!("{name} is there")),
            Some(fault) if self.tftp().is_some() => Finding::error("loaders", fault),
            Some(fault) => Finding::warning("loaders", fault),
        };
        usual
            .into_iter()
            .flat_map(|(first, then)| [first].into_iter().chain(then))
            .map(finding)
            .collect()
    }

    /// Off our own link, it cannot be told that no IPv6 router will come.
    fn old_ipxe(&self, name: &str) -> Finding {
        let (network, own) =
            (self.settings.network.load(), Vec::from_iter(crate::host::addresses()));
        let mut subnets = network.subnets.iter().map(|subnet| subnet.network);
        let relayed = subnets.find(|subnet| !own.iter().any(|ip| subnet.contains(ip)));
        let says = |wait: String| {
            format!(
                "{name} is there, but is an old iPXE, which waits {wait}; run `rackboot assets fetch ipxe`"
            )
        };
        match relayed {
            Some(subnet) => {
                Finding::warning("loaders", says(format!("18 s at each boot in {subnet}")))
            }
            None if self.flags.network.dhcp_no_empty_ra => {
                Finding::warning("loaders", says("18 s at each boot".into()))
            }
            None => Finding::ok("loaders", says("2 s at each boot".into())),
        }
    }

    async fn public_url(&self) -> Finding {
        const CHECK: &str = "public url";
        let http = self.settings.http.address;
        let Some(url) = self.flags.public_url.clone() else {
            return match http.ip().is_loopback() {
                true => Finding::warning(
                    CHECK,
                    format!(
                        "no machine can reach HTTP on {http}; pass --address 0.0.0.0:{}",
                        http.port()
                    ),
                ),
                false => Finding::ok(CHECK, "each machine is told the address that it reached"),
            };
        };
        let (target, keys) = (url.clone(), self.identity.jwks().ok().filter(|_| self.is_running));
        let look = move || {
            let addresses = url::Url::parse(&target)?.socket_addrs(|| None)?;
            if let Some(keys) = &keys {
                // Only this server has these keys.
                let client = fetch::client(Duration::from_secs(5), false);
                let answer = fetch::text(&client, &format!("{target}/.well-known/jwks.json"))?;
                anyhow::ensure!(
                    serde_json::from_str::<serde_json::Value>(&answer).is_ok_and(|it| it == *keys),
                    "another server answers there"
                );
            }
            anyhow::Ok((addresses.iter().all(|it| it.ip().is_loopback()), keys.is_some()))
        };
        match tokio::task::spawn_blocking(look).await.unwrap_or_else(|error| Err(error.into())) {
            Ok((true, _)) => Finding::warning(
                CHECK,
                format!("{url} is on loopback, which no machine can reach; change --public-url"),
            ),
            Ok((_, true)) => Finding::ok(CHECK, format!("{url} leads to this server")),
            Ok(_) => Finding::ok(CHECK, format!("{url} resolves")),
            Err(error) => Finding::error(
                CHECK,
                format!("{url} does not lead here: {error:#}; check --public-url"),
            ),
        }
    }

    fn certificates(&self) -> Vec<Finding> {
        let Flags { cert_file, ca_file, web_ssl, web_cert_file, rpc_address, .. } = &self.flags;
        let for_grpc = [cert_file, ca_file]
            .into_iter()
            .flatten()
            .filter(|_| rpc_address.as_ref().is_some_and(|it| !it.is_empty()));
        let authority =
            self.state_dir.as_ref().map(|dir| dir.join("authority.pem")).filter(|it| it.exists());
        let paths = for_grpc
            .chain(web_ssl.then_some(web_cert_file))
            .chain(&self.flags.admin.admin_cert_file);
        let files =
            paths.map(|path| expiry(path, usize::MAX, "replace it, which needs no restart"));
        // The certificates after its first are from before a renewal.
        let own = authority.map(|path| expiry(&path, 1, "run `rackboot cert renew-authority`"));
        let findings: Vec<_> = files.chain(own).collect();
        if findings.is_empty() {
            vec![Finding::ok("certificates", "none is in use")]
        } else {
            findings
        }
    }

    async fn rivals(&self, interface: &str) -> Vec<Finding> {
        const CHECK: &str = "other dhcp";
        let rivals = match dhcp::other_servers(interface).await {
            Ok(rivals) => rivals,
            Err(error) => {
                return vec![Finding::warning(
                    CHECK,
                    format!("cannot ask on {interface}: {error}"),
                )];
            }
        };
        let is_server = self.flags.network.dhcp == Dhcp::Server;
        let finding = |(address, rival): (&Ipv4Addr, &_)| match (is_server, rival) {
            (true, dhcp::Rival { leases: true, .. }) => Finding::error(
                CHECK,
                format!(
                    "{address} also gives addresses on {interface}; stop it, or use --dhcp proxy"
                ),
            ),
            (_, dhcp::Rival { boots: true, .. }) if self.flags.network.dhcp != Dhcp::Proxy4011 => {
                Finding::warning(
                    CHECK,
                    format!(
                        "{address} also answers PXE clients on {interface}, and they may follow it; turn that off"
                    ),
                )
            }
            _ => Finding::ok(CHECK, format!("{address} gives addresses on {interface}")),
        };
        let mut findings: Vec<_> = rivals.iter().map(finding).collect();
        if !is_server && rivals.values().all(|rival| !rival.leases) {
            findings.push(Finding::warning(CHECK, format!("nothing offered an unknown machine an address on {interface}; a proxy needs a DHCP server beside it")));
        } else if rivals.is_empty() {
            findings.push(Finding::ok(CHECK, format!("no other server answers on {interface}")));
        }
        findings
    }
}

/// Of the first `count` certificates in a file.
fn expiry(path: &Path, count: usize, cure: &str) -> Finding {
    const CHECK: &str = "certificates";
    let (file, now) = (path.display(), Timestamp::now().seconds());
    let dates = |der: CertificateDer<'_>| {
        let validity = x509_parser::parse_x509_certificate(&der).ok()?.1.validity().clone();
        Some((validity.not_after.timestamp(), validity.not_before.timestamp()))
    };
    let soonest = CertificateDer::pem_file_iter(path)
        .into_iter()
        .flatten()
        .flatten()
        .take(count)
        .filter_map(dates)
        .min();
    let Some((end, start)) = soonest else {
        return Finding::error(CHECK, format!("{file} holds no certificate that can be read"));
    };
    let until = Timestamp(end.saturating_mul(1000));
    match (end - now) / DAY {
        _ if end <= now => Finding::error(CHECK, format!("{file} expired at {until}; {cure}")),
        _ if start > now => {
            Finding::error(CHECK, format!("{file} is not valid yet; check the clock"))
        }
        ..30 => Finding::warning(CHECK, format!("{file} expires at {until}; {cure}")),
        _ => Finding::ok(CHECK, format!("{file} is good until {until}")),
    }
}
