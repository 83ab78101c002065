//! What DHCP and TFTP hand out: leases, loaders and generated files.

mod counters;
mod files;
mod firmware_boot;
mod identity;
mod leases;
mod loaders;
mod site;
mod udp;

use std::{net::IpAddr, sync::Arc};

use arc_swap::ArcSwap;
pub use counters::Counters;
pub use files::Contents;
use futures_util::future::BoxFuture;
pub use leases::{Asking, Claim, Grant, LeaseTable, Reservations, Verdict};
pub use loaders::{SCRIPT_PATH, check_boot_url, loader_name, loader_path};
use parking_lot::Mutex;
pub use site::{BootFile, NoBoot, Notice, Site};
pub use udp::{Envelope, ServerSocket, socket_address};

use super::{Result, Service};
use crate::{
    boot::Refusal,
    model::{
        BootOptions, MacAddr, Timestamp,
        network::{Lease, LeaseState, Subnet},
    },
    snapshot::Snapshot,
    state::Tx,
};

#[derive(Default)]
pub struct Network {
    pub settings: ArcSwap<NetworkSettings>,
    pub counters: Counters,
    leases: Mutex<LeaseTable>,
    firmware_boots: firmware_boot::FirmwareBoots,
}

/// Replaced whole while the server runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkSettings {
    pub subnets: Vec<Subnet>,
    /// Answer only machines that the catalog declares, in every mode and on every subnet.
    pub known_only: bool,
    /// For machines whose labels say nothing.
    pub boot: BootOptions,
    /// Where TFTP listens, if that is on one address only.
    pub tftp_address: Option<IpAddr>,
}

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

impl Service {
    /// Reads the leases that an earlier run granted. DHCP must not start without them.
    pub fn load_leases(&self) -> Result<()> {
        let store = self.store()?;
        let mut table = LeaseTable::new(store.read(|tx| tx.leases())?);
        table.is_shared = store.shared().is_some();
        *self.network.leases.lock() = table;
        Ok(())
    }

    /// Reads what some replica has done to these addresses.
    pub(super) fn learn_leases(&self, addresses: &[IpAddr]) -> Result<()> {
        let stored: Vec<_> = self.store()?.read(|tx| {
            addresses.iter().map(|it| tx.lease(*it)).collect::<std::result::Result<_, _>>()
        })?;
        let (mut leases, now) = (self.network.leases.lock(), Timestamp::now());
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
        let mut leases = self.network.leases.lock();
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
        let queued = self.store().map(|store| store.write_plainly(save));
        let service = self.clone();
        let saved = async move {
            // A replica's change is not tried again, since another may have acted by then.
            let refused = queued?.await.inspect_err(|_| {
                let addresses = addresses.into_iter().filter(|_| !is_shared);
                service.network.leases.lock().keep_unsaved(addresses)
            })?;
            refused.first().map_or(Ok(()), |address| {
                Err(Refusal::unavailable(format!("another replica has leased {address} meanwhile")))
            })
        };
        (result, Some(Saving { granted: leases.take_granted(), done: Box::pin(saved) }))
    }

    /// Leases in the order of their addresses: those that hold one now, or else all on record.
    pub fn leases(&self, all: bool) -> Vec<Lease> {
        let (leases, now) = (self.network.leases.lock(), Timestamp::now());
        let wanted =
            |lease: &&Lease| lease.expires > now || (all && lease.state != LeaseState::Offered);
        leases.iter().filter(wanted).cloned().collect()
    }

    pub fn pools(&self) -> Vec<PoolUse> {
        let held = self.leases(false);
        let pool = |subnet: &Subnet| PoolUse {
            network: subnet.network,
            size: subnet.ranges.iter().fold(0, |sum, range| range.size().saturating_add(sum)),
            held: held.iter().filter(|lease| subnet.pools(lease.address)).count(),
        };
        self.network.settings.load().subnets.iter().map(pool).collect()
    }

    pub(super) fn boot_options(&self, snapshot: &Snapshot, mac: Option<MacAddr>) -> BootOptions {
        let defaults = &self.network.settings.load().boot;
        let machine = mac.and_then(|mac| snapshot.machines.by_mac(mac));
        // A machine whose labels are wrong does not load.
        let own = machine.and_then(|machine| defaults.clone().with_labels(&machine.labels).ok());
        own.unwrap_or_else(|| defaults.clone())
    }
}
