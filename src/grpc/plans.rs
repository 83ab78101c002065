//! `rackboot.v1.Plans`.

use tonic::{Request, Response, Status};

use super::{Answer, Api, Caller};
use crate::{
    boot::Refusal,
    catalog::{Key, Kind, Parsed, parse},
    inventory::Regrouping,
    model::Group,
    proto::v1::{self, try_edit_request::Edit, *},
    secrets::Loss,
    state,
    tasks::Blocking,
};

fn generation(
    (object, state::Generation { number, note }): (String, state::Generation),
) -> Generation {
    Generation { object, number, note }
}

fn group(
    PutEntryRequest { kind, name, contents, yaml }: &PutEntryRequest,
) -> Result<Group, Refusal> {
    let key = Key::new(Kind::Group, name).map_err(Refusal::invalid)?;
    match parse(&key, if *yaml { "group.yaml" } else { "group.json" }, contents) {
        Ok((Parsed::Group(group), _)) if kind == Kind::Group.dir() => Ok(group),
        Ok(_) => Err(Refusal::invalid(format!("the kind is {kind:?}; make it groups"))),
        Err(problem) => Err(Refusal::invalid(format!("group {name:?}, {problem}"))),
    }
}

fn regrouping(OtherEdit { name, is_machine, labels, is_deleted }: OtherEdit) -> Regrouping {
    match is_machine {
        true => Regrouping::Labels(name, labels),
        false => Regrouping::Selector(name, (!is_deleted).then_some(labels)),
    }
}

fn losses(all: impl IntoIterator<Item = Loss>) -> TryEditResponse {
    let lost = |(machine, names): Loss| LostSecrets { machine, names: Vec::from_iter(names) };
    TryEditResponse { losses: all.into_iter().map(lost).collect(), obstacle: String::new() }
}

#[tonic::async_trait]
impl v1::plans_server::Plans for Api {
    async fn try_edit(&self, request: Request<TryEditRequest>) -> Answer<TryEditResponse> {
        let (Caller(actor), TryEditRequest { edit, others }) =
            (Caller::of(&request), request.into_inner());
        let edit = edit.ok_or_else(|| Status::invalid_argument("the request holds no edit"))?;
        let others = Vec::from_iter(others.into_iter().map(regrouping));
        let tried = self.inventory.blocking(move |inventory| match edit {
            Edit::PutGroup(entry) => {
                inventory.try_group(&entry.name, Some(group(&entry)?), &others).map(losses)
            }
            Edit::DeleteGroup(name) => inventory.try_group(&name, None, &others).map(losses),
            Edit::PutMachine(machine) => {
                inventory.try_machine((*machine).try_into()?, &actor, &others).map(losses)
            }
            Edit::ClaimAllocation(ClaimAllocationRequest { owner, selector }) => {
                let obstacle = inventory.try_allocation(&owner, &selector)?.unwrap_or_default();
                Ok(TryEditResponse { obstacle, losses: Vec::new() })
            }
        });
        Ok(Response::new(tried.await?))
    }

    async fn get_machine_by_id(
        &self,
        request: Request<GetMachineByIdRequest>,
    ) -> Answer<MachineStatus> {
        let status = self.status.machine_with_id(&request.get_ref().id)?;
        Ok(Response::new(self.shown(status, &Caller::of(&request))))
    }

    async fn take_generation(&self, request: Request<TakeGenerationRequest>) -> Answer<Generation> {
        let TakeGenerationRequest { object, note } = request.into_inner();
        let taken = self.records.take_generation(object.clone(), note).await?;
        Ok(Response::new(generation((object, taken))))
    }

    async fn list_generations(
        &self,
        request: Request<ListGenerationsRequest>,
    ) -> Answer<ListGenerationsResponse> {
        let ListGenerationsRequest { object, is_prefix } = request.into_inner();
        let all = self.records.blocking(move |records| records.generations(&object, is_prefix));
        let generations = all.await?.into_iter().map(generation).collect();
        Ok(Response::new(ListGenerationsResponse { generations }))
    }

    async fn drop_generation(
        &self,
        request: Request<Generation>,
    ) -> Answer<DropGenerationResponse> {
        let Generation { object, number, .. } = request.into_inner();
        self.records.drop_generation(object, number).await?;
        Ok(Response::new(DropGenerationResponse {}))
    }
}
