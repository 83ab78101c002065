//! What a heading means.

use super::vocabulary::{is_harmless, looks_secret, words};
use crate::model::{Labels, identifies_nobody};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Name,
    /// There may be several.
    Mac,
    Ip,
    Disk,
    BmcAddress,
    BmcUser,
    BmcPassword,
    BmcPasswordFile,
    Label(String),
    Skipped,
}

/// Makes a label of any heading, with its case kept.
pub const LABEL: &str = "label:";
/// Leaves a column out.
pub const SKIP: &str = "skip:";
const BMC: [&str; 11] =
    ["bmc", "ipmi", "idrac", "drac", "ilo", "oob", "redfish", "xcc", "imm", "cimc", "irmc"];
/// Such a port may be the BMC's or the system's, and is not taken for one that boots.
const ASIDE: [&str; 5] = ["management", "mgmt", "mgt", "dedicated", "switch"];
const NAMES: [&str; 11] = [
    "name",
    "hostname",
    "host",
    "node",
    "nodename",
    "server",
    "servername",
    "machine",
    "machinename",
    "systemname",
    "devicename",
];
const ADDRESSES: [&str; 6] = ["ip", "ipaddress", "ipaddr", "ipv", "ipvaddress", "address"];
const PASSWORDS: [&str; 5] = ["password", "passwd", "pass", "pwd", "pw"];
/// Words that add nothing to "IP" or "Password".
const FILLERS: [&str; 12] = [
    "lan", "eth", "nic", "static", "default", "initial", "unique", "factory", "boot", "pxe",
    "primary", "os",
];

fn has_any(words: &[String], list: &[&str]) -> bool {
    words.iter().any(|word| list.contains(&word.as_str()))
}

pub fn names_a_bmc(cell: &str) -> bool {
    matches!(&words(cell)[..], [word] if BMC.contains(&word.as_str()))
}

fn names_a_mac(words: &[String]) -> bool {
    has_any(words, &["mac", "macs", "macaddress", "macaddresses", "macaddr"])
}

pub fn is_bmc_mac(heading: &str) -> bool {
    let words = words(heading);
    let of_bmc =
        has_any(&words, &BMC) || (has_any(&words, &ASIDE) && !has_any(&words, &["switch"]));
    names_a_mac(&words) && of_bmc
}

pub fn is_serial(heading: &str) -> bool {
    let words = words(&heading.to_lowercase().replace("s/n", " sn "));
    has_any(&words, &["serial", "serialnumber", "serialno", "sn"]) || words.concat() == "servicetag"
}

/// Whether a label's value is a serial number or a MAC of any part of its machine.
pub fn is_identifier(key: &str) -> bool {
    is_serial(key) || is_bmc_mac(key)
}

/// How surely a heading is of the machine's own serial number, and not of a disk's. Less is surer.
fn own_serial_rank(heading: &str) -> Option<usize> {
    let plain = "serial serialnumber serialno servicetag number no nr sn s n service tag system \
                 server node machine host product unit";
    let mut others = words(heading);
    others.retain(|word| !plain.split(' ').any(|known| known == word));
    let rank = ["", "board", "chassis"].iter().position(|part| *part == others.concat());
    rank.filter(|_| is_serial(heading))
}

/// The labels that each claim to be the whole machine's serial number.
pub fn own_serials(labels: &Labels) -> impl Iterator<Item = (&String, &String)> {
    labels.iter().filter(|(key, _)| own_serial_rank(key) == Some(0))
}

/// The serial number of the machine that has these labels.
pub fn serial_in(labels: &Labels) -> Option<&str> {
    let usable = labels.iter().filter(|(_, value)| !identifies_nobody("serial", value));
    let ranked = usable.filter_map(|(key, value)| Some((own_serial_rank(key)?, value.as_str())));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, value)| value)
}

pub fn label_key(heading: &str) -> String {
    Vec::from_iter(heading.to_lowercase().split_whitespace()).join(" ")
}

pub fn meaning(heading: &str) -> Column {
    if heading.starts_with(SKIP) {
        return Column::Skipped;
    }
    if let Some(key) = heading.strip_prefix(LABEL) {
        return Column::Label(key.into());
    }
    let (lower, words) = (heading.to_lowercase(), words(heading));
    let of_bmc = has_any(&words, &BMC);
    let is_mac = names_a_mac(&words);
    let gist = words
        .iter()
        .map(String::as_str)
        .filter(|word| !BMC.contains(word) && !FILLERS.contains(word));
    let gist: String = gist.collect();
    let of_host =
        ["host", "node", "server"].iter().find_map(|word| gist.strip_prefix(word)).unwrap_or(&gist);
    let is_ipv6 = lower.contains("v6");
    match gist.as_str() {
        _ if is_mac && !of_bmc && !has_any(&words, &ASIDE) => Column::Mac,
        "user" | "username" | "userid" | "login" if of_bmc || words.concat() == gist => {
            Column::BmcUser
        }
        gist if PASSWORDS.contains(&gist) && !has_any(&words, &["os", "boot"]) => {
            Column::BmcPassword
        }
        "disk" | "installdisk" | "rootdisk" | "systemdisk" | "targetdisk"
            if !of_bmc && !lower.contains(char::is_numeric) =>
        {
            Column::Disk
        }
        "passwordfile" => Column::BmcPasswordFile,
        gist if of_bmc && (ADDRESSES.contains(&gist) || ["", "host", "url"].contains(&gist)) => {
            Column::BmcAddress
        }
        _ if NAMES.contains(&words.concat().as_str()) => Column::Name,
        _ if !of_bmc && !is_ipv6 && ADDRESSES.contains(&of_host) => Column::Ip,
        _ => Column::Label(label_key(heading)),
    }
}

/// How much a row is like the headings of machines, from 0 for not at all.
pub fn header_rank(row: &[String]) -> u8 {
    // "node1" is a name, and no heading.
    let is_key = |cell: &String| {
        (meaning(cell) == Column::Name || own_serial_rank(cell).is_some())
            && !cell.contains(char::is_numeric)
    };
    if !row.iter().any(is_key) {
        return 0;
    }
    let others = row.iter().filter(|cell| !cell.is_empty() && !is_key(cell));
    let rank = |cell: &String| match meaning(cell) {
        Column::Mac => 4,
        Column::Label(key) if is_harmless(&key) => 2,
        Column::Label(_) => 1,
        _ => 3,
    };
    let has_two_keys = row.iter().filter(|cell| is_key(cell)).count() > 1;
    others.map(rank).max().unwrap_or(0).max(if has_two_keys { 2 } else { 0 })
}

/// `None` where a heading is blank.
pub fn of(headings: &[String]) -> Result<Vec<Option<Column>>, String> {
    let mut columns: Vec<Option<Column>> = Vec::new();
    for heading in headings {
        let column = (!heading.is_empty()).then(|| meaning(heading));
        let twin = columns.iter().position(|it| {
            *it == column && !matches!(it, None | Some(Column::Mac | Column::Skipped))
        });
        if let Some(twin) = twin {
            return Err(format!(
                "the headings {:?} and {heading:?} mean the same; rename one, or start it with {LABEL}",
                headings[twin]
            ));
        }
        columns.push(column);
    }
    Ok(columns)
}

impl std::fmt::Display for Column {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Name => "the name",
            Self::Mac => "a MAC that boots",
            Self::Ip => "the address",
            Self::Disk => "the disk to install on",
            Self::BmcAddress => "the BMC's address",
            Self::BmcUser => "the BMC's user",
            Self::BmcPassword => "the BMC's password",
            Self::BmcPasswordFile => "the BMC's password file",
            Self::Label(_) => "a label",
            Self::Skipped => "left out",
        })
    }
}

pub fn heading_of(key: &str) -> String {
    let is_plain =
        meaning(key) == Column::Label(key.into()) && !looks_secret(key) && is_harmless(key);
    if is_plain { key.into() } else { format!("{LABEL}{key}") }
}
