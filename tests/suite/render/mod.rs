//! Templates and translations, through the server.

mod duplicates;
mod numbers;
mod recorded;
mod scripts;
mod serving;

pub use self::recorded::Cases;
