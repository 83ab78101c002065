//! Boots in which something went wrong.

use super::common::{BOOT_STOPPED, Diagnosis, INSTALL_FAILED, Outlook, has, is, is_done};
use crate::model::{Event, EventKind, Outcome, Stage};
use std::time::Duration;

const LONGEST_INSTALL: Duration = Duration::from_secs(6 * 3600);

/// The latest thing that went wrong, and that the boot has not got past since.
pub(super) fn refusal(boot: &[Event]) -> Option<Diagnosis> {
    let stands = |at: usize| {
        let (event, later) = (&boot[at], &boot[at + 1..]);
        let mut progress = later.iter().filter(|it| it.outcome == Outcome::Done);
        match (event.outcome, event.stage) {
            (Outcome::Done, _) | (Outcome::Warning, Stage::Power | Stage::Token) => false,
            _ if is(event, EventKind::Stopped) => {
                !progress.any(|later| later.stage > Stage::Dhcp || is(later, EventKind::Resumed))
            }
            (_, Stage::Install) if has(later, EventKind::Resumed) => false,
            (_, Stage::Power) => progress.next().is_none(),
            // A config with a warning is served all the same.
            (Outcome::Warning, Stage::Config | Stage::Agent)
                if boot.iter().any(|it| is_done(it, event.stage)) =>
            {
                false
            }
            (_, Stage::Hook) | (Outcome::Warning, Stage::Ramdisk) => false,
            (_, Stage::Config) if is(event, EventKind::BadTemplate) => !progress
                .any(|later| later.stage == Stage::Config && later.template == event.template),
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
            (_, stage) => !progress.any(|it| it.stage >= stage && !is(it, EventKind::PoweredOff)),
        }
    };
    let event = &boot[(0..boot.len()).rfind(|at| stands(*at))?];
    let again = "then `rackboot machine provision {name}`";
    let (code, next) = match (event.stage, event.mark) {
        (_, Some(EventKind::NoGroup | EventKind::NoOffer)) => (
            "no_group",
            "`rackboot explain {name}` shows its labels, and the groups that came near".into(),
        ),
        (_, Some(EventKind::GaveUp)) => (
            "reinstall_loop",
            format!(
                "see the installer's console, and that it posts to ${{boot_url}}/installed; {again}"
            ),
        ),
        (_, Some(EventKind::BadTemplate)) => (
            "template_error",
            "mend it until `rackboot render {name}` works; Ignition keeps asking for two minutes"
                .into(),
        ),
        (_, Some(EventKind::AwaitsApproval)) => (
            "awaits_approval",
            "check its address, and run `rackboot machine approve {name}`".into(),
        ),
        (_, Some(EventKind::Stopped)) => (
            BOOT_STOPPED,
            format!("look with `rackboot console {{name}}`, and fix the cause; {again}"),
        ),
        (_, Some(EventKind::Refused)) => {
            ("provision_refused", "`rackboot explain {name}` shows every fault ahead".into())
        }
        (Stage::Kernel | Stage::Initrd, _) | (_, Some(EventKind::MissingAsset)) => (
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
        (Stage::Ramdisk, _) => {
            ("ramdisk_failed", "mend the cause, and give the order again".into())
        }
        (Stage::Install, _) => (
            INSTALL_FAILED,
            format!(
                "answer a question with `rackboot console {{name}}`, or fix the cause; {again}"
            ),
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

/// A boot that fell silent just as another address asked by its MAC may be at that address.
pub(super) fn misplaced(boot: &[Event], stall: Diagnosis) -> Diagnosis {
    let mut silence = boot.iter().rev().take_while(|event| event.outcome != Outcome::Done);
    let awaits_request = !boot.iter().any(|event| is_done(event, Stage::Config));
    match silence.find(|event| is(event, EventKind::OtherAddress)).filter(|_| awaits_request) {
        Some(event) => Diagnosis {
            code: "other_address",
            cause: event.detail.clone(),
            next: format!("if it was another host, {}", stall.next),
            ..stall
        },
        None => stall,
    }
}

/// Installs that followed each other with no operator in between.
pub(super) fn reinstalls(boots: &[&[Event]], outlook: Outlook) -> Option<Diagnosis> {
    let installs = |boot: &[Event]| {
        let served = boot.iter().any(|it| is_done(it, Stage::Script) && it.mark.is_none());
        has(boot, EventKind::Install) || (outlook.installs && served)
    };
    let (last, earlier) = boots.split_last().filter(|(last, _)| installs(last))?;
    if last.iter().any(|it| is_done(it, Stage::Install)) {
        return None;
    }
    let is_ordered =
        |boot: &[Event]| has(boot, EventKind::NetworkStart) || has(boot, EventKind::Start);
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
    let next = match has(last, EventKind::Install) {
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
