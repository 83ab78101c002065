//! Finding BMCs, and declaring the machines behind them.

mod adoption;
mod ranges;
mod visit;

use std::{collections::HashSet, sync::Arc};

use futures_util::{StreamExt, stream};
pub use visit::{Found, Search, Standing};

use self::{ranges::Protocol, visit::Visitor};
use super::Inventory;
use crate::{
    access::Actor,
    boot::{Refusal, Result},
};

/// Half of the neighbour entries that Linux allows, since each silent address holds one.
const PROBES_AT_ONCE: usize = 512;
const LOGINS_AT_ONCE: usize = 128;

pub struct Discovery {
    pub found: Vec<Found>,
    pub addresses: usize,
    /// The origins of the sheet's rows that no BMC matched.
    pub unmatched: Vec<String>,
}

impl Inventory {
    pub async fn discover(self: &Arc<Self>, search: Search, caller: &Actor) -> Result<Discovery> {
        let addresses = ranges::addresses(&search.ranges).map_err(Refusal::invalid)?;
        let protocols = Protocol::all(&search.protocols).map_err(Refusal::invalid)?;
        let (count, visitor) = (addresses.len(), &Visitor::new(self, &search, protocols));
        let probes =
            stream::iter(addresses).map(|ip| visitor.probe(ip)).buffer_unordered(PROBES_AT_ONCE);
        let mut hosts: Vec<_> = probes.filter_map(std::future::ready).collect().await;
        hosts.sort_by_key(|host| host.ip);
        let visits = stream::iter(hosts).map(|host| visitor.visit(host)).buffered(LOGINS_AT_ONCE);
        let mut found: Vec<_> = visits.collect().await;
        self.adopt_all(&mut found, &search, caller).await;
        let matched: HashSet<_> = found.iter().filter_map(|found| found.row).collect();
        let unmatched = search.sheet.iter().enumerate().filter(|(at, _)| !matched.contains(at));
        let unmatched = unmatched.map(|(_, board)| board.origin.clone()).collect();
        Ok(Discovery { found, addresses: count, unmatched })
    }
}
