//! The cells of an .xlsx file, as text.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Cursor, Read},
};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::cells;

/// A small archive can unpack to any size, and one shared text can fill every cell.
const MOST_BYTES: u64 = 64 << 20;
const MOST_CELLS: usize = 2_000_000;
const TOO_LARGE: &str = "the workbook is too large; copy the machines' rows to a new one";

/// With the number that a spreadsheet gives each.
pub type Rows = Vec<(usize, Vec<String>)>;

#[derive(Default)]
pub struct Worksheet {
    /// Empty for a text file.
    pub name: String,
    pub rows: Rows,
    /// The row's number and the column of each cell that holds a number, and not text.
    pub numbers: HashSet<(usize, usize)>,
    /// The same of each formula that has no value, as in a workbook that a script wrote.
    pub uncomputed: HashSet<(usize, usize)>,
}

fn unreadable(cause: impl std::fmt::Display) -> String {
    format!("it is not an .xlsx workbook that can be read ({cause}); save it as .xlsx or CSV")
}

/// The one that is named, or else all that are not hidden.
pub fn read(bytes: &[u8], wanted: Option<&str>) -> Result<Vec<Worksheet>, String> {
    check_size(bytes)?;
    // The library indexes and adds with numbers from the file.
    std::panic::catch_unwind(|| worksheets(bytes, wanted))
        .unwrap_or_else(|_| Err(unreadable("it is damaged")))
}

/// By unpacking it, since an archive may give false sizes.
fn check_size(bytes: &[u8]) -> Result<(), String> {
    let (mut archive, mut left) =
        (zip::ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?, MOST_BYTES);
    for at in 0..archive.len() {
        let mut part = archive.by_index(at).map_err(unreadable)?.take(left + 1);
        let size = io::copy(&mut part, &mut io::sink()).map_err(unreadable)?;
        left = left.checked_sub(size).ok_or(TOO_LARGE)?;
    }
    Ok(())
}

fn worksheets(bytes: &[u8], wanted: Option<&str>) -> Result<Vec<Worksheet>, String> {
    let mut book = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
    let sheets = book.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let chosen = sheets.filter(|sheet| match wanted {
        Some(name) => sheet.name == name,
        None => sheet.visible == SheetVisible::Visible,
    });
    let names = Vec::from_iter(chosen.map(|sheet| sheet.name.clone()));
    if let Some(name) = wanted.filter(|_| names.is_empty()) {
        return Err(format!("it has no worksheet {name:?}; choose from {:?}", book.sheet_names()));
    }
    let mut grid = Grid::default();
    names.into_iter().map(|name| grid.read(&mut book, name)).collect()
}

/// One worksheet's cells at a time, and the size of all so far.
#[derive(Default)]
struct Grid {
    rows: BTreeMap<usize, Vec<String>>,
    cells: usize,
    bytes: u64,
}

impl Grid {
    fn read(&mut self, book: &mut Xlsx<Cursor<&[u8]>>, name: String) -> Result<Worksheet, String> {
        let place = |(row, column): (u32, u32)| (row as usize + 1, column as usize);
        let (mut numbers, mut uncomputed) = (HashSet::new(), HashSet::new());
        let mut has_results = false;
        // Cell by cell, since the library's own table has room for every cell between two far corners.
        let mut reader = book.worksheet_cells_reader(&name).map_err(unreadable)?;
        while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(unreadable)? {
            let (at, value) = (place(cell.pos), &cell.value);
            self.put(at, text(value))?;
            // A library that cannot compute gives every formula no value, or 0.
            match (&cell.formula, value) {
                (None, _) => {}
                (_, DataRef::Empty | DataRef::Int(0) | DataRef::Float(0.0)) => {
                    _ = uncomputed.insert(at)
                }
                _ => has_results = true,
            }
            if matches!(value, DataRef::Int(_) | DataRef::Float(_) | DataRef::DateTime(_)) {
                numbers.insert(at);
            }
        }
        drop(reader);
        uncomputed.retain(|_| !has_results);
        uncomputed.iter().try_for_each(|at| self.put(*at, "=".into()))?;
        // A value that spans several rows, as a rack's often does, is stored only in the first.
        for merged in book.merge_cells_by_sheet_name(&name).map_err(unreadable)? {
            let ((top, column), (bottom, _)) = (place(merged.start), place(merged.end));
            let value = self.rows.get(&top).and_then(|row| row.get(column));
            let Some(value) = value.filter(|it| !it.is_empty() && top < bottom).cloned() else {
                continue;
            };
            for row in Vec::from_iter(self.rows.range(top + 1..=bottom).map(|(row, _)| *row)) {
                self.put((row, column), value.clone())?;
            }
        }
        let rows = std::mem::take(&mut self.rows).into_iter().collect();
        Ok(Worksheet { name, rows, numbers, uncomputed })
    }

    fn put(&mut self, (row, column): (usize, usize), text: String) -> Result<(), String> {
        if text.is_empty() {
            return Ok(());
        }
        let row = self.rows.entry(row).or_default();
        self.cells += (column + 1).saturating_sub(row.len()).max(1);
        self.bytes += text.len() as u64;
        if self.cells > MOST_CELLS || self.bytes > MOST_BYTES {
            return Err(TOO_LARGE.into());
        }
        row.resize(row.len().max(column + 1), String::new());
        row[column] = text;
        Ok(())
    }
}

fn text(value: &DataRef<'_>) -> String {
    match value {
        DataRef::Empty => String::new(),
        DataRef::SharedString(text) => cells::text(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            cells::text(text)
        }
        DataRef::Int(number) => number.to_string(),
        // A spreadsheet keeps 15 digits, so this is spelt as a number that has lost some.
        DataRef::Float(number) if number.abs() >= 1e15 => format!("{number:E}").replace('E', "E+"),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(flag) => flag.to_string().to_uppercase(),
        DataRef::DateTime(time) => match time.to_ymd_hms_milli() {
            (.., hour, minute, second, _) if time.as_f64() < 1.0 => {
                format!("{hour:02}:{minute:02}:{second:02}")
            }
            (year, month, day, 0, 0, 0, _) => format!("{year}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
        DataRef::Error(error) => error.to_string(),
    }
}
