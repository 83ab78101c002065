//! A transfer's own socket, which sends a whole window in one call where the kernel can.

use std::{
    cell::RefCell,
    io::{self, ErrorKind, IoSliceMut},
    os::fd::AsRawFd,
};

use nix::sys::socket::{MsgFlags, MultiHeaders, recvmmsg, setsockopt, sockopt::UdpGsoSegment};
use socket2::SockRef;
use tokio::{io::Interest, net::UdpSocket, task::coop::consume_budget};

use crate::tftp::transfer::Burst;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Offload {
    Untried,
    On,
    /// By the kernel, by the route's device, or for the size of this transfer's windows.
    Refused,
}

pub struct Port {
    socket: UdpSocket,
    offload: Offload,
    /// What has been read and not yet returned, the oldest first.
    unread: [Option<Head>; 2],
}

/// The start of a datagram, and how much of that it has. An ACK, or the start of an ERROR, is all that we read.
type Head = ([u8; 4], usize);

thread_local! {
    static HEADERS: RefCell<MultiHeaders<()>> = RefCell::new(MultiHeaders::preallocate(2, None));
}

impl Port {
    /// `socket` is connected to the client.
    pub fn new(socket: UdpSocket) -> Self {
        Self { socket, offload: Offload::Untried, unread: [None; 2] }
    }

    /// Cancel safe.
    pub async fn receive(&mut self) -> io::Result<Head> {
        loop {
            if let Some(head) = self.unread.iter_mut().find_map(Option::take) {
                return Ok(head);
            }
            // A client that never pauses must not keep the thread.
            consume_budget().await;
            let ready = self.socket.ready(Interest::READABLE | Interest::ERROR).await?;
            // `try_io` takes only one.
            let interest = if ready.is_readable() { Interest::READABLE } else { Interest::ERROR };
            // To ask for two shows that there was only one, which spares each block a third system call.
            let read = self.socket.try_io(interest, || {
                self.unread = read_two(&self.socket)?;
                self.unread[1].map(drop).ok_or(ErrorKind::WouldBlock.into())
            });
            read.or_else(|error| {
                (error.kind() == ErrorKind::WouldBlock).then_some(()).ok_or(error)
            })?;
        }
    }

    /// What cannot be sent is lost like any other datagram, and sent again.
    pub async fn send(&mut self, burst: &Burst) {
        if burst.datagrams().len() > 1 && self.offload == Offload::Untried {
            let is_set = self.cut_into(burst.size).is_ok();
            self.offload = if is_set { Offload::On } else { Offload::Refused };
        }
        if self.offload == Offload::On {
            if self.send_one(&burst.bytes).await.is_ok() {
                return;
            }
            self.stop_offload();
        }
        for datagram in burst.datagrams() {
            let _ = self.send_one(datagram).await;
        }
    }

    /// Before a datagram that may be longer than a block.
    pub fn stop_offload(&mut self) {
        let _ = self.cut_into(0);
        self.offload = Offload::Refused;
    }

    async fn send_one(&self, bytes: &[u8]) -> io::Result<usize> {
        match SockRef::from(&self.socket).send(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.socket.send(bytes).await,
            sent => sent,
        }
    }

    fn cut_into(&self, size: usize) -> io::Result<()> {
        let size = size.try_into().map_err(io::Error::other)?;
        Ok(setsockopt(&self.socket, UdpGsoSegment, &size)?)
    }
}

fn read_two(socket: &UdpSocket) -> io::Result<[Option<Head>; 2]> {
    let mut starts = [[0; 4]; 2];
    let lengths = HEADERS.with_borrow_mut(|headers| {
        let mut parts = starts.each_mut().map(|start| [IoSliceMut::new(start)]);
        let mut all = recvmmsg(socket.as_raw_fd(), headers, &mut parts, MsgFlags::empty(), None)?;
        io::Result::Ok([(); 2].map(|()| all.next().map(|message| message.bytes)))
    })?;
    Ok([0, 1].map(|at| lengths[at].map(|length| (starts[at], length))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a burst, sees that it arrives as its datagrams, and says how it went.
    async fn send(burst: Burst) -> Offload {
        let bind = async || UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (ours, client) = (bind().await, bind().await);
        ours.connect(client.local_addr().unwrap()).await.unwrap();
        let (mut port, mut buffer) = (Port::new(ours), vec![0; 1 << 16]);
        port.send(&burst).await;
        for datagram in burst.datagrams() {
            let length = client.recv(&mut buffer).await.unwrap();
            assert_eq!(&buffer[..length], datagram);
        }
        port.offload
    }

    #[tokio::test]
    async fn datagrams_that_wait_together_are_all_read_in_order() {
        let bind = async || UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (ours, client) = (bind().await, bind().await);
        client.connect(ours.local_addr().unwrap()).await.unwrap();
        let mut port = Port::new(ours);
        for count in [1, 2, 3, 1, 5] {
            for number in 0..count {
                client.send(&[number; 9][..usize::from(number) * 2]).await.unwrap();
            }
            for number in 0..count {
                let (start, length) = port.receive().await.unwrap();
                assert_eq!(start[..length], [number; 4][..usize::from(number * 2).min(4)]);
            }
        }
    }

    fn burst(length: usize, size: usize) -> Burst {
        Burst { bytes: (0..length).map(|at| (at % 251) as u8).collect(), size }
    }

    #[tokio::test]
    async fn a_window_arrives_as_its_blocks() {
        assert_ne!(send(burst(3 * 1472 + 4, 1472)).await, Offload::Untried);
        assert_eq!(send(burst(1472, 1472)).await, Offload::Untried);
    }

    #[tokio::test]
    async fn a_window_that_the_kernel_will_not_cut_up_goes_a_block_at_a_time() {
        assert_eq!(send(burst(80_000, 20_000)).await, Offload::Refused);
    }
}
