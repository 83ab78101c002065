//! Something scarce that peers share: connections, transfers or bytes. While there is room, anyone
//! may have it. After that, whoever holds the most, or has stalled, yields to a newcomer.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// One connection or transfer.
pub struct Holder {
    address: IpAddr,
    began: Instant,
    /// In milliseconds after `began`.
    progressed: AtomicU64,
    evicted: CancellationToken,
}

impl Holder {
    pub fn new(address: IpAddr) -> Arc<Self> {
        let (progressed, evicted) = Default::default();
        Arc::new(Self { address, began: Instant::now(), progressed, evicted })
    }

    pub fn note_progress(&self) {
        self.progressed.store(self.began.elapsed().as_millis() as u64, Ordering::Relaxed);
    }

    /// Resolves once another has its place. It must then end at once.
    pub fn evicted(&self) -> WaitForCancellationFutureOwned {
        self.evicted.clone().cancelled_owned()
    }

    pub fn is_evicted(&self) -> bool {
        self.evicted.is_cancelled()
    }

    fn silence(&self, now: Instant) -> Duration {
        let progressed = Duration::from_millis(self.progressed.load(Ordering::Relaxed));
        now.saturating_duration_since(self.began + progressed)
    }
}

#[derive(Clone, Copy)]
pub struct ShareLimits {
    pub total: usize,
    pub per_address: usize,
    /// How many places an address keeps in any case, as long as they make progress.
    pub kept: usize,
    /// With no progress for this long, a holder has stalled.
    pub patience: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRoom {
    ForAnyone,
    /// It has more than its share already.
    ForAddress,
}

struct Claim {
    holder: Arc<Holder>,
    size: usize,
    /// Claims on one object count once against the total.
    object: Option<usize>,
}

#[derive(Default)]
struct Share {
    size: usize,
    claims: HashMap<u64, Claim>,
}

#[derive(Default)]
struct Ledger {
    used: usize,
    last_id: u64,
    shares: HashMap<IpAddr, Share>,
    /// How many claims each object has.
    objects: HashMap<usize, usize>,
}

pub struct FairShare {
    limits: ShareLimits,
    ledger: Arc<Mutex<Ledger>>,
}

/// It counts until it is dropped, or its holder is evicted from it.
pub struct Place {
    ledger: Arc<Mutex<Ledger>>,
    address: IpAddr,
    id: u64,
}

impl FairShare {
    pub fn new(limits: ShareLimits) -> Self {
        Self { limits, ledger: Arc::default() }
    }

    pub fn admit(&self, holder: &Arc<Holder>, size: usize) -> Result<Place, NoRoom> {
        self.claim(Claim { holder: holder.clone(), size, object: None })
    }

    /// For bytes that others may hold too. The place must be dropped before they are.
    pub fn admit_bytes(&self, holder: &Arc<Holder>, bytes: &[u8]) -> Result<Place, NoRoom> {
        let object = Some(bytes.as_ptr().addr() ^ bytes.len().rotate_right(24));
        self.claim(Claim { holder: holder.clone(), size: bytes.len(), object })
    }

    fn claim(&self, claim: Claim) -> Result<Place, NoRoom> {
        let (mut ledger, address) = (self.ledger.lock(), claim.holder.address);
        let cost = loop {
            let is_held = claim.object.is_some_and(|object| ledger.objects.contains_key(&object));
            let cost = if is_held { 0 } else { claim.size };
            let (held, places) =
                ledger.shares.get(&address).map_or((0, 0), |own| (own.size, own.claims.len()));
            let is_over = held + claim.size > self.limits.per_address;
            if !is_over && ledger.used + cost <= self.limits.total {
                break cost;
            }
            let Some((from, id)) = self.who_yields(&ledger, &claim, held, is_over) else {
                let has_many = is_over || places > self.limits.kept;
                return Err(if has_many { NoRoom::ForAddress } else { NoRoom::ForAnyone });
            };
            ledger.remove(from, id).inspect(|evicted| evicted.holder.evicted.cancel());
        };
        ledger.used += cost;
        ledger.last_id += 1;
        if let Some(object) = claim.object {
            *ledger.objects.entry(object).or_default() += 1;
        }
        let id = ledger.last_id;
        let share = ledger.shares.entry(address).or_default();
        share.size += claim.size;
        share.claims.insert(id, claim);
        Ok(Place { ledger: self.ledger.clone(), address, id })
    }

    /// Nobody yields to an address that holds more, so a flood displaces only itself.
    fn who_yields(
        &self,
        ledger: &Ledger,
        new: &Claim,
        held: usize,
        only_own: bool,
    ) -> Option<(IpAddr, u64)> {
        let (now, ShareLimits { kept, patience, .. }) = (Instant::now(), self.limits);
        let shares = ledger.shares.iter().filter(|(address, share)| match only_own {
            true => **address == new.holder.address,
            false => share.size >= held,
        });
        let candidates = shares.flat_map(|(address, share)| {
            let has_too_much = share.claims.len() > kept && share.size > held + new.size;
            let others =
                share.claims.iter().filter(|(_, claim)| !Arc::ptr_eq(&claim.holder, &new.holder));
            others
                .map(move |(id, claim)| (share.size, claim.holder.silence(now), *address, *id))
                .filter(move |(_, silence, ..)| has_too_much || *silence >= patience)
        });
        candidates.max().map(|(_, _, address, id)| (address, id))
    }
}

impl Ledger {
    fn remove(&mut self, address: IpAddr, id: u64) -> Option<Claim> {
        let share = self.shares.get_mut(&address)?;
        let claim = share.claims.remove(&id)?;
        share.size -= claim.size;
        if share.claims.is_empty() {
            self.shares.remove(&address);
        }
        match claim.object.and_then(|object| self.objects.remove_entry(&object)) {
            Some((object, claims @ 2..)) => _ = self.objects.insert(object, claims - 1),
            _ => self.used -= claim.size,
        }
        Some(claim)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.ledger.lock().remove(self.address, self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(5);

    fn pool(total: usize, per_address: usize) -> FairShare {
        FairShare::new(ShareLimits { total, per_address, kept: 1, patience: PATIENCE })
    }

    fn enter(pool: &FairShare, host: u8) -> Result<(Arc<Holder>, Place), NoRoom> {
        let holder = Holder::new([host; 4].into());
        pool.admit(&holder, 1).map(|place| (holder, place))
    }

    #[tokio::test(start_paused = true)]
    async fn the_address_that_holds_most_yields_and_gets_nothing_back() {
        let pool = pool(4, 4);
        let flood = [1; 4].map(|host| enter(&pool, host).unwrap());
        let others = [2, 3, 4].map(|host| enter(&pool, host).unwrap());
        assert_eq!(flood.iter().filter(|(holder, _)| holder.is_evicted()).count(), 3);
        assert_eq!([1, 5].map(|host| enter(&pool, host).err()), [Some(NoRoom::ForAnyone); 2]);
        assert!(others.iter().all(|(holder, _)| !holder.is_evicted()));
        drop((flood, others));
        let ledger = pool.ledger.lock();
        assert_eq!((ledger.used, ledger.shares.len()), (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_has_stalled_yields_but_not_to_an_address_that_holds_more() {
        let pool = pool(3, 2);
        let [idle, first, second] = [1, 2, 2].map(|host| enter(&pool, host).unwrap());
        tokio::time::advance(PATIENCE).await;
        [&first, &second].iter().for_each(|(holder, _)| holder.note_progress());
        assert_eq!(enter(&pool, 2).err(), Some(NoRoom::ForAddress));
        tokio::time::advance(PATIENCE).await;
        first.0.note_progress();
        assert!(enter(&pool, 2).is_ok());
        assert_eq!(
            [idle, first, second].map(|(holder, _)| holder.is_evicted()),
            [false, false, true]
        );
    }

    #[tokio::test]
    async fn the_same_bytes_count_once_and_until_their_last_holder_has_gone() {
        let (pool, [bytes, other]) = (pool(10, usize::MAX), [vec![0; 8], vec![0; 8]]);
        let admit = |host: u8, bytes| pool.admit_bytes(&Holder::new([host; 4].into()), bytes);
        let mut places = Vec::from([1, 2, 3].map(|host| admit(host, &bytes).unwrap()));
        places.drain(..2);
        assert!(admit(4, &other).is_err());
        places.clear();
        assert!(admit(4, &other).is_ok());
    }
}
