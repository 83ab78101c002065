//! A replica's own copy of the machines whose state bears on a boot that needs no write.
//!
//! DHCP reads it, and so does the rest while the database is away. An install needs a write, so a copy
//! that is behind cannot begin one.

use std::path::Path;

use parking_lot::Mutex;

use super::{
    ChangeNotification, Database, Result, StateError, Tx, embedded, schema, undeclared::Undeclared,
};
use crate::boot::MachineState;

const PAGE: u32 = 1000;

pub struct LastKnown(Mutex<rusqlite::Connection>);

/// A machine, and every MAC that leads to it.
type Record = (MachineState, Vec<String>);
type Hardware = [String; 3];

impl LastKnown {
    pub(super) fn new(database: &Database) -> Result<Self> {
        copy_all(database).map(Mutex::new).map(Self)
    }

    /// It holds machines and their hardware, and no boots.
    pub fn read<T, E: From<StateError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        embedded::read(&mut self.0.lock(), None, work)
    }

    /// It blocks. Calls must take turns.
    pub fn handle_notification(
        &self,
        database: &Database,
        notification: &ChangeNotification,
    ) -> Result<()> {
        match notification {
            ChangeNotification::Missed => {
                let copy = copy_all(database)?;
                *self.0.lock() = copy;
                Ok(())
            }
            ChangeNotification::Machine(id) => {
                let records = database.read(|tx| tx.records(*id, *id))?;
                embedded::write(&mut self.0.lock(), |copy| {
                    copy.delete_record(*id)?;
                    copy.put_records(records)
                })
            }
            ChangeNotification::Hardware(machine) => {
                let hardware = database.read(|tx| tx.hardware_rows(Some(machine)))?;
                embedded::write(&mut self.0.lock(), |copy| copy.put_hardware_rows(hardware))
            }
            ChangeNotification::Automation => {
                let automation = database.read(|tx| tx.automation())?;
                embedded::write(&mut self.0.lock(), |copy| copy.put_automation(&automation))
            }
            _ => Ok(()),
        }
    }
}

fn copy_all(database: &Database) -> Result<rusqlite::Connection> {
    let mut db = embedded::connect(Path::new(""))?;
    schema::migrate(&mut db)?;
    database.read(|tx| {
        embedded::write(&mut db, |copy| {
            let mut first = 0;
            while let records = tx.records(first, i64::MAX)?
                && let Some((last, _)) = records.last()
            {
                first = last.id + 1;
                copy.put_records(records)?;
            }
            copy.put_automation(&tx.automation()?)?;
            copy.put_hardware_rows(tx.hardware_rows(None)?)
        })
    })?;
    Ok(db)
}

impl Tx<'_> {
    fn records(&self, first: i64, last: i64) -> Result<Vec<Record>> {
        let sql = "SELECT id, record, name, (SELECT string_agg(mac, ' ') FROM macs WHERE machine = id) \
                   FROM machines WHERE id BETWEEN ? AND ? AND stray IN (0, ?) ORDER BY id LIMIT ?";
        self.rows(sql, (first, last, Undeclared::Written as i64, PAGE), |row| {
            let macs = row.get::<Option<String>>(3)?.unwrap_or_default();
            Ok((super::machines::machine(row)?, macs.split_whitespace().map(Into::into).collect()))
        })
    }

    fn put_records(&self, records: Vec<Record>) -> Result<()> {
        records.into_iter().try_for_each(|(machine, macs)| {
            self.free_name(&machine.name, machine.id)?;
            self.save_record(&machine)?;
            self.point_macs(macs, machine.id)
        })
    }

    fn hardware_rows(&self, machine: Option<&str>) -> Result<Vec<Hardware>> {
        let read = |row: &super::tx::Row<'_>| Ok([row.get(0)?, row.get(1)?, row.get(2)?]);
        match machine {
            Some(name) => self.rows("SELECT * FROM hardware WHERE machine = ?", [name], read),
            None => self.rows("SELECT * FROM hardware", (), read),
        }
    }

    fn put_hardware_rows(&self, rows: Vec<Hardware>) -> Result<()> {
        rows.iter().try_for_each(|[machine, label, value]| self.put_hardware(machine, label, value))
    }
}
