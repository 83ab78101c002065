//! One cell, and what a spreadsheet may have done to it.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::columns::Column;
use crate::model::{MacAddr, Sensitive};

/// A spreadsheet runs a cell that starts with one of these.
const FORMULA: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\''];
const ERRORS: [&str; 8] =
    ["#NAME?", "#VALUE!", "#ERROR!", "#REF!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!"];
const AS_TEXT: &str = "format the column as text, and enter it again";

/// Takes off padding, and the guards that keep a cell from being a number or a formula.
pub fn text(cell: &str) -> String {
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}');
    let padded = cell.starts_with(is_padding);
    let cell = cell.trim_matches(is_padding);
    let quoted = cell.strip_prefix("=\"").or(cell.strip_prefix('"').filter(|_| padded));
    match quoted.and_then(|it| it.strip_suffix('"')) {
        Some(inner) => inner.replace("\"\"", "\""),
        None => {
            cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA)).unwrap_or(cell).into()
        }
    }
}

pub fn inert(text: &str) -> String {
    if text.trim_start_matches(' ').starts_with(FORMULA) { format!("'{text}") } else { text.into() }
}

/// As in `5.254E+11`, whose other digits are gone.
fn is_rounded(cell: &str) -> bool {
    let parts = cell.split_once(['e', 'E']).filter(|(_, power)| power.starts_with(['+', '-']));
    parts.is_some_and(|(digits, power)| {
        digits.replace(',', ".").parse::<f64>().is_ok() && power.parse::<i32>().is_ok()
    })
}

pub fn macs(cell: &str) -> Result<Vec<MacAddr>, String> {
    let cell = cell.trim_start_matches('\'');
    let is_number = cell.chars().all(|c| c.is_ascii_digit() || ".,".contains(c));
    let listed = || {
        cell.split(|c: char| c.is_whitespace() || ",;/|".contains(c))
            .filter(|it| !it.is_empty())
            .map(mac)
            .collect()
    };
    match mac(cell).map(|one| vec![one]).or_else(listed) {
        Some(macs) if !is_rounded(cell) => Ok(macs),
        _ if is_number || is_rounded(cell) => {
            Err(format!("a spreadsheet has turned the MAC into the number {cell}; {AS_TEXT}"))
        }
        _ => Err(format!(
            "{cell:?} is not a MAC address; write six pairs of hex digits, such as 0c:c4:7a:00:00:01"
        )),
    }
}

fn mac(text: &str) -> Option<MacAddr> {
    let text = text.strip_prefix("0x").unwrap_or(text);
    let groups: Vec<_> =
        text.split(|c: char| c.is_whitespace() || ":-.\u{2011}\u{2013}".contains(c)).collect();
    let digits: String = match groups.len() {
        // Some tools leave out an octet's leading zero.
        6 if groups.iter().all(|it| (1..=2).contains(&it.len())) => {
            groups.iter().map(|it| format!("{it:0>2}")).collect()
        }
        1..=3 if groups.iter().all(|it| it.len() * groups.len() == 12) => groups.concat(),
        _ => return None,
    };
    Some(MacAddr(hex::decode(digits).ok()?.try_into().ok()?))
}

pub fn ipv4(cell: &str) -> Result<Ipv4Addr, String> {
    let address = cell.parse().ok().or(cell.parse::<ipnet::Ipv4Net>().ok().map(|it| it.addr()));
    address.ok_or(format!("{cell:?} is not an IPv4 address; write four numbers with no leading zeros, or leave it empty"))
}

pub fn means_none(cell: &str) -> bool {
    ["n/a", "na", "none", "-"].contains(&cell.to_lowercase().as_str())
}

/// A last row such as "Total: 40 units".
pub fn is_total(row: &[String]) -> bool {
    let mut filled = row.iter().filter(|cell| !cell.is_empty());
    let word = filled.next().and_then(|cell| cell.split([' ', ':']).next());
    word.is_some_and(|word| word.eq_ignore_ascii_case("total"))
        && filled.all(|cell| cell.len() < 7 && cell.starts_with(char::is_numeric))
}

/// A host stays bare, since only the server knows whether it is one that speaks Redfish.
pub fn bmc_address(cell: &str) -> Result<String, String> {
    Ok(match cell {
        _ if cell.contains("://") => cell.into(),
        _ if cell.parse::<Ipv6Addr>().is_ok() => format!("[{cell}]"),
        _ if cell.chars().all(|c| c.is_ascii_digit() || ".,/ ".contains(c)) || is_rounded(cell) => {
            ipv4(cell)?.to_string()
        }
        _ if means_none(cell) || ["tbd", "dhcp"].contains(&cell.to_lowercase().as_str()) => {
            return Err(format!("{cell:?} is not a BMC's address; give one, or leave it empty"));
        }
        _ => cell.into(),
    })
}

pub fn password(cell: &str) -> Result<Sensitive, String> {
    if is_rounded(cell) || ERRORS.contains(&cell) {
        return Err(format!(
            "a spreadsheet has taken the password for a number or a formula; {AS_TEXT}"
        ));
    }
    Ok(cell.to_owned().into())
}

pub fn intact(cell: &str) -> Result<String, String> {
    match ERRORS.contains(&cell) {
        true => Err(format!("a formula has failed with {cell}; mend it, or empty its cell")),
        false => Ok(cell.into()),
    }
}

pub fn serial(cell: &str) -> Result<String, String> {
    match is_rounded(cell) {
        true => Err(format!("a spreadsheet has turned the serial number into {cell}; {AS_TEXT}")),
        false => intact(cell),
    }
}

/// Refuses a workbook's number where it may not be what was typed.
pub fn check_number(column: &Column, cell: &str) -> Result<(), String> {
    match column {
        // Its leading zeros would be gone.
        Column::BmcPassword => {
            Err(format!("a spreadsheet has taken the password for a number; {AS_TEXT}"))
        }
        // 5254000001E2 becomes 525400000100, which is a MAC too.
        Column::Mac if cell.ends_with("00") => {
            Err(format!("a spreadsheet has turned the MAC into the number {cell}; {AS_TEXT}"))
        }
        _ => Ok(()),
    }
}
