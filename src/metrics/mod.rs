//! What the server counts.

mod datagrams;
mod requests;

pub use datagrams::Counters;
pub use requests::{Metrics, counter, gauge, single};
