//! What a heading means.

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
}

/// Makes a label of any heading, with its case kept.
const LABEL: &str = "label:";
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

/// In lower case, with no digits, and with a BMC's name apart from what it is joined to.
fn words(heading: &str) -> Vec<String> {
    let lower = heading.to_lowercase();
    let split = |word: &str| {
        let known =
            ["bmc", "ipmi", "idrac"].iter().find_map(|bmc| Some([*bmc, word.strip_prefix(bmc)?]));
        known.unwrap_or([word, ""]).map(String::from)
    };
    lower
        .split(|c: char| !c.is_alphabetic())
        .flat_map(split)
        .filter(|word| !word.is_empty())
        .collect()
}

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

pub fn meaning(heading: &str) -> Column {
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
    let marks = ["passw", "pwd", "kennwort", "mot de passe", "contrase", "credential", "secret"];
    marks.iter().any(|mark| key.contains(mark))
        || words(key).iter().any(|word| word == "pass" || word.ends_with("pw"))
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
        })
    }
}

pub fn heading_of(key: &str) -> String {
    let is_plain =
        meaning(key) == Column::Label(key.into()) && !looks_secret(key) && !key.is_empty();
    if is_plain { key.into() } else { format!("{LABEL}{key}") }
}
