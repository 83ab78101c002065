//! What a machine would boot, from committed state. Nothing here writes.

use super::Records;
use crate::{
    boot::{
        self, Action, AgentRole, Decision, MachineRecord, MachineRef, Policy, RefusalKind, Request,
        Result, SecretAccess,
    },
    model::{Labels, MacAddr, Timestamp},
    snapshot::Snapshot,
    state::Tx,
};

/// A decision, with the history that it rests on.
pub struct Decided {
    pub decision: Decision,
    pub record: Option<MachineRecord>,
}

fn decide_in(
    tx: &Tx<'_>,
    snapshot: &Snapshot,
    policy: Policy,
    subject: Option<&MachineRef>,
    request: &Request,
    now: Timestamp,
) -> Result<Decided> {
    let record = subject.map(|subject| tx.record_of(snapshot, subject, now)).transpose()?;
    let decision = match &record {
        Some(record) => boot::decide(snapshot, policy, record, tx, request, now)?,
        None => boot::decide_without_state(snapshot, policy, None, request, now),
    };
    Ok(Decided { decision, record })
}

impl Records {
    /// Decides from committed state, and changes nothing.
    pub fn decide_read_only(
        &self,
        snapshot: &Snapshot,
        subject: Option<&MachineRef>,
        request: &Request,
    ) -> Decided {
        let (policy, now) = (self.settings.policy, Timestamp::now());
        let decision = match self.store() {
            Err(stateless) => {
                boot::decide_without_state(snapshot, policy, Some(&stateless), request, now)
            }
            Ok(store) => {
                let decide_read_only =
                    |tx: &Tx<'_>| decide_in(tx, snapshot, policy, subject, request, now);
                match (store.recall(decide_read_only), store.last_known()) {
                    (Ok(decided), _) => return decided,
                    (Err(_), Some(copy)) if let Ok(decided) = copy.read(decide_read_only) => {
                        return decided;
                    }
                    // State that exists and cannot be read may say "installed".
                    (Err(unreadable), _) => unreadable.into(),
                }
            }
        };
        Decided { decision, record: None }
    }

    /// What a request for the script would get, with no side effect. DHCP asks, so it waits for
    /// neither the disk nor the network.
    pub fn decide(&self, request: &Request) -> Decision {
        let snapshot = self.snapshot();
        let subject = request.mac().map(|mac| MachineRef::of_mac(&snapshot, mac));
        let (policy, subject) = (self.settings.policy, subject.as_ref());
        let decide_read_only =
            |tx: &Tx<'_>| decide_in(tx, &snapshot, policy, subject, request, Timestamp::now());
        let from_copy = self.last_known().and_then(|copy| copy.read(decide_read_only).ok());
        from_copy.unwrap_or_else(|| self.decide_read_only(&snapshot, subject, request)).decision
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
        subject: &MachineRef,
        extra: &Labels,
    ) -> Request {
        let record = self.record_of(snapshot, subject).ok();
        self.with_labels(boot::likely_request(subject, record.as_ref()), extra)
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
    pub fn declared_role(&self, subject: &MachineRef, second_stage: bool) -> AgentRole {
        let mut request =
            subject.macs.first().map(|mac| Request::for_mac(*mac)).unwrap_or_default();
        if second_stage {
            request.labels.insert("os".into(), "installed".into());
        }
        let group = boot::select(&self.snapshot(), &request, Timestamp::now()).ok();
        let name = group.as_ref().map(|group| group.key.clone());
        let cleared = Some(SecretAccess { group: name, second_stage });
        let names = group.map(|it| (it.key.clone(), it.group.profile.clone()));
        let (group, profile) = names.unwrap_or_default();
        AgentRole { group, profile, cleared }
    }
}
