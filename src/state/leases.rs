//! What the network taught us: DHCP leases, and what firmware reports about its hardware.

use std::net::IpAddr;

use super::{ChangeNotification, Result, StateError, Tx, tx::Row};
use crate::model::{
    MacAddr, Timestamp,
    network::{ClientId, Lease, LeaseChange, LeaseState},
};

const LAST_WRITTEN: &str = "last_written";

fn lease(row: &Row<'_>) -> Result<Lease> {
    let (address, client): (String, Vec<u8>) = (row.get(0)?, row.get(1)?);
    let (mac, hostname, state): (Option<String>, _, String) =
        (row.get(2)?, row.get(3)?, row.get(4)?);
    let expires = Timestamp(row.get(5)?);
    let read = || {
        let address: IpAddr = address.parse().ok()?;
        let client = match address {
            IpAddr::V4(_) => ClientId::Mac(MacAddr(client.try_into().ok()?)),
            IpAddr::V6(_) => ClientId::Association(client),
        };
        let (mac, state) = (mac.and_then(|it| it.parse().ok()), LeaseState::from_name(&state)?);
        Some(Lease { address, client, mac, hostname, state, expires })
    };
    // To pass over one would be to give its address away.
    read().ok_or_else(|| StateError::Database("a lease is damaged".into()))
}

impl Tx<'_> {
    pub fn leases(&self) -> Result<Vec<Lease>> {
        self.rows("SELECT * FROM leases", (), lease)
    }

    /// When a server last saw that the state takes writes, and had no lease left to save.
    pub fn last_written(&self) -> Result<Option<Timestamp>> {
        let bytes = self.setting(LAST_WRITTEN)?.and_then(|bytes| bytes.try_into().ok());
        Ok(bytes.map(i64::from_be_bytes).map(Timestamp))
    }

    pub fn put_last_written(&self, now: Timestamp) -> Result<()> {
        self.put_setting(LAST_WRITTEN, &now.0.to_be_bytes())
    }

    pub fn lease(&self, address: IpAddr) -> Result<Option<Lease>> {
        self.row("SELECT * FROM leases WHERE address = ?", [address.to_string()], lease)
    }

    /// Stores the changes of the only server that there is.
    pub fn put_leases(&self, changes: &[LeaseChange]) -> Result<()> {
        changes.iter().try_for_each(|change| self.put_lease(change.address, change.lease.as_ref()))
    }

    /// Stores the changes of one of several replicas, each unless it would end another's promise.
    /// Returns the addresses of those that would.
    pub fn merge_leases(&self, changes: &[LeaseChange], now: Timestamp) -> Result<Vec<IpAddr>> {
        let mut refused = Vec::new();
        for change in changes {
            match change.merge(self.lease(change.address)?, now) {
                Some(merged) => self.put_lease(change.address, merged.as_ref())?,
                None => refused.push(change.address),
            }
            // After a refusal too, since the replica that asked is wrong about the address.
            self.announce(ChangeNotification::Lease(change.address));
        }
        Ok(refused)
    }

    pub(super) fn put_lease(&self, address: IpAddr, lease: Option<&Lease>) -> Result<()> {
        let address = address.to_string();
        let Some(Lease { client, mac, hostname, state, expires, .. }) = lease else {
            return self.execute("DELETE FROM leases WHERE address = ?", [address]).map(drop);
        };
        let client = match client {
            ClientId::Mac(mac) => &mac.0[..],
            ClientId::Association(id) => id,
        };
        let sql = "INSERT INTO leases VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (address) DO UPDATE \
                   SET client = ?2, mac = ?3, hostname = ?4, state = ?5, expires = ?6";
        let values = (address, client, mac.map(String::from), hostname, state.name(), expires.0);
        self.execute(sql, values).map(drop)
    }

    pub fn hardware(&self, machine: &str, label: &str) -> Result<Option<String>> {
        let sql = "SELECT value FROM hardware WHERE machine = ? AND label = ?";
        self.row(sql, (machine, label), |row| row.get(0))
    }

    pub fn put_hardware(&self, machine: &str, label: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO hardware (machine, label, value) VALUES (?, ?, ?) \
                   ON CONFLICT (machine, label) DO UPDATE SET value = excluded.value";
        self.announce(ChangeNotification::Hardware(machine.into()));
        self.execute(sql, (machine, label, value)).map(drop)
    }

    pub fn machines_with_hardware(&self, label: &str, value: &str) -> Result<Vec<String>> {
        let sql = "SELECT machine FROM hardware WHERE label = ? AND value = ?";
        self.rows(sql, (label, value), |row| row.get(0))
    }
}
