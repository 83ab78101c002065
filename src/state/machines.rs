//! Machines and their boots.

use super::{
    ChangeNotification, Result, Tx, params::Param, secrets::Owner, tx::Row, undeclared::Undeclared,
};
use crate::{
    boot::{self, Boot, Found, Lookup, MachineRecord, MachineRef, MachineState, Refusal},
    model::{Facts, MacAddr, SystemUuid, Timestamp},
    snapshot::Snapshot,
    token::Purpose,
};

/// Anyone can begin a boot, so only so many are kept for each machine.
const BOOTS_KEPT: i64 = 64;
const PAGE: u32 = 500;

/// From a row that starts with its id, its record and its name.
pub(super) fn machine(row: &Row<'_>) -> Result<MachineState> {
    let stored = serde_json::from_str(&row.get::<String>(1)?)?;
    Ok(MachineState { id: row.get(0)?, name: row.get(2)?, ..stored })
}

impl Tx<'_> {
    /// What is known of a machine, under its present name and MACs. It is blank if nothing is.
    pub fn record_of(
        &self,
        snapshot: &Snapshot,
        subject: &MachineRef,
        now: Timestamp,
    ) -> Result<MachineRecord> {
        let read = || self.records_of(subject);
        let found = match self.memo {
            Some(memo) => memo.records.get((subject.macs.clone(), subject.name.clone()), read)?,
            None => read()?,
        };
        self.with_latest_boot(boot::recognise(snapshot, subject, found, now))
    }

    pub(super) fn records_of(&self, subject: &MachineRef) -> Result<Found> {
        let sql = "SELECT id, record, name FROM machines JOIN macs ON machine = id WHERE mac = ?";
        let mut by_mac = Vec::<MachineState>::with_capacity(1);
        for mac in &subject.macs {
            let found = self.row(sql, [String::from(*mac)], machine)?;
            by_mac.extend(found.filter(|found| by_mac.iter().all(|known| known.id != found.id)));
        }
        // Only one row has the name, and a MAC has usually led to it.
        let by_name = match by_mac.iter().any(|stored| stored.name == subject.name) {
            true => None,
            false => self.record_of_name(&subject.name)?.map(|record| record.machine().clone()),
        };
        Ok(Found { by_mac, by_name })
    }

    fn with_deferred(&self, record: MachineRecord) -> MachineRecord {
        match self.deferred {
            Some(deferred) => deferred.apply_to(record).0,
            None => record,
        }
    }

    fn with_latest_boot(&self, record: MachineRecord) -> Result<MachineRecord> {
        let MachineState { id, boots, .. } = *record.machine();
        if boots == 0 {
            return Ok(self.with_deferred(record));
        }
        let sql = "SELECT record FROM boots WHERE machine = ? AND number = ?";
        let stored: Option<String> = self.row(sql, (id, boots), |row| row.get(0))?;
        let boot = stored.as_deref().map(serde_json::from_str).transpose()?;
        Ok(self.with_deferred(record.with_latest_boot(boot)))
    }

    fn record_where(&self, sql: &str, value: impl Param) -> Result<Option<MachineRecord>> {
        let found = self.row(sql, [value], machine)?;
        found.map(|machine| self.with_latest_boot(MachineRecord::stored(machine))).transpose()
    }

    /// A boot, and the history of its machine. The boot need not be the latest.
    pub fn boot(&self, id: &str) -> Result<Option<(Boot, MachineRecord)>> {
        let sql = "SELECT machines.id, machines.record, name, boots.record \
                   FROM boots JOIN machines ON machines.id = machine WHERE boots.id = ?";
        let row = self.row(sql, [id], |row| Ok((machine(row)?, row.get::<String>(3)?)))?;
        let Some((owner, boot)) = row else { return Ok(None) };
        Ok(Some((
            serde_json::from_str(&boot)?,
            self.with_latest_boot(MachineRecord::stored(owner))?,
        )))
    }

    pub fn record_of_row(&self, id: i64) -> Result<Option<MachineRecord>> {
        self.record_where("SELECT id, record, name FROM machines WHERE id = ?", id)
    }

    /// The machine that has this id, or has it among its former ones.
    pub fn holder_of_id(&self, id: i64) -> Result<Option<MachineState>> {
        let sql = "SELECT id, record, name FROM machines WHERE record LIKE '%\"former_ids\"%'";
        let own = self.row("SELECT id, record, name FROM machines WHERE id = ?", [id], machine)?;
        match own {
            Some(own) => Ok(Some(own)),
            None => Ok(self
                .rows(sql, (), machine)?
                .into_iter()
                .find(|heir| heir.former_ids.contains(&id))),
        }
    }

    /// The record that was last stored under a name.
    pub fn record_of_name(&self, name: &str) -> Result<Option<MachineRecord>> {
        self.record_where("SELECT id, record, name FROM machines WHERE name = ?", name)
    }

    pub fn record_of_key(&self, fingerprint: &str) -> Result<Option<MachineRecord>> {
        self.record_where("SELECT id, record, name FROM machines WHERE agent_key = ?", fingerprint)
    }

    /// Another machine that has pinned a TPM, or would have again if its provision were cancelled.
    /// It reads every record, and is asked only when a TPM is pinned.
    pub fn other_with_tpm(&self, fingerprint: &str, id: i64) -> Result<Option<MachineState>> {
        let sql = "SELECT id, record, name FROM machines WHERE id != ? AND record LIKE ? LIMIT 1";
        self.row(sql, (id, format!("%\"pinned\":\"{fingerprint}\"%")), machine)
    }

    pub fn inspected_machines(&self) -> Result<Vec<MachineState>> {
        let sql = "SELECT id, record, name FROM machines WHERE record LIKE '%\"inspection\":{%' ORDER BY id";
        self.rows(sql, (), machine)
    }

    pub fn record_of_owner(&self, owner: &str) -> Result<Option<MachineRecord>> {
        self.record_where("SELECT id, record, name FROM machines WHERE owner = ?", owner)
    }

    /// Whether any machine has a key, or is invited to enrol one by a join token.
    pub fn has_agents(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM machines WHERE agent_key IS NOT NULL OR invited = 1 LIMIT 1";
        Ok(self.row(sql, (), |_| Ok(()))?.is_some())
    }

    pub fn facts(&self, machine: i64) -> Result<Facts> {
        let sql = "SELECT record FROM facts WHERE machine = ?";
        let stored: Option<String> = self.row(sql, [machine], |row| row.get(0))?;
        Ok(stored.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
    }

    pub fn put_facts(&self, machine: i64, facts: &Facts) -> Result<()> {
        let sql =
            "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT (machine) DO UPDATE SET record = ?2";
        self.execute(sql, (machine, serde_json::to_string(facts)?)).map(drop)
    }

    /// Returns its id.
    pub(super) fn save(&self, record: &MachineRecord) -> Result<i64> {
        let (machine, old_name) = (record.machine(), record.stored_name());
        if machine.name != old_name || !record.is_stored() || record.is_stale() {
            self.free_name(&machine.name, machine.id)?;
        }
        if machine.name != old_name {
            self.move_named_rows(old_name, &machine.name)?;
        }
        let id = self.save_record(machine)?;
        // A MAC that is no longer declared stays, so that the card it belongs to is still known
        // to sit in an installed machine.
        if record.owns_macs() {
            self.point_macs(machine.macs.iter().map(ToString::to_string), id)?;
        }
        record.boot().map_or(Ok(()), |boot| self.save_boot(id, machine, boot)).map(|()| id)
    }

    /// Another record may hold a name, when two machines trade names or new hardware takes one. It
    /// keeps its MACs and its events, and takes its own name again when it is next saved.
    pub(super) fn free_name(&self, name: &str, for_id: i64) -> Result<()> {
        let sql = "UPDATE machines SET name = '/' || id WHERE name = ? AND id != ? RETURNING id";
        let Some(holder) = self.row(sql, (name, for_id), |row| row.get::<i64>(0))? else {
            return Ok(());
        };
        self.announce(ChangeNotification::Machine(holder));
        self.move_named_rows(name, &format!("/{holder}"))
    }

    /// Events are written behind with no look at the record, so they go by name, and move with it.
    /// Those under a MAC stay there, where any machine with that MAC finds them.
    fn move_named_rows(&self, from: &str, to: &str) -> Result<()> {
        if from.parse::<MacAddr>().is_ok() {
            return Ok(());
        }
        self.execute("UPDATE events SET machine = ? WHERE machine = ?", [to, from])?;
        self.execute("DELETE FROM hardware WHERE machine = ?", [to])?;
        self.announce(ChangeNotification::Hardware(to.into()));
        self.execute("UPDATE hardware SET machine = ? WHERE machine = ?", [to, from]).map(drop)
    }

    fn save_boot(&self, id: i64, machine: &MachineState, boot: &Boot) -> Result<()> {
        let sql =
            "INSERT INTO boots VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET record = ?4";
        self.execute(sql, (&boot.id, id, boot.number, serde_json::to_string(boot)?))?;
        if machine.boots <= BOOTS_KEPT {
            return Ok(());
        }
        // The boot whose token is in use stays, however many others a stranger begins.
        let sql = "DELETE FROM boots WHERE machine = ? AND number <= ? AND number != ?";
        self.execute(sql, (id, machine.boots - BOOTS_KEPT, machine.presented)).map(drop)
    }

    pub(super) fn save_record(&self, machine: &MachineState) -> Result<i64> {
        let mut id = machine.id;
        let stray = Undeclared::of(machine).map_or(0, |kind| kind as i64);
        let revoked_key = machine.revoked_key.as_ref().map(|key| &key.fingerprint);
        let values = (
            &machine.name,
            &machine.uuid,
            if machine.unseen { "unseen" } else { machine.lifecycle.name() },
            stray,
            serde_json::to_string(machine)?,
            machine.macs.first().map(ToString::to_string),
            // A revoked key leads here too, so that its agent can be told.
            machine.key.as_ref().map(|key| &key.fingerprint).or(revoked_key),
            machine.invitations.iter().any(|it| it.purpose == Purpose::Join),
            machine.tenancy.allocation.as_ref().map(|it| &it.owner),
        );
        if machine.id == 0 {
            let sql = "INSERT INTO machines (name, uuid, lifecycle, stray, record, first_mac, agent_key, invited, owner) \
                       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id";
            id = self.row(sql, values, |row| row.get(0))?.unwrap_or_default();
            if stray == Undeclared::Seen as i64 {
                return Ok(id);
            }
        } else {
            let sql = "INSERT INTO machines VALUES (?10, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (id) \
                       DO UPDATE SET name = ?1, uuid = ?2, lifecycle = ?3, stray = ?4, record = ?5, \
                       first_mac = ?6, agent_key = ?7, invited = ?8, owner = ?9";
            let (a, b, c, d, e, f, g, h, i) = values;
            self.execute(sql, (a, b, c, d, e, f, g, h, i, machine.id))?;
        }
        self.announce(ChangeNotification::Machine(id));
        Ok(id)
    }

    pub(super) fn point_macs(&self, macs: impl IntoIterator<Item = String>, id: i64) -> Result<()> {
        let sql = "INSERT INTO macs VALUES (?1, ?2) ON CONFLICT (mac) DO UPDATE SET machine = ?2 \
                   WHERE macs.machine != ?2";
        self.execute_each(sql, macs.into_iter().map(|mac| (mac, id))).map(drop)
    }

    /// The next records that a MAC leads to, in order of name. The database has one reader, which a
    /// long query would keep from the machines that are booting.
    pub fn machines_after(&self, name: &str) -> Result<Vec<MachineState>> {
        let sql = "SELECT id, record, name FROM machines WHERE name > ? \
                   AND EXISTS (SELECT 1 FROM macs WHERE machine = id) ORDER BY name LIMIT ?";
        self.rows(sql, (name, PAGE), machine)
    }

    /// The same by id, each with only its first MAC.
    pub fn ids_after(&self, id: i64) -> Result<Vec<(i64, Option<MacAddr>)>> {
        let sql = "SELECT id, first_mac FROM machines WHERE id > ? \
                   AND EXISTS (SELECT 1 FROM macs WHERE machine = id) ORDER BY id LIMIT ?";
        self.rows(sql, (id, PAGE), |row| {
            Ok((row.get(0)?, row.get::<Option<String>>(1)?.and_then(|mac| mac.parse().ok())))
        })
    }

    /// Deletes a record, with its boots, operations and secrets.
    pub fn forget_machine(&self, machine: &MachineState) -> Result<()> {
        for id in machine.ids() {
            self.delete_secrets(&Owner::Machine(id), None)?;
        }
        self.delete_bmc_password(machine)?;
        machine.inspection.iter().for_each(|_| self.announce(ChangeNotification::Inspections));
        self.delete_record(machine.id)
    }

    pub fn delete_bmc_password(&self, machine: &MachineState) -> Result<()> {
        machine.ids().try_for_each(|id| self.delete_secrets(&Owner::Bmc(id), None).map(drop))
    }

    /// Deletes a record, and leaves its secrets to the machine that has its id among its own.
    pub fn delete_record(&self, id: i64) -> Result<()> {
        self.announce(ChangeNotification::Machine(id));
        self.execute("DELETE FROM machines WHERE id = ?", [id]).map(drop)
    }

    /// How many machines are in each stage of their lifecycle.
    pub fn lifecycles(&self) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT lifecycle, count(*) FROM machines GROUP BY lifecycle";
        self.rows(sql, (), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The first MAC of each record, in order.
    pub fn first_macs(&self, after: &str, limit: u32) -> Result<Vec<String>> {
        let sql = "SELECT mac FROM macs JOIN machines ON id = machine \
                   WHERE mac > ? AND mac = first_mac ORDER BY mac LIMIT ?";
        self.rows(sql, (after, limit), |row| row.get(0))
    }

    /// In order. It steps from name to name in the index, where DISTINCT would read every event.
    pub fn names_with_events(&self, after: &str, limit: u32) -> Result<Vec<String>> {
        let sql = "WITH RECURSIVE names (name) AS ( \
                       SELECT min(machine) FROM events WHERE machine > ? UNION ALL \
                       SELECT (SELECT min(machine) FROM events WHERE machine > name) FROM names \
                       WHERE name IS NOT NULL) \
                   SELECT name FROM names WHERE name IS NOT NULL LIMIT ?";
        self.rows(sql, (after, limit), |row| row.get(0))
    }
}

impl Lookup for Tx<'_> {
    /// A UUID that two share identifies neither.
    fn installed_with_uuid(
        &self,
        uuid: SystemUuid,
    ) -> std::result::Result<Option<String>, Refusal> {
        let sql =
            "SELECT name FROM machines WHERE uuid IN (?, ?) AND lifecycle = 'installed' LIMIT 2";
        let read = || {
            let spellings = [uuid, uuid.swapped()].map(|uuid| uuid.to_string());
            let names: Vec<String> = self.rows(sql, spellings, |row| row.get(0))?;
            Ok(<[String; 1]>::try_from(names).ok().map(|[name]| name))
        };
        Ok(self.memo.map_or_else(read, |memo| memo.installed.get(uuid, read))?)
    }

    fn machines_reporting(
        &self,
        label: &str,
        value: &str,
    ) -> std::result::Result<Vec<String>, Refusal> {
        Ok(self.machines_with_hardware(label, value)?)
    }

    fn is_automation_paused(&self) -> std::result::Result<bool, Refusal> {
        Ok(self.automation()?.paused)
    }
}
