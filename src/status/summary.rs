//! One machine's latest boot, in a few words.

use std::net::IpAddr;

use super::Status;
use crate::{
    boot::{
        self, Lifecycle, MachineRef, Result,
        diagnosis::{self, Diagnosis},
    },
    model::{Event, EventKind, MacAddr, Outcome, PowerState, Stage, Timestamp},
    snapshot::Snapshot,
};

/// A few boots' worth, which is enough to see a loop.
const EVENTS_READ: u32 = 100;
/// The database has one reader, which a long query would keep from the machines.
const PAGE: u32 = 500;

#[derive(Default, PartialEq)]
pub struct BootSummary {
    pub group: Option<String>,
    pub lifecycle: Option<Lifecycle>,
    /// The furthest that its latest boot got, unless it has been switched off since.
    pub stage: Option<Stage>,
    pub diagnosis: Option<Diagnosis>,
    /// When it last asked for something.
    pub heard: Option<Timestamp>,
    pub ready: bool,
    /// Its row, if it has an agent.
    pub agent: Option<i64>,
    /// Nothing is known of it but old events.
    pub is_forgotten: bool,
    /// Something went wrong in that boot, and it has not merely fallen silent.
    pub has_fault: bool,
    /// When an order last failed in that boot, if that was for want of a BMC that takes its login.
    pub no_login: Option<Timestamp>,
    /// The one that began that boot.
    pub address: Option<IpAddr>,
    /// The kind of its live one.
    pub operation: Option<&'static str>,
    pub locked: bool,
    pub allocated: bool,
    /// A boot, an address or a key does.
    pub awaits_approval: bool,
}

impl BootSummary {
    pub fn is_booting(&self) -> bool {
        self.diagnosis.as_ref().is_some_and(|it| !it.overdue)
    }

    /// The diagnosis, once its boot has failed or stalled.
    pub fn problem(&self) -> Option<&Diagnosis> {
        self.diagnosis.as_ref().filter(|diagnosis| diagnosis.overdue)
    }

    /// Whether the power being off explains all that there is to say of it.
    pub fn is_merely_off(&self, power: Option<PowerState>) -> bool {
        power == Some(PowerState::Off) && !self.has_fault
    }

    /// How its boot stands, in one word.
    pub fn state(&self, power: Option<PowerState>, online: bool) -> &'static str {
        match () {
            () if self.is_merely_off(power) => "off",
            () if self.problem().is_some() => "failed",
            () if self.is_booting() => "booting",
            () if power == Some(PowerState::Off) => "off",
            () if self.ready && online => "ready",
            () if self.stage >= Some(Stage::Script) => "booted",
            () => "idle",
        }
    }
}

/// Operators' acts are on the timeline too, under the stage that they concern.
fn is_progress(event: &Event) -> bool {
    let needs_mark = matches!(event.stage, Stage::Power | Stage::Agent);
    let is_step =
        event.mark.is_some_and(|mark| !matches!(mark, EventKind::Asked | EventKind::PoweredOff));
    event.outcome == Outcome::Done && (is_step || !needs_mark) && event.stage != Stage::Token
}

impl Status {
    /// From what is stored, so the caller flushes first.
    pub fn boot_summary(&self, snapshot: &Snapshot, subject: &MachineRef) -> Result<BootSummary> {
        let now = Timestamp::now();
        let request = self.records.likely_request(snapshot, subject, &Default::default());
        let group = boot::select(snapshot, &request, now).ok().map(|it| it.key.clone());
        let record = self.records.record_of(snapshot, subject)?;
        let machine = record.known_lifecycle().map(|_| record.machine());
        let events = self.stored_events(subject, &record, EVENTS_READ)?;
        let boots = diagnosis::boots(&events);
        let last = boots.last().copied().unwrap_or_default();
        let since_off =
            last.rsplit(|it| it.mark == Some(EventKind::PoweredOff)).next().unwrap_or_default();
        let progress = || since_off.iter().filter(|it| is_progress(it));
        let key = machine.as_ref().and_then(|it| Some((it.id, it.key.as_ref()?.ready)));
        Ok(BootSummary {
            group,
            stage: progress().map(|it| it.stage).max(),
            heard: since_off
                .iter()
                .rfind(|it| {
                    it.stage != Stage::Power && (it.stage <= Stage::Script || is_progress(it))
                })
                .map(|it| it.at),
            diagnosis: boots.last().and_then(|_| {
                diagnosis::diagnose(&subject.name, &boots, self.outlook(subject), now)
            }),
            ready: key.is_some_and(|(_, ready)| ready),
            agent: key.map(|(row, _)| row),
            // A record is made at the first request for a script.
            is_forgotten: machine.is_none()
                && (events.is_empty() || events.iter().any(|it| it.stage >= Stage::Script)),
            lifecycle: machine.map(|it| it.lifecycle),
            has_fault: last.iter().any(|it| it.outcome == Outcome::Failed),
            no_login: (last.iter().rfind(|it| it.outcome == Outcome::Failed))
                .filter(|it| it.mark == Some(EventKind::NoLogin))
                .map(|it| it.at),
            address: record.boot().and_then(|boot| boot.claimant),
            operation: record.machine().live_operation(now).map(|live| live.kind.name()),
            locked: record.machine().locked,
            allocated: record.machine().tenancy.allocation.is_some(),
            awaits_approval: record
                .unapproved_boot(now)
                .is_some_and(|boot| boot.waiting_since.is_some())
                || record.machine().addresses.waiting(now).next().is_some()
                || record.machine().key.as_ref().is_some_and(|key| key.role.cleared.is_none()),
        })
    }

    /// The MACs that have a record or a timeline, up to about `limit` of each.
    pub fn macs_heard(&self, limit: usize) -> Result<Vec<MacAddr>> {
        let (store, mut macs) = (self.records.store()?, Vec::new());
        for has_record in [true, false] {
            let (mut after, mut count) = (String::new(), 0);
            while count < limit {
                let mut page = store.read(|tx| match has_record {
                    true => tx.first_macs(&after, PAGE),
                    false => tx.names_with_events(&after, PAGE),
                })?;
                count += page.len();
                macs.extend(page.iter().filter_map(|name| name.parse::<MacAddr>().ok()));
                let Some(last) = page.pop() else { break };
                after = last;
            }
        }
        Ok(macs)
    }
}
