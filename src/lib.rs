//! rackboot takes a bare-metal server from "powered off" to "running its own configuration".
//!
//! The product is the binary. `docs/architecture.md` maps the modules and their layers.

// A fuzzer's build leaves out all that its targets do not reach.
#![cfg_attr(fuzzing, allow(unused))]

#[cfg(fuzzing)]
mod cli;
#[cfg(not(fuzzing))]
pub mod cli;
#[cfg(any(test, fuzzing))]
pub mod fuzz;

mod agent;
mod bmc;
mod boot;
mod catalog;
mod client;
mod dhcp;
mod document;
mod grpc;
mod host;
mod http;
mod ipmitool;
mod maintenance;
mod model;
mod proto;
mod publishers;
#[cfg(test)]
mod reference;
mod render;
mod server;
mod service;
mod snapshot;
mod state;
mod terminal;
mod tftp;
mod token;
mod transport;
mod web;
