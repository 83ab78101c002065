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

mod access;
mod addresses;
mod agent;
mod assets;
mod bmc;
mod boot;
mod catalog;
mod checks;
mod client;
mod configs;
mod console;
mod dhcp;
mod disks;
mod dns;
mod doctor;
mod document;
mod grpc;
mod host;
mod http;
mod identity;
mod images;
mod inventory;
mod ipmitool;
mod keys;
mod leases;
mod maintenance;
mod metrics;
mod model;
mod netboot;
mod operations;
mod parts;
mod power;
mod presence;
mod proto;
mod publishers;
mod ramdisk;
mod records;
#[cfg(test)]
mod reference;
mod render;
mod replicas;
mod secrets;
mod server;
mod settings;
mod snapshot;
mod state;
mod status;
mod tasks;
mod terminal;
mod tftp;
mod timeline;
mod token;
mod tpm;
mod transport;
mod web;
