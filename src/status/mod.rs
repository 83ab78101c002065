//! What each machine is doing, and why a boot stopped. It only reads.

mod boots;
mod machines;
mod summary;

use std::sync::Arc;

pub use boots::{MachineTimeline, Step};
pub use machines::MachineStatus;
pub use summary::BootSummary;

use crate::{presence::Presence, records::Records, timeline::Timeline};

pub struct Status {
    pub presence: Arc<Presence>,
    pub records: Arc<Records>,
    pub timeline: Arc<Timeline>,
}
