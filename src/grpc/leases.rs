//! DHCP leases.
