//! Work on a server's own directories and database, which needs no running server.

mod archive;
pub mod backup;
pub mod certificates;
mod database;
mod directories;
pub mod examples;
mod git;
pub mod moving;
pub mod restore;
pub mod sync;

pub use database::connect;
pub use directories::{Directories, Served};
