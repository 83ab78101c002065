//! rackboot takes a bare-metal server from "powered off" to "running its own configuration".
//!
//! The product is the binary. `docs/architecture.md` maps the modules and their layers.

pub mod cli;

mod agent;
mod bmc;
mod boot;
mod catalog;
mod client;
mod dhcp;
mod document;
mod grpc;
mod http;
mod model;
mod proto;
mod render;
mod service;
mod snapshot;
mod state;
mod tftp;
mod token;
mod transport;
mod web;
