//! PostgreSQL's errors, in words that are safe to show.

use std::{error::Error, io};

/// The message, less any detail, which may quote a value.
pub fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => said.message().into(),
        (None, Some(source)) => source.to_string(),
        (None, None) => error.to_string(),
    }
}

/// Whether a host is down, busy or not the primary, as against refusing this client.
pub fn is_outage(error: &tokio_postgres::Error) -> bool {
    if let Some(code) = error.code() {
        return ["08", "53", "57"].iter().any(|class| code.code().starts_with(class));
    }
    let network = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    let is_tls =
        |error: &io::Error| error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
    error.is_closed() || network.is_some_and(|error| !is_tls(error))
}
