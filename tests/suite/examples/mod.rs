//! The shipped examples, from `rackboot init` to a running system.

mod configs;
mod debian;
mod ignition;
mod installers;
mod stand_in;
