//! The server's generated messages and clients.

tonic::include_proto!("rackboot.v1");
