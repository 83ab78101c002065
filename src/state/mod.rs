//! What the server learns or issues, in SQLite or in PostgreSQL.
//!
//! Callers pass a closure over a [`Tx`]. All SQL is in this module, as methods of `Tx`.

mod access;
mod automation;
mod backup;
mod catalog;
mod deferred;
mod directory;
mod embedded;
mod error;
mod events;
mod generations;
mod group_definitions;
mod health;
mod keys;
mod last_good;
mod last_known;
mod leases;
mod locks;
mod machines;
mod memo;
mod notifications;
mod operations;
mod optional;
mod params;
mod pinned_names;
mod postgres;
mod restore;
mod rollouts;
mod schema;
mod sealing;
mod secrets;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod transfer;
mod tx;
mod undeclared;
mod upgrade;
mod version;
mod writer;

pub use automation::Automation;
pub use backup::{Replaced, is_copy_sealed, seal_copy};
pub use catalog::CatalogRow;
pub use deferred::DeferredEvent;
pub use directory::{DATABASE, StateDir};
pub use embedded::copy_database;
use error::Result;
pub use error::StateError;
pub use events::EventCursor;
pub use generations::Generation;
pub use health::MEANWHILE;
pub use last_good::LastGood;
pub use last_known::LastKnown;
pub use locks::Lock;
pub use notifications::ChangeNotification;
pub use operations::StoredOperation;
pub use optional::State;
pub use postgres::{Database, DatabaseUrl, aside};
pub use restore::Unread;
pub use secrets::{Owner, StoredSecret};
pub use store::Store;
pub use tx::Tx;
