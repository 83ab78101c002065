//! An operator who provisions one machine again and again, and sometimes calls it off.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use super::{Client, ask, order};
use crate::{
    bmc::board::{Board, Quirks},
    reliability::clients::ticket_of,
    support::{Data, Server},
};

/// How far a request got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Request {
    #[default]
    Unsent,
    Sent,
    Acknowledged,
}

/// All that is known of one provision. The next waits until a restarted server says that this one
/// has ended, so each change of power can be laid to one of them.
#[derive(Debug, Default)]
struct Provision {
    key: String,
    was_on: bool,
    /// The server has shown that it holds it.
    is_stored: bool,
    /// The server has said that the machine is on, and may boot.
    is_started: bool,
    ticket: Option<String>,
    cancel: Request,
    report: Request,
}

pub struct Orders {
    name: String,
    script: String,
    board: Board,
    random: fastrand::Rng,
    count: u32,
    provision: Option<Provision>,
}

impl Orders {
    pub fn declare(data: &Data, number: u8, random: fastrand::Rng) -> Self {
        // The logins of a dead server stay open.
        let board = Board::with(Quirks { slots: usize::MAX, ..Quirks::default() });
        let (name, mac) = (format!("ordered{number}"), format!("02:04:00:00:00:{number:02x}"));
        let bmc = board.peer.config(json!({"record_console": false}));
        let machine = json!({"macs": [mac], "labels": {"pool": "ordered"}, "bmc": bmc});
        data.write(&format!("machines/{name}.json"), machine.to_string());
        Self { name, script: format!("/ipxe?mac={mac}"), board, random, count: 0, provision: None }
    }

    fn begin(&mut self, data: &Data) -> Option<()> {
        self.count += 1;
        let (key, was_on) = (format!("key{}", self.count), self.random.bool());
        let mut board = self.board.state();
        (board.on, board.power_log, board.commands) = (was_on, Vec::new(), Vec::new());
        drop(board);
        let command = format!("machine provision {} --no-wait --stagger=0 --key={key}", self.name);
        let provision = self.provision.insert(Provision { key, was_on, ..Provision::default() });
        order(data, &command)?;
        (provision.is_stored, provision.is_started) = (true, true);
        Some(())
    }

    /// Whether a provision in this state agrees with all that was sent and acknowledged.
    fn is_truthful(provision: &Provision, state: &str) -> bool {
        let Provision { was_on, is_started, cancel, report, .. } = *provision;
        match state {
            "live" => cancel < Request::Acknowledged && report < Request::Acknowledged,
            "cancelled" => cancel > Request::Unsent,
            "succeeded" => report > Request::Unsent,
            // The server could not tell whether it had cut the power.
            "failed" => was_on && !is_started,
            _ => false,
        }
    }
}

impl Client for Orders {
    fn act(&mut self, data: &Data) -> Option<()> {
        thread::sleep(Duration::from_millis(self.random.u64(..40)));
        let Some(provision) = self.provision.as_mut() else { return self.begin(data) };
        if !provision.is_stored || provision.cancel.max(provision.report) == Request::Acknowledged {
            return None;
        }
        let is_cancelled = self.random.u8(..if provision.is_started { 3 } else { 30 }) == 0;
        if provision.report == Request::Unsent
            && (is_cancelled || provision.cancel == Request::Sent)
        {
            provision.cancel = Request::Sent;
            order(data, &format!("machine cancel {}", self.name))?;
            provision.cancel = Request::Acknowledged;
        } else if let Some(ticket) = &provision.ticket {
            provision.report = Request::Sent;
            ask("POST", &format!("{ticket}/installed"), "")?;
            provision.report = Request::Acknowledged;
        } else {
            let script = provision.is_started.then(|| ask("GET", &self.script, ""))??;
            let ticket = ticket_of(&script).unwrap_or_else(|| panic!("{provision:?} got {script}"));
            provision.ticket = Some(ticket.into());
        }
        Some(())
    }

    fn check(&mut self, server: &Server) {
        let Some(provision) = self.provision.as_mut() else { return };
        let latest = server.cli(&["operation", "list", &self.name, "--limit=1", "--json"]).json();
        let operation = Some(&latest[0]).filter(|operation| operation["key"] == provision.key);
        let power = self.board.state().power_log.clone();
        let story = format!("{provision:?}, with {power:?}, is now {latest:#}");

        let whole: &[&str] = if provision.was_on { &["off", "on"] } else { &["on"] };
        assert!(whole.starts_with(&power), "the power changed too often: {story}");
        match operation.map(|operation| (operation["state"].as_str().unwrap(), &operation["step"]))
        {
            None => assert!(!provision.is_stored && power.is_empty(), "it was lost: {story}"),
            Some((state, _)) if !Self::is_truthful(provision, state) => panic!("untrue: {story}"),
            Some(("live", step)) => {
                let is_started = ["awaiting_boot", "booting"].map(Value::from).contains(step);
                assert!(is_started || !provision.is_started, "it went back: {story}");
                assert!(!is_started || power == whole, "it was never started: {story}");
                (provision.is_stored, provision.is_started) = (true, is_started);
                return;
            }
            Some(("succeeded", _)) => {
                assert_eq!(server.machine(&self.name)["lifecycle"], "installed", "{story}");
            }
            Some(_) => {
                let config = |ticket| server.get(&format!("{ticket}/generic")).status;
                assert_eq!(provision.ticket.as_ref().map_or(404, config), 404, "{story}");
            }
        }
        assert_eq!(ticket_of(&server.get(&self.script).ok()), None, "it installs: {story}");
        self.provision = None;
    }
}
