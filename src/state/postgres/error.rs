//! PostgreSQL's errors, in words that are safe to show.

use std::error::Error;

/// The message, less any detail, which may quote a value.
pub fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => said.message().into(),
        (None, Some(source)) => source.to_string(),
        (None, None) => error.to_string(),
    }
}
