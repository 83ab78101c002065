//! What the listener and every session work with.

use std::{io, net::SocketAddr, sync::Arc};

use crate::{
    metrics::Metrics,
    netboot::Netboot,
    transport::{PerAddressLimit, udp::ServerSocket},
};

/// Transfers to one address that it has not answered. Forged requests can aim no more at it.
const UNANSWERED_PER_ADDRESS: usize = 64;

#[derive(Clone, Debug)]
pub struct Options {
    pub max_block_size: u16,
    pub max_window: u16,
    pub max_transfers: usize,
    /// Answer from the listening port, for firewalls that block a reply from any other.
    pub single_port: bool,
    /// A name as the log shows it, and the file to serve for it.
    pub aliases: Vec<(String, String)>,
    /// Serve only these, and the host itself. With none, serve all.
    pub interfaces: Vec<String>,
}

pub struct Shared {
    pub socket: ServerSocket,
    pub options: Options,
    pub netboot: Arc<Netboot>,
    pub metrics: Arc<Metrics>,
    pub unanswered: PerAddressLimit,
    pub transfers: PerAddressLimit,
}

impl Shared {
    pub fn bind(
        address: SocketAddr,
        options: Options,
        netboot: Arc<Netboot>,
        metrics: Arc<Metrics>,
    ) -> io::Result<Self> {
        let socket = ServerSocket::bind(address, None)?;
        let unanswered = PerAddressLimit::each(UNANSWERED_PER_ADDRESS);
        // One address may hide a whole hall, but must not shut the others out.
        let transfers =
            PerAddressLimit::each((options.max_transfers / 2).max(UNANSWERED_PER_ADDRESS));
        Ok(Self { socket, options, netboot, metrics, unanswered, transfers })
    }

    pub fn count(&self, what: &'static str) {
        self.metrics.network.add("tftp", what);
    }

    pub fn warn(&self, what: &'static str, message: std::fmt::Arguments<'_>) {
        self.metrics.network.warn("tftp", what, message);
    }
}
