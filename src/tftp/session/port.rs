//! A transfer's own socket, which sends a whole window in one call where the kernel can.

use std::io;

use nix::sys::socket::{setsockopt, sockopt::UdpGsoSegment};
use socket2::SockRef;
use tokio::net::UdpSocket;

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
}

impl Port {
    /// `socket` is connected to the client.
    pub fn new(socket: UdpSocket) -> Self {
        Self { socket, offload: Offload::Untried }
    }

    /// Cancel safe.
    pub async fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.recv(buffer).await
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
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.socket.send(bytes).await
            }
            sent => sent,
        }
    }

    fn cut_into(&self, size: usize) -> io::Result<()> {
        let size = size.try_into().map_err(io::Error::other)?;
        Ok(setsockopt(&self.socket, UdpGsoSegment, &size)?)
    }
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
