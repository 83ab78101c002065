//! The promises of `docs/reliability.md`.

mod backup;
pub mod clients;
mod crashes;
mod floods;
mod hosts;
mod imports;
mod keys;
mod limits;
mod overload;
mod restoring;
mod unwritable;
