//! Responses, and the status of each kind of refusal.

use bytes::Bytes;
use hyper::{StatusCode, header};

use crate::boot::{Refusal, RefusalKind};
pub use crate::transport::http::{Amend, Body, Reply, typed, whole};

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const HTML: &str = "text/html; charset=utf-8";
pub const JSON: &str = "application/json";
pub const BINARY: &str = "application/octet-stream";

pub fn text(body: impl Into<Bytes>) -> Reply {
    typed(TEXT, body)
}

pub fn json(value: &serde_json::Value) -> Reply {
    typed(JSON, format!("{value}\n"))
}

pub fn failure(status: StatusCode, message: &str) -> Reply {
    text(format!("{message}\n")).code(status).header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
}

pub fn redirect(to: &str, query: &str) -> Reply {
    // Browsers read a leading `/\` as the start of another host's name.
    let to = to.replace('\\', "%5C");
    let location = if query.is_empty() { to } else { format!("{to}?{query}") };
    text("").code(StatusCode::MOVED_PERMANENTLY).header(header::LOCATION, location)
}

pub fn no_route() -> Refusal {
    Refusal::absent("no such route")
}

/// Anyone can ask, so only a fault of the request itself is explained. The log has the others.
pub fn refusal(refusal: Refusal) -> Reply {
    const SEE_LOG: &str = "the server's log and `rackboot machine timeline` say why";
    match refusal.kind {
        RefusalKind::Absent => failure(StatusCode::NOT_FOUND, "404 page not found"),
        RefusalKind::Invalid => failure(StatusCode::BAD_REQUEST, &format!("400 {refusal}")),
        RefusalKind::Denied => failure(StatusCode::FORBIDDEN, &format!("403 forbidden; {SEE_LOG}")),
        RefusalKind::Broken => {
            failure(StatusCode::INTERNAL_SERVER_ERROR, &format!("500 cannot be served; {SEE_LOG}"))
        }
        RefusalKind::Unavailable => {
            failure(StatusCode::SERVICE_UNAVAILABLE, &format!("503 not ready; {SEE_LOG}"))
                .header(header::RETRY_AFTER, 2)
        }
    }
}
