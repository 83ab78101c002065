//! The server's settings, from the flags.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{flags::Flags, network::Dhcp};
use crate::{
    boot::Policy,
    host::require_directory,
    settings::{HttpEndpoint, Settings},
};

/// Where agents check in. The port between is where matchbox's users keep gRPC.
const PORTS_ABOVE_HTTP: u16 = 2;

pub fn assets_path(flags: &Flags, data_path: &Path) -> anyhow::Result<Option<PathBuf>> {
    match flags.assets_path.as_deref() {
        None => Ok(Some(data_path.join("assets"))),
        Some("") => Ok(None),
        Some(path) => require_directory("--assets-path", path.as_ref()).map(|()| Some(path.into())),
    }
}

pub fn settings(flags: &Flags, web: SocketAddr, assets_path: Option<PathBuf>) -> Settings {
    let agent_port =
        if flags.address.ends_with(":0") { 0 } else { web.port().wrapping_add(PORTS_ABOVE_HTTP) };
    let agent_address = SocketAddr::new(web.ip(), agent_port).to_string();
    let mut settings = Settings {
        public_url: flags.public_url.clone(),
        http: HttpEndpoint { address: web, tls: flags.web_ssl },
        assets_path,
        default_issuer: String::new(),
        rpc_endpoint: None,
        issuer: flags.issuer.clone(),
        token_lifetime: Duration::from_secs(flags.token_lifetime.into()),
        policy: Policy { track_installs: flags.track_installs },
        trust: flags.trust,
        trusted_proxies: flags.trusted_proxy.clone(),
        hears_dhcp: flags.network.dhcp != Dhcp::Off,
        is_offline: false,
        max_discovered: flags.max_discovered,
        max_image_streams: flags.max_image_streams,
        stagger: Duration::from_millis(flags.stagger.into()),
        public_agent_address: flags.public_agent_address.clone(),
        secret_key_file: flags.secret_key_file.clone(),
        discard_secrets: flags.discard_secrets,
        remote_bmc_files: flags.remote_bmc_files.clone(),
        agent_address: flags.agent_address.clone().unwrap_or(agent_address),
        network: Default::default(),
    };
    settings.default_issuer = match crate::host::name() {
        Some(host) if flags.public_url.is_none() && web.ip().is_unspecified() => {
            format!("{}://{host}:{}", if flags.web_ssl { "https" } else { "http" }, web.port())
        }
        _ => settings.base_url(web.ip()),
    };
    settings
}
