//! Listening sockets, TLS and the certificate authority, for every TCP protocol.

mod authority;
mod client_certificate;
pub mod http;
mod listen;
pub mod pinned;
mod shutdown;
mod socket;
mod tls;
mod trust;

pub use authority::{Authority, Identity};
pub use listen::{Listener, explain_bind_error};
pub use shutdown::Shutdown;
pub use socket::{ControlSocket, connect_control};
pub use tls::{SYSTEM_BUNDLES, TlsFiles, TlsServer, provider};
pub use trust::client_trusting;
