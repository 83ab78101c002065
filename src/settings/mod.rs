//! What the server was started with.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use arc_swap::ArcSwap;
use ipnet::IpNet;

use crate::{
    boot::Policy,
    model::{BootOptions, MacAddr, Trust, network::Subnet},
    snapshot::Snapshot,
};

pub struct Settings {
    /// What machines are told, with no final slash. By default, the address that they reached.
    pub public_url: Option<String>,
    /// The HTTP listener, for protocols that must tell a machine where to go next.
    pub http: HttpEndpoint,
    /// `None` turns the assets off.
    pub assets_path: Option<PathBuf>,
    /// The tokens' `iss`, if the state has none yet.
    pub default_issuer: String,
    /// Replaces the one in the state.
    pub issuer: Option<String>,
    pub token_lifetime: Duration,
    pub policy: Policy,
    pub trust: Trust,
    /// Those whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// DHCP is on, in any mode.
    pub hears_dhcp: bool,
    /// There is no server, so its subnets are not known.
    pub is_offline: bool,
    /// How many undeclared machines of each kind are remembered.
    pub max_discovered: u32,
    pub max_image_streams: u32,
    /// The least time between two machines being powered on, unless an order names another.
    pub stagger: Duration,
    /// What agents are told, as `HOST:PORT`. By default, the host that HTTP was reached at.
    pub public_agent_address: Option<String>,
    /// By default, a file in the state directory.
    pub secret_key_file: Option<PathBuf>,
    /// Drops the secrets if that key does not open them, and does not refuse to start.
    pub discard_secrets: bool,
    /// The directory whose files a remote caller may name in a `bmc` section.
    pub remote_bmc_files: Option<PathBuf>,
    /// Where other hosts reach gRPC, as `HOST:PORT`.
    pub rpc_endpoint: Option<String>,
    /// Where agents are listened for.
    pub agent_address: String,
    pub network: ArcSwap<NetworkSettings>,
}

#[derive(Clone, Copy)]
pub struct HttpEndpoint {
    pub address: std::net::SocketAddr,
    pub tls: bool,
}

impl Settings {
    /// For commands that read a data directory with no server.
    pub fn offline(assets_path: Option<PathBuf>) -> Self {
        Self {
            public_url: None,
            http: HttpEndpoint { address: ([127, 0, 0, 1], 8080).into(), tls: false },
            assets_path,
            default_issuer: String::new(),
            issuer: None,
            token_lifetime: Duration::ZERO,
            policy: Policy::default(),
            trust: Trust::default(),
            trusted_proxies: Vec::new(),
            hears_dhcp: false,
            is_offline: true,
            max_discovered: 0,
            max_image_streams: 0,
            stagger: Duration::ZERO,
            public_agent_address: None,
            secret_key_file: None,
            discard_secrets: false,
            remote_bmc_files: None,
            rpc_endpoint: None,
            agent_address: String::new(),
            network: ArcSwap::default(),
        }
    }

    /// The server's URL for a machine that reached us at `local`.
    pub fn base_url(&self, local: std::net::IpAddr) -> String {
        self.public_url.clone().unwrap_or_else(|| {
            let HttpEndpoint { address, tls } = self.http;
            let host = if address.ip().is_unspecified() { local } else { address.ip() };
            let scheme = if tls { "https" } else { "http" };
            format!("{scheme}://{}", std::net::SocketAddr::new(host.to_canonical(), address.port()))
        })
    }
}

/// Replaced whole while the server runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkSettings {
    pub subnets: Vec<Subnet>,
    /// Answer only machines that the catalog declares, in every mode and on every subnet.
    pub known_only: bool,
    /// For machines whose labels say nothing.
    pub boot: BootOptions,
    /// Where TFTP listens, if that is on one address only.
    pub tftp_address: Option<IpAddr>,
    /// Our DNS, if DHCP can hand it out.
    pub names: Option<NameService>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameService {
    pub domain: String,
    /// Where it listens, if that is on one address only.
    pub address: Option<IpAddr>,
}

impl Settings {
    pub fn boot_options(&self, snapshot: &Snapshot, mac: Option<MacAddr>) -> BootOptions {
        let defaults = &self.network.load().boot;
        let machine = mac.and_then(|mac| snapshot.machines.by_mac(mac));
        // A machine whose labels are wrong does not load.
        let own = machine.and_then(|machine| defaults.clone().with_labels(&machine.labels).ok());
        own.unwrap_or_else(|| defaults.clone())
    }
}
