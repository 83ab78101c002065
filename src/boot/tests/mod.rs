//! Tests of the pure core as a whole.

mod endings;
mod server;
mod story;
