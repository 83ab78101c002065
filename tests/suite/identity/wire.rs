//! A cable between an agent and the server, which gives the agent an address of its own.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use crate::support::http::connect_from;

pub struct Wire {
    pub address: SocketAddr,
    is_cut: Arc<AtomicBool>,
}

impl Wire {
    /// The server sees its connections come from `source`.
    pub fn new(source: Ipv4Addr, server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Self { address: listener.local_addr().unwrap(), is_cut: Arc::default() };
        let (is_cut, left_open) = (wire.is_cut.clone(), Arc::new(Mutex::new(Vec::new())));
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = connect_from(source, server);
                let ends = [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)];
                for (mut from, mut to) in ends {
                    let (is_cut, left_open) = (is_cut.clone(), left_open.clone());
                    thread::spawn(move || {
                        let _ = io::copy(&mut from, &mut to);
                        match is_cut.load(Ordering::SeqCst) {
                            true => left_open.lock().unwrap().extend([from, to]),
                            false => drop(to.shutdown(Shutdown::Both)),
                        }
                    });
                }
            }
        });
        wire
    }

    /// From now on the server is not told when a connection ends, as when a machine loses power.
    pub fn go_silent(&self) {
        self.is_cut.store(true, Ordering::SeqCst);
    }
}
