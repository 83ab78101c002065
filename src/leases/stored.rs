//! The leases that are in memory, and on their way to the disk.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::table::LeaseTable;
use crate::{
    boot::{Refusal, Result},
    model::{
        MacAddr, Timestamp,
        network::{Lease, LeaseState, Subnet},
    },
    settings::Settings,
    state::{State, StateError, Tx},
};

/// A state that took no write for this long may have missed renewals.
const SILENCE: Duration = Duration::from_secs(30);

/// How much of a subnet's ranges is in use.
pub struct PoolUse {
    pub network: ipnet::IpNet,
    pub size: u128,
    pub held: usize,
}

/// Changes to the leases, on their way to the disk.
pub struct Saving {
    /// Whether the reply must wait for them. An offer must not, whatever is saved along with it.
    pub granted: bool,
    pub done: BoxFuture<'static, Result<()>>,
}

pub struct Leases {
    settings: Arc<Settings>,
    state: State,
    table: Mutex<LeaseTable>,
}

impl Leases {
    pub fn new(settings: &Arc<Settings>, state: &State) -> Arc<Self> {
        Arc::new(Self { settings: settings.clone(), state: state.clone(), table: Mutex::default() })
    }

    /// Reads the leases that an earlier run granted. DHCP must not start without them.
    pub fn load_leases(&self) -> Result<()> {
        let store = self.state.store()?;
        let (stored, written) =
            store.read(|tx| Ok::<_, StateError>((tx.leases()?, tx.last_written()?)))?;
        let (mut table, now) = (LeaseTable::new(stored), Timestamp::now());
        table.is_shared = store.shared().is_some();
        let longest = self.settings.network.load().subnets.iter().map(Subnet::lease_time).max();
        if let Some((since, time)) = written.filter(|at| now.since(*at) > SILENCE).zip(longest) {
            table.prolong(since, now + time);
        }
        let mut earlier = self.table.lock();
        table.keep_promises(&earlier, now);
        *earlier = table;
        Ok(())
    }

    /// Saves what could not be saved before.
    pub async fn save_leases(self: &Arc<Self>) -> Result<()> {
        match self.change_leases(|_| ()).1 {
            Some(saving) => saving.done.await,
            None => Ok(()),
        }
    }

    /// Reads what some replica has done to these addresses.
    pub fn learn_leases(&self, addresses: &[IpAddr]) -> Result<()> {
        let stored: Vec<_> = self.state.store()?.read(|tx| {
            addresses.iter().map(|it| tx.lease(*it)).collect::<std::result::Result<_, _>>()
        })?;
        let (mut leases, now) = (self.table.lock(), Timestamp::now());
        addresses
            .iter()
            .zip(stored)
            .for_each(|(address, lease)| leases.learn(*address, lease, now));
        Ok(())
    }

    /// Runs `change` on the leases. It saves what changed, and what could not be saved before.
    pub fn change_leases<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut LeaseTable) -> T,
    ) -> (T, Option<Saving>) {
        let mut leases = self.table.lock();
        let result = change(&mut leases);
        let unsaved = leases.take_unsaved();
        if unsaved.is_empty() {
            return (result, None);
        }
        let addresses: Vec<_> = unsaved.iter().map(|change| change.address).collect();
        let is_shared = leases.is_shared;
        let save = move |tx: &Tx<'_>| match is_shared {
            false => tx.put_leases(&unsaved).map(|()| Vec::new()),
            true => tx.merge_leases(&unsaved, Timestamp::now()),
        };
        // Queued under the lock, so that the disk sees changes in the order in which they were made.
        let queued = self.state.store().map(|store| store.write_plainly(save));
        let (this, granted) = (self.clone(), leases.take_granted());
        let is_new = leases.take_granted_anew();
        let saved = async move {
            let refused = match queued?.await {
                Ok(refused) => refused,
                Err(error) => {
                    // A replica's change waits for its next load, since another may have acted by then.
                    this.table.lock().keep_unsaved(addresses.into_iter().filter(|_| !is_shared));
                    // A reservation or a renewal takes an address from nobody.
                    return if granted && !is_new { Ok(()) } else { Err(error.into()) };
                }
            };
            if refused.is_empty() {
                this.table.lock().mark_saved(&addresses);
            }
            refused.first().map_or(Ok(()), |address| {
                Err(Refusal::unavailable(format!("another replica has leased {address} meanwhile")))
            })
        };
        (result, Some(Saving { granted, done: Box::pin(saved) }))
    }

    /// Leases in the order of their addresses: those that hold one now, or else all on record.
    pub fn leases(&self, all: bool) -> Vec<Lease> {
        let (leases, now) = (self.table.lock(), Timestamp::now());
        let wanted =
            |lease: &&Lease| lease.expires > now || (all && lease.state != LeaseState::Offered);
        let listed = leases.iter().filter(wanted).chain(leases.conflicts(now));
        let by_address = BTreeMap::from_iter(listed.map(|lease| (lease.address, lease)));
        by_address.into_values().cloned().collect()
    }

    /// For what changes no lease, and so has nothing to save.
    pub fn with_table<T>(&self, work: impl FnOnce(&mut LeaseTable) -> T) -> T {
        work(&mut self.table.lock())
    }

    /// The running leases of the cards, and that of the address.
    pub fn bound(&self, cards: &[MacAddr], address: Option<IpAddr>) -> Vec<(MacAddr, IpAddr)> {
        self.table.lock().bound(cards, address, Timestamp::now())
    }

    pub fn pools(&self) -> Vec<PoolUse> {
        let held = self.leases(false);
        let pool = |subnet: &Subnet| PoolUse {
            network: subnet.network,
            size: subnet.ranges.iter().fold(0, |sum, range| range.size().saturating_add(sum)),
            held: held.iter().filter(|lease| subnet.pools(lease.address)).count(),
        };
        self.settings.network.load().subnets.iter().map(pool).collect()
    }
}
