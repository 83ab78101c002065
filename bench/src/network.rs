//! Two hosts on one veth pair: the servers' with one core, and the load's with another.

use std::{ffi::OsStr, net::Ipv4Addr, process::Command, sync::OnceLock};

use anyhow::{Context, Result, ensure};

use crate::process::output;

pub const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
pub const SERVER_INTERFACE: &str = "server0";
/// The hall is behind this relay. The load's host answers for every address in it.
pub const RELAY: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 1);
pub const HALL: &str = "10.128.0.0/14";
pub const POOL: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 128, 1, 0), Ipv4Addr::new(10, 131, 255, 254)];

static SERVER_CORE: OnceLock<String> = OnceLock::new();

/// An address for a client that needs no lease.
pub fn hall_address(index: u32) -> Ipv4Addr {
    let [first, last] = POOL.map(Ipv4Addr::to_bits);
    Ipv4Addr::from_bits(first + index % (last - first))
}

pub fn build() -> Result<()> {
    let is_alone = std::process::id() == 1 && output(Command::new("ip").arg("route"))?.is_empty();
    ensure!(is_alone, "this serves DHCP, so it runs only in the namespaces that bench/run makes");
    let cores = allowed_cores()?;
    let [server_core, load_core, ..] = cores[..] else { anyhow::bail!("it needs two cores") };
    SERVER_CORE.get_or_init(|| server_core.to_string());
    let commands = format!(
        "mount -t tmpfs run /run
         ip netns add server
         ip link add name load0 type veth peer name {SERVER_INTERFACE} netns server
         ip link set lo up
         ip link set load0 up
         ip address add {RELAY}/32 dev load0
         ip route add {SERVER} dev load0
         ip route add local {HALL} dev lo
         ip -n server link set lo up
         ip -n server link set {SERVER_INTERFACE} up
         ip -n server address add {SERVER}/24 dev {SERVER_INTERFACE}
         ip -n server route add {HALL} via {RELAY} dev {SERVER_INTERFACE} onlink
         taskset --all-tasks --pid --cpu-list {load_core} 1"
    );
    for line in commands.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        output(Command::new(words[0]).args(&words[1..]))?;
    }
    // A machine that has no lease yet answers no ping, and this host stands for them all.
    std::fs::write("/proc/sys/net/ipv4/icmp_echo_ignore_all", "1")?;
    Ok(())
}

/// The servers' link is slower until this is dropped.
pub struct LimitedLink;

fn traffic_control(words: &str) -> Result<String> {
    output(on_server("tc").args(words.replace("LINK", SERVER_INTERFACE).split(' ')))
}

pub fn limit_link(bits_a_second: u64) -> Result<LimitedLink> {
    let limit = format!("qdisc add dev LINK root tbf rate {bits_a_second} burst 4mb latency 200ms");
    traffic_control(&limit).map(|_| LimitedLink)
}

impl LimitedLink {
    pub fn sent_bits(&self) -> Result<f64> {
        let counters: serde_json::Value =
            serde_json::from_str(&traffic_control("-s -j qdisc show dev LINK")?)?;
        Ok(counters[0]["bytes"].as_f64().context("the link has no counters")? * 8.0)
    }
}

impl Drop for LimitedLink {
    fn drop(&mut self) {
        let _ = traffic_control("qdisc del dev LINK root");
    }
}

fn allowed_cores() -> Result<Vec<usize>> {
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::this())
        .context("cannot read which cores are ours")?;
    Ok((0..nix::sched::CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true)).collect())
}

/// A command on the servers' host and core. Both wrappers exec, so its process id is the program's.
pub fn on_server(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("nsenter");
    command.args(["--net=/run/netns/server", "taskset", "--cpu-list"]);
    command.args(SERVER_CORE.get()).arg(program);
    command
}
