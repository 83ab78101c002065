//! One UDP socket for a whole hall, since 100,000 machines cannot each have their own.

use std::{
    cell::RefCell,
    collections::HashMap,
    io::{self, IoSlice, IoSliceMut},
    net::{Ipv4Addr, SocketAddrV4},
    os::fd::AsRawFd,
    rc::Rc,
};

use anyhow::Result;
use nix::{
    libc,
    sys::socket::{
        ControlMessage, ControlMessageOwned, MsgFlags, MultiHeaders, SockaddrIn, recvmmsg, sendmsg,
        setsockopt, sockopt,
    },
};
use tokio::{io::Interest, net::UdpSocket, sync::mpsc};

const BATCH: usize = 64;
/// Real machines do not share a buffer, so none may lose a datagram to another's.
const RECEIVE_BUFFER: usize = 256 << 20;

/// Whom a datagram is for, from the address that it was sent to and its bytes.
type Addressee = fn(Ipv4Addr, &[u8]) -> Option<u32>;
pub type Datagram = (SocketAddrV4, Vec<u8>);

pub struct Switchboard {
    socket: UdpSocket,
    lines: RefCell<HashMap<u32, mpsc::UnboundedSender<Datagram>>>,
}

/// One client's share of the socket.
pub struct Line {
    board: Rc<Switchboard>,
    key: u32,
    pub inbox: mpsc::UnboundedReceiver<Datagram>,
}

impl Switchboard {
    /// It receives until the row ends.
    pub async fn open(port: u16, addressee: Addressee) -> Result<Rc<Self>> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
        setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
        setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER)?;
        let board = Rc::new(Self { socket, lines: RefCell::default() });
        tokio::task::spawn_local(board.clone().receive(addressee));
        Ok(board)
    }

    pub fn line(self: &Rc<Self>, key: u32) -> Line {
        let (sender, inbox) = mpsc::unbounded_channel();
        self.lines.borrow_mut().insert(key, sender);
        Line { board: self.clone(), key, inbox }
    }

    async fn receive(self: Rc<Self>, addressee: Addressee) -> io::Result<()> {
        let mut buffers = vec![[0; 1500]; BATCH];
        let control = nix::cmsg_space!(libc::in_pktinfo);
        let mut headers = MultiHeaders::<SockaddrIn>::preallocate(BATCH, Some(control));
        loop {
            let read = || {
                let mut parts: Vec<_> =
                    buffers.iter_mut().map(|it| [IoSliceMut::new(it)]).collect();
                let (fd, lines) = (self.socket.as_raw_fd(), self.lines.borrow());
                for message in recvmmsg(fd, &mut headers, &mut parts, MsgFlags::empty(), None)? {
                    let (Some(ControlMessageOwned::Ipv4PacketInfo(to)), Some(from), Some(bytes)) =
                        (message.cmsgs()?.next(), message.address, message.iovs().next())
                    else {
                        continue;
                    };
                    let to = Ipv4Addr::from_bits(u32::from_be(to.ipi_addr.s_addr));
                    if let Some(line) = addressee(to, bytes).and_then(|key| lines.get(&key)) {
                        let _ = line.send((from.into(), bytes.to_vec()));
                    }
                }
                Ok(())
            };
            self.socket.async_io(Interest::READABLE, read).await?;
            tokio::task::yield_now().await;
        }
    }
}

impl Line {
    /// What the kernel has no room for is lost, as on a wire.
    pub fn send(&self, bytes: &[u8], from: Ipv4Addr, to: SocketAddrV4) {
        let from = libc::in_addr { s_addr: from.to_bits().to_be() };
        let source = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: from, ipi_addr: from };
        let _ = sendmsg(
            self.board.socket.as_raw_fd(),
            &[IoSlice::new(bytes)],
            &[ControlMessage::Ipv4PacketInfo(&source)],
            MsgFlags::empty(),
            Some(&SockaddrIn::from(to)),
        );
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.board.lines.borrow_mut().remove(&self.key);
    }
}
