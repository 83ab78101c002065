//! The shipped examples, from `rackboot init` to a running system.

mod configs;
mod debian;
