//! Lists of machines, as spreadsheets save them.

mod cells;
mod columns;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use columns::Column;
use encoding_rs::WINDOWS_1252;

use crate::model::{BmcConfig, Machine, text};

const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Sheet {
    /// With the number that a spreadsheet gives each row. What a row leaves out is empty.
    pub rows: Vec<(usize, Machine)>,
    /// The file was not Unicode, and was read as Excel writes it in the West.
    pub guessed_encoding: bool,
    /// Each heading, and what it was taken for.
    pub reading: Vec<String>,
}

type Rows = Vec<(usize, Vec<String>)>;

pub fn read(bytes: &[u8]) -> Result<Sheet, String> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err("it is a workbook; save its sheet as CSV".into());
    }
    let (text, guessed_encoding) = match text::decode(bytes) {
        Ok(text) => (text, false),
        Err(error) if bytes.contains(&0) => return Err(error.to_string()),
        Err(_) => (WINDOWS_1252.decode_without_bom_handling(bytes).0, true),
    };
    // The delimiter is the one under which some row is a header.
    let tables = DELIMITERS.map(|delimiter| split(&text, delimiter));
    let found = tables
        .iter()
        .filter_map(|rows| Some((rows.iter().position(|(_, row)| columns::is_header(row))?, rows)));
    let (at, rows) =
        found.min_by_key(|(at, rows)| (rows[*at].0, std::cmp::Reverse(rows[*at].1.len()))).ok_or(
            "no row has both a Name and a MAC heading; put a row of headings above the machines",
        )?;
    let (number, headings) = &rows[at];
    let columns = columns::of(headings).map_err(|cause| format!("row {number}: {cause}"))?;
    let above = rows[..at]
        .last()
        .filter(|(_, row)| row.iter().skip(1).any(|cell| columns::names_a_bmc(cell)));
    if let Some((above, _)) = above {
        return Err(format!(
            "rows {above} and {number} are both headings; join them, as in \"BMC MAC\""
        ));
    }
    let reading = headings
        .iter()
        .zip(&columns)
        .filter_map(|(heading, column)| Some(format!("{heading:?} is {}", column.as_ref()?)))
        .collect();
    let is_data = |row: &Vec<String>| row != headings && row.iter().any(|cell| !cell.is_empty());
    let read = |(number, row): &(usize, Vec<String>)| {
        machine(&columns, row)
            .map(|it| (*number, it))
            .map_err(|cause| format!("row {number}: {cause}"))
    };
    let rows = rows[at + 1..]
        .iter()
        .filter(|(_, row)| is_data(row))
        .map(read)
        .collect::<Result<Vec<_>, _>>()?;
    if rows.is_empty() {
        return Err(format!("no machine follows the headings in row {number}"));
    }
    Ok(Sheet { rows, guessed_encoding, reading })
}

fn split(text: &str, delimiter: u8) -> Rows {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    let (mut rows, mut number) = (Rows::new(), 0);
    for record in reader.records().flatten() {
        // The reader passes over blank lines, which are rows to a spreadsheet.
        let rest = &text.as_bytes()[record.position().map_or(0, |it| it.byte() as usize)..];
        number += 1 + rest.iter().take_while(|byte| **byte == b'\n').count();
        rows.push((number, record.iter().map(cells::text).collect()));
    }
    rows
}

fn machine(columns: &[Option<Column>], row: &[String]) -> Result<Machine, String> {
    let mut machine = Machine::default();
    for (at, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        let no_heading = || {
            format!(
                "column {} has a value and no heading; give it one, or quote a cell that holds the delimiter",
                at + 1
            )
        };
        let column = columns.get(at).and_then(Option::as_ref).ok_or_else(no_heading)?;
        if cell.contains(char::is_control) && *column != Column::Mac {
            return Err(format!(
                "column {} holds a line break or a control character; remove it, or close its quote",
                at + 1
            ));
        }
        match column {
            Column::Name => machine.name.clone_from(cell),
            Column::Mac => machine.macs.extend(cells::macs(cell)?),
            Column::Ip => machine.ip = Some(cells::ipv4(cell)?),
            Column::Disk => {
                let advice = "; to keep the column as a label, call it label:disk";
                machine.disk = Some(cell.parse().map_err(|cause: String| cause + advice)?)
            }
            Column::Label(key) => _ = machine.labels.insert(key.clone(), cell.clone()),
            Column::BmcAddress => {
                machine.bmc.get_or_insert_default().address = cells::bmc_address(cell)?
            }
            Column::BmcUser => machine.bmc.get_or_insert_default().username.clone_from(cell),
            Column::BmcPassword => {
                machine.bmc.get_or_insert_default().password = Some(cells::password(cell)?)
            }
            Column::BmcPasswordFile => {
                machine.bmc.get_or_insert_default().password_file = Some(cell.into())
            }
        }
    }
    match (machine.name.is_empty(), machine.macs.is_empty()) {
        (true, _) => Err("it has no name; give it one, or remove the row".into()),
        (_, true) => Err(format!("{:?} has no MAC; give it one, or remove the row", machine.name)),
        _ => Ok(machine),
    }
}

/// A sheet that reads back the same, less passwords.
pub fn write(machines: &[Machine], delimiter: u8) -> Result<Vec<u8>, csv::Error> {
    let keys: BTreeSet<_> = machines.iter().flat_map(|machine| machine.labels.keys()).collect();
    let has_disks = machines.iter().any(|machine| machine.disk.is_some());
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
    let fixed =
        ["name", "macs", "ip", "bmc address", "bmc user", "bmc password file"].map(String::from);
    writer.write_record(
        fixed
            .into_iter()
            .chain(has_disks.then(|| "disk".into()))
            .chain(keys.iter().map(|key| columns::heading_of(key)))
            .map(|it| cells::inert(&it)),
    )?;
    for machine in machines {
        let BmcConfig { address, username, password_file, .. } =
            machine.bmc.clone().unwrap_or_default();
        let macs: Vec<_> = machine.macs.iter().map(ToString::to_string).collect();
        let ip = machine.ip.map(|ip| ip.to_string()).unwrap_or_default();
        let fixed = [
            machine.name.clone(),
            macs.join(" "),
            ip,
            address,
            username,
            password_file.unwrap_or_default().display().to_string(),
        ];
        let labels = keys.iter().map(|key| machine.labels.get(*key).cloned().unwrap_or_default());
        let disk =
            has_disks.then(|| machine.disk.as_ref().map(ToString::to_string).unwrap_or_default());
        writer.write_record(
            fixed.into_iter().chain(disk).chain(labels).map(|it| cells::inert(&it)),
        )?;
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}
