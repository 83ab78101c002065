//! Who may do what: client certificates, roles, sessions of the web page, and the audit log.

mod actor;
mod audit;
mod calls;
mod certificates;
mod sessions;

pub use actor::Actor;
pub use audit::Change;
pub use calls::JsonCalls;
pub use certificates::Access;
pub use sessions::{LINK_LIFETIME, SESSION_LIFETIME, Session, Sessions};
