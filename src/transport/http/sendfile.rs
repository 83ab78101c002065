//! Files go from the page cache to a plain socket, with no copy and no buffer for a slow reader.
//!
//! hyper has no sendfile, so it is given stand-in bytes of the right length, and does its framing
//! around them. The socket knows them by their address, and sends the file in their place.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, ErrorKind, IoSlice, IoSliceMut},
    num::NonZeroUsize,
    ops::Range,
    os::unix::fs::FileExt,
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use nix::{errno::Errno, libc::MSG_MORE};
use parking_lot::Mutex;
use rustix::io::{ReadWriteFlags, preadv2};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};

const SPAN: usize = 2 << 20;
const BUFFER: usize = 64 << 10;

/// It is never read or written, so it takes no memory.
static STAND_IN: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; SPAN]);

type Span = (Arc<File>, Range<u64>);

/// What the stand-ins that hyper holds for one connection stand for, in order.
#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<VecDeque<Span>>>);

impl Outbox {
    /// A stand-in for the start of `range`. It must become the body's next frame at once.
    pub async fn post(&self, file: Arc<File>, range: Range<u64>) -> io::Result<Bytes> {
        let range = range.start..range.end.min(range.start + SPAN as u64);
        // sendfile would wait for the disk on a thread that also answers DHCP.
        if !is_cached(&file, &range) {
            let (file, range) = (file.clone(), range.clone());
            tokio::task::spawn_blocking(move || bring_into_cache(&file, range)).await??;
        }
        let stand_in = Bytes::from_static(&STAND_IN[..(range.end - range.start) as usize]);
        self.0.lock().push_back((file, range));
        Ok(stand_in)
    }
}

/// A guess from the two ends. A wrong one costs a wait, and no wrong byte.
fn is_cached(file: &File, range: &Range<u64>) -> bool {
    [range.start, range.end.saturating_sub(1)].into_iter().all(|at| {
        preadv2(file, &mut [IoSliceMut::new(&mut [0])], at, ReadWriteFlags::NOWAIT) == Ok(1)
    })
}

fn bring_into_cache(file: &File, range: Range<u64>) -> io::Result<()> {
    let mut buffer = [0; BUFFER];
    range.clone().step_by(BUFFER).try_for_each(|at| {
        file.read_exact_at(&mut buffer[..BUFFER.min((range.end - at) as usize)], at)
    })
}

pub struct Socket {
    stream: TcpStream,
    outbox: Outbox,
}

impl Socket {
    pub fn new(stream: TcpStream) -> (Self, Outbox) {
        let outbox = Outbox::default();
        (Self { stream, outbox: outbox.clone() }, outbox)
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (socket, mut spans) = (SockRef::from(&self.stream), self.outbox.0.lock());
        let Some((file, range)) = spans.front_mut() else {
            return match slices {
                [slice] => socket.send(slice),
                _ => socket.send_vectored(slices),
            };
        };
        let is_stand_in = |it: &IoSlice<'_>| STAND_IN.as_ptr_range().contains(&it.as_ptr());
        match slices.iter().position(is_stand_in) {
            // Better no file than a file of zeros.
            None => Err(io::Error::other("hyper has copied the stand-in for a file")),
            Some(0) => {
                let sent = send_span(&socket, file, range)?;
                range.start += sent as u64;
                spans.pop_front_if(|(_, range)| range.is_empty());
                Ok(sent)
            }
            Some(head) => socket.send_vectored_with_flags(&slices[..head], MSG_MORE),
        }
    }
}

fn send_span(socket: &SockRef<'_>, file: &File, range: &Range<u64>) -> io::Result<usize> {
    let start = usize::try_from(range.start).map_err(io::Error::other)?;
    let length = (range.end - range.start) as usize;
    let is_refusal = |error: &io::Error| {
        let errno = error.raw_os_error().map(Errno::from_raw);
        matches!(errno, Some(Errno::EINVAL | Errno::ENOSYS | Errno::EOPNOTSUPP))
    };
    let sent = match socket.sendfile(file, start, NonZeroUsize::new(length)) {
        // Not every file system can.
        Err(error) if is_refusal(&error) => {
            let mut buffer = vec![0; length.min(BUFFER)];
            let read = file.read_at(&mut buffer, range.start)?;
            socket.send(&buffer[..read])?
        }
        sent => sent?,
    };
    if sent == 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the file has shrunk"));
    }
    Ok(sent)
}

impl AsyncWrite for Socket {
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            match self.stream.try_io(Interest::WRITABLE, || self.write(slices)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    /// This is what keeps hyper from copying a body into its own buffer.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    /// A socket, and a task that returns all that was sent on it.
    async fn connect() -> (Socket, Outbox, tokio::task::JoinHandle<Vec<u8>>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (socket, outbox) = Socket::new(listener.accept().await.unwrap().0);
        let received = tokio::spawn(async move {
            let mut bytes = Vec::new();
            client.read_to_end(&mut bytes).await.unwrap();
            bytes
        });
        (socket, outbox, received)
    }

    fn file_of(size: usize) -> (Arc<File>, Vec<u8>) {
        let (file, mut bytes) = (tempfile::tempfile().unwrap(), vec![0; size]);
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        file.write_all_at(&bytes, 0).unwrap();
        (Arc::new(file), bytes)
    }

    #[tokio::test]
    async fn spans_of_a_cold_file_go_out_in_order_between_other_bytes() {
        let ((mut socket, outbox, received), (file, bytes)) = (connect().await, file_of(SPAN * 2));
        file.sync_all().unwrap();
        posix_fadvise(&*file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
        let long = outbox.post(file.clone(), 7..bytes.len() as u64).await.unwrap();
        let short = outbox.post(file, 1..4).await.unwrap();
        let mut all =
            Buf::chain(&b"head"[..], long).chain(&b"gap"[..]).chain(short).chain(&b"tail"[..]);
        socket.write_all_buf(&mut all).await.unwrap();
        drop(socket);
        let expected = [b"head", &bytes[7..7 + SPAN], b"gap", &bytes[1..4], b"tail"].concat();
        assert!(received.await.unwrap() == expected);
    }

    #[tokio::test]
    async fn a_file_that_shrinks_under_its_span_is_an_error() {
        let ((mut socket, outbox, received), (file, bytes)) = (connect().await, file_of(9000));
        let stand_in = outbox.post(file.clone(), 0..9000).await.unwrap();
        file.set_len(100).unwrap();
        assert_eq!(socket.write_all(&stand_in).await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
        drop(socket);
        assert_eq!(received.await.unwrap(), bytes[..100]);
    }

    #[tokio::test]
    async fn a_copy_of_a_stand_in_is_never_sent() {
        let (mut socket, outbox, received) = connect().await;
        let copy = Vec::from(&outbox.post(file_of(10).0, 0..10).await.unwrap()[..]);
        assert!(socket.write_all(&copy).await.is_err());
        drop(socket);
        assert_eq!(received.await.unwrap(), b"");
    }

    #[tokio::test]
    async fn a_file_that_sendfile_refuses_is_read_and_written() {
        let (mut socket, outbox, received) = connect().await;
        let (file, bytes) = (
            File::open("/proc/self/cmdline").unwrap(),
            std::fs::read("/proc/self/cmdline").unwrap(),
        );
        assert!(SockRef::from(&socket.stream).sendfile(&file, 0, None).is_err());
        let stand_in = outbox.post(Arc::new(file), 0..bytes.len() as u64).await.unwrap();
        socket.write_all(&stand_in).await.unwrap();
        drop(socket);
        assert_eq!(received.await.unwrap(), bytes);
    }
}
