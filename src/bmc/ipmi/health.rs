//! What is wrong with a machine now: its sensors, its power supplies and its chassis.

use std::time::Duration;

use super::{
    Ipmi,
    event_names::{self, SENSOR_SPECIFIC},
    sdr::Record,
    sensors::Reading,
    severity,
    thresholds::Threshold,
};
use crate::bmc::{Cause, Health, Severity};

const POWER_SUPPLY: u8 = 0x08;

impl Ipmi {
    pub async fn health(&mut self, since: Duration) -> Result<Health, Cause> {
        let mut health = Health::default();
        let records = or_lacking(self.sensor_records().await)?;
        for record in records.iter().filter(|record| record.is_readable()) {
            if let Ok(reading) = self.read_sensor(record).await? {
                health.sensors += 1;
                judge(&mut health, record, &reading);
            }
        }
        match self.chassis_status().await {
            Ok(chassis) => {
                health.power = Some(chassis.power);
                for (is_set, detail) in [
                    (chassis.main_power_fault, "a fault in its main power"),
                    (chassis.overload, "a power overload"),
                    (chassis.control_fault, "the power did not change when told to"),
                    (chassis.drive_fault, "a drive has failed"),
                    (chassis.cooling_fault, "a fault in its cooling"),
                ] {
                    if is_set {
                        health.note(Severity::Critical, "Chassis", detail);
                    }
                }
            }
            // Some give only the first of its bytes.
            Err(Cause::Malformed(_)) => health.power = Some(self.power_state().await?),
            Err(cause) => return Err(cause),
        }
        health.events = self.recent_events(since, &records).await?;
        Ok(health)
    }
}

/// Nothing, if the BMC lacks the command.
fn or_lacking<T: Default>(outcome: Result<T, Cause>) -> Result<T, Cause> {
    match outcome {
        Err(Cause::Refused { code: 0xc1, .. }) => Ok(T::default()),
        outcome => outcome,
    }
}

fn judge(health: &mut Health, record: &Record, reading: &Reading) {
    if let Some(threshold) = reading.crossed {
        let (severity, words) = match threshold {
            Threshold::LowerNonRecoverable => (Severity::Critical, "below its non-recoverable"),
            Threshold::LowerCritical => (Severity::Critical, "below its critical"),
            Threshold::LowerNonCritical => (Severity::Warning, "below its warning"),
            Threshold::UpperNonCritical => (Severity::Warning, "above its warning"),
            Threshold::UpperCritical => (Severity::Critical, "above its critical"),
            Threshold::UpperNonRecoverable => (Severity::Critical, "above its non-recoverable"),
        };
        let value = reading.value.map(|value| (value * 1000.0).round() / 1000.0);
        let value = value.map(|value| format!("{value} {}, ", record.unit())).unwrap_or_default();
        health.note(severity, &record.name(), format!("{value}{words} limit"));
    }
    if record.has_thresholds() {
        return;
    }
    let (kind, event_type) = (record.sensor_type(), record.event_type());
    let states = u16::from_le_bytes(reading.states) & 0x7fff;
    let mut worst = Severity::Ok;
    for offset in (0..15).filter(|offset| states >> offset & 1 == 1) {
        let severity = severity::of_state(kind, event_type, offset);
        health.note(
            severity,
            &record.name(),
            event_names::describe(kind, event_type, offset, None),
        );
        worst = worst.max(severity);
    }
    // An empty bay has no state at all.
    if (kind, event_type) == (POWER_SUPPLY, SENSOR_SPECIFIC) && states != 0 {
        health.count_supply(worst);
    }
}
