//! `rackboot.v1.Orders`.

use tonic::{Request, Response, Status};

use super::{Answer, Api, Caller, order_requests::IntoOrder};
use crate::{
    boot::{Cancellation, MachineRef, Result},
    operations,
    proto::v1::{self, dry_run_request::Order, *},
    records::Locator,
    state,
    tasks::Blocking,
};

const DEFAULT_LIMIT: u32 = 100;

impl From<state::Automation> for Automation {
    fn from(state::Automation { paused, reason, since }: state::Automation) -> Self {
        Self { paused, reason, since: since.map(|since| since.to_string()).unwrap_or_default() }
    }
}

fn proposal((subject, proposed): (MachineRef, Result<operations::Proposal>)) -> Proposal {
    let machine = subject.name;
    let proposed = match proposed {
        Ok(proposed) => proposed,
        Err(refusal) => return Proposal { machine, detail: refusal.message, ..Default::default() },
    };
    let approval = &proposed.operation.approval;
    let shown = approval.shown().cloned().unwrap_or_default();
    Proposal {
        machine,
        ok: true,
        detail: format!("would {}", proposed.summary),
        kind: proposed.operation.kind.name().into(),
        group: shown.group,
        profile: shown.profile,
        install: proposed.writes_disk,
        disk: if proposed.writes_disk { shown.disk } else { String::new() },
        installed: proposed.is_installed,
        needs_consent: proposed.wipes_a_system(),
        candidates: approval.candidates.iter().map(|candidate| candidate.group.clone()).collect(),
        approval: approval.digest(),
        joins: proposed.joins.is_some(),
    }
}

fn listed(all: impl IntoIterator<Item = operations::NamedOperation>) -> Answer<OperationList> {
    Ok(Response::new(OperationList {
        operations: all.into_iter().map(Into::into).collect(),
        warning: String::new(),
    }))
}

#[tonic::async_trait]
impl v1::orders_server::Orders for Api {
    async fn dry_run(&self, request: Request<DryRunRequest>) -> Answer<DryRunResponse> {
        let origin = self.origin(&Caller::of(&request));
        let (targets, order) = match request.into_inner().order {
            Some(Order::Provision(request)) => request.into_order(origin),
            Some(Order::Boot(request)) => request.into_order(origin),
            Some(Order::Inspect(request)) => request.into_order(origin),
            Some(Order::Erase(request)) => request.into_order(origin),
            Some(Order::Release(request)) => request.into_order(origin),
            Some(Order::Power(request)) => request.into_order(origin),
            None => Err(Status::invalid_argument("the request holds no order")),
        }?;
        let proposed = self.operations.dry_run(self.subjects(targets)?, &order).await;
        Ok(Response::new(DryRunResponse {
            proposals: proposed.into_iter().map(proposal).collect(),
        }))
    }

    async fn list_operations(
        &self,
        request: Request<ListOperationsRequest>,
    ) -> Answer<OperationList> {
        let ListOperationsRequest { targets, live, limit } = request.into_inner();
        let subjects = targets.map(|targets| self.subjects(Some(targets))).transpose()?;
        let limit = if limit == 0 { DEFAULT_LIMIT } else { limit } as usize;
        listed(
            self.operations
                .blocking(move |operations| {
                    operations.list_operations(subjects.as_deref(), live, limit)
                })
                .await?,
        )
    }

    async fn get_operation(&self, request: Request<GetOperationRequest>) -> Answer<Operation> {
        Ok(Response::new(self.operations.find_operation(&request.get_ref().id)?.into()))
    }

    async fn cancel_operations(
        &self,
        request: Request<CancelOperationsRequest>,
    ) -> Answer<OperationList> {
        let (caller, CancelOperationsRequest { targets, only_queued, force }) =
            (Caller::of(&request).to_string(), request.into_inner());
        let Targets { names, selector } = targets.unwrap_or_default();
        let (mut wanted, mut machines) = (Vec::new(), Vec::new());
        for word in names {
            match self.operations.operation_with_id(&word)? {
                Some(found) => wanted.push((Locator::Id(found.machine_id), Some(word))),
                None => machines.push(word),
            }
        }
        if wanted.is_empty() || !machines.is_empty() || !selector.is_empty() {
            let subjects = self.subjects(Some(Targets { names: machines, selector }))?;
            wanted.extend(subjects.iter().map(|subject| (subject.into(), None)));
        }
        let how = match (only_queued, force) {
            (true, _) => Cancellation::IfQueued,
            (_, true) => Cancellation::Forced,
            _ => Cancellation::Ordered,
        };
        let mut reply = listed(self.operations.cancel(wanted, how, &caller).await?)?;
        reply.get_mut().warning =
            self.records.store()?.deferral_warning().unwrap_or_default().into();
        Ok(reply)
    }

    async fn get_automation(&self, _: Request<GetAutomationRequest>) -> Answer<Automation> {
        Ok(Response::new(self.records.automation()?.into()))
    }

    async fn set_automation(&self, request: Request<SetAutomationRequest>) -> Answer<Automation> {
        let caller = Caller::of(&request).to_string();
        Ok(Response::new(
            self.records.set_automation(request.get_ref().paused, &caller).await?.into(),
        ))
    }

    async fn lock_machines(
        &self,
        request: Request<LockMachinesRequest>,
    ) -> Answer<LockMachinesResponse> {
        let (caller, LockMachinesRequest { targets, locked }) =
            (Caller::of(&request).to_string(), request.into_inner());
        let done = self.operations.lock(self.subjects(targets)?, locked, &caller).await?;
        let results =
            done.into_iter().map(|(machine, done)| MachineResult::new(machine, None, Ok(done)));
        Ok(Response::new(LockMachinesResponse { results: results.collect() }))
    }
}
