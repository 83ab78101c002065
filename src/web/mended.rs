//! A boot's events outlast their cause, and the page says only what is true now.

use super::PowerPoll;
use crate::{
    boot::MachineRef,
    checks::Checker,
    model::Labels,
    snapshot::Severity,
    status::{BootSummary, Status},
};

/// Takes a diagnosis out of a summary if its cause has gone, and returns whether it did. It blocks.
pub fn drop_if_mended(
    summary: &mut BootSummary,
    subject: &MachineRef,
    (status, checker, poll): (&Status, &Checker, &PowerPoll),
) -> bool {
    let is_mended = match summary.problem().map(|problem| problem.code) {
        // DHCP may turn a stranger away whatever the groups say.
        Some("no_group") => {
            summary.group.is_some() && (subject.declared.is_some() || summary.lifecycle.is_some())
        }
        Some("awaits_approval") => {
            status.status(subject.clone()).is_ok_and(|it| !it.awaits_approval())
        }
        Some("missing_asset" | "template_error") => {
            let faults = checker.explain(&subject.name, &Labels::new(), None).map(|it| it.faults);
            let is_clear =
                faults.is_ok_and(|all| all.iter().all(|it| it.severity != Severity::Error));
            is_clear && summary.group.is_some()
        }
        Some("power_failed") => {
            summary.no_login.is_some_and(|at| poll.has_answered_since(subject, at))
        }
        _ => false,
    };
    if is_mended {
        (summary.diagnosis, summary.stage) = (None, None);
    }
    is_mended
}
