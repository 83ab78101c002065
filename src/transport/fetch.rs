//! Fetching from other servers.

use std::time::Duration;

use anyhow::Context;
use ureq::{
    Agent,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::{provider, system_roots};

/// `patience` is for each silence. `proxied` obeys HTTPS_PROXY and its kin.
pub fn client(patience: Duration, proxied: bool) -> Agent {
    let roots = system_roots().into_iter().map(|root| Certificate::from_der(&root).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .unversioned_rustls_crypto_provider(provider());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(patience))
        .timeout_per_read(Some(patience))
        .proxy(ureq::Proxy::try_from_env().filter(|_| proxied))
        .user_agent(concat!("rackboot/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

/// At most 10 MB.
pub fn bytes(client: &Agent, url: &str) -> anyhow::Result<Vec<u8>> {
    client
        .get(url)
        .call()
        .and_then(|mut it| it.body_mut().read_to_vec())
        .with_context(|| format!("cannot fetch {url}"))
}

/// As [`bytes`], but `None` if the server has no such file. Object stores say that with 403.
pub fn if_present(client: &Agent, url: &str) -> anyhow::Result<Option<Vec<u8>>> {
    bytes(client, url).map(Some).or_else(|error| match error.downcast_ref() {
        Some(ureq::Error::StatusCode(403 | 404 | 410)) => Ok(None),
        _ => Err(error),
    })
}

pub fn text(client: &Agent, url: &str) -> anyhow::Result<String> {
    Ok(String::from_utf8_lossy(&bytes(client, url)?).into())
}
