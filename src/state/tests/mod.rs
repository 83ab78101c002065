//! Each test of `store` runs on both engines.

#[expect(dead_code, reason = "the tests of the binary use the rest")]
#[path = "../../../tests/suite/support/postgres.rs"]
mod postgres;
mod replicas;
mod store;

use std::sync::Arc;

use futures_executor::block_on;
use postgres::Postgres;
use tempfile::TempDir;

use super::*;
use crate::{
    boot::{MachineRecord, MachineRef, MachineState},
    model::{
        MacAddr, Timestamp,
        network::{ClientId, Lease, LeaseChange, LeaseState},
    },
    snapshot::Snapshot,
    token::SealingKey,
};

const NOW: Timestamp = Timestamp(1_000_000);

/// Where a store keeps its state, from one opening to the next.
struct Site {
    dir: TempDir,
    postgres: Option<Postgres>,
}

impl Site {
    fn embedded() -> Option<Self> {
        Some(Self { dir: TempDir::new().unwrap(), postgres: None })
    }

    fn shared() -> Option<Self> {
        Some(Self { dir: TempDir::new().unwrap(), postgres: Some(Postgres::new()?) })
    }

    fn open(&self) -> Store {
        self.open_as("one")
    }

    fn open_as(&self, name: &str) -> Store {
        let dir = StateDir::lock(&self.dir.path().join(name)).unwrap();
        let Some(postgres) = &self.postgres else { return Store::open(dir).unwrap() };
        let database = Database::connect(postgres.url().parse().unwrap()).unwrap();
        database.use_key(Arc::new(SealingKey::derive(b"key").unwrap()));
        Store::join(dir, database).unwrap()
    }
}

fn write<T: Send + 'static>(
    store: &Store,
    work: impl FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
) -> T {
    block_on(store.write(work)).unwrap()
}

fn mac(number: u8) -> MacAddr {
    MacAddr([2, 0, 0, 0, 0, number])
}

fn record_of(tx: &Tx<'_>, name: &str, number: u8) -> Result<MachineRecord> {
    let subject = MachineRef { name: name.into(), macs: vec![mac(number)], declared: None };
    tx.record_of(&Snapshot::default(), &subject, NOW)
}

/// Stores a record under this name, with any fields. Returns its row.
fn save(
    tx: &Tx<'_>,
    name: &str,
    number: u8,
    change: impl FnOnce(&mut MachineState),
) -> Result<i64> {
    let mut machine =
        MachineState { name: name.into(), ..record_of(tx, name, number)?.machine().clone() };
    change(&mut machine);
    let id = tx.save_record(&machine)?;
    tx.point_macs([mac(number).to_string()], id).map(|()| id)
}

fn lease(client: u8, state: LeaseState, expires: i64, known_until: i64) -> LeaseChange {
    let (address, client, expires) =
        ([192, 0, 2, 7].into(), ClientId::Mac(mac(client)), Timestamp(NOW.0 + expires));
    let lease = Some(Lease { address, client, mac: None, hostname: None, state, expires });
    LeaseChange { address, lease, known_until: Timestamp(NOW.0 + known_until) }
}
