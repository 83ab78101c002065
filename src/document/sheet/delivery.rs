//! A supplier's sheet, which gives each board's password beside its BMC's MAC or its serial number.

use std::collections::HashMap;

use super::{
    Choices, cells,
    columns::{self, Column},
    table::{Table, cells_of},
};
use crate::model::{DeliveredBoard, Machine};

fn is_header(row: &[String]) -> bool {
    let is_key = |heading: &String| {
        columns::meaning(heading) == Column::Mac
            || columns::is_bmc_mac(heading)
            || columns::is_serial(heading)
    };
    row.iter().any(is_key)
        && row.iter().filter(|heading| !heading.is_empty()).count() > 1
        && row
            .iter()
            .any(|heading| matches!(columns::meaning(heading), Column::BmcPassword | Column::Name))
}

pub fn read_delivery(bytes: &[u8], choices: &Choices) -> Result<Vec<DeliveredBoard>, String> {
    let needed = "a Password heading and a BMC MAC or a Serial heading";
    let table = Table::read(bytes, choices, |row| is_header(row).into(), needed)?;
    let boards = table.each(|row| board(cells_of(&table.columns, row)?))?;
    let mut rows = HashMap::new();
    let numbered = |(number, board): (usize, DeliveredBoard)| {
        for mac in &board.bmc_macs {
            if let Some(other) = rows.insert(*mac, number).filter(|other| *other != number) {
                return Err(format!(
                    "rows {other} and {number} both have the BMC {mac}; remove one"
                ));
            }
        }
        Ok(DeliveredBoard { origin: format!("row {number}"), ..board })
    };
    boards.into_iter().map(numbered).collect()
}

fn board(mut machine: Machine) -> Result<DeliveredBoard, String> {
    let (bmc, mut board) = (machine.bmc.take().unwrap_or_default(), DeliveredBoard::default());
    for (key, value) in std::mem::take(&mut machine.labels) {
        match () {
            () if columns::is_bmc_mac(&key) => board.bmc_macs.extend(cells::macs(&value)?),
            () if columns::is_serial(&key) => board.serials.push(value),
            () => _ = machine.labels.insert(key, value),
        }
    }
    if board.bmc_macs.is_empty() && board.serials.is_empty() && machine.macs.is_empty() {
        return Err("it has no MAC and no serial number; give it one, or remove the row".into());
    }
    let username = Some(bmc.username).filter(|name| !name.is_empty());
    Ok(DeliveredBoard { username, password: bmc.password, machine, ..board })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_delivery(bytes: &[u8]) -> Result<Vec<DeliveredBoard>, String> {
        super::read_delivery(bytes, &Choices::default())
    }

    #[test]
    fn suppliers_headings_are_understood() {
        for headings in [
            "Serial Number,BMC MAC,BMC Password",
            "System S/N,IPMI MAC Address,IPMI PWD",
            "SN,BMC_MAC,Unique Password",
            "Service Tag,iDRAC MAC,iDRAC Default Password",
            "Serial No.,Management MAC,Password",
        ] {
            let sheet = format!("Order 17,,\n{headings}\nS1234,3CECEF0000B1,ABCDEFGHIJ\n");
            let [board] = &read_delivery(sheet.as_bytes()).unwrap()[..] else {
                panic!("{headings}")
            };
            assert_eq!((&*board.origin, &*board.serials[0]), ("row 3", "S1234"), "{headings}");
            assert_eq!(board.bmc_macs[0].to_string(), "3c:ec:ef:00:00:b1");
            assert_eq!(board.password.as_ref().unwrap().expose(), "ABCDEFGHIJ");
            assert!(board.machine.labels.is_empty() && board.machine.macs.is_empty(), "{headings}");
        }
    }

    #[test]
    fn a_fault_names_its_row_and_no_password() {
        for (rows, why) in [
            (",3CECEF0000B1,hunter2\n,3c:ec:ef:00:00:b1,hunter2", "rows 2 and 3 both have"),
            (",,hunter2", "row 2: it has no MAC"),
            ("S1,3.04E+11,hunter2", "row 2: a spreadsheet has turned"),
        ] {
            let error =
                read_delivery(format!("Serial,BMC MAC,Password\n{rows}").as_bytes()).unwrap_err();
            assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
        }
        assert!(read_delivery(b"Rack,Password\n7,hunter2").unwrap_err().contains("no row has"));
    }
}
