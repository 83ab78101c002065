//! What a stalled machine's BMC has logged, added to its diagnosis.

use std::time::Duration;

use super::{MachineTimeline, Status};
use crate::{
    bmc::{LogEvent, Severity},
    boot::{MachineRef, Result, diagnosis},
    model::Timestamp,
};

/// The diagnoses that faulty hardware can lead to.
const SILENCES: [&str; 8] = [
    "no_dhcp",
    "loader_not_fetched",
    "loader_not_run",
    "config_not_fetched",
    "install_silent",
    "agent_silent",
    diagnosis::BOOT_STOPPED,
    diagnosis::INSTALL_FAILED,
];
/// A fault from this long before the boot counts too.
const LEAD: Duration = Duration::from_secs(3600);
const CITED: usize = 3;

impl Status {
    /// As `machine_timeline`. It may ask the machine's BMC, and so take some seconds.
    pub async fn explained_timeline(&self, name: &str, limit: u32) -> Result<MachineTimeline> {
        let mut timeline = self.machine_timeline(name, limit).await?;
        let Some(diagnosis) = timeline.diagnosis.as_mut().filter(|it| SILENCES.contains(&it.code))
        else {
            return Ok(timeline);
        };
        let subject = MachineRef::find(&self.records.snapshot(), name)?;
        let oldest =
            timeline.latest_boot.map_or(LEAD, |began| Timestamp::now().since(began) + LEAD);
        let mut events = self.power.recent_events(&subject).await;
        events.retain(|event| event.severity > Severity::Ok && event.age <= oldest);
        if !events.is_empty() {
            diagnosis.cause += &format!(". Its BMC recently logged {}", cite(events));
            diagnosis.next =
                format!("see `rackboot machine health {}`; {}", subject.name, diagnosis.next);
        }
        Ok(timeline)
    }
}

/// The worst and latest, each once.
fn cite(mut events: Vec<LogEvent>) -> String {
    events.sort_by_key(|event| (std::cmp::Reverse(event.severity), event.age));
    let mut cited = Vec::new();
    for quoted in events.iter().map(|event| format!("{:?}", event.message)) {
        if cited.len() < CITED && !cited.contains(&quoted) {
            cited.push(quoted);
        }
    }
    cited.join(", ")
}
