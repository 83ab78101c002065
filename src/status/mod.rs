//! What each machine is doing, and why a boot stopped. It only reads.

mod boots;
mod hardware_faults;
mod machines;
mod readiness;
mod search;
mod summary;

use std::sync::Arc;

pub use boots::{MachineTimeline, Step};
pub use machines::MachineStatus;
pub use search::Search;
pub use summary::BootSummary;

use crate::{power::Power, presence::Presence, records::Records, timeline::Timeline};

pub struct Status {
    pub power: Arc<Power>,
    pub presence: Arc<Presence>,
    pub records: Arc<Records>,
    pub timeline: Arc<Timeline>,
}
