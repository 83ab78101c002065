//! How bad each state of a sensor is (IPMI 2.0, tables 42-2 and 42-3).

use super::event_names::SENSOR_SPECIFIC;
use crate::bmc::Severity;

/// A state that is not known is no fault, since vendors' own mean anything.
pub fn of_state(sensor_type: u8, event_type: u8, offset: u8) -> Severity {
    let (critical, warning): (&[u8], &[u8]) = match (event_type, sensor_type) {
        // Thresholds, as events name them.
        (0x01, _) => (&[2, 3, 4, 5, 8, 9, 10, 11], &[0, 1, 6, 7]),
        // A predicted failure, a limit, and a lag.
        (0x04..=0x06, _) => (&[], &[1]),
        (0x07, _) => (&[2, 3, 5, 6], &[1, 4]),
        (0x0a, _) => (&[], &[6, 8]),
        // Redundancy.
        (0x0b, _) => (&[5], &[1, 2, 3, 4, 6, 7]),
        (SENSOR_SPECIFIC, kind) => match kind {
            // Intrusion.
            0x05 => (&[], &[0, 1, 2, 3, 6]),
            // A processor.
            0x07 => (&[0, 1, 2, 3, 4, 5, 6, 11], &[8, 10, 12]),
            // A power supply, and all of them as a unit.
            0x08 => (&[1, 3, 4, 6], &[2, 5]),
            0x09 => (&[5, 6], &[2, 3, 4, 7]),
            // Memory.
            0x0c => (&[1, 2, 3, 4, 7, 10], &[0, 5, 9]),
            // A drive.
            0x0d => (&[1, 6], &[2, 5, 8]),
            // The firmware's errors and hangs.
            0x0f => (&[0, 1], &[]),
            // The log is full, or turned off.
            0x10 => (&[], &[0, 3, 4, 5]),
            0x12 => (&[2], &[]),
            // Buses and interrupts.
            0x13 => (&[4, 5, 8, 9, 10], &[1, 2, 7, 11]),
            // The chip set, and a cable.
            0x19 => (&[1], &[0]),
            0x1b => (&[1], &[]),
            // It found nothing to boot.
            0x1e => (&[], &[0, 1, 2, 3]),
            // The operating system crashed.
            0x20 => (&[0, 1], &[]),
            // A slot.
            0x21 => (&[0], &[]),
            // The watchdog ran out.
            0x23 => (&[], &[0, 1, 2, 3]),
            // The BMC's own health, and a battery.
            0x28 => (&[], &[0, 1, 2, 3, 4, 5]),
            0x29 => (&[1], &[0]),
            _ => (&[], &[]),
        },
        _ => (&[], &[]),
    };
    match (critical.contains(&offset), warning.contains(&offset)) {
        (true, _) => Severity::Critical,
        (_, true) => Severity::Warning,
        _ => Severity::Ok,
    }
}
