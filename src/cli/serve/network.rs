//! The DHCP and TFTP listeners of `serve`.

use std::sync::Arc;

use super::sources::ConfigFile;
use crate::{service::Service, transport::Shutdown};

/// The keys of the config file that are not flags.
pub const SECTIONS: [&str; 0] = [];

#[derive(clap::Args)]
#[command(next_help_heading = "DHCP and TFTP")]
pub struct NetworkFlags {}

/// Binds the sockets and starts serving. An error stops the server before it says that it is ready.
pub async fn start(
    _flags: &NetworkFlags,
    _config: Option<&ConfigFile>,
    _service: &Arc<Service>,
    _shutdown: &Shutdown,
) -> anyhow::Result<()> {
    Ok(())
}
