//! Calling a server: over its control socket, over mutual TLS, or through a pipe.

pub mod console;
pub mod contexts;
pub mod inventory;
pub mod ipmi;
pub mod known_hosts;
pub mod listings;

use std::{fs, io, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

pub use crate::proto::v1;
use crate::{model::Sensitive, proto::NO_MACHINE};

const CONNECT_TIME: Duration = Duration::from_secs(15);

/// What `rackboot cert issue` writes, each as PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub ca: String,
    pub certificate: String,
    pub key: Sensitive,
}

impl Credentials {
    pub fn read(ca: &Path, certificate: &Path, key: &Path) -> anyhow::Result<Self> {
        let read = |path: &Path| {
            let text = fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            text.with_context(|| {
                format!(
                    "cannot read {} (`rackboot cert issue` writes a client's files)",
                    path.display()
                )
            })
        };
        Ok(Self { ca: read(ca)?, certificate: read(certificate)?, key: read(key)?.into() })
    }
}

/// No server was reached, so nothing was done.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

#[derive(Clone)]
pub struct Client(Channel);

/// Declares a method that gives the client of one service. Lists may be of any length.
macro_rules! services {
    ($($method:ident: $client:ty,)*) => {
        impl Client {
            $(pub fn $method(&self) -> $client {
                <$client>::new(self.0.clone()).max_decoding_message_size(usize::MAX)
            })*
        }
    };
}

services! {
    allocations: v1::allocations_client::AllocationsClient<Channel>,
    bmcs: v1::bmcs_client::BmcsClient<Channel>,
    catalog: v1::catalog_client::CatalogClient<Channel>,
    agent: v1::agent_client::AgentClient<Channel>,
    identity: v1::identity_client::IdentityClient<Channel>,
    secrets: v1::secrets_client::SecretsClient<Channel>,
    fleet: v1::fleet_client::FleetClient<Channel>,
    leases: v1::leases_client::LeasesClient<Channel>,
    machines: v1::machines_client::MachinesClient<Channel>,
    orders: v1::orders_client::OrdersClient<Channel>,
    rollouts: v1::rollouts_client::RolloutsClient<Channel>,
    operations: v1::operations_client::OperationsClient<Channel>,
}

impl Client {
    /// Speaks over a stream that is already open.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> anyhow::Result<Self> {
        let mut stream = Some(stream);
        let connector = tower::service_fn(move |_| {
            let gone = || io::Error::other("the server closed the connection");
            std::future::ready(stream.take().map(TokioIo::new).ok_or_else(gone))
        });
        Ok(Self(Endpoint::from_static("http://localhost").connect_with_connector(connector).await?))
    }

    /// For an agent, with the TLS that `transport::pinned` gives it.
    pub async fn dial(server: &str, tls: Arc<rustls::ClientConfig>) -> anyhow::Result<Self> {
        let connect = async {
            let stream = TcpStream::connect(server).await?;
            stream.set_nodelay(true)?;
            Self::over(TlsConnector::from(tls).connect("rackboot".try_into()?, stream).await?).await
        };
        let connected = tokio::time::timeout(CONNECT_TIME, connect).await;
        let connected = connected.unwrap_or_else(|_| Err(anyhow!("no answer")));
        connected.with_context(|| format!("cannot connect to {server}"))
    }

    /// `endpoint` is `HOST:PORT`.
    pub async fn connect(endpoint: &str, credentials: &Credentials) -> anyhow::Result<Self> {
        let address = endpoint.strip_prefix("https://").unwrap_or(endpoint);
        let target = Endpoint::from_shared(format!("https://{address}"));
        let target = target
            .map_err(|_| anyhow!("{endpoint:?} is not an address; give --endpoint as HOST:PORT"))?;
        let tls = ClientTlsConfig::new()
            .domain_name(target.uri().host().unwrap_or_default().trim_matches(['[', ']']))
            .ca_certificate(Certificate::from_pem(&credentials.ca))
            .identity(Identity::from_pem(&credentials.certificate, credentials.key.expose()))
            .timeout(CONNECT_TIME);
        let connected =
            async { target.connect_timeout(CONNECT_TIME).tls_config(tls)?.connect().await };
        connected.await.map(Self).map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            Unreachable(format!("cannot connect to {endpoint}: {cause}; check --endpoint, the server's --rpc-address, and the certificates")).into()
        })
    }
}

/// Whether the server knows no machine by the name, the MAC or the labels that a call gave.
pub fn is_unknown_machine(status: &tonic::Status) -> bool {
    status.metadata().contains_key(NO_MACHINE)
}

/// An error of a call, or any other, in words for whoever typed the command.
pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref::<tonic::Status>() {
        // A status with a source comes from the connection, and not from the server.
        Some(status) if std::error::Error::source(status).is_some() => {
            format!(
                "the connection to the server failed: {}; see the server's log",
                error.root_cause()
            )
        }
        Some(status) => status.message().to_owned(),
        None => format!("{error:#}"),
    }
}
