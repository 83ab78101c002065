//! The virtual rack: QEMU guests with BMCs, on a network that reaches nothing else.
//!
//! The scripts in `tests/rack` do the work, so that `scripts/demo` can share them.

mod fixture;
mod guest;
mod wiring;

pub use fixture::Rack;
pub use guest::{Hardware, System};
