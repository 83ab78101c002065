//! rackboot takes a bare-metal server from "powered off" to "running its own configuration".
//!
//! The product is the binary. `docs/architecture.md` maps the modules and their layers.

pub mod cli;

pub mod agent;
pub mod bmc;
pub mod boot;
pub mod catalog;
pub mod client;
pub mod dhcp;
pub mod document;
pub mod grpc;
pub mod http;
pub mod model;
pub mod proto;
pub mod render;
pub mod service;
pub mod snapshot;
pub mod state;
pub mod tftp;
pub mod token;
pub mod transport;
pub mod web;
