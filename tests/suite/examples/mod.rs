//! The shipped examples, from `rackboot init` to a running system.

pub mod configs;
mod debian;
mod ignition;
mod installers;
mod stand_in;
