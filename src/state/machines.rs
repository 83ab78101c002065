//! Machines and their boots.

use rusqlite::Row;

use super::{Result, Tx, strays::Stray};
use crate::{
    boot::{Boot, History, MachineState, Subject},
    model::{Facts, SystemUuid, Timestamp},
    snapshot::Snapshot,
};

/// Anyone can begin a boot, so only so many are kept for each machine.
const BOOTS_KEPT: i64 = 64;

fn id_and_record(row: &Row<'_>) -> rusqlite::Result<(i64, String)> {
    Ok((row.get(0)?, row.get(1)?))
}

fn machine((id, record): (i64, String)) -> Result<MachineState> {
    Ok(MachineState { id, ..serde_json::from_str(&record)? })
}

impl Tx<'_> {
    /// What is known of a machine, under its present name and MACs. It is blank if nothing is.
    pub fn history(
        &self,
        snapshot: &Snapshot,
        subject: &Subject,
        now: Timestamp,
    ) -> Result<History> {
        let by_mac = "SELECT id, record FROM machines JOIN macs ON machine = id WHERE mac = ?";
        let by_name = "SELECT id, record FROM machines WHERE name = ?";
        let mut found = Vec::new();
        for mac in &subject.macs {
            found.extend(self.row(by_mac, [mac.to_string()], id_and_record)?);
        }
        found.extend(self.row(by_name, [&subject.name], id_and_record)?);
        let found = found.into_iter().map(machine).collect::<Result<_>>()?;
        let machine = MachineState::recognise(snapshot, subject, found, now);
        self.with_latest_boot(machine)
    }

    fn with_latest_boot(&self, machine: MachineState) -> Result<History> {
        let sql = "SELECT record FROM boots WHERE machine = ? AND number = ?";
        let record: Option<String> =
            self.row(sql, (machine.id, machine.boots), |row| row.get(0))?;
        Ok(History { machine, boot: record.as_deref().map(serde_json::from_str).transpose()? })
    }

    /// A boot, and the history of its machine. The boot need not be the latest.
    pub fn boot(&self, id: &str) -> Result<Option<(Boot, History)>> {
        let sql = "SELECT machines.id, machines.record, boots.record \
                   FROM boots JOIN machines ON machines.id = machine WHERE boots.id = ?";
        let row = self.row(sql, [id], |row| Ok((id_and_record(row)?, row.get::<_, String>(2)?)))?;
        let Some((owner, boot)) = row else { return Ok(None) };
        Ok(Some((serde_json::from_str(&boot)?, self.with_latest_boot(machine(owner)?)?)))
    }

    pub fn history_of_row(&self, id: i64) -> Result<Option<History>> {
        let row = self.row("SELECT id, record FROM machines WHERE id = ?", [id], id_and_record)?;
        row.map(|row| self.with_latest_boot(machine(row)?)).transpose()
    }

    pub fn history_of_key(&self, fingerprint: &str) -> Result<Option<History>> {
        let sql = "SELECT id, record FROM machines WHERE record ->> '$.key.fingerprint' = ?";
        let row = self.row(sql, [fingerprint], id_and_record)?;
        row.map(|row| self.with_latest_boot(machine(row)?)).transpose()
    }

    pub fn history_of_owner(&self, owner: &str) -> Result<Option<History>> {
        let sql =
            "SELECT id, record FROM machines WHERE record ->> '$.tenancy.allocation.owner' = ?";
        let row = self.row(sql, [owner], id_and_record)?;
        row.map(|row| self.with_latest_boot(machine(row)?)).transpose()
    }

    /// Whether any machine has a key, or is invited to enrol one by a join token.
    pub fn has_agents(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM machines WHERE record ->> '$.key.fingerprint' IS NOT NULL \
                   OR record -> '$.invitations' LIKE '%\"purpose\":\"join\"%' LIMIT 1";
        Ok(self.row(sql, [], |_| Ok(()))?.is_some())
    }

    pub fn facts(&self, machine: i64) -> Result<Facts> {
        let sql = "SELECT record FROM facts WHERE machine = ?";
        let record: Option<String> = self.row(sql, [machine], |row| row.get(0))?;
        Ok(record.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
    }

    pub fn put_facts(&self, machine: i64, facts: &Facts) -> Result<()> {
        let sql =
            "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT (machine) DO UPDATE SET record = ?2";
        self.execute(sql, (machine, serde_json::to_string(facts)?)).map(drop)
    }

    pub fn save(&self, history: &mut History) -> Result<()> {
        self.save_machine(&mut history.machine)?;
        let (machine, Some(boot)) = (&history.machine, &history.boot) else { return Ok(()) };
        let sql =
            "INSERT INTO boots VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET record = ?4";
        self.execute(sql, (&boot.id, machine.id, boot.number, serde_json::to_string(boot)?))?;
        // The boot whose token is in use stays, however many others a stranger begins.
        let sql = "DELETE FROM boots WHERE machine = ? AND number <= ? AND number != ?";
        self.execute(sql, (machine.id, machine.boots - BOOTS_KEPT, machine.presented)).map(drop)
    }

    fn save_machine(&self, machine: &mut MachineState) -> Result<()> {
        // Another record may hold the name, when two machines trade names or become one. It keeps
        // its other MACs, and takes its own name again when it is next saved.
        let sql = "UPDATE machines SET name = '/' || id WHERE name = ? AND id != ?";
        self.execute(sql, (&machine.name, machine.id))?;

        let stray = Stray::of(machine).map_or(0, |kind| kind as i64);
        let sql = "INSERT INTO machines VALUES (nullif(?1, 0), ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id) \
                   DO UPDATE SET name = ?2, uuid = ?3, lifecycle = ?4, stray = ?5, record = ?6 \
                   RETURNING id";
        let (lifecycle, record) = (machine.lifecycle.name(), serde_json::to_string(machine)?);
        let values = (machine.id, &machine.name, &machine.uuid, lifecycle, stray, record);
        machine.id = self.row(sql, values, |row| row.get(0))?.unwrap_or(machine.id);

        // A MAC that is no longer declared stays, so that the card it belongs to is still known
        // to sit in an installed machine.
        let sql = "INSERT INTO macs VALUES (?1, ?2) ON CONFLICT (mac) DO UPDATE SET machine = ?2 \
                   WHERE machine != ?2";
        machine
            .macs
            .iter()
            .try_for_each(|mac| self.execute(sql, (mac.to_string(), machine.id)).map(drop))
    }

    /// The name of the installed machine with this UUID. One that two share identifies neither.
    pub fn installed_with_uuid(&self, uuid: SystemUuid) -> Result<Option<String>> {
        let sql =
            "SELECT name FROM machines WHERE uuid IN (?, ?) AND lifecycle = 'installed' LIMIT 2";
        let spellings = [uuid, uuid.swapped()].map(|it| it.to_string());
        let names: Vec<String> = self.rows(sql, spellings, |row| row.get(0))?;
        Ok(<[String; 1]>::try_from(names).ok().map(|[name]| name))
    }

    pub fn machines(&self) -> Result<Vec<MachineState>> {
        let sql =
            "SELECT id, record FROM machines WHERE id IN (SELECT machine FROM macs) ORDER BY name";
        self.rows(sql, [], id_and_record)?.into_iter().map(machine).collect()
    }

    pub fn forget_machine(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM machines WHERE id = ?", [id]).map(drop)
    }
}
