//! What a heading means.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Name,
    /// There may be several.
    Mac,
    Ip,
    BmcAddress,
    BmcUser,
    BmcPassword,
    BmcPasswordFile,
    Label(String),
}

/// Makes a label of any heading, with its case kept.
const LABEL: &str = "label:";
const BMC: [&str; 6] = ["bmc", "ipmi", "idrac", "ilo", "oob", "redfish"];
/// Such a port may be the BMC's or the system's, and is not taken for one that boots.
const MANAGEMENT: [&str; 3] = ["management", "mgmt", "mgt"];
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
const ADDRESSES: [&str; 7] =
    ["ip", "ipaddress", "ipaddr", "ipv4", "ipv4address", "address", "addr"];
const PASSWORDS: [&str; 5] = ["password", "passwd", "pass", "pwd", "pw"];

fn meaning(heading: &str) -> Column {
    if let Some(key) = heading.strip_prefix(LABEL) {
        return Column::Label(key.into());
    }
    let lower = heading.to_lowercase();
    let joined: String = lower.chars().filter(|c| c.is_alphanumeric()).collect();
    let words: Vec<_> = lower.split(|c: char| !c.is_alphabetic()).collect();
    let of_bmc =
        BMC.iter().find_map(|word| joined.strip_prefix(word).or(joined.strip_suffix(word)));
    let is_aside = of_bmc.is_some()
        || words.iter().any(|word| BMC.contains(word) || MANAGEMENT.contains(word));
    let is_mac = words
        .iter()
        .any(|word| ["mac", "macs", "macaddress", "macaddresses", "macaddr"].contains(word));
    let of_host = ["host", "os", "node", "server", "boot", "pxe", "primary"]
        .iter()
        .find_map(|word| joined.strip_prefix(word));
    let rest = of_bmc.unwrap_or(&joined);
    let rest = rest.strip_prefix("default").unwrap_or(rest);
    match of_bmc {
        _ if is_mac && !is_aside && !words.contains(&"switch") => Column::Mac,
        _ if ["user", "username", "login"].contains(&rest) => Column::BmcUser,
        _ if PASSWORDS.contains(&rest) => Column::BmcPassword,
        _ if rest == "passwordfile" => Column::BmcPasswordFile,
        Some(rest)
            if ADDRESSES.contains(&rest) || ["", "host", "hostname", "url"].contains(&rest) =>
        {
            Column::BmcAddress
        }
        None if NAMES.contains(&rest) => Column::Name,
        None if ADDRESSES.contains(&of_host.unwrap_or(rest)) => Column::Ip,
        _ => Column::Label(lower.split_whitespace().collect::<Vec<_>>().join(" ")),
    }
}

pub fn is_header(row: &[String]) -> bool {
    let meanings: Vec<_> = row.iter().map(|heading| meaning(heading)).collect();
    meanings.contains(&Column::Name) && meanings.contains(&Column::Mac)
}

/// `None` where a heading is blank.
pub fn of(headings: &[String]) -> Result<Vec<Option<Column>>, String> {
    let mut columns: Vec<Option<Column>> = Vec::new();
    for heading in headings {
        let column = (!heading.is_empty()).then(|| meaning(heading));
        let twin =
            columns.iter().position(|it| *it == column && !matches!(it, None | Some(Column::Mac)));
        if let Some(twin) = twin {
            return Err(format!(
                "the headings {:?} and {heading:?} mean the same; rename one, or start it with {LABEL}",
                headings[twin]
            ));
        }
        // Every machine on the network can read a label.
        if matches!(&column, Some(Column::Label(key)) if looks_secret(key) && !heading.starts_with(LABEL))
        {
            return Err(format!(
                "the column {heading:?} would become a label, which is no secret; call it \"BMC password\", or remove it"
            ));
        }
        columns.push(column);
    }
    Ok(columns)
}

fn looks_secret(key: &str) -> bool {
    key.contains("passw")
        || key
            .split(|c: char| !c.is_alphabetic())
            .any(|word| PASSWORDS.contains(&word) || word == "secret")
}

pub fn heading_of(key: &str) -> String {
    let is_plain =
        meaning(key) == Column::Label(key.into()) && !looks_secret(key) && !key.is_empty();
    if is_plain { key.into() } else { format!("{LABEL}{key}") }
}
