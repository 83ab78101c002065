//! One HTTP request on one connection.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, StatusCode, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::tls;
use crate::{
    bmc::Cause,
    model::{BmcAddress, BmcConfig, BmcScheme},
};

const MAX_BODY: usize = 1 << 20;
/// A BMC's web server can take many seconds over one request.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The ids of messages that mean "not now", whatever the status. The first three are HPE's or Dell's
/// for a machine that has just changed state, or is in its self-test.
const PASSING: [&str; 6] = [
    "InvalidOperationForSystemState",
    "UnableToModifyDuringSystemPOST",
    "SYS518",
    "ActionParameterValueConflict",
    "ResourceInUse",
    "ServiceTemporarilyUnavailable",
];

#[derive(Clone, Copy)]
pub enum Auth<'a> {
    None,
    /// A user and a password.
    Basic(&'a str, &'a str),
    Token(&'a str),
}

pub struct Http {
    address: BmcAddress,
    tls: Option<Arc<ClientConfig>>,
    timeout: Duration,
}

#[derive(Default)]
pub struct Response {
    pub status: StatusCode,
    pub etag: Option<String>,
    pub location: Option<String>,
    /// Null if it is not JSON.
    pub body: Value,
    /// A new session's.
    pub token: Option<String>,
    pub offers_basic: bool,
}

impl Response {
    /// Whether it is a refusal that holds one of these ids or fields. Vendors put them anywhere.
    pub fn names(&self, words: &[&str]) -> bool {
        let whole = (!self.status.is_success()).then(|| self.body.to_string());
        whole.is_some_and(|whole| words.iter().any(|word| whole.contains(word)))
    }

    pub fn asks_for_time(&self) -> bool {
        self.names(&PASSING)
    }
}

impl Http {
    pub async fn new(config: &BmcConfig, address: &BmcAddress) -> Result<Self, Cause> {
        let secure = address.scheme == BmcScheme::Redfish { tls: true };
        Ok(Self {
            address: address.clone(),
            tls: if secure { Some(tls::client_config(config).await?) } else { None },
            timeout: config.timeout_ms.map_or(TIMEOUT, |ms| Duration::from_millis(ms.into())),
        })
    }

    pub fn with_tls(address: &BmcAddress, tls: Option<Arc<ClientConfig>>) -> Self {
        Self { address: address.clone(), tls, timeout: TIMEOUT }
    }

    /// Only the path and the query of `target` are used, so a link in a reply cannot lead to another host.
    pub async fn send(
        &self,
        auth: Auth<'_>,
        method: Method,
        target: &str,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<Response, Cause> {
        let BmcAddress { host, port, .. } = &self.address;
        let uri: hyper::Uri = target.parse().map_err(|_| Cause::Malformed("a Redfish request"))?;
        let authority =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let mut request = Request::builder()
            .method(method)
            .uri(uri.path_and_query().map_or("/", |it| it.as_str()))
            .header(header::HOST, authority)
            .header(header::ACCEPT, "application/json")
            // Compression would turn a strong ETag into a weak one.
            .header(header::ACCEPT_ENCODING, "identity")
            .header("OData-Version", "4.0");
        request = match auth {
            Auth::None => request,
            Auth::Basic(user, password) => {
                let credentials = STANDARD.encode(format!("{user}:{password}"));
                request.header(header::AUTHORIZATION, format!("Basic {credentials}"))
            }
            Auth::Token(token) => request.header("X-Auth-Token", token),
        };
        if body.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        if let Some(etag) = etag {
            request = request.header(header::IF_MATCH, etag);
        }
        let body = Full::from(body.map(Value::to_string).unwrap_or_default());
        let request = request.body(body).map_err(|_| Cause::Malformed("a Redfish request"))?;
        timeout(self.timeout, self.connect_and_send(request)).await.unwrap_or(Err(Cause::NoAnswer))
    }

    async fn connect_and_send(&self, request: Request<Full<Bytes>>) -> Result<Response, Cause> {
        let BmcAddress { host, port, .. } = &self.address;
        let stream = TcpStream::connect((host.as_str(), *port)).await.map_err(unreachable)?;
        let Some(config) = &self.tls else { return exchange(stream, request).await };
        let name = ServerName::try_from(host.clone())
            .map_err(|_| Cause::Config("the host is not a valid name; check the address".into()))?;
        let stream = TlsConnector::from(config.clone()).connect(name, stream).await;
        let stream = stream.map_err(|error| tls::failure(&error))?;
        exchange(stream, request).await
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> Result<Response, Cause> {
    // Some BMCs know header names only in their usual case.
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(unreachable)?;
    let response = async {
        let (head, body) = sender.send_request(request).await.map_err(unreachable)?.into_parts();
        let body = Limited::new(body, MAX_BODY).collect().await.map_err(unreachable)?.to_bytes();
        let text = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
        let body = serde_json::from_slice(&body).unwrap_or_default();
        Ok(Response {
            status: head.status,
            etag: text("ETag"),
            location: text("Location"),
            token: text("X-Auth-Token"),
            offers_basic: head.headers.get_all(header::WWW_AUTHENTICATE).iter().any(|offer| {
                offer.to_str().is_ok_and(|offer| offer.to_ascii_lowercase().contains("basic"))
            }),
            body,
        })
    };
    let drive = async {
        // Its failure reaches the response.
        drop(connection.await);
        std::future::pending().await
    };
    tokio::select! {
        response = response => response,
        never = drive => never,
    }
}

fn unreachable(error: impl std::fmt::Display) -> Cause {
    Cause::Unreachable(error.to_string())
}
