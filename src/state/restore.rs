//! Making an old copy of the state safe to use.

use std::collections::{HashMap, HashSet};

use rusqlite::types::Value;

use super::{
    ChangeNotification, Owner, Result, StoredSecret, Tx, machines::machine, transfer::Rows,
};
use crate::{
    boot::{Allocation, Lifecycle, MachineEvent, MachineRecord, MachineRef, MachineState},
    host,
    model::{Timestamp, network::LeaseState},
    snapshot::Snapshot,
};

pub(super) const WENT_BACK: &str =
    "the database went back in time, as after a failover to a standby that was behind";
/// The setting that a state shares with each of its backups.
const LINEAGE: &str = "lineage";
/// How far ids are tried one by one in a damaged table that does not say where it ends.
const IDS_TRIED: i64 = 200_000;

/// A part of the replaced state that could not be read whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unread {
    Machines,
    Certificates,
    Leases,
}

impl Unread {
    pub const ALL: [Self; 3] = [Self::Machines, Self::Certificates, Self::Leases];
}

/// What a later state is to this one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    /// It went on from this one.
    Descendant,
    /// The same, as far as a replica's copy goes. It has no boots, and not every machine.
    Copy,
    /// It began empty, so what it lacks was not taken away.
    Stranger,
}

fn is_at_stake(machine: &MachineState) -> bool {
    machine.lifecycle == Lifecycle::Installed || machine.locked || machine.may_hold_an_owners_data()
}

fn key_of(machine: &MachineState) -> Option<&str> {
    machine.key.as_ref().map(|key| key.fingerprint.as_str())
}

impl Tx<'_> {
    pub fn mark_lineage(&self) -> Result<()> {
        self.setting_or(LINEAGE, &host::random_bytes::<16>()).map(drop)
    }

    /// Whether `later` went on from this state. The first release marked none, so a key tells too.
    pub fn is_ancestor_of(&self, later: &Tx<'_>) -> bool {
        let marks = |tx: &Tx<'_>| {
            let keys = tx.rows("SELECT id FROM signing_keys", (), |row| row.get::<String>(0));
            let keys = keys.into_iter().flatten().map(String::into_bytes);
            HashSet::<Vec<u8>>::from_iter(keys.chain(tx.setting(LINEAGE).ok().flatten()))
        };
        !marks(self).is_disjoint(&marks(later))
    }

    fn all_machines(&self) -> Result<Vec<MachineState>> {
        self.rows("SELECT id, record, name FROM machines ORDER BY id", (), machine)
    }

    /// Those that can be read, and whether that is all.
    fn readable_machines(&self) -> (Vec<MachineState>, bool) {
        self.all_machines().map(|all| (all, true)).unwrap_or_else(|_| {
            let sql = "SELECT id, record, name FROM machines WHERE id = ?";
            let ids = 1..=self.last_id("machines").unwrap_or(IDS_TRIED);
            (ids.filter_map(|id| self.row(sql, [id], machine).ok()?).collect(), false)
        })
    }

    /// Makes a backup safe to use, with what can be read of the state that it replaces. Returns the
    /// machines whose operations this cancelled, and what may have been lost.
    pub fn go_on_from_backup(
        &self,
        later: Option<&Tx<'_>>,
        now: Timestamp,
    ) -> Result<(Vec<String>, Vec<Unread>)> {
        let cause = "the state was restored";
        let Some(later) = later else {
            return Ok((self.stop_trusting(cause, now)?, Unread::ALL.into()));
        };
        if self.is_ancestor_of(later) {
            return self.go_on(later, Relation::Descendant, cause, now);
        }
        Ok((self.go_on(later, Relation::Stranger, cause, now)?.0, Unread::ALL.into()))
    }

    /// The same for a database that has lost writes, of which a replica has a copy.
    pub(super) fn go_on_from_copy(&self, copy: &Tx<'_>, now: Timestamp) -> Result<()> {
        self.go_on(copy, Relation::Copy, WENT_BACK, now)?;
        self.take_bmc_passwords_of(copy).map(drop)
    }

    /// A BMC does not go back with the state, so it needs the password that was stored for it last.
    /// The same secret key must seal both states. Returns whether they could be read.
    pub fn take_bmc_passwords_of(&self, later: &Tx<'_>) -> Result<bool> {
        let mut own = self.secrets()?;
        own.retain(|secret| matches!(secret.owner, Owner::Bmc(_)));
        for own in own.chunk_by(|one, next| one.owner == next.owner) {
            let Ok(theirs) = later.secrets_of(&own[0].owner) else { return Ok(false) };
            let latest = |all: &[StoredSecret]| {
                let latest = all.iter().max_by_key(|secret| secret.changed)?;
                Some((latest.changed, latest.restart.clone()))
            };
            // The catalog goes back too, and may name another BMC.
            let is_newer = latest(own).zip(latest(&theirs)).is_some_and(|(own, theirs)| {
                theirs.0 > own.0 && (own.1.is_empty() || own.1 == theirs.1)
            });
            if is_newer {
                self.delete_secrets(&own[0].owner, None)?;
                theirs.iter().try_for_each(|secret| self.put_secret(secret))?;
            }
        }
        Ok(true)
    }

    /// Takes the keys of tokens and tickets from a later state that the same secret key seals, so
    /// that none that was retired comes back. Returns whether they could be read.
    pub fn take_keys_of(&self, later: &Tx<'_>) -> Result<bool> {
        let Ok(all) = Rows::read_whole(later, ["private_keys", "signing_keys"]) else {
            return Ok(false);
        };
        all.iter().try_for_each(|rows| rows.replace_in(self)).map(|()| true)
    }

    fn go_on(
        &self,
        later: &Tx<'_>,
        relation: Relation,
        cause: &str,
        now: Timestamp,
    ) -> Result<(Vec<String>, Vec<Unread>)> {
        let own: HashMap<_, _> =
            self.all_machines()?.into_iter().map(|own| (own.id, own)).collect();
        self.take_rollouts_of(later)?;
        let called_off = self.stop_trusting(cause, now)?;
        let (machines, is_whole) = later.readable_machines();
        let mut unread = Vec::from_iter((!is_whole).then_some(Unread::Machines));
        // So that no id is given twice, and none of these is taken for a row that is made below.
        let last = machines.iter().map(|machine| machine.id).max().unwrap_or(0);
        self.count_from("machines", last.max(self.last_id("machines")?))?;
        for machine in machines.iter().filter(|machine| own.get(&machine.id) != Some(machine)) {
            self.keep_machine(later, machine, (own.get(&machine.id), relation), now)?;
        }
        if relation == Relation::Descendant && is_whole {
            let known: HashSet<_> = machines.iter().map(|machine| machine.id).collect();
            for forgotten in own.keys().filter(|id| !known.contains(id)) {
                self.end_credentials(*forgotten, false, now)?;
            }
        }
        match later.certificates() {
            Ok(all) => {
                all.iter().try_for_each(|certificate| self.put_certificate(certificate, now))?
            }
            Err(_) => unread.push(Unread::Certificates),
        }
        let Ok(leases) = later.leases() else {
            return Ok((called_off, [unread, vec![Unread::Leases]].concat()));
        };
        let stored: HashMap<_, _> =
            self.leases()?.into_iter().map(|lease| (lease.address, lease)).collect();
        for lease in leases.iter().filter(|lease| lease.state == LeaseState::Bound) {
            // The later state gave it to this client, so whoever had it before has let it go.
            if stored.get(&lease.address).is_none_or(|own| own.expires < lease.expires) {
                self.put_lease(lease.address, Some(lease))?;
                self.announce(ChangeNotification::Lease(lease.address));
            }
        }
        Ok((called_off, unread))
    }

    /// `before` is the row of the same id, as this state had it.
    fn keep_machine(
        &self,
        source: &Tx<'_>,
        later: &MachineState,
        (before, relation): (Option<&MachineState>, Relation),
        now: Timestamp,
    ) -> Result<()> {
        let was_written =
            later.lifecycle != before.map_or(Lifecycle::Discovered, |own| own.lifecycle);
        let keeps_disk = is_at_stake(later) || was_written || later.held.is_some();
        if !keeps_disk
            && before.is_none()
            && later.key.is_none()
            && later.presented == 0
            && later.revoked == 0
        {
            return Ok(());
        }
        for (place, row) in self.rows_for(later, now)?.into_iter().enumerate() {
            let Some(mut record) = self.record_of_row(row)? else { continue };
            let (is_same_hardware, earlier) = (place == 0, record.machine().clone());
            if let Some(allocation) = later.tenancy.allocation.as_ref().filter(|_| is_same_hardware)
            {
                record = self.keep_allocation(record, allocation, now)?;
            }
            if keeps_disk {
                let event =
                    MachineEvent::Restored { later: later.clone().into(), is_same_hardware };
                self.apply_offline(&record, event, now)?;
            }
            if !is_same_hardware || relation == Relation::Stranger {
                continue;
            }
            let is_same = row == later.id || (before.is_none() && earlier.boots == 0);
            let is_later = later.boots >= earlier.boots;
            if relation == Relation::Descendant && earlier.tenancy != later.tenancy {
                self.drop_released_secrets(source, later, &earlier)?;
            }
            let may_take = relation == Relation::Descendant
                && is_same
                && is_later
                && later.operation.is_none();
            if may_take && self.take_credentials(source, later, row, now)? {
                continue;
            }
            if (is_later || relation == Relation::Descendant)
                && key_of(&earlier).is_some_and(|key| Some(key) != key_of(later))
            {
                self.end_credentials(row, false, now)?;
            } else if later.revoked > earlier.revoked
                || (!is_later && relation == Relation::Descendant)
            {
                self.end_credentials(row, true, now)?;
            }
        }
        Ok(())
    }

    /// Gives a row the agent's key and the tokens that count in the later state. Returns whether
    /// their boots could be read.
    fn take_credentials(
        &self,
        source: &Tx<'_>,
        later: &MachineState,
        row: i64,
        now: Timestamp,
    ) -> Result<bool> {
        let first =
            later.key.as_ref().map_or(later.presented, |key| key.number.min(later.presented));
        let values = vec![later.id.into(), first.into()];
        let Ok(mut boots) = Rows::read(source, "boots", "machine = ? AND number >= ?", values)
        else {
            return Ok(false);
        };
        boots
            .rows
            .iter_mut()
            .flat_map(|boot| boot.get_mut(1))
            .for_each(|owner| *owner = Value::Integer(row));
        boots.add_to(self)?;
        let Some(record) = self.record_of_row(row)? else { return Ok(false) };
        // Without its latest boot, which would be stored again over the later version of it.
        let record = record.with_latest_boot(None);
        self.apply_offline(&record, MachineEvent::CredentialsRestored(later.clone().into()), now)
            .map(|_| true)
    }

    fn end_credentials(&self, row: i64, keep_key: bool, now: Timestamp) -> Result<()> {
        let has_any =
            |record: &MachineRecord| record.machine().boots > 0 || record.machine().key.is_some();
        let Some(record) = self.record_of_row(row)?.filter(has_any) else { return Ok(()) };
        let event = MachineEvent::Revoked { keep_key, by: "a later state".into() };
        self.apply_offline(&record, event, now).map(drop)
    }

    /// A former owner's secrets must not come back to the next one's machine.
    fn drop_released_secrets(
        &self,
        source: &Tx<'_>,
        later: &MachineState,
        earlier: &MachineState,
    ) -> Result<()> {
        let kept = later.ids().flat_map(|id| source.secrets_of(&Owner::Machine(id))).flatten();
        let kept: HashSet<_> = kept.map(|secret| (secret.name, secret.changed.0)).collect();
        for owner in earlier.ids().map(Owner::Machine) {
            for secret in self.secrets_of(&owner)? {
                if !kept.contains(&(secret.name.clone(), secret.changed.0)) {
                    self.delete_secrets(&owner, Some(&secret.name))?;
                }
            }
        }
        Ok(())
    }

    /// Names and cards may have moved since the backup, so this gives each row that has the machine's
    /// MAC or its name. The first has its hardware, and is made if need be.
    fn rows_for(&self, later: &MachineState, now: Timestamp) -> Result<Vec<i64>> {
        let mut subject =
            MachineRef { name: later.name.clone(), macs: later.macs.clone(), declared: None };
        let found = self.records_of(&subject)?;
        let mut rows: Vec<_> = found.by_mac.iter().map(|stored| stored.id).collect();
        if rows.is_empty() {
            // Its name may be another row's, and a server gives it back with the catalog at hand.
            subject.name = later.macs.first().map_or(subject.name, ToString::to_string);
            let blank = self.record_of(&Snapshot::default(), &subject, now)?;
            rows.push(self.apply_offline(&blank, MachineEvent::Seen, now)?.id());
        }
        let by_name = found.by_name.map(|stored| stored.id).filter(|id| !rows.contains(id));
        rows.extend(by_name);
        Ok(rows)
    }

    /// Of two allocations of one machine, or to one owner, the later holds.
    fn keep_allocation(
        &self,
        record: MachineRecord,
        allocation: &Allocation,
        now: Timestamp,
    ) -> Result<MachineRecord> {
        let former = self.record_of_owner(&allocation.owner)?;
        let since =
            |rival: &MachineRecord| Some(rival.machine().tenancy.allocation.as_ref()?.since);
        if since(&record).max(former.as_ref().and_then(since)) >= Some(allocation.since) {
            return Ok(record);
        }
        if let Some(former) = former.filter(|former| former.id() != record.id()) {
            self.apply_offline(&former, MachineEvent::AllocationRestored(None), now)?;
        }
        self.apply_offline(&record, MachineEvent::AllocationRestored(Some(allocation.clone())), now)
    }
}
