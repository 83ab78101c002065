//! Tokens and agents: who a machine has proved to be, and what its agent is told.

mod admission;
mod agent_settings;
mod announcements;
mod approvals;
mod attestation;
mod authority;
mod check_in;
mod listener;
mod setup;
mod tokens;
mod upgrades;

use std::sync::Arc;

pub use admission::AgentCall;
pub use agent_settings::AgentSettings;
pub use attestation::TpmOffer;
pub use authority::Unready;
pub use check_in::{AgentReport, Assignment, CheckInAnswer};
pub use listener::AgentListener;

use crate::{
    assets::Binaries, keys::Keys, presence::Presence, records::Records, replicas::Replicas,
    secrets::Secrets, settings::Settings, timeline::Timeline, transport::Shutdown,
};

pub struct Identity {
    pub binaries: Arc<Binaries>,
    pub keys: Arc<Keys>,
    pub listener: Arc<AgentListener>,
    pub presence: Arc<Presence>,
    pub records: Arc<Records>,
    pub replicas: Replicas,
    pub secrets: Arc<Secrets>,
    pub settings: Arc<Settings>,
    pub shutdown: Shutdown,
    pub timeline: Arc<Timeline>,
}
