//! What a route is given, and what it gives back.

use std::net::IpAddr;

use hyper::{HeaderMap, body::Incoming};
use serde::de::DeserializeOwned;

use crate::{
    boot::Refusal,
    transport::http::{MAX_BODY, Reply, read_body_up_to},
};

pub type Answer = Result<Reply, Refusal>;

pub struct Call {
    pub query: String,
    pub headers: HeaderMap,
    pub body: Incoming,
    pub peer: IpAddr,
}

impl Call {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Empty if it is absent.
    pub fn parameter(&self, name: &str) -> String {
        let mut pairs = url::form_urlencoded::parse(self.query.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into()).unwrap_or_default()
    }

    pub async fn form<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        self.form_up_to(MAX_BODY).await
    }

    pub async fn form_up_to<T: DeserializeOwned>(&mut self, bytes: usize) -> Result<T, Refusal> {
        let body = read_body_up_to(&mut self.body, bytes).await.map_err(Refusal::invalid)?;
        serde_json::from_slice(&body)
            .map_err(|error| Refusal::invalid(format!("the request is malformed: {error}")))
    }
}
