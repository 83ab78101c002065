//! Declaring, importing, renaming, allocating and deleting machines.

mod allocations;
mod clashes;
mod credentials;
mod discovery;
mod edits;
mod groups;
pub mod import;
mod machines;
mod merge;
mod serials;
mod trial;
mod update;

use std::sync::Arc;

pub use discovery::{Discovery, Found, Search, Standing};
pub use edits::{Change, Edited};
pub use trial::Regrouping;
pub use update::Update;

use crate::{
    addresses::Addresses, catalog::Catalog, console::Consoles, power::Power, presence::Presence,
    records::Records, secrets::Secrets, status::Status, timeline::Timeline,
};

pub struct Inventory {
    pub addresses: Arc<Addresses>,
    pub catalog: Arc<Catalog>,
    pub consoles: Arc<Consoles>,
    pub power: Arc<Power>,
    pub presence: Arc<Presence>,
    pub records: Arc<Records>,
    pub secrets: Arc<Secrets>,
    pub status: Arc<Status>,
    pub timeline: Arc<Timeline>,
}
