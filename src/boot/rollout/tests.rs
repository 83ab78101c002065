use std::time::Duration;

use super::*;
use crate::{
    boot::{Ending, MachineRef, MachineState, Operation, OperationKind, OperationOutcome, Step},
    model::{Event, MacAddr, Outcome, Stage, Timestamp},
};

const START: Timestamp = Timestamp(1_800_000_000_000);
const MINUTE: Duration = Duration::from_secs(60);

fn rollout(count: u8, max_unavailable: usize) -> Rollout {
    let member = |number| {
        let (name, macs) = (format!("node{number}"), vec![MacAddr([2, 0, 0, 0, 0, number])]);
        Member::new(&MachineRef { name, macs, declared: None }, MemberState::Pending, String::new())
    };
    let settings = RolloutSettings {
        max_unavailable,
        max_failures: 0,
        until: Stage::Ready,
        timeout: 10 * MINUTE,
        owner: String::new(),
        force: false,
    };
    let members = (0..count).map(member).collect();
    let mut rollout =
        Rollout::proposed(String::new(), settings, Sponsor::default(), members, START);
    rollout.start("id".into(), START);
    rollout
}

fn provision(step: Step) -> Operation {
    let (approval, options) = Default::default();
    let kind = OperationKind::Provision;
    Operation { step, ..Operation::new("a".into(), kind, "ann".into(), approval, options, START) }
}

/// How the first machine stands, `elapsed` after its restart.
fn judge(
    rollout: &Rollout,
    (operation, events): (&Operation, &[Event]),
    elapsed: Duration,
    served_for: Duration,
) -> Headway {
    let machine = &MachineState::new("node0", &[], START);
    let (contact, latest) = (Contact::Gone, Some(operation));
    let seen = Sighting { machine, contact, operation, latest, events, served_for };
    headway(&rollout.members[0], &seen, &rollout.settings, START + elapsed)
}

#[test]
fn in_every_state_of_four_machines_a_turn_keeps_within_the_limit() {
    use MemberState::*;
    let healths = [Health::Up, Health::Unknown, Health::Down("a".into()), Health::Busy("b".into())];
    let mut turns = 0;
    for most in 1..=3 {
        let mut rollout = rollout(4, most);
        for case in 0..1_usize << 16 {
            let digit = |place: usize| case >> (2 * place) & 3;
            let all = [0, 1, 2, 3].map(|place| (String::new(), healths[digit(place)].clone()));
            for (place, member) in rollout.members.iter_mut().enumerate() {
                member.state = [Pending, Running, Done, Failed][digit(4 + place)];
            }
            let is_down = |place: &usize| {
                rollout.members[*place].state == Running || all[*place].1 != Health::Up
            };
            let Turn::Of(chosen) = next_turn(&rollout, &all) else {
                let is_idle = !(0..4).any(|place| is_down(&place));
                assert!(!is_idle || rollout.count(Pending) == 0, "it waits for nothing: {case}");
                continue;
            };
            turns += 1;
            assert_eq!(rollout.members[chosen].state, Pending);
            assert!(matches!(all[chosen].1, Health::Up | Health::Down(_)), "{case}");
            assert!((0..4).filter(|place| *place == chosen || is_down(place)).count() <= most);
            assert!(rollout.count(Done) > 0 || rollout.count(Running) == 0, "{case}");
        }
    }
    assert!(turns > 10_000, "{turns}");
}

#[test]
fn one_that_can_begin_no_machine_for_an_hour_pauses() {
    let mut rollout = rollout(2, 1);
    rollout.wait("node1 is down".into(), START + 59 * MINUTE);
    assert_eq!((rollout.state, &*rollout.reason), (RolloutState::Running, "node1 is down"));
    rollout.wait("node1 is down".into(), START + 61 * MINUTE);
    assert_eq!(rollout.state, RolloutState::Paused);
    rollout.resume(Sponsor::default(), false, START + 90 * MINUTE).unwrap();
    rollout.wait("node1 is down".into(), START + 91 * MINUTE);
    assert_eq!(rollout.state, RolloutState::Running);
}

#[test]
fn a_machines_time_runs_from_its_restart_and_not_out_while_the_server_is_away() {
    let (mut rollout, hours) = (rollout(1, 1), 300 * MINUTE);
    rollout.begin(0, "a");
    let is_failed = |rollout: &Rollout, step, elapsed, served_for| {
        matches!(judge(rollout, (&provision(step), &[]), elapsed, served_for), Headway::Failed(..))
    };
    assert!(!is_failed(&rollout, Step::Draining, hours, hours));
    let going = Headway::Going(String::new());
    rollout.follow((0, "node0"), &provision(Step::AwaitingBoot), &going, START);
    assert!(!is_failed(&rollout, Step::Booting, 9 * MINUTE, hours));
    assert!(!is_failed(&rollout, Step::Booting, 11 * MINUTE, MINUTE));
    assert!(is_failed(&rollout, Step::Booting, 11 * MINUTE, 3 * MINUTE));
}

#[test]
fn only_a_fault_of_its_own_boot_fails_a_machine() {
    let rollout = rollout(1, 1);
    for (step, stage, at, fails) in [
        (Step::Draining, Stage::Script, START + MINUTE, false),
        (Step::AwaitingBoot, Stage::Script, START - MINUTE, false),
        (Step::AwaitingBoot, Stage::Config, START + MINUTE, false),
        (Step::AwaitingBoot, Stage::Script, START + MINUTE, true),
        (Step::Booting, Stage::Power, START + MINUTE, false),
        (Step::Booting, Stage::Config, START + MINUTE, true),
    ] {
        let events = [Event::new(at, "node0", stage.into(), Outcome::Failed, "it broke")];
        let headway = judge(&rollout, (&provision(step), &events), MINUTE, MINUTE);
        assert_eq!(matches!(headway, Headway::Failed(_, Some(_))), fails, "{step:?} {stage}");
    }
}

#[test]
fn a_cut_of_the_power_that_fails_is_ordered_once_more_and_no_oftener() {
    let (mut rollout, mut operation) = (rollout(1, 1), provision(Step::PoweringOff));
    let (ending, reason) = (Ending::Failed, "the machine is on".into());
    operation.outcome = Some(OperationOutcome { ending, at: START + MINUTE, reason });
    for state in [MemberState::Pending, MemberState::Failed] {
        rollout.begin(0, "a");
        let headway = judge(&rollout, (&operation, &[]), MINUTE, MINUTE);
        rollout.follow((0, "node0"), &operation, &headway, START + MINUTE);
        assert_eq!(rollout.members[0].state, state);
    }
    assert_eq!(rollout.state, RolloutState::Paused);
}
