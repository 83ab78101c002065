//! What DHCP and TFTP hand out: leases, loaders and generated files.

#[derive(Default)]
pub struct Network {}
