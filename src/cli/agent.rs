//! `agent`, which runs on the machines.

use std::path::PathBuf;

use serde_json::json;
use tracing::level_filters::LevelFilter;

use super::{Output, catalog::read_input, logging};
use crate::server::LogFormat;
use crate::{
    agent::{self, Paths},
    model::AgentConfig,
};

#[derive(clap::Args)]
pub struct Agent {
    #[command(subcommand)]
    command: Option<Command>,
    /// The file that gives the server's address and CA
    #[arg(long, global = true, value_name = "FILE", default_value = AgentConfig::PATH)]
    config: PathBuf,
    /// This machine's private key; created if missing
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        default_value = "/var/lib/rackboot-agent/key.pem"
    )]
    key: PathBuf,
    /// Where to write tokens/ and secrets/; must be on tmpfs
    #[arg(long, global = true, value_name = "DIR", default_value = "/run/rackboot")]
    run_dir: PathBuf,
    /// Write tokens and secrets to a --run-dir that is not on tmpfs
    #[arg(long, global = true)]
    secrets_on_disk: bool,
    /// The directory of the SSH host keys
    #[arg(long, global = true, value_name = "DIR", default_value = "/etc/ssh")]
    ssh_dir: PathBuf,
    /// A file that changes at each boot
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        default_value = "/proc/sys/kernel/random/boot_id"
    )]
    boot_id_file: PathBuf,
    /// The TPM 2.0 device, or swtpm Unix socket, that proves this machine's identity; used if it exists
    #[arg(long, global = true, value_name = "PATH", default_value = "/dev/tpmrm0")]
    tpm: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Enrol this machine with a token from `machine join-token`, and start the agent's systemd unit
    Join {
        /// The join token [default: read from standard input]
        token: Option<String>,
        /// Only enrol, for a system with no systemd
        #[arg(long)]
        no_unit: bool,
        /// Where to write the systemd unit
        #[arg(
            long,
            value_name = "DIR",
            default_value = "/etc/systemd/system",
            conflicts_with = "no_unit"
        )]
        unit_dir: PathBuf,
    },
    /// Print one of this machine's tokens
    Token(super::agent_token::Token),
    /// Check in once and print this binary's hash; an upgrade runs this to test the new binary
    Probe,
}

impl Agent {
    pub async fn run(self, output: &Output) -> anyhow::Result<()> {
        let Self { command, config, key, run_dir, ssh_dir, boot_id_file, tpm, secrets_on_disk } =
            self;
        let paths =
            Paths { config, key, run_dir, ssh_dir, boot_id: boot_id_file, tpm, secrets_on_disk };
        if let Some(Command::Token(token)) = command {
            return token.run(&paths.run_dir, output);
        }
        if let Some(Command::Probe) = command {
            return Ok(super::output::line(agent::probe(&paths).await?)?);
        }
        let Some(Command::Join { token, no_unit, unit_dir }) = command else {
            logging::start(
                LevelFilter::INFO,
                if output.json { LogFormat::Json } else { LogFormat::Text },
            );
            return agent::run(&paths).await;
        };
        let token = match token {
            Some(token) => token,
            None => String::from_utf8_lossy(&read_input("-".as_ref())?).into_owned(),
        };
        let machine = agent::join(&token, &paths, (!no_unit).then_some(&*unit_dir)).await?;
        output.done(&json!({"machine": machine}), format_args!("joined as {machine}"))
    }
}
