//! Making responses.

use std::io;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http_body_util::{Either, Full, StreamBody};
use hyper::{
    Response, StatusCode,
    body::Frame,
    header::{self, HeaderName, HeaderValue},
};

pub type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;
pub type Reply = Response<Body>;

pub trait Amend {
    /// A value that no header can hold is left out.
    fn header(self, name: HeaderName, value: impl TryInto<HeaderValue>) -> Self;
    fn code(self, status: StatusCode) -> Self;

    /// For what holds a credential, or depends on one.
    fn private(self) -> Self
    where
        Self: Sized,
    {
        self.header(header::CACHE_CONTROL, "no-store")
    }
}

impl Amend for Reply {
    fn header(mut self, name: HeaderName, value: impl TryInto<HeaderValue>) -> Self {
        if let Ok(value) = value.try_into() {
            self.headers_mut().insert(name, value);
        }
        self
    }

    fn code(mut self, status: StatusCode) -> Self {
        *self.status_mut() = status;
        self
    }
}

pub fn whole(bytes: Bytes) -> Body {
    Either::Left(Full::new(bytes))
}

pub fn typed(content_type: &str, body: impl Into<Bytes>) -> Reply {
    let body = body.into();
    let length = body.len();
    Response::new(whole(body))
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CONTENT_LENGTH, length)
}
