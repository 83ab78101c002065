//! Finding the headings and the rows in a saved sheet.

use encoding_rs::WINDOWS_1252;

use super::{
    cells,
    columns::{self, Column},
};
use crate::model::{Machine, text};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// With the number that a spreadsheet gives each.
type Rows = Vec<(usize, Vec<String>)>;

pub struct Table {
    pub headings: Vec<String>,
    pub columns: Vec<Option<Column>>,
    pub guessed_encoding: bool,
    rows: Rows,
}

impl Table {
    /// `needed` says what `is_header` looks for.
    pub fn read(
        bytes: &[u8],
        is_header: fn(&[String]) -> bool,
        needed: &str,
    ) -> Result<Self, String> {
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
            .filter_map(|rows| Some((rows.iter().position(|(_, row)| is_header(row))?, rows)));
        let (at, rows) = found
            .min_by_key(|(at, rows)| (rows[*at].0, std::cmp::Reverse(rows[*at].1.len())))
            .ok_or_else(|| {
                format!("no row has {needed}; put a row of headings above the machines")
            })?;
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
        let is_data =
            |row: &Vec<String>| row != headings && row.iter().any(|cell| !cell.is_empty());
        let rows: Rows = rows[at + 1..].iter().filter(|(_, row)| is_data(row)).cloned().collect();
        if rows.is_empty() {
            return Err(format!("no machine follows the headings in row {number}"));
        }
        Ok(Self { headings: headings.clone(), columns, guessed_encoding, rows })
    }

    /// What `read` makes of each row, with the row's number.
    pub fn each<T>(
        &self,
        read: impl Fn(&[String]) -> Result<T, String>,
    ) -> Result<Vec<(usize, T)>, String> {
        let numbered = |(number, row): &(usize, Vec<String>)| {
            read(row).map(|it| (*number, it)).map_err(|cause| format!("row {number}: {cause}"))
        };
        self.rows.iter().map(numbered).collect()
    }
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

/// What a row leaves out is empty.
pub fn cells_of(columns: &[Option<Column>], row: &[String]) -> Result<Machine, String> {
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
    Ok(machine)
}
