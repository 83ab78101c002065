//! What a machine would boot, from committed state. Nothing here writes.

use super::Records;
use crate::{
    boot::{
        self, Action, Clearance, Decision, History, Policy, Posting, RefusalKind, Request, Result,
        Subject,
    },
    model::{Labels, MacAddr, Timestamp},
    snapshot::Snapshot,
    state::Tx,
};

/// A decision, with the history that it rests on.
pub struct Judgement {
    pub decision: Decision,
    pub history: Option<History>,
}

fn judge_in(
    tx: &Tx<'_>,
    snapshot: &Snapshot,
    policy: Policy,
    subject: Option<&Subject>,
    request: &Request,
    now: Timestamp,
) -> Result<Judgement> {
    let history = subject.map(|subject| tx.history(snapshot, subject, now)).transpose()?;
    let decision = match &history {
        Some(history) => boot::decide(snapshot, policy, history, tx, request, now)?,
        None => boot::decide_without_state(snapshot, policy, None, request, now),
    };
    Ok(Judgement { decision, history })
}

impl Records {
    /// Decides from committed state, and changes nothing.
    pub fn judge(
        &self,
        snapshot: &Snapshot,
        subject: Option<&Subject>,
        request: &Request,
    ) -> Judgement {
        let (policy, now) = (self.settings.policy, Timestamp::now());
        let decision = match self.store() {
            Err(stateless) => {
                boot::decide_without_state(snapshot, policy, Some(&stateless), request, now)
            }
            Ok(store) => {
                let judge = |tx: &Tx<'_>| judge_in(tx, snapshot, policy, subject, request, now);
                match (store.recall(judge), store.last_known()) {
                    (Ok(judgement), _) => return judgement,
                    (Err(_), Some(copy)) if let Ok(judgement) = copy.read(judge) => {
                        return judgement;
                    }
                    // State that exists and cannot be read may say "installed".
                    (Err(unreadable), _) => unreadable.into(),
                }
            }
        };
        Judgement { decision, history: None }
    }

    /// What a request for the script would get, with no side effect. DHCP asks, so it waits for
    /// neither the disk nor the network.
    pub fn decide(&self, request: &Request) -> Decision {
        let snapshot = self.snapshot();
        let subject = request.mac().map(|mac| Subject::of_mac(&snapshot, mac));
        let (policy, subject) = (self.settings.policy, subject.as_ref());
        let judge =
            |tx: &Tx<'_>| judge_in(tx, &snapshot, policy, subject, request, Timestamp::now());
        let from_copy = self.last_known().and_then(|copy| copy.read(judge).ok());
        from_copy.unwrap_or_else(|| self.judge(&snapshot, subject, request)).decision
    }

    /// Whether a machine of which only the MAC is known could get a script that boots something.
    pub fn may_boot(&self, mac: MacAddr) -> bool {
        let request = Request::for_mac(mac);
        match self.decide(&request).action {
            Action::Refuse(RefusalKind::Absent, _) => boot::may_boot(&self.snapshot(), &request),
            _ => true,
        }
    }

    /// The request that a machine is likely to make: its MAC, and what it said at its last boot.
    pub fn likely_request(
        &self,
        snapshot: &Snapshot,
        subject: &Subject,
        extra: &Labels,
    ) -> Request {
        let history = self.history(snapshot, subject).ok();
        self.with_labels(boot::likely_request(subject, history.as_ref()), extra)
    }

    pub fn with_labels(&self, mut request: Request, extra: &Labels) -> Request {
        let mut query = url::form_urlencoded::Serializer::for_suffix(request.raw_query, 0);
        request.raw_query = query.extend_pairs(extra).finish();
        request.labels.extend(extra.clone());
        if request.base_url.is_empty() {
            request.base_url = self.settings.base_url(self.settings.http.address.ip());
        }
        request
    }

    /// The group and profile that a machine's MAC and declared labels choose, and nothing else.
    pub fn declared_role(&self, subject: &Subject, second_stage: bool) -> Posting {
        let mut request =
            subject.macs.first().map(|mac| Request::for_mac(*mac)).unwrap_or_default();
        if second_stage {
            request.labels.insert("os".into(), "installed".into());
        }
        let group = boot::select(&self.snapshot(), &request, Timestamp::now()).ok();
        let cleared = Some(Clearance { group: group.as_ref().map(|group| group.key.clone()) });
        let names = group.map(|it| (it.key.clone(), it.group.profile.clone()));
        let (group, profile) = names.unwrap_or_default();
        Posting { group, profile, cleared }
    }
}
