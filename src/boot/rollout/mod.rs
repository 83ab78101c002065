//! The rules of a rollout: whose turn it is, when a machine is done, and when it all pauses.

mod fixed;
mod member;
mod progress;
mod record;
mod settings;
#[cfg(test)]
mod tests;
mod turns;

pub use fixed::{Difference, Fixed};
pub use member::{Member, MemberState};
pub use progress::{Contact, Headway, Sighting, headway};
pub use record::{Rollout, RolloutState, Sponsor};
pub use settings::RolloutSettings;
pub use turns::{Health, Turn, health, needs_power_reading, next_turn};
