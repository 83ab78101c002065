//! Rollouts: proposing one, steering it, and giving its machines their turns.

mod control;
mod driver;
mod start;
mod survey;

pub use control::RolloutRef;
pub use start::{RolloutOrder, Started};
