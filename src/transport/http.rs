//! HTTP connections: their limits, their timeouts and their end.

mod budget;
mod reply;
mod sendfile;

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, StatusCode,
    body::{Body as _, Incoming},
    header,
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
pub use reply::{Amend, Body, Reply, typed, whole};
pub use sendfile::Outbox;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    Holder, Listener, Shutdown, TlsServer,
    connection::{self, Watched},
};

/// No route takes more than a small form.
pub const MAX_BODY: usize = 64 * 1024;
const BODY_TIME: Duration = Duration::from_secs(30);
/// For a request's head, and for the silence between requests. Bodies that we send have no limit.
const HEAD_TIME: Duration = Duration::from_secs(30);
/// Also the most that waits in memory for one slow reader, beside the chunk that was just read.
const BUFFER: usize = 64 * 1024;
const STREAMS: u32 = 64;
/// One address may hide a whole hall. This bounds the buffers that it can fill.
const CONNECTIONS_EACH: usize = 4096;

const BUSY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 2\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

pub trait Handler: Send + Sync + 'static {
    const MAX_CONNECTIONS: usize;

    fn answer(&self, request: Request<Incoming>, link: Link) -> impl Future<Output = Reply> + Send;
}

/// The connection that a request came by.
#[derive(Clone)]
pub struct Link {
    pub peer: IpAddr,
    /// The address that `peer` reached.
    pub local: IpAddr,
    /// `None` under TLS, which must read what it sends.
    pub outbox: Option<Outbox>,
}

pub async fn read_body(body: &mut Incoming) -> Result<Bytes, String> {
    read_body_up_to(body, MAX_BODY).await
}

pub async fn read_body_up_to(body: &mut Incoming, bytes: usize) -> Result<Bytes, String> {
    match tokio::time::timeout(BODY_TIME, Limited::new(body, bytes).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        _ => Err(format!("the body must be whole, and at most {bytes} bytes")),
    }
}

pub async fn serve<H: Handler>(
    listener: Listener,
    tls: Option<TlsServer>,
    routes: H,
    shutdown: Shutdown,
) {
    let (tls, routes) = (tls.map(Arc::new), Arc::new(routes));
    let room = connection::connection_pool(H::MAX_CONNECTIONS, CONNECTIONS_EACH);
    loop {
        let (stream, peer, local) = tokio::select! {
            accepted = listener.accept() => accepted,
            () = shutdown.begun() => return,
        };
        let Some((holder, place, descriptor)) = connection::admit(&room, peer.ip()) else {
            if tls.is_none() {
                let _ = socket2::SockRef::from(&stream).send(BUSY);
            }
            continue;
        };
        let (tls, link) = (tls.clone(), Link { peer: peer.ip(), local: local.ip(), outbox: None });
        let (routes, stopping) = (routes.clone(), shutdown.clone());
        let evicted = holder.evicted();
        let served = async move {
            match tls {
                None => {
                    let (socket, outbox) = sendfile::Socket::new(stream);
                    let link = Link { outbox: Some(outbox), ..link };
                    let socket = Watched::new(socket, holder.clone(), descriptor);
                    converse(socket, false, (link, holder), routes, &stopping).await;
                }
                Some(tls) => match Box::pin(tls.accept(stream)).await {
                    Ok(stream) => {
                        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                        let stream = Watched::new(stream, holder.clone(), descriptor);
                        Box::pin(converse(stream, http2, (link, holder), routes, &stopping)).await;
                    }
                    Err(error) => tracing::debug!("{peer} HTTPS: {error}"),
                },
            }
        };
        shutdown.spawn(async move {
            tokio::select! { () = served => {}, () = evicted => {} }
            drop(place);
        });
        // Lets one that was evicted close, before its descriptor is needed.
        tokio::task::yield_now().await;
    }
}

fn busy() -> Reply {
    typed("text/plain", "503 too many replies are under way; try again\n")
        .code(StatusCode::SERVICE_UNAVAILABLE)
        .header(header::RETRY_AFTER, 2)
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    http2: bool,
    (link, holder): (Link, Arc<Holder>),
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

    let peer = link.peer;
    let service = service_fn(move |request: Request<Incoming>| {
        let (routes, link, holder) = (routes.clone(), link.clone(), holder.clone());
        let answer = async move {
            let has_body = !request.body().is_end_stream();
            let body =
                has_body.then(|| budget::BODIES.admit(&holder, MAX_BODY)).transpose().ok()?;
            let reply = routes.answer(request, link).await;
            drop(body);
            budget::charge(reply, &holder).await
        };
        Box::pin(async move { Ok::<_, Infallible>(answer.await.unwrap_or_else(busy)) })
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

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        net::TcpStream,
        time::Instant,
    };

    use super::*;

    struct Echo;

    impl Handler for Echo {
        const MAX_CONNECTIONS: usize = 2;

        async fn answer(&self, mut request: Request<Incoming>, _: Link) -> Reply {
            let body = read_body(request.body_mut()).await.unwrap_or_else(Bytes::from);
            Reply::new(whole(body))
        }
    }

    async fn rest(mut stream: impl AsyncRead + Unpin) -> String {
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();
        text
    }

    async fn ask(mut stream: TcpStream) -> String {
        stream.write_all(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n").await.unwrap();
        rest(stream).await
    }

    #[tokio::test]
    async fn a_connection_past_the_limit_is_told_to_come_back() {
        let listener = Listener::bind("HTTP", "--address", "127.0.0.1:0").await.unwrap();
        let address = listener.address;
        tokio::spawn(serve(listener, None, Echo, Shutdown::default()));
        let connect = async || TcpStream::connect(address).await.unwrap();
        let (first, _second) = (connect().await, connect().await);
        assert_eq!(rest(connect().await).await.as_bytes(), BUSY);
        assert!(ask(first).await.starts_with("HTTP/1.1 200"));
        assert!(ask(connect().await).await.starts_with("HTTP/1.1 200"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_falls_silent_is_let_go() {
        for (sent, limit, said) in [
            ("", HEAD_TIME, ""),
            ("GET / HT", HEAD_TIME, ""),
            ("GET / HTTP/1.1\r\n\r\n", HEAD_TIME, "200 OK"),
            ("POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf", BODY_TIME, "must be whole"),
        ] {
            let ((mut client, stream), start) = (duplex(BUFFER), Instant::now());
            let address = IpAddr::from([127, 0, 0, 1]);
            let (link, shutdown) =
                (Link { peer: address, local: address, outbox: None }, Shutdown::default());
            client.write_all(sent.as_bytes()).await.unwrap();
            let served =
                converse(stream, false, (link, Holder::new(address)), Arc::new(Echo), &shutdown);
            tokio::time::timeout(2 * limit, served).await.expect(sent);
            assert!(start.elapsed() >= limit && rest(client).await.contains(said), "{sent}");
        }
    }
}
