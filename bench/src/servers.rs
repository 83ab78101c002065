//! Starts each server, fresh, on the servers' host.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    Options, catalog,
    load::http,
    network::{HALL, POOL, SERVER, SERVER_INTERFACE, on_server},
    process::{Process, output},
};

pub const RPC_PORT: u16 = 8081;
pub const LOADER: &str = "undionly.kpxe";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Rackboot,
    Matchbox,
    Nginx,
    Dnsmasq,
    Atftpd,
    Kea,
}

impl Server {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether this run measures it.
    pub fn takes_part(self, options: &Options) -> bool {
        self == Self::Rackboot
            || (options.peers && (self != Self::Matchbox || options.matchbox.is_some()))
    }

    /// With no state, and ready to answer. `data` is the catalog, for those that have one.
    pub async fn start(self, options: &Options, data: &Path) -> Result<Process> {
        self.forget(options)?;
        self.restart(options, data).await
    }

    pub fn forget(self, options: &Options) -> Result<()> {
        let _ = fs::remove_dir_all(self.home(options));
        Ok(fs::create_dir_all(self.home(options))?)
    }

    /// As [`Self::start`], for a load that asks for every machine's token from one address.
    pub async fn start_open(self, options: &Options, data: &Path) -> Result<Process> {
        self.start_with(options, data, &[("RACKBOOT_TRUST", "open")]).await
    }

    /// As [`Self::start`], with these variables.
    pub async fn start_with(
        self,
        options: &Options,
        data: &Path,
        variables: &[(&str, &str)],
    ) -> Result<Process> {
        self.forget(options)?;
        self.launch(options, self.command(options, data)?.envs(variables.iter().copied())).await
    }

    /// With the state that it last had.
    pub async fn restart(self, options: &Options, data: &Path) -> Result<Process> {
        self.launch(options, &mut self.command(options, data)?).await
    }

    async fn launch(self, options: &Options, command: &mut Command) -> Result<Process> {
        let mut process = Process::spawn(command, &self.home(options).join("log"))?;
        let listens = |port: &str| {
            output(on_server("ss").args(["-Hunl", "sport", "=", port]))
                .is_ok_and(|it| !it.is_empty())
        };
        let is_ready = async || match self {
            Self::Rackboot | Self::Matchbox | Self::Nginx => http::fetch("/").await.is_ok(),
            Self::Dnsmasq | Self::Atftpd => listens("69"),
            Self::Kea => listens("67"),
        };
        process.until(is_ready).await?;
        Ok(process)
    }

    pub fn home(self, options: &Options) -> PathBuf {
        options.work.join(self.name())
    }

    fn command(self, options: &Options, data: &Path) -> Result<Command> {
        let (home, assets) = (self.home(options), catalog::assets(options)?);
        let config = home.join("config");
        let (home_text, assets_text, [first, last]) = (home.display(), assets.display(), POOL);
        let address = format!("{SERVER}:{}", http::PORT);
        let mut command = on_server(match self {
            Self::Rackboot => options.rackboot.clone(),
            Self::Matchbox => options.matchbox.clone().context("pass --matchbox")?,
            Self::Kea => "kea-dhcp4".into(),
            _ => PathBuf::from(self.name()),
        });
        match self {
            // Its log, its timeline and its limits are the defaults.
            Self::Rackboot => {
                let settings = json!({
                    "address": address,
                    "admin-address": format!("{SERVER}:{}", http::ADMIN_PORT),
                    "rpc-address": format!("{SERVER}:{RPC_PORT}"),
                    "admin-plain-http": true,
                    "data-path": data,
                    "assets-path": assets,
                    "state-path": home.join("state"),
                    "dhcp": "server",
                    "dhcp-interface": [SERVER_INTERFACE],
                    "subnets": [{"network": HALL, "ranges": [format!("{first}-{last}")]}],
                });
                fs::write(&config, settings.to_string())?;
                command.args(["serve", "--config"]).arg(config);
            }
            Self::Matchbox => {
                command.args(["-address", &address, "-data-path"]).arg(data);
                command.arg("-assets-path").arg(assets);
            }
            Self::Nginx => {
                let settings = format!(
                    "daemon off; master_process off; user root; pid \"{home_text}/pid\";
                     error_log stderr; events {{ worker_connections 8192; }}
                     http {{
                       access_log off; sendfile on; tcp_nopush on; keepalive_requests 100000000;
                       server {{
                         listen {address} backlog=4096;
                         location = / {{ return 200; }}
                         location = /ipxe {{ alias \"{assets_text}/ipxe\"; }}
                         location /assets/ {{ alias \"{assets_text}/\"; }}
                       }}
                     }}"
                );
                fs::write(&config, settings)?;
                command.args(["-e", "stderr", "-c"]).arg(config);
            }
            Self::Dnsmasq => {
                let settings = format!(
                    "port=0\nuser=root\nlog-facility=-\npid-file=\nenable-tftp\ntftp-max=2000
                     tftp-root={assets_text}\nno-ping\ndhcp-authoritative\ndhcp-boot={LOADER}
                     dhcp-range={first},{last},255.252.0.0,1h\ndhcp-lease-max=300000
                     dhcp-leasefile={home_text}/leases\n"
                );
                fs::write(&config, settings)?;
                command.args(["--keep-in-foreground", "-C"]).arg(config);
            }
            Self::Atftpd => {
                command.args(["--daemon", "--no-fork", "--user", "root.root", "--logfile", "-"]);
                command.args(["--maxthread", "2000", "--no-multicast"]).arg(assets);
            }
            Self::Kea => {
                let log = json!([{"output": "stderr"}]);
                let settings = json!({"Dhcp4": {
                    "interfaces-config":
                        {"interfaces": [SERVER_INTERFACE], "dhcp-socket-type": "udp"},
                    "lease-database":
                        {"type": "memfile", "name": home.join("leases"), "lfc-interval": 0},
                    "subnet4":
                        [{"id": 1, "subnet": HALL, "pools": [{"pool": format!("{first}-{last}")}]}],
                    "loggers": [{"name": "kea-dhcp4", "severity": "WARN", "output_options": log}],
                }});
                fs::write(&config, settings.to_string())?;
                for name in ["KEA_PIDFILE_DIR", "KEA_LOCKFILE_DIR", "KEA_DHCP_DATA_DIR"] {
                    command.env(name, &home);
                }
                command.arg("-c").arg(config);
            }
        }
        Ok(command)
    }
}

/// One of rackboot's commands, aimed at the running server.
pub fn rackboot_command(options: &Options, words: &[&str]) -> Command {
    rackboot_text_command(options, &[&["--json"], words].concat())
}

pub fn rackboot_text_command(options: &Options, words: &[&str]) -> Command {
    let mut command = on_server(&options.rackboot);
    command.env("RACKBOOT_STATE_PATH", Server::Rackboot.home(options).join("state")).args(words);
    command
}
