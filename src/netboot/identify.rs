//! Which machine a loader is running on, when firmware's word for it cannot be trusted.

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Netboot;
use crate::{
    boot::{self, MachineRef, Request, Result, script::BOOT_NIC},
    model::{Labels, MacAddr, Outcome, Stage, Timestamp, identifies_nobody},
    snapshot::Snapshot,
};

const MAX_NICS: usize = 16;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

impl Netboot {
    /// Makes a request out of what our own first script reported. `nics` lists every MAC that the
    /// loader can see: if only another than the one that booted is known, the machine goes by that.
    pub fn identify(&self, mut facts: Labels, peer: IpAddr, base_url: String) -> Result<Request> {
        let snapshot = self.records.snapshot();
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
    pub(super) fn note_hardware(&self, subject: &MachineRef, request: &Request) {
        let (Some(_), Ok(store)) = (&subject.declared, self.records.store()) else { return };
        for label in boot::HARDWARE_LABELS {
            let Some(value) = boot::reported_hardware(request, label) else { continue };
            let machine = subject.name.clone();
            match store.read(|tx| tx.hardware(&machine, label)) {
                Ok(None) => {}
                Ok(Some(before)) if before != value => {
                    let now = &request.labels[label];
                    let detail =
                        format!("its {label} has changed to {now}; it is still known by its MAC");
                    self.timeline.record_for(&machine, Stage::Script, Outcome::Warning, detail);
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
