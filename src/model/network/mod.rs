//! Networks: the subnets that DHCP serves, its leases, and a machine's own interfaces.

mod interfaces;
mod lease;
mod subnet;
mod syntax;

pub use interfaces::{Device, DeviceKind, Interfaces};
pub use lease::{ClientId, Lease, LeaseChange, LeaseState};
pub use subnet::{AddressRange, Route, Subnet, address_bytes};
pub use syntax::{is_domain, is_unicast};
