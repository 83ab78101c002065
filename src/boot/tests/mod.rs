//! Tests of the pure core as a whole.

mod decisions;
mod endings;
mod identity;
mod model;
mod operations;
mod ramdisk;
mod rivals;
mod server;
mod story;
