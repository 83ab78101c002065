//! `rackboot.v1.Allocations`.

use tonic::{Request, Response};

use super::{Answer, Api, Caller};
use crate::proto::v1::{self, *};

#[tonic::async_trait]
impl v1::allocations_server::Allocations for Api {
    async fn claim_allocation(
        &self,
        request: Request<ClaimAllocationRequest>,
    ) -> Answer<MachineStatus> {
        let (caller, ClaimAllocationRequest { owner, selector }) =
            (Caller::of(&request).to_string(), request.into_inner());
        Ok(Response::new(self.inventory.allocate(&owner, selector, &caller).await?.into()))
    }

    async fn get_allocation(
        &self,
        request: Request<GetAllocationRequest>,
    ) -> Answer<MachineStatus> {
        Ok(Response::new(self.inventory.allocation(&request.get_ref().owner).await?.into()))
    }
}
