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
pub mod rotation;
pub mod sync;

pub use database::parse_url;
pub use directories::{Directories, Served};
