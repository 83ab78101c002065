//! Templates and translations, through the server.

mod recorded;
mod serving;

pub use self::recorded::Cases;
