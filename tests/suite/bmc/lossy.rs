//! A network that drops, repeats, delays and truncates. It may cause a failure, but no wrong result.

use std::{
    collections::HashMap,
    net::{SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use super::{
    Peer,
    board::{Board, Quirks},
    simulators::Simulator,
    until,
};
use crate::support::{PATIENCE, have, wait_for};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Drop,
    Repeat,
    /// Held until this many more packets have gone the same way.
    Delay(usize),
    /// Cut to this many 256ths of its length.
    Truncate(u8),
}

/// It stops when dropped.
pub struct Relay {
    pub peer: Peer,
    packets: Arc<AtomicUsize>,
}

impl Relay {
    /// One packet in six meets a fault.
    pub fn lossy(bmc: Peer, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self::start(bmc, move |_| {
            let faults = [
                Fault::Drop,
                Fault::Repeat,
                Fault::Delay(random.usize(1..8)),
                Fault::Truncate(random.u8(..)),
            ];
            faults.get(random.usize(..24)).copied()
        })
    }

    pub fn faithful(bmc: Peer) -> Self {
        Self::start(bmc, |_| None)
    }

    /// How many have come, both ways.
    pub fn packets(&self) -> usize {
        self.packets.load(Ordering::Relaxed)
    }

    /// A try that fails must print nothing.
    fn ask_until_answered(&self, args: &str) -> String {
        wait_for(&format!("an answer to {args}"), PATIENCE, || {
            let ran = self.peer.ipmi(&format!("{PERSISTENT} {args}"));
            assert!(ran.worked() || ran.stdout.is_empty(), "{ran:?}");
            ran.worked().then_some(ran.stdout)
        })
    }

    /// `plan` is given the number of each packet, counting both ways.
    fn start(bmc: Peer, mut plan: impl FnMut(usize) -> Option<Fault> + Send + 'static) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let peer = Peer { port: socket.local_addr().unwrap().port(), ..bmc };
        let packets = Arc::new(AtomicUsize::new(0));
        let (alive, bmc) = (Arc::downgrade(&packets), SocketAddr::from(([127, 0, 0, 1], bmc.port)));
        thread::spawn(move || {
            // Replies go to the latest client, so it also gets those that were late for the last.
            let (mut buffer, mut client) = ([0; 2048], bmc);
            let mut held: HashMap<bool, Vec<(usize, Vec<u8>)>> = HashMap::new();
            while alive.strong_count() > 0 {
                let (Ok((length, from)), Some(packets)) =
                    (socket.recv_from(&mut buffer), alive.upgrade())
                else {
                    continue;
                };
                let to = if from == bmc { client } else { bmc };
                client = if from == bmc { client } else { from };
                let (queue, packet) = (held.entry(from == bmc).or_default(), &buffer[..length]);
                match plan(packets.fetch_add(1, Ordering::Relaxed)) {
                    None => queue.insert(0, (0, packet.into())),
                    Some(Fault::Drop) => {}
                    Some(Fault::Repeat) => queue.extend([(0, packet.into()), (0, packet.into())]),
                    Some(Fault::Delay(packets)) => queue.push((packets, packet.into())),
                    Some(Fault::Truncate(part)) => {
                        queue.push((0, packet[..length * usize::from(part) / 256].into()))
                    }
                }
                for (_, packet) in queue.extract_if(.., |(wait, _)| *wait == 0) {
                    drop(socket.send_to(&packet, to));
                }
                queue.iter_mut().for_each(|(wait, _)| *wait -= 1);
            }
        });
        Self { peer, packets }
    }
}

/// Quick repeats, and enough of them for a loaded machine.
pub const PERSISTENT: &str = "-N 0.05 -R 25";

/// Faults leave half-made logins behind, which a real BMC would expire.
pub fn roomy_board() -> Board {
    Board::with(Quirks { slots: 1000, ..Quirks::default() })
}

#[test]
fn no_single_fault_causes_a_second_cycle() {
    let cycle = |plan: Option<(usize, Fault)>| {
        let board = roomy_board();
        board.state().on = true;
        let relay = Relay::start(board.peer, move |at| Some(plan.filter(|it| it.0 == at)?.1));
        let ran = relay.peer.ipmi(&format!("{PERSISTENT} power cycle"));
        let cycles = board.state().power_log.len();
        assert!(
            cycles == 1 || (cycles == 0 && !ran.worked()),
            "{cycles} cycles with {plan:?}: {ran:?}"
        );
        assert!(ran.worked() || ran.stderr.contains("it may have run"), "{plan:?}: {ran:?}");
        relay.packets.load(Ordering::Relaxed)
    };
    let packets = cycle(None);
    assert!(packets >= 14);
    thread::scope(|scope| {
        for fault in [Fault::Drop, Fault::Repeat, Fault::Delay(1), Fault::Truncate(200)] {
            scope.spawn(move || (0..packets).for_each(|at| _ = cycle(Some((at, fault)))));
        }
    });
}

#[test]
fn power_is_never_misreported() {
    let board = roomy_board();
    let relay = Relay::lossy(board.peer, 1);
    // How many tries a command takes depends on the load. What each try says must be true.
    for (verb, on) in [("on", true), ("off", false)].repeat(6) {
        until("a change to get through", || {
            let change = relay.peer.ipmi(&format!("{PERSISTENT} power {verb}"));
            assert!(!change.worked() || board.state().on == on, "{change:?}");
            change.worked()
        });
        let status = relay.ask_until_answered("power status");
        assert_eq!(status, format!("Chassis Power is {verb}\n"));
    }
}

#[test]
fn long_listings_come_through_whole() {
    if !have(&["ipmi_sim"]) {
        return;
    }
    thread::scope(|scope| {
        for (seed, interface) in [(2, "lanplus"), (3, "lan")] {
            scope.spawn(move || {
                let bmc = Simulator::openipmi();
                let relay = Relay::lossy(bmc.peer, seed);
                for args in ["sensor", "sel elist", "fru print 0"] {
                    let listing = relay.ask_until_answered(&format!("-I {interface} {args}"));
                    assert_eq!(listing, bmc.peer.ipmi(args).ok());
                }
            });
        }
    });
}

mod full {
    use super::*;

    #[test]
    fn no_reply_causes_a_panic_or_reaches_the_terminal_raw() {
        let board =
            Board::with(Quirks { babble: Some(fastrand::Rng::with_seed(5)), ..Quirks::default() });
        let commands = "power cycle|chassis status|chassis policy list|chassis bootdev disk options=efiboot|\
        chassis bootparam get 0|chassis bootparam get 5|chassis bootparam get 6|mc info|mc guid|lan print|\
        lan set 1 arp respond on|user list|channel getaccess 1|channel setaccess 1 2 ipmi=on|sdr elist all|\
        sdr info|sensor|sel info|sel elist|sel clear|fru|fru print 1|dcmi power reading|sol info";
        for flag in ["", "-v", "-c", "--json"].repeat(5) {
            for args in commands.split('|') {
                let ran = board.peer.ipmi(&format!("--busy-wait 0 {flag} {args}"));
                let is_raw = |c: char| c.is_control() && !"\n\t".contains(c);
                assert!(
                    matches!(ran.code, Some(0 | 1)) && !ran.stdout.contains(is_raw),
                    "{flag} {args}: {ran:?}"
                );
            }
        }
    }
}
