//! What a sensor's states and events are called (IPMI 2.0, tables 42-2 and 42-3).

use std::fmt;

use ipmi_rs_core::storage::sdr::decode_event;

use super::{names::nth, sdr::Record};

pub(super) const SENSOR_SPECIFIC: u8 = 0x6f;

const FIRMWARE_ERRORS: &str = "Unspecified|No system memory installed|No usable system memory|\
    Unrecoverable IDE device failure|Unrecoverable system-board failure|\
    Unrecoverable diskette failure|Unrecoverable hard-disk controller failure|\
    Unrecoverable PS/2 or USB keyboard failure|Removable boot media not found|\
    Unrecoverable video controller failure|No video device selected|BIOS corruption detected|\
    CPU voltage mismatch|CPU speed mismatch failure";

const FIRMWARE_STAGES: &str = "Unspecified|Memory initialization|Hard-disk initialization|\
    Secondary CPU Initialization|User authentication|User-initiated system setup|\
    USB resource configuration|PCI resource configuration|Option ROM initialization|\
    Video initialization|Cache initialization|SMBus initialization|\
    Keyboard controller initialization|Management controller initialization|\
    Docking station attachment|Enabling docking station|Docking station ejection|\
    Disabling docking station|Calling operating system wake-up vector|System boot initiated|\
    Motherboard initialization|reserved|Floppy initialization|Keyboard test|Pointing device test|\
    Primary CPU initialization";

/// The names of the states whose bits are set.
pub fn asserted(record: &Record, bits: u16) -> Vec<String> {
    let offsets = (0..15).filter(|offset| bits >> offset & 1 == 1);
    let names = offsets.map(|it| describe(record.sensor_type(), record.event_type(), it, None));
    names.filter(|name| !name.is_empty()).collect()
}

/// The name of one state. `detail` is an event's second data byte, where it has a meaning.
pub fn describe(sensor_type: u8, event_type: u8, offset: u8, detail: Option<u8>) -> String {
    if event_type == 1 && offset < 12 {
        let side = if offset < 6 { "Lower" } else { "Upper" };
        let severity = ["Non-critical", "Critical", "Non-recoverable"][usize::from(offset % 6 / 2)];
        return format!(
            "{side} {severity} going {}",
            if offset % 2 == 1 { "high" } else { "low " }
        );
    }
    let is_specific = event_type == SENSOR_SPECIFIC;
    let detailed = match (sensor_type, offset, detail.filter(|_| is_specific)) {
        (0x0f, 0, Some(detail)) => nth(FIRMWARE_ERRORS, detail),
        (0x0f, 1 | 2, Some(detail)) => nth(FIRMWARE_STAGES, detail),
        _ => None,
    };
    let list = if is_specific { specific(sensor_type) } else { generic(event_type) };
    match detailed.or(nth(list, offset)) {
        Some(name) => name.to_owned(),
        None if list.is_empty() && is_specific && sensor_type < 0xc0 => {
            fmt::from_fn(|f| decode_event(f, event_type, sensor_type.into(), offset)).to_string()
        }
        None => String::new(),
    }
}

fn generic(event_type: u8) -> &'static str {
    match event_type {
        0x02 => "Transition to Idle|Transition to Active|Transition to Busy",
        0x03 => "State Deasserted|State Asserted",
        0x04 => "Predictive Failure Deasserted|Predictive Failure Asserted",
        0x05 => "Limit Not Exceeded|Limit Exceeded",
        0x06 => "Performance Met|Performance Lags",
        0x07 => {
            "Transition to OK|Transition to Non-critical from OK|\
             Transition to Critical from less severe|Transition to Non-recoverable from less severe|\
             Transition to Non-critical from more severe|Transition to Critical from Non-recoverable|\
             Transition to Non-recoverable|Monitor|Informational"
        }
        0x08 => "Device Absent|Device Present",
        0x09 => "Device Disabled|Device Enabled",
        0x0a => {
            "Transition to Running|Transition to In Test|Transition to Power Off|\
             Transition to On Line|Transition to Off Line|Transition to Off Duty|\
             Transition to Degraded|Transition to Power Save|Install Error"
        }
        0x0b => {
            "Fully Redundant|Redundancy Lost|Redundancy Degraded|\
             Non-Redundant: Sufficient from Redundant|Non-Redundant: Sufficient from Insufficient|\
             Non-Redundant: Insufficient Resources|Redundancy Degraded from Fully Redundant|\
             Redundancy Degraded from Non-Redundant"
        }
        0x0c => "D0 Power State|D1 Power State|D2 Power State|D3 Power State",
        _ => "",
    }
}

fn specific(sensor_type: u8) -> &'static str {
    match sensor_type {
        0x05 => {
            "General Chassis intrusion|Drive Bay intrusion|I/O Card area intrusion|\
             Processor area intrusion|System unplugged from LAN|Unauthorized dock|FAN area intrusion"
        }
        0x07 => {
            "IERR|Thermal Trip|FRB1/BIST failure|FRB2/Hang in POST failure|\
             FRB3/Processor startup/init failure|Configuration Error|\
             SM BIOS Uncorrectable CPU-complex Error|Presence detected|Disabled|\
             Terminator presence detected|Throttled|Uncorrectable machine check exception|\
             Correctable machine check error"
        }
        0x08 => {
            "Presence detected|Failure detected|Predictive failure|Power Supply AC lost|\
             AC lost or out-of-range|AC out-of-range, but present|Config Error|Power Supply Inactive"
        }
        0x09 => {
            "Power off/down|Power cycle|240VA power down|Interlock power down|AC lost|\
             Soft-power control failure|Failure detected|Predictive failure"
        }
        0x0c => {
            "Correctable ECC|Uncorrectable ECC|Parity|Memory Scrub Failed|Memory Device Disabled|\
             Correctable ECC logging limit reached|Presence Detected|Configuration Error|Spare|\
             Throttled|Critical Overtemperature"
        }
        0x0d => {
            "Drive Present|Drive Fault|Predictive Failure|Hot Spare|Parity Check In Progress|\
             In Critical Array|In Failed Array|Rebuild In Progress|Rebuild Aborted"
        }
        0x0f => "Unknown Error|Unknown Hang|Unknown Progress",
        0x10 => {
            "Correctable memory error logging disabled|Event logging disabled|\
             Log area reset/cleared|All event logging disabled|Log full|Log almost full"
        }
        0x11 => {
            "BIOS Reset|OS Reset|OS Shut Down|OS Power Down|OS Power Cycle|OS NMI/Diag Interrupt|\
             OS Expired|OS pre-timeout Interrupt"
        }
        0x12 => {
            "System Reconfigured|OEM System boot event|Undetermined system hardware failure|\
             Entry added to auxiliary log|PEF Action|Timestamp Clock Sync"
        }
        0x13 => {
            "NMI/Diag Interrupt|Bus Timeout|I/O Channel check NMI|Software NMI|PCI PERR|PCI SERR|\
             EISA failsafe timeout|Bus Correctable error|Bus Uncorrectable error|Fatal NMI|\
             Bus Fatal Error|Bus Degraded"
        }
        0x14 => {
            "Power Button pressed|Sleep Button pressed|Reset Button pressed|FRU Latch|FRU Service"
        }
        0x19 => "Soft Power Control Failure|Thermal Trip",
        0x1b => "Connected|Config Error",
        0x1d => {
            "Initiated by power up|Initiated by hard reset|Initiated by warm reset|\
             User requested PXE boot|Automatic boot to diagnostic|OS initiated hard reset|\
             OS initiated warm reset|System Restart"
        }
        0x1e => {
            "No bootable media|Non-bootable disk in drive|PXE server not found|\
             Invalid boot sector|Timeout waiting for selection"
        }
        0x1f => {
            "A: boot completed|C: boot completed|PXE boot completed|Diagnostic boot completed|\
             CD-ROM boot completed|ROM boot completed|boot completed - device not specified|\
             Installation started|Installation completed|Installation aborted|Installation failed"
        }
        0x20 => {
            "Error during system startup|Run-time critical stop|OS graceful stop|\
             OS graceful shutdown|PEF initiated soft shutdown|Agent not responding"
        }
        0x21 => {
            "Fault Status|Identify Status|Device Installed|Ready for Device Installation|\
             Ready for Device Removal|Slot Power is Off|Device Removal Request|Interlock|\
             Slot is Disabled|Spare Device"
        }
        0x22 => {
            "S0/G0: working|S1: sleeping with system hw & processor context maintained|\
             S2: sleeping, processor context lost|\
             S3: sleeping, processor & hw context lost, memory retained|\
             S4: non-volatile sleep/suspend-to-disk|S5/G2: soft-off|S4/S5: soft-off|\
             G3: mechanical off|Sleeping in S1/S2/S3 state|G1: sleeping|S5: entered by override|\
             Legacy ON state|Legacy OFF state||Unknown"
        }
        0x23 => "Timer expired|Hard reset|Power down|Power cycle|||||Timer interrupt",
        0x25 => "Present|Absent|Disabled",
        0x27 => "Heartbeat Lost|Heartbeat",
        0x28 => {
            "Sensor access degraded or unavailable|Controller access degraded or unavailable|\
             Management controller off-line|Management controller unavailable|Sensor failure|\
             FRU failure"
        }
        0x29 => "Low|Failed|Presence Detected",
        _ => "",
    }
}
