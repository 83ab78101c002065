//! The audit log. A change is on disk before it is begun, and its result follows.

use std::sync::Arc;

use super::{actor::Actor, certificates::Access};
use crate::{
    boot::{Refusal, Result},
    model::{AuditEntry, AuditResult, Role, Timestamp},
    state::Store,
    tasks::Blocking,
};

/// A search reads this many entries at a time, so that it keeps no boot waiting for the database.
const PAGE: u32 = 500;

/// Something that a caller asks for, and the role that it takes.
pub struct Change {
    pub role: Role,
    pub action: String,
    pub target: String,
    is_essential: bool,
}

impl Change {
    pub fn new(role: Role, action: impl Into<String>, target: impl Into<String>) -> Self {
        Self { role, action: action.into(), target: target.into(), is_essential: false }
    }

    /// An essential change is made even while the state cannot record it.
    pub fn essential_if(self, is_essential: bool) -> Self {
        Self { is_essential, ..self }
    }

    fn entry(&self, actor: &Actor, result: AuditResult) -> AuditEntry {
        AuditEntry::new(Timestamp::now(), &actor.to_string(), &self.action, &self.target, result)
    }
}

/// The entry of a change that is under way. A server with no state has none.
#[must_use]
pub struct Begun(Option<(Store, i64)>);

impl Begun {
    pub fn end(self, result: AuditResult, detail: &str) {
        let detail = AuditEntry::field(detail);
        if let Some((store, id)) = self.0 {
            store.write_behind(move |tx| tx.end_audit(id, result, &detail));
        }
    }
}

impl Access {
    /// Checks the role, and records a denial.
    pub fn authorize(&self, actor: &Actor, change: &Change) -> Result<()> {
        self.allow(actor, change.role).inspect_err(|refusal| {
            let detail = AuditEntry::field(&refusal.message);
            let entry = AuditEntry { detail, ..change.entry(actor, AuditResult::Denied) };
            tracing::warn!("{actor} was denied {:?}: {}", entry.action, entry.detail);
            if let Ok(store) = self.state.store() {
                store.write_behind(move |tx| tx.add_audit(&entry).map(drop));
            }
        })
    }

    /// A change that is not allowed, or is not essential and cannot be recorded, must not be made.
    pub async fn begin_change(&self, actor: &Actor, change: &Change) -> Result<Begun> {
        self.authorize(actor, change)?;
        let Ok(store) = self.state.store() else { return Ok(Begun(None)) };
        let entry = change.entry(actor, AuditResult::Begun);
        let added = store.write(move |tx| tx.add_audit(&entry)).await;
        if added.is_err() && change.is_essential {
            let entry = change.entry(actor, AuditResult::Accepted);
            tracing::warn!(
                "{actor} asked for {:?} of {:?}, which the audit log gets later",
                entry.action,
                entry.target
            );
            store.deferred().add_audit(entry);
            return Ok(Begun(None));
        }
        let id = added.map_err(|cause| {
            Refusal::unavailable(format!("nothing was changed, for want of an audit log: {cause}"))
        })?;
        self.catalog.refresh()?;
        Ok(Begun(Some((store.clone(), id))))
    }

    /// Makes a change between its two records. `success` is what to call it if `work` succeeds.
    pub async fn audited<T>(
        &self,
        (actor, change): (&Actor, Change),
        success: AuditResult,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let begun = self.begin_change(actor, &change).await?;
        let result = work.await;
        match &result {
            Ok(_) => begun.end(success, ""),
            Err(refusal) => begun.end(AuditResult::Failed, &refusal.message),
        }
        result
    }

    /// The latest entries from `since` on that hold `text`, oldest first.
    pub async fn audit_log(
        self: &Arc<Self>,
        text: String,
        since: Timestamp,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        // Behind the results that are waiting to be written. A search does without them if that fails.
        drop(self.state.store()?.write_plainly(|_| Ok(())).await);
        self.blocking(move |access| {
            let (store, mut before, mut found) = (access.state.store()?, i64::MAX, Vec::new());
            let is_wanted = |it: &AuditEntry| {
                let fields = [&it.who, &it.action, &it.target, it.result.name()];
                it.at >= since && fields.iter().any(|field| field.contains(&text))
            };
            while found.len() < limit {
                let page = store.read(|tx| tx.audit(before, PAGE))?;
                let Some((oldest, _)) = page.last() else { break };
                before = *oldest;
                found.extend(page.into_iter().map(|(_, entry)| entry).filter(is_wanted));
            }
            found.truncate(limit);
            found.reverse();
            Ok(found)
        })
        .await
    }
}
