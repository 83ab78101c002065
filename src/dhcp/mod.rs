//! DHCP, as a server and as a proxy.
