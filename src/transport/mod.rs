//! Listening sockets and their limits, TLS, and the certificate authority.

mod authority;
mod client_certificate;
pub mod connection;
mod expired;
mod fair_share;
pub mod fetch;
pub mod http;
mod listen;
mod per_address_limit;
pub mod pinned;
mod request_queue;
mod shutdown;
mod socket;
mod tls;
mod trust;
pub mod udp;

pub use authority::{Authority, LiveAuthority};
pub use fair_share::{FairShare, Holder, NoRoom, Place, ShareLimits};
pub use listen::{Listener, explain_bind_error};
pub use per_address_limit::{PerAddressLimit, Permit};
pub use request_queue::RequestQueue;
pub use shutdown::Shutdown;
pub use socket::{ControlSocket, connect_control};
pub use tls::{TlsFiles, TlsServer, provider, system_roots};
pub use trust::{client_trusting, public_key};
