//! Read-only TFTP.
