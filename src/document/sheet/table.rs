//! Finding the headings and the rows in a saved sheet.

use std::cmp::Reverse;

use encoding_rs::WINDOWS_1252;

use super::{
    Choices, cells,
    columns::{self, Column},
    workbook::{self, Rows, Worksheet},
};
use crate::model::{Machine, text};

const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Table {
    /// Empty for a text file.
    pub worksheet: String,
    /// As the file has them.
    pub headings: Vec<String>,
    pub columns: Vec<Option<Column>>,
    pub guessed_encoding: bool,
    rows: Rows,
}

/// The worksheets of a workbook, or else a text as each delimiter would split it. Also returns whether
/// the encoding was guessed.
fn candidates(bytes: &[u8], choices: &Choices) -> Result<(Vec<Worksheet>, bool), String> {
    if bytes.starts_with(b"PK\x03\x04") {
        return Ok((workbook::read(bytes, choices.worksheet.as_deref())?, false));
    }
    if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(
            "it is an .xls workbook, or has a password; save it as .xlsx or CSV, with none".into(),
        );
    }
    let (text, guessed_encoding) = match text::decode(bytes) {
        Ok(text) => (text, false),
        Err(error) if bytes.contains(&0) => return Err(error.to_string()),
        Err(_) => (WINDOWS_1252.decode_without_bom_handling(bytes).0, true),
    };
    let under = |delimiter| Worksheet { rows: split(&text, delimiter), ..Worksheet::default() };
    Ok((DELIMITERS.map(under).into(), guessed_encoding))
}

impl Table {
    /// The headings are the first row that `rank` likes best. `needed` says what it looks for.
    pub fn read(
        bytes: &[u8],
        choices: &Choices,
        rank: fn(&[String]) -> u8,
        needed: &str,
    ) -> Result<Self, String> {
        let (sheets, guessed_encoding) = candidates(bytes, choices)?;
        let header = |sheet: &Worksheet| {
            let ranked = sheet.rows.iter().enumerate().map(|(at, (number, row))| {
                (Reverse(rank(&choices.rename(row))), *number, Reverse(row.len()), at)
            });
            ranked.min().filter(|(rank, ..)| rank.0 > 0)
        };
        let mut found = Vec::from_iter(sheets.iter().filter_map(|it| Some((header(it)?, it))));
        found.sort_by_key(|(order, _)| *order);
        let Some(&((best, .., at), sheet)) = found.first() else {
            return Err(format!(
                "no row has {needed}; put a row of headings above the machines, or say what one means, as in --column 'Rechner=Name'"
            ));
        };
        // A list of contacts has names too, but nothing else that is known.
        let is_rival = |rank: Reverse<u8>| rank == best || rank.0 > 1;
        let rivals = found.iter().filter(|((rank, ..), it)| is_rival(*rank) && !it.name.is_empty());
        let rivals = Vec::from_iter(rivals.map(|(_, sheet)| &sheet.name));
        if rivals.len() > 1 {
            return Err(format!(
                "the worksheets {rivals:?} all list machines; choose one with --worksheet"
            ));
        }
        Ok(Self { guessed_encoding, ..Self::below(sheet, at, choices)? })
    }

    /// The table whose headings are the row at `at`.
    fn below(sheet: &Worksheet, at: usize, choices: &Choices) -> Result<Self, String> {
        let (rows, (number, headings)) = (&sheet.rows, &sheet.rows[at]);
        let (renamed, located) =
            (choices.rename(headings), |cause| format!("row {number}: {cause}"));
        choices.check_used(headings).map_err(located)?;
        let columns = columns::of(&renamed).map_err(located)?;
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
        let mut rows: Rows =
            rows[at + 1..].iter().filter(|(_, row)| is_data(row)).cloned().collect();
        rows.pop_if(|(_, row)| cells::is_total(row));
        if rows.is_empty() {
            return Err(format!("no machine follows the headings in row {number}"));
        }
        for (at, column) in
            columns.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)))
        {
            let cells = rows.iter().filter_map(|(number, row)| Some((*number, row.get(at)?)));
            let cells = cells.filter(|(_, cell)| !cell.is_empty());
            choices.check_label(&renamed[at], cells.clone().next().is_some()).map_err(located)?;
            let is_lost = |(number, _): &(usize, _)| {
                *column != Column::Skipped && sheet.uncomputed.contains(&(*number, at))
            };
            if let Some((number, _)) = cells.clone().find(is_lost) {
                return Err(format!(
                    "row {number}: {:?} holds a formula that was never computed; open the workbook in a spreadsheet, and save it",
                    headings[at]
                ));
            }
            for (number, cell) in cells.filter(|(number, _)| sheet.numbers.contains(&(*number, at)))
            {
                cells::check_number(column, cell)
                    .map_err(|cause| format!("row {number}: {cause}"))?;
            }
        }
        Ok(Self {
            worksheet: sheet.name.clone(),
            headings: headings.clone(),
            columns,
            guessed_encoding: false,
            rows,
        })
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
        if *column == Column::Skipped {
            continue;
        }
        if cell.contains(char::is_control) && *column != Column::Mac {
            return Err(format!(
                "column {} holds a line break or a control character; remove it, or close its quote",
                at + 1
            ));
        }
        match column {
            Column::Skipped => {}
            Column::Name => machine.name = cells::intact(cell)?,
            Column::Mac if cells::means_none(cell) => {}
            Column::Mac => machine.macs.extend(cells::macs(cell)?),
            Column::Ip => machine.ip = Some(cells::ipv4(cell)?),
            Column::Disk => {
                let advice = "; to keep the column as a label, call it label:disk";
                machine.disk = Some(cell.parse().map_err(|cause: String| cause + advice)?)
            }
            Column::Label(key) if columns::is_serial(key) => {
                machine.labels.insert(key.clone(), cells::serial(cell)?);
            }
            Column::Label(key) => _ = machine.labels.insert(key.clone(), cells::intact(cell)?),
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
