//! A server with an installer and a live system, and the machines' side of their boots.

use std::ops::Deref;

use serde_json::{Value, json};

use super::{Node, mac, until};
use crate::{
    bmc::{
        board::{Board, Quirks},
        site::{Site, with},
    },
    reliability::clients::ticket_of,
    replicas::{flag, put, share},
    support::{Data, Postgres, Reply, Server},
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Engine {
    #[default]
    Embedded,
    Postgres,
}

/// Machines are numbered from 1, and have the label `system=install`.
#[derive(Default)]
pub struct Plan {
    pub engine: Engine,
    /// The first machines have these BMCs.
    pub boards: Vec<Quirks>,
    /// Further keys of each `bmc` section.
    pub bmc: Option<Value>,
    pub without_bmc: u8,
    /// With any, even `{}`, the installer adds the agent.
    pub hooks: Option<Value>,
    pub flags: Vec<&'static str>,
}

pub struct Rack {
    site: Site,
    pub boards: Vec<Board>,
    _postgres: Option<Postgres>,
}

#[derive(Debug, PartialEq)]
pub enum Served {
    Disk,
    Installer,
    Rescue,
}

pub fn name(number: u8) -> String {
    format!("node{number:02}")
}

/// A profile whose kernel and generic template are called `system`.
pub fn profile(system: &str, options: Value) -> Value {
    let boot = json!({"kernel": format!("/assets/{system}"), "args": ["url=${boot_url}"]});
    json!({"boot": boot, "generic_id": system, "ignition_id": "os.bu", "rackboot": options})
}

pub fn group(system: &str, profile: &str, disk: &str) -> Value {
    json!({"profile": profile, "selector": {"system": system}, "metadata": {"disk": disk}})
}

/// Group `new` installs, unasked, any machine that says `pool=new`.
pub fn catalog(hooks: Option<Value>) -> Data {
    let data = Data::with(&[
        ("assets/installer", "kernel"),
        ("assets/rescue", "kernel"),
        ("generic/installer", "wipe {{.disk}}"),
        ("generic/rescue", "look around"),
        ("ignition/os.bu", "variant: fcos\nversion: 1.4.0\n"),
    ]);
    let agent = hooks.map_or(json!({}), |hooks| json!({"agent": true, "hooks": hooks}));
    let automatic = json!({"selector": {"pool": "new"}, "rackboot": {"auto_install": true}});
    for (file, contents) in [
        ("profiles/install", profile("installer", with(agent, json!({"install": true})))),
        ("profiles/rescue", profile("rescue", json!({}))),
        ("groups/install", group("install", "install", "/dev/sda")),
        ("groups/rescue", group("rescue", "rescue", "")),
        ("groups/new", with(group("", "install", "/dev/sda"), automatic)),
    ] {
        data.write(&format!("{file}.json"), contents.to_string());
    }
    data
}

impl Plan {
    pub fn machines(without_bmc: u8) -> Self {
        Self { without_bmc, ..Self::default() }
    }

    pub fn boards(count: usize) -> Self {
        Self { boards: vec![Quirks::default(); count], ..Self::default() }
    }

    pub fn on(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    pub fn with_hooks(self, hooks: Value) -> Self {
        Self { hooks: Some(hooks), ..self }
    }

    pub fn with_bmc(self, options: Value) -> Self {
        Self { bmc: Some(options), ..self }
    }

    pub fn start(self) -> Rack {
        let data = catalog(self.hooks);
        let boards = Vec::from_iter(self.boards.into_iter().map(Board::with));
        let options = with(json!({"record_console": false}), self.bmc.unwrap_or(json!({})));
        for number in 1..=boards.len() as u8 + self.without_bmc {
            let board = boards.get(usize::from(number) - 1);
            let bmc = board.map(|board| board.peer.config(options.clone()));
            let file = json!({"macs": [mac(number)], "labels": {"system": "install"}, "bmc": bmc});
            data.write(&format!("machines/{}.json", name(number)), file.to_string());
        }
        let postgres = (self.engine == Engine::Postgres).then(|| Postgres::new().unwrap());
        let database = postgres.iter().map(|postgres| {
            share(&data, &postgres.url());
            flag(&postgres.url())
        });
        // An address of its own, so that an agent finds the server again after a restart.
        let [a, b, c] = [fastrand::u8(1..64), fastrand::u8(..), fastrand::u8(1..255)];
        let own =
            Vec::from_iter(database.chain([format!("--agent-address=127.{a}.{b}.{c}:18082")]));
        let flags = Vec::from_iter(own.iter().map(String::as_str).chain(self.flags));
        Rack { site: Site(data.serve(&flags)), boards, _postgres: postgres }
    }
}

impl Deref for Rack {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Rack {
    pub fn around(server: Server) -> Self {
        Self { site: Site(server), boards: Vec::new(), _postgres: None }
    }

    pub fn server(&self) -> &Server {
        &self.site.0
    }

    /// Kills the server, and starts it again after `meanwhile`.
    pub fn crash(&mut self, meanwhile: impl FnOnce(&Self)) {
        self.site.0.signal(nix::sys::signal::Signal::SIGKILL);
        self.site.0.wait();
        // A real BMC drops the logins of a dead server after a minute.
        self.boards.iter().for_each(|board| board.state().forget_logins());
        meanwhile(self);
        self.site.0.restart();
    }

    #[track_caller]
    pub fn json(&self, command: &str) -> Value {
        self.run(&format!("{command} --json")).json()
    }

    #[track_caller]
    pub fn resume(&self) {
        self.run("automation resume").ok();
    }

    #[track_caller]
    pub fn machine(&self, number: u8) -> Value {
        self.server().machine(&name(number))
    }

    /// A machine's latest.
    #[track_caller]
    pub fn operation(&self, number: u8) -> Value {
        self.json(&format!("operation show {}", name(number)))
    }

    /// Waits until its latest operation has ended, or is at this step.
    pub fn settled_at(&self, number: u8, step: &str) -> Value {
        until(&format!("{} to end or reach {step:?}", name(number)), || {
            let operation = self.operation(number);
            operation["state"] != "live" || operation["step"] == step
        });
        self.operation(number)
    }

    pub fn ended(&self, number: u8) -> Value {
        self.settled_at(number, "no step")
    }

    /// `file` is as in `groups/install`.
    pub fn put(&self, file: &str, contents: Value) {
        put(self.server(), &format!("{file}.json"), &contents.to_string());
    }

    pub fn put_template(&self, name: &str, text: &str) {
        let file = self.server().data.scratch("template");
        std::fs::write(&file, text).unwrap();
        self.run(&format!("template put {} --name {name}", file.display())).ok();
    }

    /// Declares a machine anew, with no BMC.
    pub fn relabel(&self, number: u8, label: &str) {
        let (name, mac) = (name(number), mac(number));
        self.run(&format!("machine add {name} --replace --mac {mac} -l {label}")).ok();
    }

    #[track_caller]
    pub fn provision(&self, number: u8) {
        self.run(&format!("machine provision {} --no-wait --stagger 0", name(number))).ok();
    }

    /// `route` may end in labels, as in `ipxe?pool=new`.
    pub fn by_mac(&self, route: &str, number: u8) -> Reply {
        let separator = if route.contains('?') { '&' } else { '?' };
        self.server().get(&format!("/{route}{separator}mac={}", mac(number)))
    }

    #[track_caller]
    pub fn served_by(&self, route: &str, number: u8) -> Served {
        match self.by_mac(route, number).ok() {
            script if script.contains("/assets/installer") => Served::Installer,
            script if script.contains("/assets/rescue") => Served::Rescue,
            script if script.contains("/assets/") => panic!("an unknown kernel: {script}"),
            _ => Served::Disk,
        }
    }

    /// What a network boot gets.
    #[track_caller]
    pub fn served(&self, number: u8) -> Served {
        self.served_by("ipxe", number)
    }

    #[track_caller]
    pub fn ticket_by(&self, route: &str, number: u8) -> String {
        let script = self.by_mac(route, number).ok();
        ticket_of(&script).unwrap_or_else(|| panic!("no ticket in {script}")).into()
    }

    #[track_caller]
    pub fn ticket(&self, number: u8) -> String {
        self.ticket_by("ipxe", number)
    }

    pub fn config(&self, ticket: &str) -> Reply {
        self.server().get(&format!("{ticket}/generic"))
    }

    #[track_caller]
    pub fn report(&self, ticket: &str, outcome: &str) {
        self.server().request("POST", &format!("{ticket}/{outcome}"), &[], "as it went").ok();
    }

    /// Plays the installer of a boot, and returns the disk's Ignition config.
    pub fn finish(&self, ticket: &str) -> String {
        let ignition = self.server().get(&format!("{ticket}/ignition")).ok();
        self.report(ticket, "installed");
        ignition
    }

    /// Provisions and installs it. Its BMC is left with an empty log.
    pub fn install(&self, number: u8) -> String {
        self.provision(number);
        let ignition = self.finish(&self.ticket(number));
        let board = self.boards.get(usize::from(number) - 1);
        board.iter().for_each(|board| board.state().power_log.clear());
        ignition
    }

    /// The same, and its agent is ready.
    pub fn install_with_agent(&self, number: u8) -> Node {
        let node = Node::boot(&self.install(number));
        until("the agent to be ready", || self.machine(number)["agent"]["ready"] == true);
        node
    }

    /// Plays node01's operating system until it is off, whether by its agent's wish or by its BMC.
    pub fn go_down(&self, node: &mut Node) {
        let board = &self.boards[0];
        let was_cut = || !board.state().power_log.is_empty();
        until("the machine to be stopped", || was_cut() || node.read("calls").contains("poweroff"));
        if was_cut() {
            node.cut_power()
        } else {
            node.shut_down()
        }
        let mut state = board.state();
        state.on &= !state.power_log.is_empty();
    }
}
