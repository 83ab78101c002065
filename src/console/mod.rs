//! Serial consoles: one session with each BMC, shared by its viewers, and recorded during an install.

mod log;
mod mirror;
mod relay;
mod screens;
mod stops;
mod stream;
mod streams;

use std::sync::Arc;

pub use screens::console_lines;
use stream::OpenConsoles;
pub use stream::{ConsoleKeys, ConsoleOutput, Relayed, Viewer};

use crate::{
    identity::Identity, power::Power, records::Records, replicas::Replicas, status::Status,
    timeline::Timeline,
};

pub struct Consoles {
    pub identity: Arc<Identity>,
    pub power: Arc<Power>,
    pub records: Arc<Records>,
    pub replicas: Replicas,
    pub status: Arc<Status>,
    pub timeline: Arc<Timeline>,
    pub open: OpenConsoles,
}
