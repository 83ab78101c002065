//! What the listener and every session work with.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use crate::{
    metrics::Metrics,
    netboot::Netboot,
    transport::{FairShare, PerAddressLimit, ShareLimits, udp::ServerSocket},
};

/// Transfers to one address that it has not answered. Forged requests can aim no more at it.
const UNANSWERED_PER_ADDRESS: usize = 64;
/// EDK2 asks every 4 s. A client that waits, and has been silent for longer, has probably gone.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// A transfer that has not moved for this long yields to a client that waits. Losing the same block
/// three times takes 7 s.
const STALLED: Duration = Duration::from_secs(10);
/// A machine may have a probe for the size, and a transfer that it has given up, beside its own.
const KEPT_PER_ADDRESS: usize = 4;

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
    pub transfers: FairShare,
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
        let transfers = FairShare::new(ShareLimits {
            total: options.max_transfers,
            // One address may hide a whole hall.
            per_address: (options.max_transfers / 2).max(UNANSWERED_PER_ADDRESS),
            kept: KEPT_PER_ADDRESS,
            patience: STALLED,
        });
        Ok(Self { socket, options, netboot, metrics, unanswered, transfers })
    }

    pub fn count(&self, what: &'static str) {
        self.metrics.network.add("tftp", what);
    }

    pub fn warn(&self, what: &'static str, message: std::fmt::Arguments<'_>) {
        self.metrics.network.warn("tftp", what, message);
    }
}
