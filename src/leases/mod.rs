//! DHCP leases.

mod conflicts;
mod stored;
mod table;

pub use stored::Leases;
pub use table::{Asking, Claim, Grant, LeaseTable, Reservations, Verdict};
