//! DHCP and TFTP, against real clients.
