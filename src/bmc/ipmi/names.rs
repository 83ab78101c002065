//! The names of IPMI's numbered things, spelt as scripts expect them from ipmitool.

/// Table 43-15.
pub(super) const UNITS: &str = "unspecified|degrees C|degrees F|degrees K|Volts|Amps|Watts|Joules|Coulombs|VA|\
    Nits|lumen|lux|Candela|kPa|PSI|Newton|CFM|RPM|Hz|microsecond|millisecond|second|minute|hour|\
    day|week|mil|inches|feet|cu in|cu feet|mm|cm|m|cu cm|cu m|liters|fluid ounce|radians|\
    steradians|revolutions|cycles|gravities|ounce|pound|ft-lb|oz-in|gauss|gilberts|henry|\
    millihenry|farad|microfarad|ohms|siemens|mole|becquerel|PPM|reserved|Decibels|DbA|DbC|gray|\
    sievert|color temp deg K|bit|kilobit|megabit|gigabit|byte|kilobyte|megabyte|gigabyte|word|\
    dword|qword|line|hit|miss|retry|reset|overflow|underrun|collision|packets|messages|characters|\
    error|correctable error|uncorrectable error|fatal error|grams";

/// Table 42-3.
pub const SENSOR_TYPES: &str = "reserved|Temperature|Voltage|Current|Fan|Physical Security|\
    Platform Security|Processor|Power Supply|Power Unit|Cooling Device|Other|Memory|\
    Drive Slot / Bay|POST Memory Resize|System Firmwares|Event Logging Disabled|Watchdog1|\
    System Event|Critical Interrupt|Button|Module / Board|Microcontroller|Add-in Card|Chassis|\
    Chip Set|Other FRU|Cable / Interconnect|Terminator|System Boot Initiated|Boot Error|OS Boot|\
    OS Critical Stop|Slot / Connector|System ACPI Power State|Watchdog2|Platform Alert|\
    Entity Presence|Monitor ASIC|LAN|Management Subsys Health|Battery|Session Audit|\
    Version Change|FRU State";

/// Table 43-13.
const ENTITIES: &str = "Unspecified|Other|Unknown|Processor|Disk or Disk Bay|Peripheral Bay|\
    System Management Module|System Board|Memory Module|Processor Module|Power Supply|Add-in Card|\
    Front Panel Board|Back Panel Board|Power System Board|Drive Backplane|\
    System Internal Expansion Board|Other System Board|Processor Board|Power Unit|Power Module|\
    Power Management|Chassis Back Panel Board|System Chassis|Sub-Chassis|Other Chassis Board|\
    Disk Drive Bay|Peripheral Bay|Device Bay|Fan Device|Cooling Unit|Cable/Interconnect|\
    Memory Device|System Management Software|BIOS|Operating System|System Bus|Group|\
    Remote Management Device|External Environment|Battery|Processing Blade|Connectivity Switch|\
    Processor/Memory Module|I/O Module|Processor/IO Module|Management Controller Firmware|\
    IPMI Channel|PCI Bus|PCI Express Bus|SCSI Bus (parallel)|SATA/SAS Bus|\
    Processor/Front-Side Bus|Real Time Clock(RTC)||Air Inlet|||||||||Air Inlet|Processor|\
    Baseboard/Main System Board";

/// SMBIOS's list, which FRU data borrows.
const CHASSIS_TYPES: &str = "Unspecified|Other|Unknown|Desktop|Low Profile Desktop|Pizza Box|\
    Mini Tower|Tower|Portable|LapTop|Notebook|Hand Held|Docking Station|All in One|Sub Notebook|\
    Space-saving|Lunch Box|Main Server Chassis|Expansion Chassis|SubChassis|Bus Expansion Chassis|\
    Peripheral Chassis|RAID Chassis|Rack Mount Chassis|Sealed-case PC|Multi-system Chassis|\
    CompactPCI|AdvancedTCA|Blade|Blade Enclosure";

/// An entry of a list whose names are separated by bars. An empty one is a gap.
pub fn nth(list: &'static str, index: u8) -> Option<&'static str> {
    list.split('|').nth(index.into()).filter(|name| !name.is_empty())
}

pub fn or_unknown(name: Option<&str>, code: u8) -> String {
    name.map_or_else(|| format!("Unknown (0x{code:02X})"), str::to_owned)
}

pub fn sensor_type(code: u8) -> &'static str {
    nth(SENSOR_TYPES, code).unwrap_or("Unknown")
}

pub fn entity(id: u8) -> String {
    or_unknown(nth(ENTITIES, id), id)
}

pub fn chassis_type(code: u8) -> &'static str {
    nth(CHASSIS_TYPES, code).unwrap_or("Unknown")
}
