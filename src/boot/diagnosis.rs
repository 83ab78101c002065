//! Splitting a timeline into boots, and saying why the last one is not finished.

use std::time::Duration;

use crate::model::{Event, Mark, Outcome, Stage, Timestamp};

/// Firmware that is heard from after this long has started again.
const NEW_START: Duration = Duration::from_secs(600);
const LONGEST_INSTALL: Duration = Duration::from_secs(6 * 3600);
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    /// A stable word for programs.
    pub code: &'static str,
    pub cause: String,
    pub next: String,
    /// False while the step that is missing could still come in the ordinary way.
    pub overdue: bool,
}

/// What the catalog says that a boot should do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    pub config: bool,
    /// Its profile brings an agent.
    pub agent: bool,
    /// Its disk has an enrolled one.
    pub keyed: bool,
    /// It is known to have a system on its disk, or has booted one from the network before.
    pub has_run: bool,
    /// Its profile writes to disk, whether or not it is marked so.
    pub installs: bool,
}

fn is(event: &Event, mark: Mark) -> bool {
    event.mark == Some(mark)
}

fn has(boot: &[Event], mark: Mark) -> bool {
    boot.iter().any(|event| is(event, mark))
}

fn is_done(event: &Event, stage: Stage) -> bool {
    event.stage == stage && event.outcome == Outcome::Done
}

/// Whether an event belongs to a later boot than `boot`.
fn begins_another(boot: &[Event], event: &Event) -> bool {
    let past = |stage| boot.iter().any(|it| it.stage >= stage && it.stage <= Stage::Config);
    let is_running = boot.iter().any(|it| it.stage >= Stage::Ready || is(it, Mark::DiskBoot));
    let started =
        boot.iter().rposition(|it| matches!(it.mark, Some(Mark::Start | Mark::NetworkStart)));
    let went_off = has(&boot[started.unwrap_or(0)..], Mark::PoweredOff);
    let is_late = boot.last().is_some_and(|last| event.at.since(last.at) > NEW_START);
    match (event.stage, event.mark) {
        (_, Some(Mark::Start | Mark::NetworkStart)) => true,
        (_, Some(Mark::DiskBoot)) => is_running || went_off,
        // An operating system asks DHCP too, and firmware may ask for its script twice.
        (Stage::Dhcp, None) | (_, Some(Mark::Retry)) => false,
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
            .position(|it| is(it, Mark::Asked));
        let mut end =
            lead_in.filter(|_| event.stage == Stage::Power).map_or(at, |back| at - back - 1);
        if let [.., asked, set] = &events[start..end]
            && is(asked, Mark::Asked)
            && matches!(set.mark, Some(Mark::NetworkNext | Mark::DiskNext))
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
        .or_else(|| stall(boot, outlook, now))?;
    found.next = found.next.replace("{name}", name);
    Some(found)
}

/// The latest thing that went wrong, and that the boot has not got past since.
fn refusal(boot: &[Event]) -> Option<Diagnosis> {
    let stands = |at: usize| {
        let (event, later) = (&boot[at], &boot[at + 1..]);
        let mut progress = later.iter().filter(|it| it.outcome == Outcome::Done);
        match (event.outcome, event.stage) {
            (Outcome::Done, _) | (Outcome::Warning, Stage::Power | Stage::Token) => false,
            (_, Stage::Power) => progress.next().is_none(),
            // A config with a warning is served all the same.
            (Outcome::Warning, Stage::Config | Stage::Agent)
                if boot.iter().any(|it| is_done(it, event.stage)) =>
            {
                false
            }
            (_, Stage::Hook) => false,
            // Both events start with the template's name.
            (_, Stage::Config) if is(event, Mark::BadTemplate) => {
                let name = |it: &Event| it.detail.split([',', ':']).next().map(String::from);
                !progress.any(|it| it.stage == Stage::Config && name(it) == name(event))
            }
            // A client may try a route that its profile has no use for.
            (Outcome::Failed, Stage::Config)
                if boot.iter().any(|it| is_done(it, Stage::Config)) =>
            {
                false
            }
            (_, Stage::Kernel | Stage::Initrd) => {
                !progress.any(|it| it.stage == event.stage || it.stage == Stage::Config)
            }
            (_, Stage::Config) => {
                !progress.any(|it| it.stage == Stage::Config || it.stage >= Stage::Ready)
            }
            (_, stage) => !progress.any(|it| it.stage >= stage && !is(it, Mark::PoweredOff)),
        }
    };
    let event = &boot[(0..boot.len()).rfind(|at| stands(*at))?];
    let again = "then `rackboot machine provision {name}`";
    let (code, next) = match (event.stage, event.mark) {
        (_, Some(Mark::NoGroup | Mark::NoOffer)) => (
            "no_group",
            "`rackboot explain {name}` shows its labels, and the groups that came near".into(),
        ),
        (_, Some(Mark::GaveUp)) => (
            "reinstall_loop",
            format!(
                "see the installer's console, and that it posts to ${{boot_url}}/installed; {again}"
            ),
        ),
        (_, Some(Mark::BadTemplate)) => (
            "template_error",
            "mend it until `rackboot render {name}` works; Ignition keeps asking for two minutes"
                .into(),
        ),
        (_, Some(Mark::AwaitsApproval)) => (
            "awaits_approval",
            "check its address, and run `rackboot machine approve {name}`".into(),
        ),
        (_, Some(Mark::Refused)) => {
            ("provision_refused", "`rackboot explain {name}` shows every fault ahead".into())
        }
        (Stage::Kernel | Stage::Initrd, _) | (_, Some(Mark::MissingAsset)) => (
            "missing_asset",
            format!("`rackboot assets fetch` downloads the usual systems; {again}"),
        ),
        (Stage::Power, _) => {
            ("power_failed", "see `rackboot power status {name}`, and give the order again".into())
        }
        (Stage::Dhcp | Stage::Loader, _) => (
            "dhcp_refused",
            "`rackboot doctor` and `rackboot dhcp status` show the server's side".into(),
        ),
        (Stage::Script, _) => {
            ("script_refused", "`rackboot explain {name}` shows what it would get now".into())
        }
        (Stage::Config | Stage::Token, _) => {
            ("config_refused", "`rackboot render {name}` shows what it would get now".into())
        }
        (Stage::Install, _) => (
            "install_failed",
            "see its console; its next network boot is the next try, if it has one left".into(),
        ),
        (Stage::Agent, _) => {
            ("agent_refused", "`journalctl -u rackboot-agent` on the machine shows its side".into())
        }
        (Stage::Hook | Stage::Ready, _) => {
            ("hook_failed", "mend the hook, and restart rackboot-agent on the machine".into())
        }
    };
    let hook = boot.iter().rfind(|it| it.stage == Stage::Hook && it.outcome == Outcome::Failed);
    let cause = hook.filter(|_| event.stage == Stage::Ready).unwrap_or(event).detail.clone();
    Some(Diagnosis { code, cause, next, overdue: true })
}

/// Installs that followed each other with no operator in between.
fn reinstalls(boots: &[&[Event]], outlook: Outlook) -> Option<Diagnosis> {
    let installs = |boot: &[Event]| {
        let served = boot.iter().any(|it| is_done(it, Stage::Script) && it.mark.is_none());
        has(boot, Mark::Install) || (outlook.installs && served)
    };
    let (last, earlier) = boots.split_last().filter(|(last, _)| installs(last))?;
    if last.iter().any(|it| is_done(it, Stage::Install)) {
        return None;
    }
    let is_ordered = |boot: &[Event]| has(boot, Mark::NetworkStart) || has(boot, Mark::Start);
    let (mut count, mut is_first, mut began) = (1, is_ordered(last), last.first()?.at);
    for boot in earlier.iter().rev() {
        is_first |= began.since(boot.last()?.at) > LONGEST_INSTALL;
        began = boot.first()?.at;
        // An installer that never got its config wrote nothing.
        if is_first
            || !installs(boot)
            || (outlook.config && !boot.iter().any(|it| is_done(it, Stage::Config)))
        {
            break;
        }
        (count, is_first) = (count + 1, is_ordered(boot));
    }
    let next = match has(last, Mark::Install) {
        true => {
            "see its console, and have the installer post to ${boot_url}/installed before it reboots"
        }
        false => {
            "set `rackboot.install` in its profile or serve with --track-installs, or put its disk first in its boot order"
        }
    };
    let cause =
        format!("it is in a reinstall loop: it has booted the installer {count} times in a row");
    (count > 1).then(|| Diagnosis {
        code: "reinstall_loop",
        cause,
        next: next.into(),
        overdue: true,
    })
}

/// The step that has not come.
fn stall(boot: &[Event], outlook: Outlook, now: Timestamp) -> Option<Diagnosis> {
    let start =
        boot.iter().rposition(|it| matches!(it.mark, Some(Mark::Start | Mark::NetworkStart)));
    // With no order about its boot device, only a machine that never ran is bound for the network.
    let is_for_network = has(boot, Mark::NetworkStart)
        || has(boot, Mark::NetworkNext)
        || has(boot, Mark::Offer)
        || !(outlook.has_run || has(boot, Mark::DiskNext));
    let boot = &boot[start.unwrap_or(0)..];
    let done = |stage| boot.iter().find(|it| is_done(it, stage));
    let marked = |mark| boot.iter().find(|it| is(it, mark));
    if has(boot, Mark::PoweredOff) || done(Stage::Ready).is_some() {
        return None;
    }
    let checked_in = marked(Mark::DiskBoot).or(marked(Mark::Enrolled));
    let to_disk =
        marked(Mark::LocalDisk).or(done(Stage::Install)).or(marked(Mark::Start).filter(|_| {
            !is_for_network && !has(boot, Mark::BootFile) && done(Stage::Script).is_none()
        }));
    let no_agent = |since| {
        (
            "agent_silent",
            since,
            10,
            "its agent has not checked in".into(),
            "see `journalctl -u rackboot-agent` on the machine, and that it reaches the HTTP port and --agent-address",
        )
    };
    let (code, since, minutes, cause, next): (_, &Event, u32, String, _) = if let Some(event) =
        checked_in
    {
        (
            "hooks_running",
            event,
            10,
            "its agent checked in, and its start hooks have not ended".into(),
            "see `journalctl -u rackboot-agent` on the machine",
        )
    } else if let Some(event) = to_disk {
        let is_due =
            outlook.keyed || (outlook.agent && outlook.installs && event.stage != Stage::Power);
        is_due.then(|| no_agent(event))?
    } else if let Some(event) = done(Stage::Config) {
        match has(boot, Mark::Install) {
            true => (
                "install_silent",
                event,
                60,
                "its installer has its config, and has not reported".into(),
                "see its console, and that the installer posts to ${boot_url}/installed",
            ),
            false => outlook.agent.then(|| no_agent(event))?,
        }
    } else if let Some(event) = done(Stage::Initrd).or(done(Stage::Kernel)).or(done(Stage::Script))
    {
        let cause = format!("it got its {}, and has not fetched its config", event.stage);
        outlook.config.then_some(("config_not_fetched", event, 5, cause, "see its console; check that the profile's arguments name the config's URL, and that its kernel has a driver for its network card"))?
    } else if let Some(event) = done(Stage::Loader) {
        (
            "loader_not_run",
            event,
            1,
            format!("it fetched its loader ({}), which has not asked for a script", event.detail),
            "if Secure Boot is on, give it the label rackboot.loader=grub; otherwise check that the loader is for its architecture, and that it reaches the HTTP port",
        )
    } else if let Some(event) = marked(Mark::BootFile) {
        (
            "loader_not_fetched",
            event,
            1,
            "DHCP told it what to load, and it has not fetched that".into(),
            "check that TFTP and HTTP are not filtered, and that another server gives it an address if rackboot is a proxy",
        )
    } else if let Some(event) = marked(Mark::Offer) {
        (
            "offer_not_taken",
            event,
            1,
            format!("DHCP {}, and it has not taken the offer", event.detail),
            "another DHCP server may have won (`rackboot doctor` looks for one), or replies do not reach it; check DHCP snooping and the relay",
        )
    } else if let Some(event) = done(Stage::Dhcp).filter(|_| is_for_network && start.is_some()) {
        (
            "not_a_network_boot",
            event,
            1,
            "it took an address, but not to boot from the network".into(),
            "check that it did not boot its disk, and that its firmware boots from this card in the mode that the BMC was told",
        )
    } else {
        (
            "no_dhcp",
            marked(Mark::NetworkStart).or(marked(Mark::Start))?,
            5,
            "it was started, and no request came from it".into(),
            "check its cable, its MAC and its boot order, and that DHCP reaches its network",
        )
    };
    Some(Diagnosis {
        code,
        cause,
        next: next.into(),
        overdue: now.since(since.at) > MINUTE * minutes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Topic;

    /// One event a second. A word is a mark or a stage, and `!` makes it a failure.
    fn events(words: &str) -> Vec<Event> {
        let event = |(second, word): (i64, &str)| {
            let outcome = if word.ends_with('!') { Outcome::Failed } else { Outcome::Done };
            let word = word.trim_end_matches('!');
            let mark = serde_json::from_value::<Mark>(word.into()).map(Topic::from);
            let Topic(stage, mark) = mark
                .unwrap_or_else(|_| Stage::from_name(word.trim_start_matches('_')).unwrap().into());
            Event {
                at: Timestamp(second * 1000),
                machine: "m".into(),
                stage,
                mark,
                outcome,
                detail: word.into(),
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
        assert_eq!(code("asked disk_next start", new), None);
        assert_eq!(code("asked start", old), None);
        assert_eq!(code("asked network_next asked start", old), Some("no_dhcp"));
        assert_eq!(code("asked start offer", old), Some("offer_not_taken"));
        assert_eq!(code("script config asked start script config", old), None);
        assert_eq!(code("script bad_template! config", old), Some("template_error"));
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
