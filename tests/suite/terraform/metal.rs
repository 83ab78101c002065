//! A server with no emulator: the test BMC, a scripted installer, and the real agent.

use std::{
    collections::BTreeSet,
    fs,
    net::SocketAddr,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use crate::{
    bmc::board::Board,
    disks::played::{self, Ramdisk},
    identity::node::Node,
    support::{PATIENCE, Server, http, wait_for},
};

pub const HOST_KEY: &str = "ssh-ed25519 AAAA";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    Wiped,
    Stopped,
    Revoked,
    LostSecret(String),
}

#[derive(Default)]
pub struct Host {
    /// How many installs have begun.
    pub installs: usize,
    pub erases: usize,
    /// Keeps an install from finishing.
    pub stalled: bool,
    /// Keeps it in its firmware, asking for a network that does not answer.
    pub is_unplugged: bool,
    pub disk: Option<Node>,
    /// The config that was installed.
    pub ignition: String,
    /// In place of the disk's usual `systemctl`.
    pub systemctl: Option<&'static str>,
    boots: usize,
    ticket: Option<String>,
    running: bool,
    ended: bool,
    /// The secrets that its running system had at the last look.
    secrets: BTreeSet<String>,
    harms: Vec<Harm>,
}

pub struct Metal {
    pub mac: String,
    pub board: Arc<Board>,
    host: Arc<Mutex<Host>>,
    thread: Option<JoinHandle<()>>,
}

impl Metal {
    pub fn new(server: &Server, number: u8) -> Self {
        let (mac, http) = (format!("52:54:00:00:00:{number:02x}"), server.address("HTTP"));
        played::publish(&server.data);
        let (board, host) = (Arc::new(Board::start()), Arc::new(Mutex::new(Host::default())));
        let own = (mac.clone(), board.clone(), host.clone());
        let thread = thread::spawn(move || {
            let (mac, board, host) = own;
            while !host.lock().ended {
                host.lock().step(&board, http, &mac);
                thread::sleep(Duration::from_millis(20));
            }
        });
        Self { mac, board, host, thread: Some(thread) }
    }

    /// Its BMC's address. The login is admin/password.
    pub fn bmc(&self) -> String {
        self.board.peer.config(json!({}))["address"].as_str().unwrap().into()
    }

    pub fn host(&self) -> MutexGuard<'_, Host> {
        self.host.lock()
    }

    pub fn is_on(&self) -> bool {
        self.board.state().on
    }

    /// A file of its disk, or nothing.
    pub fn read(&self, path: &str) -> String {
        self.host().disk.as_ref().map(|it| it.read(path)).unwrap_or_default()
    }

    pub fn wait_for(&self, path: &str, text: &str) {
        let what = format!("{path} to hold {text:?}");
        wait_for(&what, PATIENCE, || self.read(path).contains(text).then_some(()));
    }
}

impl Host {
    pub fn is_installing(&self) -> bool {
        self.ticket.is_some()
    }

    /// Whether its system runs, and has never had a token.
    pub fn is_enrolling(&self) -> bool {
        self.running && !self.disk.as_ref().is_some_and(|disk| disk.path("run/tokens").exists())
    }

    /// What it has suffered since this was last asked.
    pub fn take_harms(&mut self) -> Vec<Harm> {
        self.watch_secrets();
        std::mem::take(&mut self.harms)
    }

    fn watch_secrets(&mut self) {
        let Some(disk) = self.disk.as_ref().filter(|_| self.running) else { return };
        // A listing can miss a file that is being replaced, and a look at its path cannot.
        let (kept, lost) = std::mem::take(&mut self.secrets)
            .into_iter()
            .partition(|name| disk.path("run/secrets").join(name).exists());
        self.secrets = kept;
        self.harms.extend(lost.into_iter().map(Harm::LostSecret));
        let files = fs::read_dir(disk.path("run/secrets")).into_iter().flatten().flatten();
        let names = files.map(|file| file.file_name().into_string().unwrap());
        self.secrets.extend(names.filter(|name| !name.contains('.')));
    }

    fn stop(&mut self) {
        self.harms.extend(std::mem::take(&mut self.running).then_some(Harm::Stopped));
        self.secrets.clear();
    }

    /// Its firmware always tries the network first, which is the harder case for its disk.
    fn step(&mut self, board: &Board, server: SocketAddr, mac: &str) {
        let ask = |method, target: &str| http::request(server, method, target, &[], "");
        let (on, boots) = Some(board.state()).map(|it| (it.on, it.boots.len())).unwrap();
        if !on || boots != self.boots {
            self.stop();
            self.ticket = None;
            self.disk.iter_mut().for_each(Node::cut_power);
        }
        self.watch_secrets();
        if on && boots != self.boots && !self.is_unplugged {
            self.boots = boots;
            let script = ask("GET", &format!("/ipxe?mac={mac}")).ok();
            if let Some(ramdisk) = Ramdisk::of_script(server, &script) {
                (self.disk, self.erases) = (None, self.erases + 1);
                self.harms.push(Harm::Wiped);
                ramdisk.erase(json!([played::disk("sda", "S1", 480)]));
                board.state().on = false;
            } else if let Some(at) = script.find("/boot/") {
                let id = script[at + "/boot/".len()..].split(['/', ' ', '\n']).next().unwrap();
                (self.disk, self.ticket) = (None, Some(format!("/boot/{id}")));
                self.installs += 1;
                self.harms.push(Harm::Wiped);
            } else if let Some(disk) = &mut self.disk {
                disk.write("calls", "");
                disk.reset();
                self.running = true;
            }
        }
        if let Some(ticket) = self.ticket.take_if(|_| !self.stalled) {
            self.ignition = ask("GET", &format!("{ticket}/disk-ignition")).ok();
            let mut disk = Node::installed(&self.ignition);
            disk.write("ssh/ssh_host_ed25519_key.pub", HOST_KEY);
            self.systemctl.iter().for_each(|script| disk.write("bin/systemctl", script));
            assert!(ask("POST", &format!("{ticket}/installed")).status < 300);
            disk.start();
            (self.disk, self.running) = (Some(disk), true);
        }
        if let Some(disk) = &mut self.disk
            && self.running
            && disk.read("calls").contains("poweroff")
        {
            disk.shut_down();
            board.state().on = false;
            self.stop();
        }
    }
}

impl Drop for Metal {
    fn drop(&mut self) {
        self.host().ended = true;
        let outcome = self.thread.take().unwrap().join();
        assert!(outcome.is_ok() || thread::panicking(), "the machine {} failed", self.mac);
    }
}
