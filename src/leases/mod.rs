//! DHCP leases.

mod claim;
mod conflicts;
mod stored;
mod table;

pub use claim::{Asking, Claim, Grant, Reservations, Verdict};
pub use stored::Leases;
pub use table::LeaseTable;
