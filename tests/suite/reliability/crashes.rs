//! Kills the server at random moments under mixed load, and holds it to what its clients were told.
//!
//! RACKBOOT_TEST_CRASHES sets the number of kills, and RACKBOOT_TEST_SEED repeats their timing.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket},
    panic,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use dhcproto::{
    Decodable, Encodable,
    v4::{DhcpOption, Flags, Message, MessageType},
};
use nix::{
    sched::{CloneFlags, unshare},
    sys::signal::Signal,
};
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::{
    bmc::board::Board,
    server::{LIVE, MAC, data},
    support::{Data, Server, have, run, skip},
};

const HTTP: &str = "10.77.0.1:8080";
const NETWORK: &str = "ip link set lo up && ip link add rack type veth peer name nic && ip address add 10.77.0.1/16 dev rack \
    && ip link set rack up && ip link set nic up && echo 1 | tee /proc/sys/net/ipv4/conf/*/accept_local \
    && echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter";

fn setting(name: &str) -> Option<u64> {
    env::var(format!("RACKBOOT_TEST_{name}")).ok().map(|it| it.parse().unwrap())
}

/// The body of a 200 that arrived whole.
fn ask(method: &str, target: &str, token: &str) -> Option<String> {
    let (mut stream, mut reply) = (TcpStream::connect(HTTP).ok()?, String::new());
    let request = format!(
        "{method} {target} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    (head.starts_with("HTTP/1.1 200") && head.contains(&format!("Content-Length: {}", body.len())))
        .then(|| body.into())
}

fn ticket_of(script: &str) -> Option<&str> {
    script[script.find("/boot/")?..].split_whitespace().next()
}

/// One client, and what it has been told.
trait Client: Send {
    /// `None` if the server went away.
    fn act(&mut self, data: &Data) -> Option<()>;
    fn check(&mut self, server: &Server);
}

/// Replaces a group whose machine would otherwise get the catch-all.
#[derive(Default)]
struct Puts {
    stored: u64,
    sent: u64,
}

impl Client for Puts {
    fn act(&mut self, data: &Data) -> Option<()> {
        self.sent += 1;
        let file = data.scratch("put.json");
        let metadata = json!({"version": self.sent.to_string(), "zz": "x".repeat(20_000)});
        fs::write(
            &file,
            json!({"profile": "live", "selector": {"put": "yes"}, "metadata": metadata})
                .to_string(),
        )
        .unwrap();
        let mut put = data.command(&["group", "put", file.to_str().unwrap(), "--state-path"]);
        // With no data directory named, it cannot fall back on writing the file itself.
        let ran = run(put.arg(data.path("state")).env_remove("RACKBOOT_DATA_PATH"));
        (ran.code == Some(0)).then(|| self.stored = self.sent)
    }

    fn check(&mut self, server: &Server) {
        let metadata = server.get("/metadata?put=yes").ok();
        let version = metadata.lines().find_map(|line| line.strip_prefix("VERSION=")?.parse().ok());
        assert!(
            (self.stored..=self.sent).contains(&version.unwrap_or(0)),
            "{version:?} after {} was stored",
            self.stored
        );
    }
}

/// Boots one machine again and again, and uses each token.
#[derive(Default)]
struct Boots {
    ended: Option<String>,
    used: Option<String>,
    latest: Option<String>,
}

impl Client for Boots {
    fn act(&mut self, _: &Data) -> Option<()> {
        let script = ask("GET", "/ipxe?role=worker&mac=02:00:00:00:00:01", "")?;
        let token =
            self.latest.insert(ask("GET", &format!("{}/generic", ticket_of(&script)?), "")?);
        ask("GET", "/v1/whoami", token)?;
        self.ended = self.used.replace(token.clone());
        Some(())
    }

    fn check(&mut self, server: &Server) {
        self.ended
            .iter()
            .for_each(|token| assert_eq!(server.whoami(token), Err("superseded".into())));
        self.latest.iter().for_each(|token| assert!(server.whoami(token).is_ok()));
    }
}

#[derive(Default)]
struct Installs {
    next: u32,
    done: Vec<String>,
}

impl Client for Installs {
    fn act(&mut self, _: &Data) -> Option<()> {
        self.next += 1;
        let target = format!("/ipxe?pool=new&mac=0201{:08x}", self.next);
        ask("POST", &format!("{}/installed", ticket_of(&ask("GET", &target, "")?)?), "")?;
        self.done.push(target);
        Some(())
    }

    fn check(&mut self, server: &Server) {
        for target in self.done.drain(..).rev().take(20) {
            assert_eq!(ticket_of(&server.get(&target).ok()), None, "{target} installs again");
        }
    }
}

struct Leases {
    socket: UdpSocket,
    random: fastrand::Rng,
    held: BTreeMap<Ipv4Addr, [u8; 6]>,
}

impl Leases {
    fn new(seed: u64) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        socket.bind_device(Some(b"nic")).unwrap();
        socket.set_broadcast(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        socket.bind(&SocketAddr::from(([0; 4], 68)).into()).unwrap();
        Self {
            socket: socket.into(),
            random: fastrand::Rng::with_seed(seed),
            held: BTreeMap::new(),
        }
    }

    fn ask(&self, mac: [u8; 6], options: &[DhcpOption]) -> Option<Message> {
        let none = Ipv4Addr::UNSPECIFIED;
        let mut message = Message::new(none, none, none, none, &mac);
        message.set_flags(Flags::default().set_broadcast());
        options.iter().for_each(|option| drop(message.opts_mut().insert(option.clone())));
        self.socket.send_to(&message.to_vec().unwrap(), "255.255.255.255:67").unwrap();
        let mut buffer = [0; 1500];
        let replies = std::iter::from_fn(|| {
            Message::from_bytes(self.socket.recv(&mut buffer).ok().map(|size| &buffer[..size])?)
                .ok()
        });
        replies.into_iter().find(|reply| reply.xid() == message.xid())
    }
}

impl Client for Leases {
    fn act(&mut self, _: &Data) -> Option<()> {
        let mac = [2, 2, 0, 0, self.random.u8(..16), self.random.u8(..)];
        let address = self.ask(mac, &[DhcpOption::MessageType(MessageType::Discover)])?.yiaddr();
        let request = [
            DhcpOption::MessageType(MessageType::Request),
            DhcpOption::RequestedIpAddress(address),
            DhcpOption::ServerIdentifier([10, 77, 0, 1].into()),
        ];
        assert_eq!(self.ask(mac, &request)?.opts().msg_type(), Some(MessageType::Ack));
        assert_eq!(*self.held.entry(address).or_insert(mac), mac, "{address} went to two machines");
        Some(())
    }

    fn check(&mut self, server: &Server) {
        let listed = server.cli(&["lease", "list"]).ok();
        let bound = listed.lines().filter(|line| line.contains(" bound ")).map(|line| {
            let words: Vec<_> = line.split_whitespace().collect();
            (words[0].parse::<Ipv4Addr>().unwrap(), words[1].replace(':', ""))
        });
        let bound: BTreeMap<_, _> = bound.collect();
        for (address, mac) in &self.held {
            assert_eq!(bound.get(address), Some(&hex::encode(mac)), "the lease of {address}");
        }
    }
}

struct Provisions {
    board: Board,
    asked: usize,
    succeeded: bool,
}

impl Client for Provisions {
    fn act(&mut self, data: &Data) -> Option<()> {
        // Once between two crashes, so that a second start shows.
        if self.asked > 0 {
            thread::sleep(Duration::from_millis(10));
            return None;
        }
        self.asked += 1;
        self.succeeded =
            data.cli(&["machine", "provision", "node1", "--no-wait", "--stagger=0"]).code
                == Some(0);
        self.succeeded.then_some(())
    }

    fn check(&mut self, server: &Server) {
        let mut board = self.board.state();
        let starts = board.power_log.drain(..).filter(|it| *it == "on").count();
        assert!(starts <= std::mem::take(&mut self.asked), "a provision started it twice");
        // A real BMC drops the logins of a dead server after a minute.
        board.forget_logins();
        // From on, a provision rests for longer than the server lives.
        board.on = !board.on && starts == 0 && !self.succeeded;
        drop(board);
        assert!(!std::mem::take(&mut self.succeeded) || server.machine("node1")["armed"] == true);
    }
}

fn crash_again_and_again() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    run(Command::new("sh").args(["-c", NETWORK]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")).ok();
    let seed = setting("SEED").unwrap_or_else(|| fastrand::u64(..));
    eprintln!("RACKBOOT_TEST_SEED={seed}");
    let (data, board, mut random) = (data(), Board::start(), fastrand::Rng::with_seed(seed));
    fs::remove_file(data.path("machines/node1.yaml")).unwrap();
    let bmc = board.peer.config(json!({"record_console": false}));
    data.write(
        "machines/node1.json",
        json!({"macs": [MAC], "labels": {"role": "worker"}, "bmc": bmc}).to_string(),
    );
    data.write("groups/all.yaml", "selector: {}\n");
    data.write(
        "groups/new.yaml",
        "profile: wipe\nselector: {pool: new}\nrackboot: {auto_install: true}\n",
    );
    data.write("profiles/wipe.yaml", format!("{LIVE}rackboot: {{install: true}}\n"));
    let flags = [
        "--address",
        HTTP,
        "--dhcp=server",
        "--dhcp-interface=rack",
        "--dhcp-range=10.77.1.0-10.77.31.0",
        "--max-discovered=10000000",
    ];
    let mut server = data.serve(&flags);
    let mut clients: [(Box<dyn Client>, usize); 5] = [
        (Box::<Puts>::default(), 0),
        (Box::<Boots>::default(), 0),
        (Box::<Installs>::default(), 0),
        (Box::new(Leases::new(seed)), 0),
        (Box::new(Provisions { board, asked: 0, succeeded: false }), 0),
    ];

    let (crashes, mut round) = (setting("CRASHES").unwrap_or(12), 0);
    // It goes on until each client has had answers that could be lost.
    while round < crashes || clients.iter().any(|(_, answers)| *answers == 0) {
        assert!(round < crashes + 60, "a client never got an answer: {:?}", clients.map(|it| it.1));
        let is_dead = AtomicBool::new(false);
        thread::scope(|scope| {
            for (client, answers) in &mut clients {
                let (data, is_dead) = (&data, &is_dead);
                scope.spawn(move || {
                    while !is_dead.load(Ordering::Relaxed) {
                        *answers += usize::from(client.act(data).is_some());
                    }
                });
            }
            thread::sleep(Duration::from_millis(
                random.u64(..400 + 50 * round.saturating_sub(crashes)),
            ));
            server.signal(Signal::SIGKILL);
            is_dead.store(true, Ordering::Relaxed);
        });
        server.wait();
        fs::write(data.scratch("log"), "").unwrap();
        server.restart();
        clients.iter_mut().for_each(|(client, _)| client.check(&server));
        round += 1;
    }
    eprintln!(
        "{round} crashes; puts, boots, installs, leases and provisions answered: {:?}",
        clients.map(|it| it.1)
    );
}

#[test]
fn what_was_acknowledged_survives() {
    let is_root = nix::unistd::geteuid().is_root() || skip("a thread's own network needs root");
    if is_root && have(&["ip"]) {
        thread::spawn(crash_again_and_again).join().unwrap_or_else(|it| panic::resume_unwind(it));
    }
}
