//! What operators ask of machines: operations, which are stored, and power commands, which are not.

mod batch;
mod fleet;
mod hardware;
mod hooks;
mod job;
mod listing;
mod media;
mod orders;
mod power;
mod propose;
mod relay;
mod rollouts;
mod runner;
mod stagger;
mod watch;

use std::sync::Arc;

pub use fleet::Task;
pub use job::{Done, Progress};
pub use listing::NamedOperation;
pub use propose::{Order, Proposal};
pub use relay::Relay;
pub use rollouts::{RolloutOrder, RolloutRef, Started};
pub use stagger::Staggers;
pub use watch::FIRST_REQUEST;

use crate::{
    checks::Checker, configs::Renderer, console::Consoles, identity::AgentListener, images::Images,
    metrics::Metrics, power::Power, presence::Presence, records::Records, settings::Settings,
    status::Status, timeline::Timeline, transport::Shutdown,
};

pub struct Operations {
    pub checker: Arc<Checker>,
    pub consoles: Arc<Consoles>,
    pub images: Arc<Images>,
    pub listener: Arc<AgentListener>,
    pub metrics: Arc<Metrics>,
    pub power: Arc<Power>,
    pub presence: Arc<Presence>,
    pub records: Arc<Records>,
    pub renderer: Arc<Renderer>,
    pub settings: Arc<Settings>,
    pub shutdown: Shutdown,
    pub staggers: Staggers,
    pub status: Arc<Status>,
    pub timeline: Arc<Timeline>,
}
