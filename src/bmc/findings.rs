//! What a BMC tells of its machine, in the same terms for both protocols.

use std::time::Duration;

use super::Cause;
use crate::model::{MacAddr, PowerState};

/// Only the latest are read.
pub const MOST_EVENTS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Ok,
    Warning,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        ["ok", "warning", "critical"][self as usize]
    }
}

pub struct PartFault {
    pub severity: Severity,
    pub part: String,
    pub detail: String,
}

#[derive(Clone)]
pub struct LogEvent {
    pub severity: Severity,
    /// By the BMC's own clock, which need not be right.
    pub age: Duration,
    pub message: String,
}

#[derive(Default)]
pub struct Health {
    pub power: Option<PowerState>,
    pub sensors: u32,
    pub supplies: u32,
    pub working_supplies: u32,
    pub faults: Vec<PartFault>,
    /// Oldest first.
    pub events: Vec<LogEvent>,
}

impl Health {
    pub fn severity(&self) -> Severity {
        let faults = self.faults.iter().map(|fault| fault.severity);
        faults.chain(self.events.iter().map(|event| event.severity)).max().unwrap_or(Severity::Ok)
    }

    pub(super) fn note(&mut self, severity: Severity, part: &str, detail: impl Into<String>) {
        if severity > Severity::Ok {
            let at = self.faults.partition_point(|fault| fault.severity >= severity);
            self.faults
                .insert(at, PartFault { severity, part: part.into(), detail: detail.into() });
        }
    }

    pub(super) fn count_supply(&mut self, severity: Severity) {
        self.supplies += 1;
        self.working_supplies += u32::from(severity < Severity::Critical);
    }
}

/// What a provision needs of a BMC, each in a few words.
pub struct Abilities {
    pub login: String,
    pub firmware: Result<String, Cause>,
    pub power: Result<String, Cause>,
    pub boot_device: Result<String, Cause>,
}

/// What a machine is.
#[derive(Default)]
pub struct Survey {
    pub vendor: Option<String>,
    pub model: Option<String>,
    /// The system's first, and then those of its parts.
    pub serials: Vec<String>,
    pub power: Option<PowerState>,
    pub bmc_mac: Option<MacAddr>,
    /// The host's.
    pub macs: Vec<MacAddr>,
}

impl Survey {
    /// Adds what the other protocol told.
    pub fn complete(&mut self, other: Self) {
        self.vendor = self.vendor.take().or(other.vendor);
        self.model = self.model.take().or(other.model);
        self.serials.extend(other.serials);
        self.bmc_mac = self.bmc_mac.or(other.bmc_mac);
        self.add_macs(other.macs);
    }

    /// A BMC may list its own card, one card twice, or zeros for a card that it has not seen yet.
    pub fn add_macs(&mut self, macs: impl IntoIterator<Item = MacAddr>) {
        for mac in macs.into_iter().filter(|mac| mac.is_a_card()) {
            if !self.macs.contains(&mac) {
                self.macs.push(mac);
            }
        }
        self.macs.retain(|mac| Some(*mac) != self.bmc_mac);
    }
}

/// `None` for a blank, and for what makers leave in a field that they never filled.
pub(super) fn filled(text: &str) -> Option<String> {
    let (text, stand_ins) = (
        text.trim(),
        ["0123456789", "123456789", "1234567890", "n/a", "na", "none", "unknown", "default string"],
    );
    let lower = text.to_lowercase();
    let is_blank = lower.chars().all(|c| "0.- ".contains(c))
        || lower.starts_with("to be filled")
        || stand_ins.contains(&lower.as_str());
    (!is_blank).then(|| text[..text.floor_char_boundary(100)].to_owned())
}
