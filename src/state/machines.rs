//! Machines and their boots.

use super::{News, Result, Tx, strays::Stray, tx::Row};
use crate::{
    boot::{Boot, History, MachineState, Subject},
    model::{Facts, SystemUuid, Timestamp},
    snapshot::Snapshot,
    token::Purpose,
};

/// Anyone can begin a boot, so only so many are kept for each machine.
const BOOTS_KEPT: i64 = 64;

/// From a row that starts with its id and its record.
pub(super) fn machine(row: &Row<'_>) -> Result<MachineState> {
    Ok(MachineState { id: row.get(0)?, ..serde_json::from_str(&row.get::<String>(1)?)? })
}

impl Tx<'_> {
    /// What is known of a machine, under its present name and MACs. It is blank if nothing is.
    pub fn history(
        &self,
        snapshot: &Snapshot,
        subject: &Subject,
        now: Timestamp,
    ) -> Result<History> {
        let read = || self.records_of(subject);
        let found = match self.memo {
            Some(memo) => memo.records.get((subject.macs.clone(), subject.name.clone()), read)?,
            None => read()?,
        };
        self.with_latest_boot(MachineState::recognise(snapshot, subject, found.into(), now))
    }

    pub(super) fn records_of(&self, subject: &Subject) -> Result<Box<[MachineState]>> {
        let by_mac =
            "SELECT id, record, name FROM machines JOIN macs ON machine = id WHERE mac = ?";
        let by_name = "SELECT id, record FROM machines WHERE name = ?";
        let (mut found, mut has_name) = (Vec::with_capacity(1), false);
        for mac in &subject.macs {
            found.extend(self.row(by_mac, [String::from(*mac)], |row| {
                has_name |= row.get::<String>(2)? == subject.name;
                machine(row)
            })?);
        }
        // Only one row has the name, and a MAC has usually led to it.
        if !has_name {
            found.extend(self.row(by_name, [&subject.name], machine)?);
        }
        Ok(found.into())
    }

    fn with_latest_boot(&self, machine: MachineState) -> Result<History> {
        if machine.boots == 0 {
            return Ok(History { machine, boot: None });
        }
        let sql = "SELECT record FROM boots WHERE machine = ? AND number = ?";
        let record: Option<String> =
            self.row(sql, (machine.id, machine.boots), |row| row.get(0))?;
        Ok(History { machine, boot: record.as_deref().map(serde_json::from_str).transpose()? })
    }

    /// A boot, and the history of its machine. The boot need not be the latest.
    pub fn boot(&self, id: &str) -> Result<Option<(Boot, History)>> {
        let sql = "SELECT machines.id, machines.record, boots.record \
                   FROM boots JOIN machines ON machines.id = machine WHERE boots.id = ?";
        let row = self.row(sql, [id], |row| Ok((machine(row)?, row.get::<String>(2)?)))?;
        let Some((owner, boot)) = row else { return Ok(None) };
        Ok(Some((serde_json::from_str(&boot)?, self.with_latest_boot(owner)?)))
    }

    pub fn history_of_row(&self, id: i64) -> Result<Option<History>> {
        let row = self.row("SELECT id, record FROM machines WHERE id = ?", [id], machine)?;
        row.map(|row| self.with_latest_boot(row)).transpose()
    }

    pub fn history_of_key(&self, fingerprint: &str) -> Result<Option<History>> {
        let sql = "SELECT id, record FROM machines WHERE agent_key = ?";
        let row = self.row(sql, [fingerprint], machine)?;
        row.map(|row| self.with_latest_boot(row)).transpose()
    }

    pub fn history_of_owner(&self, owner: &str) -> Result<Option<History>> {
        let sql = "SELECT id, record FROM machines WHERE owner = ?";
        let row = self.row(sql, [owner], machine)?;
        row.map(|row| self.with_latest_boot(row)).transpose()
    }

    /// Whether any machine has a key, or is invited to enrol one by a join token.
    pub fn has_agents(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM machines WHERE agent_key IS NOT NULL OR invited = 1 LIMIT 1";
        Ok(self.row(sql, (), |_| Ok(()))?.is_some())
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
        self.save_but_macs(history)?;
        // A MAC that is no longer declared stays, so that the card it belongs to is still known
        // to sit in an installed machine.
        self.point_macs(history.machine.macs.iter().map(ToString::to_string), history.machine.id)
    }

    /// For a history that was not found by its MACs, one of which may be another machine's by now.
    pub fn save_but_macs(&self, history: &mut History) -> Result<()> {
        self.save_record(&mut history.machine)?;
        let (machine, Some(boot)) = (&history.machine, &history.boot) else { return Ok(()) };
        let sql =
            "INSERT INTO boots VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET record = ?4";
        self.execute(sql, (&boot.id, machine.id, boot.number, serde_json::to_string(boot)?))?;
        if machine.boots <= BOOTS_KEPT {
            return Ok(());
        }
        // The boot whose token is in use stays, however many others a stranger begins.
        let sql = "DELETE FROM boots WHERE machine = ? AND number <= ? AND number != ?";
        self.execute(sql, (machine.id, machine.boots - BOOTS_KEPT, machine.presented)).map(drop)
    }

    pub(super) fn save_record(&self, machine: &mut MachineState) -> Result<()> {
        // Another record may hold the name, when two machines trade names or become one. It keeps
        // its other MACs, and takes its own name again when it is next saved.
        let sql = "UPDATE machines SET name = '/' || id WHERE name = ? AND id != ?";
        self.execute(sql, (&machine.name, machine.id))?;

        let stray = Stray::of(machine).map_or(0, |kind| kind as i64);
        let values = (
            &machine.name,
            &machine.uuid,
            machine.lifecycle.name(),
            stray,
            serde_json::to_string(machine)?,
            machine.macs.first().map(ToString::to_string),
            machine.key.as_ref().map(|key| &key.fingerprint),
            machine.invitations.iter().any(|it| it.purpose == Purpose::Join),
            machine.tenancy.allocation.as_ref().map(|it| &it.owner),
        );
        if machine.id == 0 {
            let sql = "INSERT INTO machines (name, uuid, lifecycle, stray, record, first_mac, agent_key, invited, owner) \
                       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id";
            machine.id = self.row(sql, values, |row| row.get(0))?.unwrap_or_default();
            if stray == Stray::Seen as i64 {
                return Ok(());
            }
        } else {
            let sql = "INSERT INTO machines VALUES (?10, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (id) \
                       DO UPDATE SET name = ?1, uuid = ?2, lifecycle = ?3, stray = ?4, record = ?5, \
                       first_mac = ?6, agent_key = ?7, invited = ?8, owner = ?9";
            let (a, b, c, d, e, f, g, h, i) = values;
            self.execute(sql, (a, b, c, d, e, f, g, h, i, machine.id))?;
        }
        self.announce(News::Machine(machine.id));
        Ok(())
    }

    pub(super) fn point_macs(&self, macs: impl IntoIterator<Item = String>, id: i64) -> Result<()> {
        let sql = "INSERT INTO macs VALUES (?1, ?2) ON CONFLICT (mac) DO UPDATE SET machine = ?2 \
                   WHERE macs.machine != ?2";
        self.execute_each(sql, macs.into_iter().map(|mac| (mac, id))).map(drop)
    }

    /// The name of the installed machine with this UUID. One that two share identifies neither.
    pub fn installed_with_uuid(&self, uuid: SystemUuid) -> Result<Option<String>> {
        let sql =
            "SELECT name FROM machines WHERE uuid IN (?, ?) AND lifecycle = 'installed' LIMIT 2";
        let read = || {
            let spellings = [uuid, uuid.swapped()].map(|it| it.to_string());
            let names: Vec<String> = self.rows(sql, spellings, |row| row.get(0))?;
            Ok(<[String; 1]>::try_from(names).ok().map(|[name]| name))
        };
        self.memo.map_or_else(read, |memo| memo.installed.get(uuid, read))
    }

    pub fn machines(&self) -> Result<Vec<MachineState>> {
        let sql =
            "SELECT id, record FROM machines WHERE id IN (SELECT machine FROM macs) ORDER BY name";
        self.rows(sql, (), machine)
    }

    pub fn forget_machine(&self, id: i64) -> Result<()> {
        self.announce(News::Machine(id));
        self.execute("DELETE FROM machines WHERE id = ?", [id]).map(drop)
    }
}
