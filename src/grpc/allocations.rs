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
            (Caller::of(&request), request.into_inner());
        let status = self.inventory.allocate(&owner, selector, &caller.to_string()).await?;
        Ok(Response::new(self.shown(status, &caller)))
    }

    async fn get_allocation(
        &self,
        request: Request<GetAllocationRequest>,
    ) -> Answer<MachineStatus> {
        let status = self.inventory.allocation(&request.get_ref().owner).await?;
        Ok(Response::new(self.shown(status, &Caller::of(&request))))
    }
}
