//! What every kind of diagnosis is given, and gives.

use crate::model::{Event, EventKind, Outcome, Stage};

pub const INSTALL_FAILED: &str = "install_failed";
pub const BOOT_STOPPED: &str = "boot_stopped";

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

pub(super) fn is(event: &Event, mark: EventKind) -> bool {
    event.mark == Some(mark)
}

pub(super) fn has(boot: &[Event], mark: EventKind) -> bool {
    boot.iter().any(|event| is(event, mark))
}

pub(super) fn is_done(event: &Event, stage: Stage) -> bool {
    event.stage == stage && event.outcome == Outcome::Done
}

pub(super) fn is_start(event: &Event) -> bool {
    is(event, EventKind::Start) || is(event, EventKind::NetworkStart)
}

/// A start is recorded once the BMC confirms it, and a quick machine is heard from sooner. This is
/// where its requests begin, among the events `before` that record.
pub(super) fn early_requests(before: &[Event], start: &Event) -> Option<usize> {
    let order = before.iter().rposition(|it| it.stage == Stage::Power);
    if start.outcome != Outcome::Done || order.is_some_and(|at| is_start(&before[at])) {
        return None;
    }
    (order.map_or(0, |at| at + 1)..before.len())
        .find(|&at| (Stage::Dhcp..=Stage::Script).contains(&before[at].stage))
}

/// Where the last start's own events begin.
pub(super) fn last_start(boot: &[Event]) -> Option<usize> {
    let start = boot.iter().rposition(is_start)?;
    early_requests(&boot[..start], &boot[start]).or(Some(start))
}
