//! Machines that keep booting while a replica is killed and the primary fails over.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
};

use parking_lot::Mutex;

use super::*;
use crate::{
    reliability::clients::{Nic, ask, assert_leases, in_own_network, ticket_of},
    server::{LIVE, data},
};

const HTTP: [&str; 2] = ["10.77.0.1:8080", "10.77.0.2:8080"];
/// Whole boots in each phase.
const BOOTS: usize = 15;

/// Each replica has a cable of its own, as behind two relays, so neither hears the other's offers.
fn start(url: &str) -> ([Server; 2], [Mutex<Nic>; 2]) {
    let data = data();
    data.write(
        "groups/new.yaml",
        "profile: wipe\nselector: {pool: new}\nrackboot: {auto_install: true}\n",
    );
    data.write("profiles/wipe.yaml", format!("{LIVE}rackboot: {{install: true}}\n"));
    let nics = [("left", "10.77.0.1/16"), ("right", "10.77.0.2/16")]
        .map(|it| Nic::plug_into(it.0, it.1).into());
    let servers = [(share(&data, url), "left", HTTP[0]), (data, "right", HTTP[1])].map(
        |(data, link, http)| {
            let dhcp = ["--dhcp=server", "--dhcp-range=10.77.1.0-10.77.255.0", "--tftp-address="];
            // The whole hall asks from one address.
            let own = ["--dhcp-interface", link, "--address", http, &flag(url), "--trust=open"];
            data.serve(&[&dhcp[..], &own].concat())
        },
    );
    (servers.map(Server::automatic), nics)
}

#[test]
fn an_address_that_both_offered_goes_to_one_machine() {
    in_own_network(|| {
        let Some(db) = Postgres::new() else { return };
        let (servers, nics) = start(&db.url());
        let (nics, wish) = (nics.map(Mutex::into_inner), Ipv4Addr::new(10, 77, 9, 9));
        let mac = |at: usize| [2, 0, 0, 0, 0, at as u8];
        let offers = [0, 1]
            .map(|at| wait_for("an offer", PATIENCE, || nics[at].discover(mac(at), Some(wish))));
        assert_eq!(offers.each_ref().map(|it| it.yiaddr()), [wish; 2]);
        // As if the first had just granted it, and the news were still on its way.
        db.sql("INSERT INTO leases VALUES ('10.77.9.9', '\\x020000000000', '02:00:00:00:00:00', NULL, 'bound', 4102444800000)");
        let answers = [1, 0]
            .map(|at| wait_for("an answer", PATIENCE, || nics[at].request(mac(at), &offers[at])));
        assert_eq!(answers, [false, true]);
        assert_leases(&servers[1], &[(wish, mac(0))].into());

        let offers = nics
            .each_ref()
            .map(|nic| wait_for("an offer", PATIENCE, || nic.discover(mac(7), None)));
        assert_eq!(offers[0].yiaddr(), offers[1].yiaddr(), "both choose alike for one machine");
    });
}

/// What machines and an operator were told.
#[derive(Default)]
struct Hall {
    begun: AtomicUsize,
    leases: Mutex<BTreeMap<Ipv4Addr, [u8; 6]>>,
    installed: Mutex<Vec<(String, String)>>,
    groups: Mutex<Vec<usize>>,
    is_over: AtomicBool,
}

impl Hall {
    /// Tries either replica until one answers, as firmware behind a balancer would.
    fn retry<T>(&self, what: &str, mut step: impl FnMut(usize) -> Option<T>) -> T {
        wait_for(what, PATIENCE, || step(fastrand::usize(..2)))
    }

    fn install(&self, nics: &[Mutex<Nic>; 2]) {
        let number = self.begun.fetch_add(1, Ordering::Relaxed);
        let mac = [2, 3, 0, 0, (number >> 8) as u8, number as u8];
        // Neighbours wish for one address, so that the replicas are forever in each other's way.
        let wish = Ipv4Addr::from_bits(Ipv4Addr::new(10, 77, 1, 0).to_bits() + number as u32 / 3);
        let address = self.retry("a lease", |at| {
            let nic = nics[at].lock();
            let offer = nic.discover(mac, Some(wish))?;
            (0..10).find_map(|_| nic.request(mac, &offer))?.then(|| offer.yiaddr())
        });
        assert_eq!(self.leases.lock().insert(address, mac), None, "{address} went to two machines");

        let query = format!("/ipxe?pool=new&mac={}", hex::encode(mac));
        let script = self.retry("a script", |at| ask(HTTP[at], "GET", &query, ""));
        let ticket = ticket_of(&script).unwrap();
        let token =
            self.retry("a config", |at| ask(HTTP[at], "GET", &format!("{ticket}/generic"), ""));
        self.retry("its token to count", |at| ask(HTTP[at], "GET", "/v1/whoami", &token));
        self.retry("its report", |at| ask(HTTP[at], "POST", &format!("{ticket}/installed"), ""));
        self.installed.lock().push((query, token));
    }

    fn put_group(&self, dirs: &[Data; 2]) {
        let number = self.groups.lock().len();
        let file = dirs[0].scratch(&format!("g{number}.yaml"));
        fs::write(&file, format!("selector: {{number: \"{number}\"}}\n")).unwrap();
        self.retry("a put", |at| {
            dirs[at].cli(&["group", "put", file.to_str().unwrap()]).code.filter(|it| *it == 0)
        });
        self.groups.lock().push(number);
    }

    fn goes_on(&self, phase: &str) {
        let counts = || (self.installed.lock().len(), self.groups.lock().len());
        let before = counts();
        until(&format!("machines to boot {phase}"), || {
            let now = counts();
            now.0 >= before.0 + BOOTS && now.1 >= before.1 + 2
        });
    }
}

/// Ends the load even if the test fails.
struct End<'a>(&'a Hall);

impl Drop for End<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Ordering::Relaxed);
    }
}

mod full {
    use super::*;

    #[test]
    fn machines_keep_booting_and_nothing_acknowledged_is_lost() {
        in_own_network(|| {
            let Some(mut primary) = Postgres::new() else { return };
            let standby = primary.synchronous_standby();
            let url =
                format!("postgres://rackboot@{},{}/rackboot", standby.address(), primary.address());
            let ([mut a, mut b], nics) = start(&url);
            let (hall, dirs) = (Hall::default(), [a.data.clone(), b.data.clone()]);
            thread::scope(|scope| {
                let (_end, goes_on) = (End(&hall), || !hall.is_over.load(Ordering::Relaxed));
                for _ in 0..4 {
                    let (hall, nics) = (&hall, &nics);
                    scope.spawn(move || {
                        while goes_on() {
                            hall.install(nics)
                        }
                    });
                }
                let (hall, dirs) = (&hall, &dirs);
                scope.spawn(move || {
                    while goes_on() {
                        hall.put_group(dirs)
                    }
                });

                hall.goes_on("from both");
                a.signal(Signal::SIGKILL);
                a.wait();
                hall.goes_on("without one replica");
                a.restart();
                hall.goes_on("from both again");
                primary.crash();
                standby.sql("SELECT pg_promote()");
                hall.goes_on("from the standby");
                b.signal(Signal::SIGKILL);
                b.wait();
                hall.goes_on("without the other replica");
            });

            // It now knows only what the standby has.
            b.restart();
            assert_leases(&b, &hall.leases.lock());
            for (query, token) in &*hall.installed.lock() {
                assert!(b.whoami(token).is_ok());
                assert_eq!(ticket_of(&b.get(query).ok()), None, "{query} installs again");
            }
            for number in &*hall.groups.lock() {
                b.get(&format!("/metadata?number={number}")).ok();
            }
            a.logged(&format!("the database is back, at {}", standby.address()));
        });
    }
}
