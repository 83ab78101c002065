//! The words in which a table's row says what has happened to machine 1, and what it then gets.

use std::time::Duration;

use serde_json::json;

use super::server::{Server, request};
use crate::boot::*;

pub const UUID: &str = "uuid=3f1c2a9e-5b7d-4c61-9a0e-7d2b8c4f6e15";

/// Each profile has a group of its name, which a machine's `role` chooses. So has "auto".
fn catalog() -> Server {
    let mut server = Server::new();
    let boot = |arg: &str| json!({"kernel": "/kernel", "args": [arg]});
    let configured = |options| json!({"boot": boot("${boot_url}"), "ignition_id": "c", "cloud_id": "c", "rackboot": options});
    let profiles = [
        ("installer", configured(json!({"install": true, "max_attempts": 2}))),
        ("unready", configured(json!({"install": true, "placeholders": {"key": "x"}}))),
        ("live", configured(json!({}))),
        ("image", json!({"boot": boot("quiet"), "rackboot": {"install": true}})),
        ("plain", json!({"boot": boot("quiet")})),
        ("unmarked", json!({"boot": boot("autoinstall")})),
    ];
    for (name, profile) in profiles {
        server.put_profile(name, profile);
        server.put_group(name, json!({"profile": name, "selector": {"role": name}}));
    }
    for (name, selector) in
        [("auto", json!({"role": "auto"})), ("serial", json!({"role": "serial", "serial": "S1"}))]
    {
        server.put_group(name, json!({"profile": "installer", "selector": selector, "rackboot": {"auto_install": true}}));
    }
    server.put_machine("n1", &[1], json!({"role": "installer"}));
    server
}

/// The server after these events, which commas part.
pub fn after(story: &str) -> Server {
    let mut server = catalog();
    server.tell(story);
    server
}

impl Server {
    pub fn tell(&mut self, story: &str) {
        for event in story.split(", ").filter(|event| !event.is_empty()) {
            self.happen(event).unwrap_or_else(|refusal| panic!("{story}: {event}: {refusal}"));
        }
    }

    pub fn happen(&mut self, event: &str) -> Result<()> {
        use MachineEvent::*;
        let (word, rest) = event.split_once(' ').unwrap_or((event, ""));
        let (record, text) = (self.record_of(1), || String::from("text"));
        let live = record.machine.operation.as_deref();
        let operation = live.map(|live| live.id.clone()).unwrap_or_default();
        let boot = record.boot().map(|boot| boot.id.clone()).unwrap_or_default();
        let step = |to| Stepped {
            operation: operation.clone(),
            from: live.map_or(Step::Queued, |live| live.step),
            to,
        };
        let cancel = |how| Cancelled { operation: None, how, reason: text() };
        let report = |report| InstallerReported { boot: boot.clone(), report };
        let event = match word {
            "provision" => return self.place(OperationKind::Provision, rest),
            "rescue" => return self.place(OperationKind::Boot, rest),
            "stop" => return self.place(OperationKind::Stop, rest),
            "release" => return self.place(OperationKind::Release, rest),
            "config" => return self.config_by_ticket(1, &boot, ConfigKind::Ignition).map(drop),
            "step" => step(serde_json::from_value(json!(rest)).unwrap()),
            "arm" => step(Step::AwaitingBoot),
            "success" => report(InstallerReport::Installed),
            "failure" => report(InstallerReport::Failed(text())),
            "question" => report(InstallerReport::Stopped(text())),
            "second-stage" => SecondStageServed,
            "fault" => BootFailed { operation, cause: text() },
            "timeout" => WaitTimedOut { operation, cause: text() },
            "error" => Finished { operation, result: Err(text()) },
            "done" => Finished { operation, result: Ok(text()) },
            "released" => Released { operation },
            "cancel" => cancel(Cancellation::Ordered),
            "interrupt" => cancel(Cancellation::IfQueued),
            "power-off" => cancel(Cancellation::PowerOff),
            "restore" => cancel(Cancellation::Restore),
            "off" => PoweredOff,
            "lock" | "unlock" => Locked { locked: word == "lock", by: text() },
            "sweep" => Refreshed,
            _ => {
                self.change(word, rest);
                return Ok(());
            }
        };
        self.apply(1, event).map(drop)
    }

    /// What the core cannot refuse.
    fn change(&mut self, word: &str, rest: &str) {
        let minutes = || Duration::from_secs(60 * rest.parse::<u64>().unwrap());
        match word {
            "installing" => self.tell("provision, arm, script"),
            "installed" => self.tell("installing, config, success, off"),
            "failed" => self.tell("installing, config, cancel, off"),
            "script" => drop(self.script(&request(1, rest, 1))),
            "stranger" => drop(self.script(&request(1, rest, 200))),
            "role" => self.put_machine(&self.subject(1).name, &[1], json!({"role": rest})),
            "pause" => self.paused = true,
            "wait" => self.now = self.now + minutes(),
            "rewind" => self.now = self.now - minutes(),
            "shared-serial" | "twin" => {
                self.put_machine("n2", &[2], json!({}));
                let mut other = self.record_of(2);
                if word == "twin" {
                    other.machine.enter(Lifecycle::Installed, "", self.now);
                    other.machine.uuid = request(2, UUID, 2).uuid().map(|uuid| uuid.to_string());
                } else {
                    self.reporters.push("n2".into());
                }
                self.records.insert(-2, other.saved_as(-2));
            }
            // Machine 1 takes the name of other hardware, which may be locked.
            "take-name" => {
                self.put_machine("n2", &[2], json!({}));
                self.apply(2, MachineEvent::Seen).unwrap();
                self.apply(2, MachineEvent::Locked { locked: rest == "locked", by: "root".into() })
                    .unwrap();
                let labels = json!(self.subject(1).declared.unwrap().labels);
                self.snapshot.machines.remove("n1");
                self.put_machine("n2", &[1], labels);
            }
            _ => panic!("no event is called {word:?}"),
        }
    }

    /// `rest` is "force", a key or nothing. A rescue boots the profile "live".
    fn place(&mut self, kind: OperationKind, rest: &str) -> Result<()> {
        let (force, key) = (rest == "force", rest.replace("force", ""));
        let operation =
            self.propose(1, kind, "live", OrderOptions { force, key, ..Default::default() })?;
        self.order(1, operation).map(drop)
    }

    /// The answer to a request for the script: a profile's name, or what it gets instead.
    pub fn answer(&mut self, labels: &str, host: u8) -> String {
        match self.script(&request(1, labels, host)).action {
            Action::Boot(plan) if plan.retry => format!("{} again", plan.profile.key),
            Action::Boot(plan) => plan.profile.key.clone(),
            Action::LocalDisk => "disk".into(),
            Action::GiveUp => "gives up".into(),
            Action::Unapproved => "unapproved".into(),
            Action::Contested => "contested".into(),
            Action::Refuse(kind, _) => format!("{kind:?}"),
        }
    }

    /// The profile whose config a request by MAC gets, or the kind of its refusal.
    pub fn config(&mut self, labels: &str, part: ConfigKind) -> String {
        let plan = self.config_by_mac(&request(1, labels, 1), part, false);
        plan.map_or_else(|refusal| format!("{:?}", refusal.kind), |plan| plan.profile.key.clone())
    }
}

/// Reports every row whose result is not the one that the table gives.
pub fn check(rows: &[(&str, &str)], result_of: impl Fn(&str) -> String) {
    let mut wrong = String::new();
    for (story, wanted) in rows {
        let result = result_of(story);
        if result != *wanted {
            wrong += &format!("\n{story:?} gives {result:?}, and not {wanted:?}");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}
