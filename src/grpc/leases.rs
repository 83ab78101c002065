//! `rackboot.v1.Leases`.

use tonic::{Request, Response};

use super::{Answer, Api};
use crate::{
    model::{Timestamp, network},
    proto::v1::*,
};

#[tonic::async_trait]
impl leases_server::Leases for Api {
    async fn list_leases(&self, request: Request<ListLeasesRequest>) -> Answer<ListLeasesResponse> {
        let (snapshot, now) = (self.records.snapshot(), Timestamp::now());
        let lease = |network::Lease { address, mac, hostname, state, expires, .. }| {
            let machine = mac.and_then(|mac| snapshot.machines.by_mac(mac));
            let expired = expires <= now && state != network::LeaseState::Released;
            Lease {
                address: address.to_string(),
                mac: mac.map(String::from).unwrap_or_default(),
                machine: machine.map(|machine| machine.name.clone()).unwrap_or_default(),
                hostname: hostname.unwrap_or_default(),
                state: if expired { "expired" } else { state.name() }.into(),
                expires: expires.to_string(),
            }
        };
        let leases = self.leases.leases(request.get_ref().all).into_iter().map(lease).collect();
        Ok(Response::new(ListLeasesResponse { leases }))
    }

    async fn get_network_status(
        &self,
        _: Request<GetNetworkStatusRequest>,
    ) -> Answer<NetworkStatus> {
        let pools = self.leases.pools().into_iter().map(|pool| Pool {
            network: pool.network.to_string(),
            size: pool.size.try_into().unwrap_or(u64::MAX),
            held: pool.held as u64,
        });
        let counters = self.metrics.network.read().into_iter();
        let counters = counters.map(|(protocol, event, count)| Counter {
            protocol: protocol.into(),
            event: event.into(),
            count,
        });
        Ok(Response::new(NetworkStatus { pools: pools.collect(), counters: counters.collect() }))
    }
}
