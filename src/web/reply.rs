//! Responses, and the headers that confine the page.

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::{Either, StreamBody};
use hyper::{
    Response, StatusCode,
    body::Frame,
    header::{self, HeaderName},
};
use serde_json::{Value, json};

pub use crate::transport::http::typed;
use crate::{
    boot::{Refusal, RefusalKind},
    model::{Role, quotations::withheld},
    transport::http::{Amend, Reply, whole},
};

/// With Trusted Types on and no policy, a browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn guarded(reply: Reply) -> Reply {
    let headers = [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    headers
        .into_iter()
        .fold(reply, |reply, (name, value)| reply.header(HeaderName::from_static(name), value))
}

pub fn without_body(reply: Reply) -> Reply {
    reply.map(|_| whole(Bytes::new()))
}

pub fn json(value: &impl serde::Serialize) -> Reply {
    typed("application/json", serde_json::to_vec(value).unwrap_or_default())
}

/// Without the quotations that the reader's role may not see.
pub fn json_for(reader: Role, mut value: Value) -> Reply {
    let mut pending = vec![&mut value];
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => withheld(text, reader).into_iter().for_each(|it| *text = it),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values_mut()),
            _ => {}
        }
    }
    json(&value)
}

/// One value a line, each sent as it comes.
pub fn lines(values: impl Stream<Item = Value> + Send + 'static) -> Reply {
    let frames = values.map(|value| Ok(Frame::data(format!("{value}\n").into())));
    let reply = Response::new(Either::Right(StreamBody::new(frames.boxed())));
    reply
        .header(header::CONTENT_TYPE, "application/x-ndjson")
        .header(HeaderName::from_static("x-accel-buffering"), "no")
}

pub fn failure(status: StatusCode, message: &str) -> Reply {
    json(&json!({"error": message})).code(status)
}

pub fn refusal(refusal: Refusal) -> Reply {
    let status = match refusal.kind {
        RefusalKind::Absent => StatusCode::NOT_FOUND,
        RefusalKind::Invalid => StatusCode::BAD_REQUEST,
        RefusalKind::Denied => StatusCode::FORBIDDEN,
        RefusalKind::Broken => StatusCode::CONFLICT,
        RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    };
    failure(status, &refusal.message)
}
