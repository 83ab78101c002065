//! Kills the server at random moments under mixed load, and holds it to what its clients were told.
//!
//! RACKBOOT_TEST_CRASHES sets the number of kills, and RACKBOOT_TEST_SEED chooses other moments.

use std::{
    collections::BTreeMap,
    env, fs,
    net::Ipv4Addr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use serde_json::json;

use super::clients::{self, Nic, ticket_of};
use crate::{
    bmc::board::Board,
    server::{LIVE, MAC, data},
    support::{Data, Server, run},
};

const HTTP: &str = "10.77.0.1:8080";

fn setting(name: &str) -> Option<u64> {
    env::var(format!("RACKBOOT_TEST_{name}")).ok().map(|it| it.parse().unwrap())
}

fn ask(method: &str, target: &str, token: &str) -> Option<String> {
    clients::ask(HTTP, method, target, token)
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
    nic: Nic,
    random: fastrand::Rng,
    held: BTreeMap<Ipv4Addr, [u8; 6]>,
}

impl Client for Leases {
    fn act(&mut self, _: &Data) -> Option<()> {
        let mac = [2, 2, 0, 0, self.random.u8(..16), self.random.u8(..)];
        let offer = self.nic.discover(mac, None)?;
        assert!(self.nic.request(mac, &offer)?);
        let address = offer.yiaddr();
        assert_eq!(*self.held.entry(address).or_insert(mac), mac, "{address} went to two machines");
        Some(())
    }

    fn check(&mut self, server: &Server) {
        clients::assert_leases(server, &self.held);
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
    let nic = Nic::plug_into("rack", "10.77.0.1/16");
    let seed = setting("SEED").unwrap_or(1);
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
        (
            Box::new(Leases { nic, random: fastrand::Rng::with_seed(seed), held: BTreeMap::new() }),
            0,
        ),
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
    clients::in_own_network(crash_again_and_again);
}
