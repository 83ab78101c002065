//! HTTP requests to one BMC, on one connection for as long as the BMC keeps it.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, StatusCode, body::Incoming, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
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
    /// A request takes it, and puts it back only once its whole reply has come.
    idle: Mutex<Option<Sender>>,
}

type Sender = http1::SendRequest<Full<Bytes>>;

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
            idle: Mutex::default(),
        })
    }

    pub fn with_tls(address: &BmcAddress, tls: Option<Arc<ClientConfig>>) -> Self {
        Self { address: address.clone(), tls, timeout: TIMEOUT, idle: Mutex::default() }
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
        timeout(self.timeout, self.exchange(request)).await.unwrap_or(Err(Cause::NoAnswer))
    }

    async fn exchange(&self, request: Request<Full<Bytes>>) -> Result<Response, Cause> {
        let idle = self.idle.lock().take();
        if let Some(mut sender) = idle
            && sender.ready().await.is_ok()
        {
            match sender.try_send_request(request.clone()).await {
                Ok(response) => return self.read(response, sender).await,
                // The BMC closed the idle connection. A change that was sent may still have been made.
                Err(error) if error.message().is_some() || request.method().is_idempotent() => {}
                Err(error) => return Err(unreachable(error.into_error())),
            }
        }
        let mut sender = self.connect().await?;
        let response = sender.send_request(request).await.map_err(unreachable)?;
        self.read(response, sender).await
    }

    async fn connect(&self) -> Result<Sender, Cause> {
        let BmcAddress { host, port, .. } = &self.address;
        let stream = TcpStream::connect((host.as_str(), *port)).await.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        let Some(config) = &self.tls else { return handshake(stream).await };
        let name = ServerName::try_from(host.clone())
            .map_err(|_| Cause::Config("the host is not a valid name; check the address".into()))?;
        let stream = TlsConnector::from(config.clone()).connect(name, stream).await;
        handshake(stream.map_err(|error| tls::failure(&error))?).await
    }

    async fn read(
        &self,
        response: hyper::Response<Incoming>,
        sender: Sender,
    ) -> Result<Response, Cause> {
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_BODY).collect().await.map_err(unreachable)?.to_bytes();
        *self.idle.lock() = Some(sender);
        let text = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
        Ok(Response {
            status: head.status,
            etag: text("ETag"),
            location: text("Location"),
            token: text("X-Auth-Token"),
            offers_basic: head.headers.get_all(header::WWW_AUTHENTICATE).iter().any(|offer| {
                offer.to_str().is_ok_and(|offer| offer.to_ascii_lowercase().contains("basic"))
            }),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }
}

/// The connection ends when its sender is dropped.
async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Sender, Cause> {
    // Some BMCs know header names only in their usual case.
    let (sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(unreachable)?;
    tokio::spawn(connection);
    Ok(sender)
}

fn unreachable(error: impl std::fmt::Display) -> Cause {
    Cause::Unreachable(error.to_string())
}
