//! Real DHCP clients.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{count, leases, wait_for_count};
use crate::{
    rack::Rack,
    support::{Data, PATIENCE, Process, Server, assert_has, run, wait_for, whole_lines},
};

const CONFIG: &str = "dhcp: server
dhcp-interface: [rack]
subnets:
  - network: 10.77.0.0/24
    ranges: [10.77.0.50-10.77.0.59]
    router: 10.77.0.2
    dns: [10.0.0.53]
    ntp: [10.0.0.123]
    domain: lab.example
    mtu: 1400
    routes: [{to: 10.9.0.0/16, via: 10.77.0.3}]
    options: [{code: 17, text: /root/path}]
    lease_seconds: 20
  - {network: 10.78.0.0/24, ranges: [10.78.0.50-10.78.0.59], router: 10.78.0.1, lease_seconds: 20}
  - {network: 10.79.0.0/24, ranges: [10.79.0.50-10.79.0.59]}
  - {network: 'fd78::/64', ranges: ['fd78::50-fd78::59'], dns: ['fd77::53'], lease_seconds: 20}
";

/// In place of a client's own script, which would rewrite this machine's resolv.conf.
const SCRIPT: &str = r#"#!/bin/sh
address=${new_ip_address:-$ip}
[ -z "$address" ] || ip address replace "$address/24" dev eth0
[ -z "$new_routers" ] || ip route replace default via "$new_routers"
echo "${reason:-$1} $(env | tr '\n' ' ')" >>"$0.log"
"#;

fn serve(rack: &Rack, flags: &[&str]) -> Server {
    let data = Data::with(&[("config.yaml", CONFIG)]);
    data.write("machines/node1.yaml", "macs: ['02:00:00:00:00:01']");
    let config = format!("--config={}", data.path("config.yaml").display());
    rack.serve(&data, &[&[config.as_str()], flags].concat())
}

pub struct Client {
    process: Process,
    log: PathBuf,
}

impl Client {
    /// In `words`, `SCRIPT` stands for the script's path.
    fn start(rack: &Rack, host: &str, words: &str) -> Self {
        let script = tempfile::tempdir_in(rack.dir()).unwrap().keep().join("script");
        // Written by a child, since a file that any thread has open for writing cannot be run.
        run(rack.command("sh").args(["-c", r#"printf %s "$1" >"$0""#]).arg(&script).arg(SCRIPT))
            .ok();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        let log = script.with_extension("log");
        fs::write(&log, "").unwrap();
        let words = words.replace("SCRIPT", script.to_str().unwrap());
        let process = rack.start(rack.command_on(host, "env").args(words.split(' ')), "");
        Self { process, log }
    }

    pub fn dhclient(rack: &Rack, host: &str, version: &str) -> Self {
        let files = "-sf SCRIPT -lf SCRIPT.leases --no-pid";
        Self::start(rack, host, &format!("dhclient -d {version} {files} eth0"))
    }

    pub fn udhcpc(rack: &Rack, host: &str) -> Self {
        Self::start(rack, host, "busybox udhcpc -f -i eth0 -s SCRIPT -T 1 -t 100 -O staticroutes")
    }

    /// Waits for the script to run for this reason, and returns its variables.
    pub fn saw(&self, reason: &str) -> String {
        wait_for(&format!("the client to say {reason}"), PATIENCE, || {
            let log = whole_lines(&self.log);
            log.lines().find(|line| line.starts_with(&format!("{reason} "))).map(String::from)
        })
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.0.id() as i32), signal).unwrap();
    }
}

#[test]
fn dhclient_and_udhcpc_hold_and_renew_leases_across_a_crash() {
    let Some(rack) = Rack::new(&["busybox", "dhclient"]) else { return };
    let mut server = serve(&rack, &[]);
    for (host, mac) in [("one", "02:00:00:00:00:01"), ("two", "02:00:00:00:00:02")] {
        rack.add_host(host, &[]);
        run(rack.command_on(host, "ip").args(["link", "set", "eth0", "address", mac])).ok();
    }
    let dhclient = Client::dhclient(&rack, "one", "-4");
    let settings = [
        "new_ip_address=10.77.0.50 ",
        "new_host_name=node1 ",
        "new_domain_name=lab.example ",
        "new_domain_name_servers=10.0.0.53 ",
        "new_ntp_servers=10.0.0.123 ",
        "new_interface_mtu=1400 ",
        "new_root_path=/root/path ",
    ];
    assert_has(&dhclient.saw("BOUND"), &settings);
    let udhcpc = Client::udhcpc(&rack, "two");
    let routes = "staticroutes=10.9.0.0/16 10.77.0.3 0.0.0.0/0 10.77.0.2 ";
    assert_has(&udhcpc.saw("bound"), &["ip=10.77.0.51 ", "router=10.77.0.2 ", routes]);

    server.crash_and_restart();
    udhcpc.signal(Signal::SIGUSR1);
    assert_has(&udhcpc.saw("renew"), &["ip=10.77.0.51 "]);
    udhcpc.signal(Signal::SIGUSR2);
    wait_for_count(&server, "dhcp", "released", 1);
    assert_has(&dhclient.saw("RENEW"), &settings);
    assert_eq!(leases(&server), ["10.77.0.50 02:00:00:00:00:01 bound"]);
    assert_has(&server.cli(&["lease", "list", "--all"]).ok(), &["node1", "released"]);
    assert_eq!(count(&server, "dhcp", "nak"), 0);
}

#[test]
fn each_interface_leases_from_its_own_subnet_once_it_has_an_address() {
    let Some(rack) = Rack::new(&["busybox"]) else { return };
    rack.add_router(true);
    rack.add_host("near", &[]);
    let server = serve(&rack, &["--dhcp-interface=rack", "--dhcp-interface=far"]);
    server.logged("far has no address");
    let [near, distant] = ["near", "distant"].map(|host| Client::udhcpc(&rack, host));
    run(rack.command("ip").args(["address", "add", "10.79.0.1/24", "dev", "far"])).ok();
    assert_has(&near.saw("bound"), &["ip=10.77.0.50 ", "serverid=10.77.0.1 "]);
    assert_has(&distant.saw("bound"), &["ip=10.79.0.50 ", "serverid=10.79.0.1 "]);
}

mod full {
    use super::*;
    use crate::network::peer;

    #[test]
    fn dhclient_holds_and_renews_both_kinds_of_lease_through_iscs_relay_agent() {
        let Some(rack) = Rack::new(&["dhclient"]) else { return };
        rack.add_router(true);
        let _server = serve(&rack, &[]);
        let _relays = [
            ("-4 -a -D -id eth1 -iu eth0 10.77.0.1", "Socket/fallback"),
            ("-6 -I -l eth1 -u fd77::1%eth0", "Sending on   Socket/eth1"),
        ]
        .map(|(words, ready)| {
            let mut relay = peer(&rack, "router", "dhcrelay");
            rack.start(relay.args(["-d", "--no-pid"]).args(words.split(' ')), ready)
        });
        let [four, six] = ["-4", "-6"].map(|version| Client::dhclient(&rack, "distant", version));
        assert_has(&four.saw("RENEW"), &["new_ip_address=10.78.0.50 "]);
        let settings = ["new_ip6_address=fd78::50 ", "new_dhcp6_name_servers=fd77::53 "];
        assert_has(&six.saw("RENEW6"), &settings);
    }
}
