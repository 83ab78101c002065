//! A MAC is only a claim: what the machine gets with it, and what a second host does.

mod networks;
mod strangers;
mod unknown;

use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};

use crate::{
    identity::{put_secret, until},
    rack::Rack,
    reliability::clients::ticket_of,
    support::{Data, Reply, Server, assert_has, http},
};

const MAC: &str = "02:00:00:00:00:01";
const SECOND_CARD: &str = "02:00:00:00:01:01";
const SECRET: &str = "only for node1";

/// `node1` has `more` in its file. Its generic config is a token, and its disk's Ignition a secret.
fn data(more: &str, options: Value) -> Data {
    let data = Data::with(&[
        ("groups/all.yaml", "profile: os\nselector: {role: worker}\n"),
        ("generic/token", "{{.rackboot.token}}"),
        ("cloud/user", "#cloud-config\nbootcmd: [\"echo {{.rackboot.token}}\"]\n"),
        ("ignition/os.bu", "variant: fcos\nversion: 1.4.0\n"),
        (
            "ignition/secret.bu",
            "variant: fcos\nversion: 1.4.0\npasswd: {users: [{name: core, gecos: \"{{.rackboot.secrets.key}}\"}]}\n",
        ),
        ("assets/kernel", "kernel"),
    ]);
    declare(&data, more);
    let mut profile = json!({"generic_id": "token", "cloud_id": "user", "ignition_id": "os.bu"});
    profile["boot"] = json!({"kernel": "/assets/kernel", "args": ["url=${boot_url}"]});
    profile["rackboot"] = options;
    data.write("profiles/os.json", profile.to_string());
    data
}

fn declare(data: &Data, more: &str) {
    let file = format!("macs: ['{MAC}', '{SECOND_CARD}']\nlabels: {{role: worker}}\n{more}\n");
    data.write("machines/node1.yaml", file);
}

/// Something that can send HTTP, from an address of its own.
struct Host<'a>(Box<dyn Fn() -> TcpStream + 'a>);

impl<'a> Host<'a> {
    fn on(rack: &'a Rack, name: &'a str, server: &str) -> Self {
        let server: SocketAddr = server.parse().unwrap();
        Self(Box::new(move || rack.within(name, || TcpStream::connect(server).unwrap())))
    }

    /// At 127.0.9.`number`.
    fn on_loopback(server: &Server, number: u8) -> Self {
        let server = server.address("HTTP");
        Self(Box::new(move || http::connect_from([127, 0, 9, number].into(), server)))
    }

    fn send(&self, method: &str, target: &str, headers: &[(&str, &str)]) -> Reply {
        http::exchange(self.0(), method, target, headers, "")
    }

    fn get(&self, target: &str) -> Reply {
        self.send("GET", target, &[])
    }

    fn by_mac(&self, route: &str) -> Reply {
        let separator = if route.contains('?') { '&' } else { '?' };
        self.get(&format!("/{route}{separator}mac={MAC}"))
    }

    #[track_caller]
    fn ticket(&self) -> String {
        let script = self.by_mac("ipxe").ok();
        ticket_of(&script).unwrap_or_else(|| panic!("no ticket in {script}")).into()
    }

    #[track_caller]
    fn token(&self, ticket: &str) -> String {
        self.get(&format!("{ticket}/generic")).ok()
    }

    fn is_valid(&self, token: &str) -> bool {
        self.send("GET", "/v1/whoami", &[("Authorization", &format!("Bearer {token}"))]).status
            == 200
    }

    /// Asks for all that holds a credential.
    #[track_caller]
    fn is_refused(&self) {
        let seed = format!("cloud-init/{MAC}/user-data");
        for route in ["ipxe", "grub", "machine.ipxe", "generic", "cloud", &seed] {
            assert_eq!(self.by_mac(route).status, 403, "{route}");
        }
        let listed = self.get(&format!("/machine.ipxe?mac=02:00:00:00:00:99&nics={MAC}"));
        assert_eq!(listed.status, 403, "a card that a request only lists");
        assert_has(&self.by_mac("metadata").ok(), &["REQUEST_QUERY_MAC"]);
    }
}

fn words(server: &Server, command: &str) -> crate::support::Ran {
    server.cli(&Vec::from_iter(command.split(' ')))
}

fn provision(server: &Server) {
    words(server, "machine provision node1 --no-wait").ok();
}

fn timeline(server: &Server) -> String {
    words(server, "machine timeline node1").ok()
}

/// All that the server holds of the machine, less the addresses that it did not believe.
fn standing(server: &Server) -> Value {
    let mut shown = server.machine("node1");
    for field in ["refused_addresses", "id"] {
        shown.as_object_mut().unwrap().remove(field).unwrap();
    }
    shown
}

/// The machine boots with no step of an operator's, and no stranger gets or changes anything.
fn only_the_machine_is_believed(server: &Server, machine: &Host, strangers: &[&Host]) {
    let change_nothing = || {
        let before = standing(server);
        strangers.iter().for_each(|stranger| stranger.is_refused());
        assert_eq!(standing(server), before);
    };
    let ticket = machine.ticket();
    change_nothing();
    let token = machine.token(&ticket);
    assert_eq!(machine.by_mac("generic").ok(), token);
    change_nothing();
    assert!(machine.is_valid(&token));

    provision(server);
    change_nothing();
    let ticket = machine.ticket();
    change_nothing();
    // A ticket works from any address.
    assert!(machine.is_valid(&strangers.first().unwrap_or(&machine).token(&ticket)));
    assert_eq!(words(server, "operation show node1 --json").json()["state"], "succeeded");
}
