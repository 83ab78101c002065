//! The server's process: its settings, its listeners, and its start and stop.

mod admin;
mod agents;
pub mod api;
mod certificates;
mod config_file;
mod dns;
pub mod doctor;
mod flags;
mod network;
mod run;
mod settings;

pub use certificates::MATCHBOX_TLS;
pub use config_file::ConfigFile;
pub use flags::{Flags, LogFormat, host_and_port, public_url};
pub use run::run;
