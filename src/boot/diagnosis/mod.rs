//! Splitting a timeline into boots, and saying why the last one is not finished.

mod common;
mod refusals;
mod screen;
mod stalls;

use std::time::Duration;

pub use common::{BOOT_STOPPED, Diagnosis, INSTALL_FAILED, Outlook};
use common::{early_requests, has, is, is_done, last_start};
use refusals::{misplaced, refusal, reinstalls};
pub use screen::{Stop, stop};
use stalls::stall;

use crate::model::{Event, EventKind, Stage, Timestamp};

/// Firmware that is heard from after this long has started again.
const NEW_START: Duration = Duration::from_secs(600);

/// Whether an event belongs to a later boot than `boot`.
fn begins_another(boot: &[Event], event: &Event) -> bool {
    let past = |stage| boot.iter().any(|it| it.stage >= stage && it.stage <= Stage::Config);
    let is_running = boot.iter().any(|it| it.stage >= Stage::Ready || is(it, EventKind::DiskBoot));
    let started = last_start(boot);
    let went_off = has(&boot[started.unwrap_or(0)..], EventKind::PoweredOff);
    let is_late = boot.last().is_some_and(|last| event.at.since(last.at) > NEW_START);
    match (event.stage, event.mark) {
        (_, Some(EventKind::Start | EventKind::NetworkStart)) => {
            early_requests(boot, event).is_none()
        }
        (_, Some(EventKind::DiskBoot)) => is_running || went_off,
        // An operating system asks DHCP too, and firmware may ask for its script twice.
        (Stage::Dhcp, None) | (_, Some(EventKind::Retry)) => false,
        (Stage::Dhcp | Stage::Loader | Stage::Script, _) => {
            let was_served = boot.iter().any(|it| is_done(it, Stage::Script));
            was_served
                || past(Stage::Kernel)
                || is_running
                || went_off
                || (is_late && started.is_none())
        }
        _ => false,
    }
}

/// A machine's events, oldest first, in one slice for each boot.
pub fn boots(events: &[Event]) -> Vec<&[Event]> {
    let (mut boots, mut start) = (Vec::new(), 0);
    for (at, event) in events.iter().enumerate() {
        let so_far = &events[start..at];
        if !begins_another(so_far, event) {
            continue;
        }
        // The order that led to a start is part of it.
        let lead_in = so_far
            .iter()
            .rev()
            .take_while(|it| it.stage == Stage::Power)
            .position(|it| is(it, EventKind::Asked));
        let mut end =
            lead_in.filter(|_| event.stage == Stage::Power).map_or(at, |back| at - back - 1);
        if let [.., asked, set] = &events[start..end]
            && is(asked, EventKind::Asked)
            && matches!(set.mark, Some(EventKind::NetworkNext | EventKind::DiskNext))
        {
            end -= 2;
        }
        if end > start {
            boots.push(&events[start..end]);
        }
        start = end;
    }
    boots.extend(Some(&events[start..]).filter(|last| !last.is_empty()));
    boots
}

/// `None` if the last boot did all that it should.
pub fn diagnose(
    name: &str,
    boots: &[&[Event]],
    outlook: Outlook,
    now: Timestamp,
) -> Option<Diagnosis> {
    let boot = *boots.last()?;
    let mut found = refusal(boot)
        .or_else(|| reinstalls(boots, outlook))
        .or_else(|| stall(boot, outlook, now).map(|stall| misplaced(boot, stall)))?;
    found.next = found.next.replace("{name}", name);
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Outcome, Topic};

    /// One event a second. A word is a mark or a stage, and `!` makes it a failure.
    fn events(words: &str) -> Vec<Event> {
        let event = |(second, word): (i64, &str)| {
            let outcome = if word.ends_with('!') { Outcome::Failed } else { Outcome::Done };
            let word = word.trim_end_matches('!');
            let mark = serde_json::from_value::<EventKind>(word.into()).map(Topic::from);
            let Topic(stage, mark) = mark
                .unwrap_or_else(|_| Stage::from_name(word.trim_start_matches('_')).unwrap().into());
            Event {
                at: Timestamp(second * 1000),
                machine: "m".into(),
                stage,
                mark,
                outcome,
                detail: word.into(),
                template: Some(word.into()),
            }
        };
        (0..).zip(words.split(' ').filter(|word| *word != "|")).map(event).collect()
    }

    #[test]
    fn a_timeline_splits_where_a_machine_starts_again() {
        let cases = [
            "asked powered_off power network_start offer boot_file loader offer boot_file script retry kernel dhcp config | offer boot_file",
            "script config asked powered_off | asked power start local_disk disk_boot ready | disk_boot ready | local_disk",
            "asked network_start | asked powered_off network_start",
            "asked network_next script network_start config | asked network_next network_start",
            "script config asked powered_off network_next | offer network_start script",
            "offer boot_file loader offer boot_file loader no_group! offer no_group!",
            "install config _install | local_disk enrolled ready",
        ];
        for case in cases {
            let all = events(case);
            let words =
                |boot: &&[Event]| boot.iter().map(|it| &*it.detail).collect::<Vec<_>>().join(" ");
            assert_eq!(
                boots(&all).iter().map(words).collect::<Vec<_>>().join(" | "),
                case.replace('!', "")
            );
        }
    }

    fn verdict(words: &str, outlook: Outlook, seconds: i64) -> Option<(&'static str, bool)> {
        diagnose("m", &boots(&events(words)), outlook, Timestamp(seconds * 1000))
            .map(|it| (it.code, it.overdue))
    }

    #[test]
    fn a_step_is_overdue_only_once_its_usual_time_has_passed() {
        let outlook = Outlook::default();
        assert_eq!(verdict("network_start", outlook, 299), Some(("no_dhcp", false)));
        assert_eq!(verdict("network_start", outlook, 301), Some(("no_dhcp", true)));
        // Firmware that keeps trying does not reset the clock.
        assert_eq!(
            verdict("loader ".repeat(70).trim_end(), outlook, 70),
            Some(("loader_not_run", true))
        );
    }

    #[test]
    fn a_plain_power_on_is_for_the_network_if_so_ordered_or_if_nothing_ever_ran() {
        let (new, old) =
            (Outlook::default(), Outlook { has_run: true, installs: true, ..Outlook::default() });
        let code = |words, outlook| verdict(words, outlook, 0).map(|it| it.0);
        assert_eq!(code("asked start", new), Some("no_dhcp"));
        assert_eq!(code("asked offer start", new), Some("offer_not_taken"));
        assert_eq!(code("asked network_next loader network_start", old), Some("loader_not_run"));
        assert_eq!(code("loader asked network_next network_start", old), Some("no_dhcp"));
        assert_eq!(code("asked disk_next start", new), None);
        assert_eq!(code("asked start", old), None);
        assert_eq!(code("asked network_next asked start", old), Some("no_dhcp"));
        assert_eq!(code("asked start offer", old), Some("offer_not_taken"));
        assert_eq!(code("script config asked start script config", old), None);
        assert_eq!(code("script bad_template! config", old), Some("template_error"));
    }

    #[test]
    fn a_stop_stands_until_the_console_moves_on_or_the_machine_is_heard_from() {
        let outlook = Outlook { config: true, agent: true, ..Outlook::default() };
        let cases = [
            ("install config _install! dhcp", INSTALL_FAILED),
            ("install config _install! resumed", "install_silent"),
            ("install config _install! resumed _install!", INSTALL_FAILED),
            ("script kernel stopped! dhcp", BOOT_STOPPED),
            ("script kernel stopped! resumed", "config_not_fetched"),
            ("script config stopped! enrolled", "hooks_running"),
        ];
        for (case, code) in cases {
            assert_eq!(verdict(case, outlook, 0).unwrap().0, code, "{case}");
        }
    }

    #[test]
    fn a_boot_that_got_past_its_trouble_has_no_diagnosis() {
        let outlook = Outlook { config: true, has_run: true, ..Outlook::default() };
        let cases = [
            "script config! config",
            "script config config!",
            "no_group! script config",
            "script kernel! | script kernel config",
            "network_start asked powered_off",
            "asked power! asked start",
            "dhcp",
            "script config | script config | script config",
            "network_start install config _install! | install config _install",
        ];
        for case in cases {
            assert_eq!(verdict(case, outlook, 9999), None, "{case}");
        }
    }
}
