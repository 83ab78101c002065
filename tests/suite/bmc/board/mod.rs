//! A BMC with cipher suite 17 and Supermicro's quirks, which no packaged simulator has.
//!
//! It shares no code with the product, and `proof` shows that ipmitool and FreeIPMI accept it.

mod commands;
mod lan;
mod proof;
mod settings;

use std::{
    collections::{HashMap, VecDeque},
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};

use super::{Peer, until};

pub const SUPERMICRO: u32 = 10876;
pub const DELL: u32 = 674;

/// How a board behaves. The default is a recent Supermicro.
#[derive(Clone)]
pub struct Quirks {
    pub vendor: u32,
    pub suites: Vec<u8>,
    /// The status that refuses any other suite. With `None` the request is ignored.
    pub suite_refusal: Option<u8>,
    pub kg: Vec<u8>,
    pub slots: usize,
    pub bad_checksums: bool,
    /// Hashes the privilege of Open Session in place of RAKP 1's, and misreports its console.
    pub x8: bool,
    pub refuses_off_when_off: bool,
    pub lacks_boot_timer: bool,
    pub forgets_boot_device: bool,
    /// Keeps only 19 bytes of a password that it is given.
    pub cuts_passwords: bool,
    /// How many times the old power state is read before a change shows.
    pub power_lag: usize,
    pub ignores_soft_off: bool,
    /// Forgets every login when the power changes, as when a shared NIC resets.
    pub shared_nic: bool,
    /// A command that is run, but not answered.
    pub mute: Option<[u8; 2]>,
    /// The completion codes that the next chassis commands get.
    pub busy: VecDeque<u8>,
    /// The same for the first command of a login, and for the last.
    pub busy_at_login: [VecDeque<u8>; 2],
    /// How a command begins, and the completion code that it gets once.
    pub refusals: Vec<(&'static [u8], u8)>,
    pub console_refusal: Option<u8>,
    /// Turns every key away, as when the host is off.
    pub takes_no_keys: bool,
    /// Answers every command but those of the login itself with random bytes.
    pub babble: Option<fastrand::Rng>,
}

impl Default for Quirks {
    fn default() -> Self {
        Self {
            vendor: SUPERMICRO,
            suites: vec![3, 17],
            suite_refusal: Some(0x11),
            kg: Vec::new(),
            slots: 4,
            bad_checksums: false,
            x8: false,
            refuses_off_when_off: false,
            lacks_boot_timer: false,
            forgets_boot_device: false,
            cuts_passwords: false,
            power_lag: 0,
            ignores_soft_off: false,
            shared_nic: false,
            mute: None,
            busy: VecDeque::new(),
            busy_at_login: Default::default(),
            refusals: Vec::new(),
            console_refusal: None,
            takes_no_keys: false,
            babble: None,
        }
    }
}

#[derive(Clone, Default)]
pub struct User {
    pub name: Vec<u8>,
    pub password: Vec<u8>,
    pub enabled: bool,
    /// The flags and the privilege limit, as Get User Access gives them.
    pub access: u8,
}

#[derive(Default)]
pub struct State {
    pub quirks: Quirks,
    pub on: bool,
    coming: Option<(bool, usize)>,
    /// What happened to the host: "on", "off", "soft", "cycle" or "reset".
    pub power_log: Vec<&'static str>,
    /// The boot flags at each power on.
    pub boots: Vec<[u8; 5]>,
    pub boot_options: HashMap<u8, Vec<u8>>,
    pub lan_options: HashMap<u8, Vec<u8>>,
    port: u16,
    policy: u8,
    pub settings: settings::Settings,
    pub users: [User; 5],
    /// Each command inside a login: when it came, then its function, number and data.
    pub commands: Vec<(Instant, Vec<u8>)>,
    /// The suite that each Open Session asked for.
    pub offers: Vec<u8>,
    pub refused_logins: usize,
    pub wrong_passwords: usize,
    logins: HashMap<u32, lan::Login>,
    console: Option<lan::Console>,
    /// What the host has printed, and the console has not yet delivered.
    pub printed: VecDeque<u8>,
    pub typed: Vec<u8>,
    pub breaks: usize,
}

impl State {
    pub fn logins(&self) -> usize {
        self.logins.len()
    }

    /// As after a reset of the BMC.
    pub fn forget_logins(&mut self) {
        self.logins.clear();
        self.console = None;
    }

    pub fn has_console(&self) -> bool {
        self.console.is_some()
    }

    /// The data of each time that a command came.
    pub fn received(&self, command: [u8; 2]) -> Vec<&[u8]> {
        self.commands.iter().filter_map(|(_, bytes)| bytes.strip_prefix(&command)).collect()
    }
}

/// It stops when dropped.
pub struct Board {
    pub peer: Peer,
    state: Arc<Mutex<State>>,
}

impl Board {
    pub fn start() -> Self {
        Self::with(Quirks::default())
    }

    pub fn with(quirks: Quirks) -> Self {
        Self::on_port(0, quirks)
    }

    /// Any port but 0 is for a test that has a network of its own.
    pub fn on_port(port: u16, quirks: Quirks) -> Self {
        Self::at(([127, 0, 0, 1], port).into(), quirks)
    }

    pub fn at(address: SocketAddr, quirks: Quirks) -> Self {
        let socket = UdpSocket::bind(address).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
        let peer = Peer::at(socket.local_addr().unwrap().port());
        let state = Arc::new(Mutex::new(State::new(quirks, peer)));
        let alive = Arc::downgrade(&state);
        thread::spawn(move || {
            let mut buffer = [0; 2048];
            loop {
                let received = socket.recv_from(&mut buffer).ok();
                let Some(state) = alive.upgrade() else { return };
                let mut state = state.lock();
                let reply = received.and_then(|(length, from)| {
                    Some((state.receive(&buffer[..length], from)?, from))
                });
                for (datagram, to) in reply.into_iter().chain(state.console_output()) {
                    drop(socket.send_to(&datagram, to));
                }
            }
        });
        Self { peer, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn wait(&self, what: &str, is_so: impl Fn(&State) -> bool) {
        until(what, || is_so(&self.state()));
    }

    /// Lets a change of power that was held back happen.
    pub fn catch_up(&self) {
        let mut state = self.state();
        state.quirks.power_lag = 0;
        state.coming = state.coming.map(|(on, _)| (on, 0));
    }

    /// Has the host print on its serial port.
    pub fn print(&self, text: &str) {
        self.state().printed.extend(text.bytes());
    }
}
