//! HTTP connections: their limits, their timeouts and their end.

use std::{convert::Infallible, io, net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http_body_util::{BodyExt, Either, Full, Limited, StreamBody};
use hyper::{
    Request, Response,
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Semaphore,
};

use super::{Listener, Shutdown, TlsServer};

/// No route takes more than a small form.
const MAX_BODY: usize = 64 * 1024;
const BODY_TIME: Duration = Duration::from_secs(30);
/// For a request's head, and for the silence between requests. Bodies that we send have no limit.
const HEAD_TIME: Duration = Duration::from_secs(30);
/// Also the most that waits in memory for one slow reader, beside the chunk that was just read.
const BUFFER: usize = 64 * 1024;
const STREAMS: u32 = 64;

const BUSY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 2\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

pub type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;
pub type Reply = Response<Body>;

pub trait Handler: Send + Sync + 'static {
    const MAX_CONNECTIONS: usize;

    /// `local` is the address that `peer` reached.
    fn answer(
        &self,
        request: Request<Incoming>,
        peer: IpAddr,
        local: IpAddr,
    ) -> impl Future<Output = Reply> + Send;
}

pub async fn read_body(body: &mut Incoming) -> Result<Bytes, String> {
    match tokio::time::timeout(BODY_TIME, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        _ => Err(format!("the body must be whole, and at most {MAX_BODY} bytes")),
    }
}

pub async fn serve<H: Handler>(
    listener: Listener,
    tls: Option<TlsServer>,
    routes: H,
    shutdown: Shutdown,
) {
    let (tls, routes) = (tls.map(Arc::new), Arc::new(routes));
    let room = Arc::new(Semaphore::new(H::MAX_CONNECTIONS));
    loop {
        let (stream, peer, local) = tokio::select! {
            accepted = listener.accept() => accepted,
            () = shutdown.begun() => return,
        };
        let Ok(place) = room.clone().try_acquire_owned() else {
            if tls.is_none() {
                let _ = socket2::SockRef::from(&stream).send(BUSY);
            }
            continue;
        };
        let (tls, ends) = (tls.clone(), (peer.ip(), local.ip()));
        let (routes, stopping) = (routes.clone(), shutdown.clone());
        shutdown.spawn(async move {
            match tls {
                None => converse(stream, false, ends, routes, &stopping).await,
                Some(tls) => match Box::pin(tls.accept(stream)).await {
                    Ok(stream) => {
                        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                        Box::pin(converse(stream, http2, ends, routes, &stopping)).await;
                    }
                    Err(error) => tracing::debug!("{peer} HTTPS: {error}"),
                },
            }
            drop(place);
        });
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    http2: bool,
    (peer, local): (IpAddr, IpAddr),
    routes: Arc<impl Handler>,
    shutdown: &Shutdown,
) {
    let mut builder = Builder::new(TokioExecutor::new());
    // Some firmware matches header names by their usual case. Some clients close their half of the
    // connection once they have asked.
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .title_case_headers(true);
    builder.http1().half_close(true).max_buf_size(BUFFER);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(HEAD_TIME)
        .max_concurrent_streams(STREAMS);
    builder.http2().max_send_buf_size(BUFFER);
    let builder = if http2 { builder.http2_only() } else { builder.http1_only() };

    let service = service_fn(move |request| {
        let routes = routes.clone();
        Box::pin(async move { Ok::<_, Infallible>(routes.answer(request, peer, local).await) })
    });
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    tokio::pin!(connection);
    let ended = tokio::select! {
        ended = connection.as_mut() => ended,
        () = shutdown.begun() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!("{peer} HTTP: {error}");
    }
}
