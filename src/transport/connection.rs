//! A connection's place among the others, from before its first byte.

use std::{
    io::{self, ErrorKind, IoSlice},
    net::IpAddr,
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
    time::Duration,
};

use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::fair_share::{FairShare, Holder, Place, ShareLimits};

/// A real client speaks as soon as it has connected.
const PATIENCE: Duration = Duration::from_secs(2);
/// A browser opens six.
const KEPT: usize = 8;

/// The file descriptors that peers may hold, across all listeners. The rest are for the state, the
/// catalog, TFTP, BMCs and the control socket.
pub(super) static DESCRIPTORS: LazyLock<FairShare> = LazyLock::new(|| {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    let limit = usize::try_from(limit).unwrap_or(usize::MAX);
    let total = limit - (limit / 4).min(4096);
    connection_pool(total, total)
});

pub fn connection_pool(total: usize, per_address: usize) -> FairShare {
    FairShare::new(ShareLimits { total, per_address, kept: KEPT, patience: PATIENCE })
}

/// A new connection's holder, its place in its listener's `pool`, and its descriptor's.
pub fn admit(pool: &FairShare, peer: IpAddr) -> Option<(Arc<Holder>, Place, Place)> {
    let holder = Holder::new(peer);
    let (place, descriptor) = (pool.admit(&holder, 1).ok()?, DESCRIPTORS.admit(&holder, 1).ok()?);
    Some((holder, place, descriptor))
}

/// A stream that notes its progress, and fails once it is evicted.
pub struct Watched<Io> {
    io: Io,
    holder: Arc<Holder>,
    evicted: Pin<Box<WaitForCancellationFutureOwned>>,
    _descriptor: Place,
}

impl<Io> Watched<Io> {
    pub fn new(io: Io, holder: Arc<Holder>, descriptor: Place) -> Self {
        Self { io, evicted: Box::pin(holder.evicted()), holder, _descriptor: descriptor }
    }

    pub fn get_ref(&self) -> &Io {
        &self.io
    }

    fn watch<T>(&mut self, cx: &mut Context<'_>, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            self.holder.note_progress();
        }
        if self.holder.is_evicted()
            || poll.is_pending() && self.evicted.as_mut().poll(cx).is_ready()
        {
            return Poll::Ready(Err(ErrorKind::ConnectionAborted.into()));
        }
        poll
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Watched<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.io).poll_read(cx, buffer);
        self.watch(cx, poll)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Watched<Io> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.io).poll_write_vectored(cx, slices);
        self.watch(cx, poll)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
