//! What a route is given, and what it gives back.

use std::net::IpAddr;

use bytes::Bytes;
use hyper::{HeaderMap, Method, body::Incoming};

use super::reply::Reply;
use crate::{
    boot::Refusal,
    transport::http::{Outbox, read_body},
};

pub type Answer = Result<Reply, Refusal>;

/// One request, and the two ends of its connection.
pub struct Call {
    pub method: Method,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Incoming,
    pub peer: IpAddr,
    pub local: IpAddr,
    pub outbox: Option<Outbox>,
    /// It came by a route for clients that wait for an approval however long it takes.
    pub is_patient: bool,
}

impl Call {
    /// Whether it only asks about the reply, and so must change nothing.
    pub fn is_probe(&self) -> bool {
        self.method.is_safe() && self.method != Method::GET
    }

    pub async fn read_body(&mut self) -> Result<Bytes, Refusal> {
        read_body(&mut self.body).await.map_err(Refusal::invalid)
    }
}
