//! Which of the runs that have one key is the machine.

use std::net::IpAddr;

use super::story::{after, check};
use crate::{boot::*, model::Timestamp, token::Purpose};

/// An installed machine whose key the run `a` has enrolled. Each run has an address of its own.
struct Runs {
    record: MachineRecord,
    now: Timestamp,
    confirmed: Vec<IpAddr>,
    is_holder_listening: bool,
}

fn caller(run: &str) -> AgentCaller {
    let (fingerprint, peer) = ("key".into(), [192, 0, 2, run.as_bytes()[0]].into());
    AgentCaller { fingerprint, kernel_boot: run.into(), session: run.into(), peer }
}

fn new_boot(number: i64) -> NewBoot {
    let token_lifetime = std::time::Duration::from_secs(3600);
    NewBoot { id: format!("boot-{number}"), key_id: String::new(), token_lifetime }
}

/// `a+x` has proved the TPM `x`, and `a` has none.
fn with_tpm(word: &str) -> (AgentCaller, TpmEvidence) {
    match word.split_once('+') {
        Some((run, key)) => {
            let pinned_to = (key == "taken").then(|| "node2".into());
            (caller(run), TpmEvidence::Proved { key: key.into(), pinned_to })
        }
        None => (caller(word), TpmEvidence::Failed(TpmFailure::Missing)),
    }
}

impl Runs {
    /// The first word enrols.
    fn after(story: &str) -> Self {
        let record = after("installed").record_of(1);
        let (id, now) = record.boot().map(|boot| (boot.id.clone(), boot.started)).unwrap();
        let mut runs = Self { record, now, confirmed: Vec::new(), is_holder_listening: true };
        let mut words = story.split(' ');
        let ((caller, tpm), new) = (with_tpm(words.next().unwrap()), new_boot(0));
        let purpose = Purpose::Disk;
        runs.apply(MachineEvent::Enrolled { purpose, id, caller, tpm, occupied: false, new });
        words.for_each(|word| runs.tell(word));
        runs
    }

    fn apply(&mut self, event: MachineEvent) {
        self.record = apply(&self.record, event, self.now).unwrap().record;
    }

    fn approve(&mut self, id: String) {
        self.apply(MachineEvent::Approved {
            id,
            role: self.key().role.clone(),
            occupied: self.is_holder_listening,
            is_holder_listening: self.is_holder_listening,
            token_lifetime: Default::default(),
            by: "root".into(),
        });
    }

    fn call(&mut self, word: &str, is_new_call: bool) {
        let (caller, tpm) = with_tpm(word);
        self.apply(MachineEvent::CheckedIn(Box::new(CheckIn {
            caller: caller.clone(),
            build: AgentBuild::default(),
            tpm,
            is_new_call,
            is_holder_listening: self.is_holder_listening,
            served_for: RIVAL_SILENCE,
            confirmed: self.confirmed.clone(),
            new: new_boot(self.record.machine.boots),
        })));
        self.is_holder_listening |= self.key().is_held_by(&caller);
    }

    fn tell(&mut self, word: &str) {
        match word.split_once(':').unwrap_or((word, "")) {
            ("wait", seconds) => self.now.0 += 1000 * seconds.parse::<i64>().unwrap(),
            ("at", run) => self.confirmed.push(caller(run).peer),
            ("held", run) => self.call(run, false),
            ("gone", _) => self.is_holder_listening = false,
            ("off", _) => self.apply(MachineEvent::PoweredOff),
            ("approve", "") => self.approve(String::new()),
            ("approve", run) => self.approve(caller(run).run()),
            _ => self.call(word, true),
        }
    }

    fn key(&self) -> &Enrolment {
        self.record.machine.key.as_ref().unwrap()
    }

    /// Who would be served, and the pinned TPM.
    fn outcome(&self) -> String {
        let is_served = |run: &&str| {
            let evidence = KeyEvidence::of(self.key(), &caller(run));
            credentials(Default::default(), Claim::Key(evidence)).token == Verdict::Granted
        };
        let served = ["a", "b", "b2", "c"].into_iter().find(is_served).unwrap_or("nobody");
        let pinned = self.key().tpm.pinned.as_ref().map(|pinned| format!("+{pinned}"));
        served.to_owned() + &pinned.unwrap_or_default()
    }
}

#[test]
fn a_reboot_is_told_from_a_clone() {
    let rows = [
        ("a gone b", "b"),
        ("a b", "a"),
        ("a b wait:3 b", "b"),
        // A call that the server had kept waiting is no sign of life.
        ("a b held:a wait:3 b held:a", "b"),
        // Nor is one late call of a boot that has ended.
        ("a gone b a b wait:30 b", "b"),
        ("a b a b", "nobody"),
        ("a b a b wait:15 a b wait:15 a b", "nobody"),
        ("a b a b wait:20 a", "a"),
        // The holder may be the machine, and only restarting.
        ("a b a b gone wait:20 b", "nobody"),
        ("a b a b gone wait:900 b", "b"),
        ("a at:a b a b gone b2", "a"),
        ("a b c a b c wait:15 b c wait:15 b", "nobody"),
        ("a at:a b a b", "a"),
        ("a at:b b a b a", "b"),
        ("a at:a at:b b a b", "nobody"),
        ("a b a b at:a a", "a"),
        ("a b a b approve:b b a", "b"),
        // A known copy does not inherit the machine, and neither does what outlives its power.
        ("a at:a b a b off gone wait:15 b wait:15 b", "a"),
        ("a b a b off gone a b", "nobody"),
        ("a b a b off gone a b c a b", "c"),
    ];
    check(&rows, |story| Runs::after(story).outcome());
}

#[test]
fn only_an_operator_changes_a_pin() {
    let rows = [
        ("a+x gone b+x", "b+x"),
        ("a+x gone b", "a+x"),
        ("a+x gone b+y wait:60 b+y", "a+x"),
        ("a+x a", "a+x"),
        ("a+x b+x a+x b+x", "nobody+x"),
        ("a gone b+y", "b"),
        ("a a+x", "a+x"),
        ("a gone approve b+y", "b+y"),
        ("a gone approve b gone c+y", "c"),
        ("a+x gone approve b+y", "a+x"),
        ("a+x gone b+y approve b+y", "b+y"),
        ("a+x gone b+y approve c+y", "c+y"),
        ("a+x gone b+y approve c+z", "a+x"),
        ("a+x gone b approve c", "a+x"),
        ("a+x gone b approve b", "b"),
        ("a+x gone b+taken approve b+taken", "b"),
        // A copy that came and went while the machine ran is not what an operator means later.
        ("a+x b+y wait:60 a gone approve b+y", "a+x"),
    ];
    check(&rows, |story| Runs::after(story).outcome());
}

#[test]
fn strangers_neither_grow_the_record_nor_crowd_out_the_machine() {
    let mut runs = Runs::after("a+x");
    (0..100).for_each(|number| runs.tell(&format!("z{number}+y{number}")));
    assert_eq!(runs.key().rivals.len(), 8);
    ["b+x", "wait:3", "b+x"].into_iter().for_each(|word| runs.tell(word));
    assert_eq!(runs.outcome(), "b+x");
    assert!(runs.key().tpm.proofs > 100, "each proof makes the challenges before it stale");
}
