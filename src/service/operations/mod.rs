//! What operators ask of machines: operations, which are stored, and power commands, which are not.

mod batch;
mod fleet;
mod hooks;
mod job;
mod listing;
mod media;
mod orders;
mod power;
mod propose;
mod runner;
mod watch;

pub use fleet::Task;
pub use job::{Done, Progress};
pub use listing::NamedOperation;
pub use propose::{Order, Proposal};
pub use watch::FIRST_REQUEST;
