//! Kills the server at random moments under mixed load, and holds it to what its clients were told.
//!
//! RACKBOOT_TEST_CRASHES sets the number of kills, and RACKBOOT_TEST_SEED chooses other moments.

mod allocations;
mod orders;
mod requests;

use std::{
    env, fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;

use self::{
    allocations::Allocations,
    orders::Orders,
    requests::{Boots, Installs, Leases, Puts},
};
use super::clients::{self, Nic};
use crate::{
    server::{LIVE, data},
    support::{Data, Server},
};

const HTTP: &str = "10.77.0.1:8080";
/// A client that gets no answer in this many runs of the server is stuck.
const MOST_SILENT_ROUNDS: u64 = 60;

fn setting(name: &str) -> Option<u64> {
    env::var(format!("RACKBOOT_TEST_{name}")).ok().map(|text| text.parse().unwrap())
}

fn ask(method: &str, target: &str, token: &str) -> Option<String> {
    clients::ask(HTTP, method, target, token)
}

/// What a command printed, if it succeeded.
fn order(data: &Data, command: &str) -> Option<String> {
    let ran = data.cli(&Vec::from_iter(command.split(' ')));
    (ran.code == Some(0)).then_some(ran.stdout)
}

/// One client, and what it has been told.
trait Client: Send {
    /// `None` if the server went away.
    fn act(&mut self, data: &Data) -> Option<()>;
    fn check(&mut self, server: &Server);
}

struct Load {
    name: &'static str,
    client: Box<dyn Client>,
    answers: usize,
    silent_rounds: u64,
}

impl Load {
    fn new(name: &'static str, client: impl Client + 'static) -> Self {
        Self { name, client: Box::new(client), answers: 0, silent_rounds: 0 }
    }

    fn run(&mut self, data: &Data, is_dead: &AtomicBool) {
        self.silent_rounds += 1;
        while !is_dead.load(Ordering::Relaxed) {
            if self.client.act(data).is_some() {
                (self.answers, self.silent_rounds) = (self.answers + 1, 0);
            }
        }
    }
}

fn catalog() -> Data {
    let data = data();
    data.write("groups/all.yaml", "selector: {}\n");
    data.write(
        "groups/new.yaml",
        "profile: wipe\nselector: {pool: new}\nrackboot: {auto_install: true}\n",
    );
    data.write("groups/ordered.yaml", "profile: wipe\nselector: {pool: ordered}\n");
    data.write("profiles/wipe.yaml", format!("{LIVE}rackboot: {{install: true}}\n"));
    data
}

fn crash_again_and_again() {
    let nic = Nic::plug_into("rack", "10.77.0.1/16");
    let seed = setting("SEED").unwrap_or(1);
    eprintln!("RACKBOOT_TEST_SEED={seed}");
    let (data, mut random) = (catalog(), fastrand::Rng::with_seed(seed));
    let mut loads = [
        Load::new("puts", Puts::default()),
        Load::new("boots", Boots::default()),
        Load::new("installs", Installs::default()),
        Load::new("leases", Leases::new(nic, random.fork())),
        Load::new("orders", Orders::declare(&data, 1, random.fork())),
        Load::new("other orders", Orders::declare(&data, 2, random.fork())),
        Load::new("allocations", Allocations::declare(&data)),
    ];
    let mut server = data.serve(&[
        "--address",
        HTTP,
        "--dhcp=server",
        // Every client asks from one address.
        "--trust=open",
        "--dhcp-interface=rack",
        "--dhcp-range=10.77.1.0-10.77.31.0",
        "--max-discovered=10000000",
    ]);
    server.cli(&["automation", "resume"]).ok();

    let (crashes, mut round) = (setting("CRASHES").unwrap_or(12), 0);
    // It goes on until each client has had answers that could be lost.
    while round < crashes || loads.iter().any(|load| load.answers == 0) {
        // On a busy host the server lives longer, until the slowest client is answered.
        let silence = loads.iter().map(|load| load.silent_rounds).max().unwrap();
        let life = random.u64(..400 + 50 * silence.saturating_sub(10));
        let is_dead = AtomicBool::new(false);
        thread::scope(|scope| {
            for load in &mut loads {
                scope.spawn(|| load.run(&data, &is_dead));
            }
            thread::sleep(Duration::from_millis(life));
            server.signal(Signal::SIGKILL);
            is_dead.store(true, Ordering::Relaxed);
        });
        server.wait();
        fs::write(data.scratch("log"), "").unwrap();
        server.restart();
        thread::scope(|scope| {
            for Load { name, client, silent_rounds, .. } in &mut loads {
                assert!(*silent_rounds < MOST_SILENT_ROUNDS, "{name} get no answer");
                scope.spawn(|| client.check(&server));
            }
        });
        round += 1;
    }
    eprintln!("{round} crashes; answered: {:?}", loads.map(|load| (load.name, load.answers)));
}

#[test]
fn what_was_acknowledged_survives() {
    clients::in_own_network(crash_again_and_again);
}
