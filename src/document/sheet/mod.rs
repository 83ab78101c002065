//! Lists of machines, as spreadsheets save them.

mod cells;
mod choices;
mod columns;
mod delivery;
mod table;
#[cfg(test)]
mod tests;
mod vocabulary;
mod workbook;

use std::collections::BTreeSet;

pub use choices::Choices;
pub use columns::{is_identifier, own_serials, serial_in};
pub use delivery::read_delivery;
use table::{Table, cells_of};

use crate::model::{BmcConfig, Machine};

pub struct Sheet {
    /// With the number that a spreadsheet gives each row. What a row leaves out is empty.
    pub rows: Vec<(usize, Machine)>,
    /// The file was not Unicode, and was read as Excel writes it in the West.
    pub guessed_encoding: bool,
    /// Which worksheet was read, and what each heading was taken for.
    pub reading: Vec<String>,
}

pub fn read(bytes: &[u8], choices: &Choices) -> Result<Sheet, String> {
    let needed = "a Name or a Serial Number heading, and another beside it";
    let table = Table::read(bytes, choices, columns::header_rank, needed)?;
    let worksheet = Some(&table.worksheet).filter(|name| !name.is_empty());
    let meanings = (table.headings.iter().zip(&table.columns))
        .filter_map(|(heading, column)| Some(format!("{heading:?} is {}", column.as_ref()?)));
    let worksheet = worksheet.map(|name| format!("the worksheet {name:?} is read"));
    let reading = worksheet.into_iter().chain(meanings).collect();
    let rows = table.each(|row| whole(cells_of(&table.columns, row)?))?;
    Ok(Sheet { rows, guessed_encoding: table.guessed_encoding, reading })
}

fn whole(machine: Machine) -> Result<Machine, String> {
    match machine.name.is_empty() && serial_in(&machine.labels).is_none() {
        true => Err("it has no name and no serial number; give it one, or remove the row".into()),
        false => Ok(machine),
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
