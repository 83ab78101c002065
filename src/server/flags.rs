//! What `serve` can be told.

use std::{net::IpAddr, path::PathBuf};

use ipnet::IpNet;
use tracing::level_filters::LevelFilter;

use super::{admin::AdminFlags, dns::DnsFlags, network::NetworkFlags};
use crate::model::{Trust, parse_milliseconds};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Run the server.
///
/// Flags take one dash or two. Each is also a config file key and a RACKBOOT_* variable; matchbox's
/// flags are MATCHBOX_* variables too. A flag overrides a variable, which overrides the file.
#[derive(Clone, clap::Parser)]
#[command(
    name = "rackboot serve",
    no_binary_name = true,
    disable_help_flag = true,
    max_term_width = 100,
    after_help = "Examples:
  rackboot serve --address 0.0.0.0:8080 --dhcp proxy --dhcp-interface eth1
  rackboot serve --rpc-address 0.0.0.0:8081 --admin-address 127.0.0.1:8090 --log-format json"
)]
pub struct Flags {
    /// A YAML or JSON file whose keys are these flags
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The HTTP listener
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    pub address: String,
    /// The server's URL, as given to machines [default: the local address that their request reached]
    #[arg(long, value_name = "URL", value_parser = public_url)]
    pub public_url: Option<String>,
    /// The directory of groups, profiles, machines and templates [default: this directory if it has groups/ or profiles/, else /var/lib/rackboot]
    #[arg(long, value_name = "DIR")]
    pub data_path: Option<PathBuf>,
    /// The directory of kernels and initrds; empty turns /assets/ off [default: assets/ in the data directory]
    #[arg(long, value_name = "DIR")]
    pub assets_path: Option<String>,
    /// Answer 404 for a directory of assets, and not a list of its files
    #[arg(long)]
    pub no_asset_listing: bool,
    /// How many machines may download a disk image at once
    #[arg(long, value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_image_streams: u32,
    /// The minimum time between power-ons, unless a command sets its own --stagger
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_milliseconds)]
    pub stagger: u32,
    /// The directory of the database, keys, CA and control socket [default: state/ in the data directory]
    #[arg(long, value_name = "DIR")]
    pub state_path: Option<PathBuf>,
    /// PostgreSQL, for replicas that share the catalog and the state: postgres://USER@HOST[,HOST]/NAME [default: an embedded database]
    #[arg(long, value_name = "URL")]
    pub database: Option<String>,
    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = log_level)]
    pub log_level: LevelFilter,
    /// Plain text, or one JSON object per line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// How long a server shutdown waits for downloads and calls in progress
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    pub stop_timeout: u32,
    /// Print the version
    #[arg(long)]
    pub version: bool,
    /// Print this help
    #[arg(long)]
    pub help: bool,

    /// The gRPC listener [default: off]
    #[arg(long, value_name = "HOST:PORT", help_heading = "gRPC")]
    pub rpc_address: Option<String>,
    /// The gRPC certificate [default: one from the server's own CA]
    #[arg(long, value_name = "FILE", help_heading = "gRPC")]
    pub cert_file: Option<PathBuf>,
    /// The private key for --cert-file
    #[arg(long, value_name = "FILE", help_heading = "gRPC")]
    pub key_file: Option<PathBuf>,
    /// The CAs whose client certificates are accepted
    #[arg(long, value_name = "FILE", help_heading = "gRPC")]
    pub ca_file: Option<PathBuf>,
    /// A name or address to put in the server's own certificate, besides this host's; repeatable
    #[arg(long, value_name = "HOST", help_heading = "gRPC")]
    pub server_name: Vec<String>,
    /// A directory whose files a remote admin may name as a BMC's password_file, kg_file or tls_ca_file [default: none]
    #[arg(long, value_name = "DIR", help_heading = "gRPC")]
    pub remote_bmc_files: Option<PathBuf>,

    /// Serve HTTPS on --address
    #[arg(long, help_heading = "HTTPS and signatures")]
    pub web_ssl: bool,
    /// The HTTPS certificate
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/matchbox/ssl/server.crt",
        help_heading = "HTTPS and signatures"
    )]
    pub web_cert_file: PathBuf,
    /// The private key for --web-cert-file
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/matchbox/ssl/server.key",
        help_heading = "HTTPS and signatures"
    )]
    pub web_key_file: PathBuf,
    /// An OpenPGP secret key that signs .sig and .asc responses; RACKBOOT_PASSPHRASE or MATCHBOX_PASSPHRASE unlocks it
    #[arg(long, value_name = "FILE", help_heading = "HTTPS and signatures")]
    pub key_ring_path: Option<String>,

    /// How long a machine's token is valid
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..), help_heading = "Identity")]
    pub token_lifetime: u32,
    /// The tokens' iss claim, remembered across restarts [default: the server's first URL that is not on loopback]
    #[arg(long, value_name = "URL", value_parser = public_url, help_heading = "Identity")]
    pub issuer: Option<String>,
    /// Who gets a config that contains a token: network (the machine's own address), armed (only a boot that an operator ordered or approved) or open (anyone who knows the MAC)
    #[arg(long, value_name = "MODE", default_value = "network", help_heading = "Identity")]
    pub trust: Trust,
    /// An HTTP proxy whose X-Forwarded-For header is trusted; repeatable
    #[arg(long, value_name = "CIDR", value_parser = network, value_delimiter = ',', help_heading = "Identity")]
    pub trusted_proxy: Vec<IpNet>,
    /// The agents' TLS listener [default: the port of --address plus two, opened once an agent needs it]
    #[arg(long, value_name = "HOST:PORT", help_heading = "Identity")]
    pub agent_address: Option<String>,
    /// The server's address, as given to agents [default: the --agent-address port, on the host that their config came from]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port, help_heading = "Identity")]
    pub public_agent_address: Option<String>,
    /// The key that encrypts secrets and the server's keys; created if missing [default: secret.key in the state directory]
    #[arg(long, value_name = "FILE", help_heading = "Identity")]
    pub secret_key_file: Option<PathBuf>,
    /// If the secret key is lost, delete the secrets, the stored BMC passwords and the server's keys, and start
    #[arg(long, help_heading = "Identity")]
    pub discard_secrets: bool,
    /// How many undeclared machines to remember; those with a token in use, and those installed, each have a separate limit of this size
    #[arg(long, value_name = "COUNT", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..), help_heading = "Identity")]
    pub max_discovered: u32,
    /// In an os=installed flow such as Typhoon's, install each machine only once; that install needs no order, and wipes the disk
    #[arg(long, help_heading = "Identity")]
    pub track_installs: bool,

    #[command(flatten)]
    pub admin: AdminFlags,
    #[command(flatten)]
    pub network: NetworkFlags,
    #[command(flatten)]
    pub dns: DnsFlags,
}

/// Takes every level that matchbox takes or documents.
fn log_level(name: &str) -> Result<LevelFilter, &'static str> {
    match name.to_ascii_lowercase().as_str() {
        "panic" | "fatal" | "critical" | "error" => Ok(LevelFilter::ERROR),
        "warn" | "warning" => Ok(LevelFilter::WARN),
        "notice" | "info" => Ok(LevelFilter::INFO),
        "debug" => Ok(LevelFilter::DEBUG),
        "trace" => Ok(LevelFilter::TRACE),
        _ => Err("choose error, warn, info, debug or trace"),
    }
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "give an address or a network, such as 192.0.2.0/28")
}

/// It goes into scripts and kernel command lines, so it is held to plain characters.
pub fn public_url(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/[]%".contains(c));
    match url::Url::parse(text) {
        Ok(url)
            if is_plain && ["http", "https"].contains(&url.scheme()) && text.contains("://") =>
        {
            Ok(text.trim_end_matches('/').to_owned())
        }
        _ => Err("give it as http://HOST[:PORT][/PREFIX]"),
    }
}

pub fn host_and_port(text: &str) -> Result<String, &'static str> {
    let parts =
        text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok_and(|it| it != 0));
    parts
        .filter(|(host, _)| url::Host::parse(host).is_ok())
        .map(|_| text.into())
        .ok_or("give it as HOST:PORT")
}
