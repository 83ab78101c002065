//! The promises of `docs/reliability.md`.

mod backup;
mod crashes;
mod floods;
mod hosts;
