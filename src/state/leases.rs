//! What the network taught us: DHCP leases, and what firmware reports about its hardware.

use std::net::IpAddr;

use super::{Result, StateError, Tx};
use crate::model::{
    MacAddr, Timestamp,
    network::{ClientId, Lease, LeaseState},
};

impl Tx<'_> {
    pub fn leases(&self) -> Result<Vec<Lease>> {
        let sql = "SELECT address, client, mac, hostname, state, expires FROM leases";
        let rows = self.rows(sql, [], |row| row.try_into())?;
        type Row = (String, Vec<u8>, Option<String>, Option<String>, String, i64);
        let lease = |(address, client, mac, hostname, state, expires): Row| {
            let address: IpAddr = address.parse().ok()?;
            let client = match address {
                IpAddr::V4(_) => ClientId::Mac(MacAddr(client.try_into().ok()?)),
                IpAddr::V6(_) => ClientId::Association(client),
            };
            let (mac, state) = (mac.and_then(|it| it.parse().ok()), LeaseState::from_name(&state)?);
            Some(Lease { address, client, mac, hostname, state, expires: Timestamp(expires) })
        };
        // To pass over one would be to give its address away.
        let leases = rows.into_iter().map(lease).collect::<Option<_>>();
        leases.ok_or_else(|| StateError::Database("a lease is damaged".into()))
    }

    /// Stores each address's lease, or that it has none.
    pub fn put_leases(&self, changes: &[(IpAddr, Option<Lease>)]) -> Result<()> {
        for (address, lease) in changes {
            let address = address.to_string();
            self.execute("DELETE FROM leases WHERE address = ?", [&address])?;
            let Some(Lease { client, mac, hostname, state, expires, .. }) = lease else { continue };
            let client = match client {
                ClientId::Mac(mac) => &mac.0[..],
                ClientId::Association(id) => id,
            };
            let sql = "INSERT INTO leases (address, client, mac, hostname, state, expires) \
                       VALUES (?, ?, ?, ?, ?, ?)";
            self.execute(
                sql,
                (address, client, mac.map(String::from), hostname, state.name(), expires.0),
            )?;
        }
        Ok(())
    }

    pub fn hardware(&self, machine: &str, label: &str) -> Result<Option<String>> {
        let sql = "SELECT value FROM hardware WHERE machine = ? AND label = ?";
        self.row(sql, (machine, label), |row| row.get(0))
    }

    pub fn put_hardware(&self, machine: &str, label: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO hardware (machine, label, value) VALUES (?, ?, ?) \
                   ON CONFLICT (machine, label) DO UPDATE SET value = excluded.value";
        self.execute(sql, (machine, label, value)).map(drop)
    }

    pub fn machines_with_hardware(&self, label: &str, value: &str) -> Result<Vec<String>> {
        let sql = "SELECT machine FROM hardware WHERE label = ? AND value = ?";
        self.rows(sql, (label, value), |row| row.get(0))
    }
}
