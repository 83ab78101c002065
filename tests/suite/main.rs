//! Tests that drive the built binary. They share one executable, because linking is slow.
//!
//! A test in a module named `full` runs only under `scripts/test --full`, and one in `systems` only
//! under `scripts/test --systems`.

mod bmc;
mod catalog;
mod consumers;
mod daily;
mod disks;
mod evidence;
mod examples;
mod identity;
mod layers;
mod manual;
mod matchbox;
mod network;
mod operations;
mod operator;
mod orders;
mod packaging;
mod rack;
mod reference;
mod reliability;
mod render;
mod replicas;
mod rollouts;
mod server;
mod support;
mod terraform;
mod web;
