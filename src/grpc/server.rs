//! The three ways in: mutual TLS, the control socket, and a pipe within one process.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use nix::unistd::Uid;
use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::server::TlsStream;
use tonic::transport::{Server, server::Connected};

use super::{Api, Caller, gate, routes};
use crate::{
    model::{ClientCertificate, Timestamp},
    transport::{
        ControlSocket, Listener, PerAddressLimit, Permit, Shutdown, TlsServer,
        connection::{self, Watched},
    },
};

/// Handshakes under way. Until one ends, its peer is a stranger.
const HANDSHAKES: usize = 2048;
const CONNECTIONS: usize = 4096;
const CONNECTIONS_EACH: usize = 1024;
/// Calls at once on one connection. A client queues any more.
const STREAMS: u32 = 4096;
const PING_INTERVAL: Duration = Duration::from_secs(60);

pub async fn serve_tls(listener: Listener, tls: TlsServer, api: Arc<Api>, shutdown: Shutdown) {
    let limit = PerAddressLimit::new(CONNECTIONS, CONNECTIONS_EACH);
    let connections = handshakes(listener, tls)
        .filter_map(|(shaken, peer)| std::future::ready(operator(&api, &limit, shaken, peer)));
    serve(connections, api.clone(), shutdown).await;
}

pub(super) type Secured = Watched<TlsStream<TcpStream>>;

/// Each connection, as its handshake ends. One that stays silent yields to those that come later.
pub(super) fn handshakes(
    listener: Listener,
    tls: TlsServer,
) -> BoxStream<'static, (io::Result<Secured>, SocketAddr)> {
    let (tls, room) = (Arc::new(tls), connection::connection_pool(HANDSHAKES, HANDSHAKES));
    let accepted = stream::unfold(listener, |listener| async {
        // Lets one that was evicted close, before its descriptor is needed.
        tokio::task::yield_now().await;
        Some((listener.accept().await, listener))
    });
    let begun = accepted.filter_map(move |(stream, peer, _)| {
        let (tls, admitted) = (tls.clone(), connection::admit(&room, peer.ip()));
        std::future::ready(admitted.map(|(holder, place, descriptor)| async move {
            let shaken = tokio::select! {
                shaken = tls.accept(stream) => shaken,
                () = holder.evicted() => Err(io::ErrorKind::TimedOut.into()),
            };
            drop(place);
            (shaken.map(|stream| Watched::new(stream, holder, descriptor)), peer)
        }))
    });
    begun.buffer_unordered(usize::MAX).boxed()
}

fn operator(
    api: &Api,
    limit: &PerAddressLimit,
    shaken: io::Result<Secured>,
    peer: SocketAddr,
) -> Option<Connection<Secured>> {
    let refused = |error: &io::Error| match error.kind() {
        // A probe that only opens the port.
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::TimedOut => {
        }
        _ => tracing::warn!(
            "gRPC client {peer} was refused: {error}; check its certificate and its CA"
        ),
    };
    let stream = shaken.inspect_err(refused).ok()?;
    let certificate =
        ClientCertificate::from_der(stream.get_ref().get_ref().1.peer_certificates()?.first()?);
    let certificate = certificate
        .inspect_err(|error| tracing::warn!("gRPC client {peer} was refused: {error:#}"))
        .ok()?;
    let Some(place) = limit.admit(peer.ip()) else {
        tracing::warn!(
            "gRPC client {peer} was refused: there are too many connections; close some"
        );
        return None;
    };
    if let Some(warning) = certificate.expiry_warning(Timestamp::now())
        && api.metrics.network.is_news(&certificate.key)
    {
        tracing::warn!("gRPC client {peer}: {warning}");
    }
    let caller = Caller(api.access.remote_actor(certificate, peer.ip()));
    Some(Connection::new(stream, caller).holding(place))
}

pub async fn serve_control(socket: ControlSocket, api: Arc<Api>, shutdown: Shutdown) {
    let connections = stream::repeat(()).filter_map(|()| async {
        match socket.accept().await {
            Ok(io) => {
                let caller = Caller::user(io.peer_cred().ok()?.uid().into());
                Some(Connection::new(io, caller))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection on the control socket: {error}");
                tokio::time::sleep(Duration::from_millis(500)).await;
                None
            }
        }
    });
    serve(connections, api, shutdown).await;
}

/// Lets a command work on a data directory with no server, through the same calls.
pub async fn serve_in_process(io: DuplexStream, api: Arc<Api>) {
    let connection = Connection::new(io, Caller::user(Uid::current()));
    serve(stream::iter([connection]).chain(stream::pending()), api, Shutdown::default()).await;
}

async fn serve<Io>(
    connections: impl Stream<Item = Connection<Io>>,
    api: Arc<Api>,
    shutdown: Shutdown,
) where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let served = async {
        let server = Server::builder()
            .max_concurrent_streams(STREAMS)
            .http2_keepalive_interval(Some(PING_INTERVAL));
        let routes = routes(api.clone()).await?.prepare();
        let gate =
            tower::service_fn(move |request| gate::pass(api.clone(), routes.clone(), request));
        anyhow::Ok(
            server
                .serve_with_incoming_shutdown(
                    gate,
                    connections.map(io::Result::Ok),
                    shutdown.begun(),
                )
                .await?,
        )
    };
    if let Err(error) = served.await {
        tracing::error!("gRPC stopped: {error:#}");
    }
}

pub(super) struct Connection<Io, Who = Caller> {
    io: Io,
    caller: Who,
    _place: Option<Permit>,
}

impl<Io, Who> Connection<Io, Who> {
    pub fn new(io: Io, caller: Who) -> Self {
        Self { io, caller, _place: None }
    }

    pub fn holding(self, place: Permit) -> Self {
        Self { _place: Some(place), ..self }
    }
}

impl<Io, Who: Clone + Send + Sync + 'static> Connected for Connection<Io, Who> {
    type ConnectInfo = Who;

    fn connect_info(&self) -> Who {
        self.caller.clone()
    }
}

impl<Io: AsyncRead + Unpin, Who: Unpin> AsyncRead for Connection<Io, Who> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl<Io: AsyncWrite + Unpin, Who: Unpin> AsyncWrite for Connection<Io, Who> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
