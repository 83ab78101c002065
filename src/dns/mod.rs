//! DNS for the machines, their BMCs and their groups.
//!
//! [`zone`] is built from a snapshot and the leases, and [`answer`] from a zone and a query. Both
//! are pure. [`Service`] keeps the zone current, and owns the sockets.

mod answer;
mod forward;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod recent;
mod service;
#[cfg(any(test, fuzzing))]
mod testing;
#[cfg(test)]
mod tests;
mod zone;

pub use service::{Service, ServiceParts};
pub use zone::Site;
