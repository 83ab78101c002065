//! Which machine a loader is running on, when firmware's word for it cannot be trusted.

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    boot::{self, Action, Decision, Refusal, Request, Subject, script::BOOT_NIC},
    model::{Labels, MacAddr, Outcome, Stage, SystemUuid, Timestamp, identifies_nobody},
    service::{Result, Service},
    snapshot::Snapshot,
    state::Tx,
};

/// The labels that are meant to be one board's own.
const HARDWARE: [&str; 3] = ["uuid", "serial", "board-serial"];
const MAX_NICS: usize = 16;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// One spelling for each value, whichever byte order a UUID came in.
fn reported(request: &Request, label: &str) -> Option<String> {
    let value = request.labels.get(label).filter(|value| !identifies_nobody(label, value))?;
    Some(match SystemUuid::parse(value).filter(|_| label == "uuid") {
        Some(uuid) => uuid.to_string().min(uuid.swapped().to_string()),
        None => value.clone(),
    })
}

impl Service {
    /// Makes a request out of what our own first script reported. `nics` lists every MAC that the
    /// loader can see: if only another than the one that booted is known, the machine goes by that.
    pub fn identify(&self, mut facts: Labels, peer: IpAddr, base_url: String) -> Result<Request> {
        let snapshot = self.snapshot();
        let others = facts.remove("nics").unwrap_or_default();
        facts.retain(|label, value| {
            !value.is_empty() && !identifies_nobody(label, value) && label != BOOT_NIC
        });
        if let Some(booted) = facts.get("mac").and_then(|mac| mac.parse::<MacAddr>().ok()) {
            let others = others.split(',').filter_map(|mac| mac.parse().ok()).take(MAX_NICS);
            let mut nics = [booted].into_iter().chain(others);
            let known = nics.find(|mac| is_named(&snapshot, &facts, *mac)).unwrap_or(booted);
            facts.insert("mac".into(), known.hyphenated());
            facts.extend((known != booted).then(|| (BOOT_NIC.into(), booted.hyphenated())));
        }
        // Templates pass the query on, so it must say what the labels say.
        let escape = |text| utf8_percent_encode(text, ESCAPED);
        let pairs: Vec<_> =
            facts.iter().map(|(key, value)| format!("{}={}", escape(key), escape(value))).collect();
        Ok(Request { peer: Some(peer), base_url, ..Request::from_query(&pairs.join("&"))? })
    }

    /// Remembers a declared machine's UUID and serial numbers, and says when they change.
    pub(in crate::service) fn note_hardware(&self, subject: &Subject, request: &Request) {
        let (Some(_), Ok(store)) = (&subject.declared, self.store()) else { return };
        for label in HARDWARE {
            let Some(value) = reported(request, label) else { continue };
            let machine = subject.name.clone();
            match store.read(|tx| tx.hardware(&machine, label)) {
                Ok(None) => {}
                Ok(Some(before)) if before != value => {
                    let now = &request.labels[label];
                    let detail =
                        format!("its {label} has changed to {now}; it is still known by its MAC");
                    self.record_for(&machine, Stage::Script, Outcome::Warning, detail);
                }
                _ => continue,
            }
            store.write_behind(move |tx| tx.put_hardware(&machine, label, &value));
        }
    }
}

/// Whether a machine or a group names this MAC, or may be trying to.
fn is_named(snapshot: &Snapshot, facts: &Labels, mac: MacAddr) -> bool {
    let mut request = Request::for_mac(mac);
    request.labels = facts.clone().into_iter().chain(request.labels).collect();
    !snapshot.machines.claiming_mac(mac).is_empty()
        || match boot::select(snapshot, &request, Timestamp::now()) {
            Ok(group) => group.selector.contains_key("mac"),
            Err(refusal) => refusal.kind != boot::RefusalKind::Absent,
        }
}

/// Refuses a boot that was chosen by a UUID or a serial number that two declared machines have
/// reported, as the nodes of one chassis do. To ignore the value would fall to a broader group.
pub(in crate::service) fn refuse_shared(
    tx: &Tx<'_>,
    snapshot: &Snapshot,
    subject: Option<&Subject>,
    request: &Request,
    decision: Decision,
) -> Result<Decision> {
    let (Action::Boot(plan), Some(subject)) = (&decision.action, subject) else {
        return Ok(decision);
    };
    let mut shared = None;
    let selector = &plan.group.selector;
    if subject.declared.is_none() || selector.contains_key("mac") {
        return Ok(decision);
    }
    for label in HARDWARE.into_iter().filter(|label| selector.contains_key(*label)) {
        let Some(value) = reported(request, label) else { continue };
        let mut owners = tx.machines_with_hardware(label, &value)?.into_iter();
        match owners.find(|name| *name != subject.name && snapshot.machines.get(name).is_some()) {
            Some(other) => shared = Some((label, other)),
            None => return Ok(decision),
        }
    }
    let Some((label, other)) = shared else { return Ok(decision) };
    Ok(Refusal::broken(format!(
        "group {:?} selects by a {label} that {} shares with {other}, so it identifies neither; \
         select by mac or board-serial",
        plan.group.key, subject.name
    ))
    .into())
}
