//! `rackboot.v1.Machines`.

mod edits;
mod hardware;
mod wire;

use std::sync::Arc;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio_stream::wrappers::BroadcastStream;
use tonic::{Request, Response, Status};

use super::{Answer, Api, Caller};
use crate::{
    boot::{MachineRef, Refusal},
    model::quotations::withhold_values,
    proto::v1::{self, *},
    status,
};

const DEFAULT_EVENTS: u32 = 100;

pub(super) type Events = BoxStream<'static, Result<Event, Status>>;

impl Api {
    /// A machine as the caller may see it.
    pub(super) fn shown(&self, mut status: status::MachineStatus, to: &Caller) -> MachineStatus {
        let addresses = status.addresses(&self.leases).iter().map(ToString::to_string).collect();
        let private = (status.subject.declared.as_mut())
            .filter(|_| !to.is_admin())
            .filter(|it| !it.metadata.is_empty() || !it.hooks.is_empty());
        let withheld = private.is_some();
        if let Some(machine) = private.map(Arc::make_mut) {
            withhold_values(&mut machine.metadata);
            machine.hooks.withhold();
        }
        MachineStatus { addresses, withheld, ..wire::status(status) }
    }

    fn listed(&self, all: Vec<status::MachineStatus>, to: &Caller) -> Answer<ListMachinesResponse> {
        let machines = all.into_iter().map(|status| self.shown(status, to)).collect();
        let snapshot = self.records.snapshot();
        let unread = snapshot.unread.iter().filter(|(id, _)| id.starts_with("machines/"));
        let unloaded =
            unread.filter(|(_, it)| !it.holds_only_installs()).map(|(_, it)| it.file.clone());
        Ok(Response::new(ListMachinesResponse { machines, unloaded: unloaded.collect() }))
    }
}

#[tonic::async_trait]
impl v1::machines_server::Machines for Api {
    type WatchTimelineStream = Events;

    async fn list_machines(
        &self,
        request: Request<ListMachinesRequest>,
    ) -> Answer<ListMachinesResponse> {
        self.listed(self.status.machines().await?, &Caller::of(&request))
    }

    async fn search_machines(
        &self,
        request: Request<SearchMachinesRequest>,
    ) -> Answer<ListMachinesResponse> {
        let caller = Caller::of(&request);
        let SearchMachinesRequest { names, selector, states, identifier } = request.into_inner();
        let search = status::Search { names, selector, states, identifier };
        self.listed(self.status.search(search, self.leases.clone()).await?, &caller)
    }

    async fn get_machine(&self, request: Request<GetMachineRequest>) -> Answer<MachineStatus> {
        let status = self.status.machine(&request.get_ref().name).await?;
        Ok(Response::new(self.shown(status, &Caller::of(&request))))
    }

    async fn update_machines(
        &self,
        request: Request<UpdateMachinesRequest>,
    ) -> Answer<ImportMachinesResponse> {
        let (caller, request) = (Caller::of(&request), request.into_inner());
        let (subjects, dry_run) =
            (self.records.find_machines(&request.names, &request.selector)?, request.dry_run);
        let edited = self
            .inventory
            .update_machines(subjects, request.try_into()?, dry_run, &caller.0)
            .await?;
        if !dry_run {
            tracing::info!("{caller} updated machines: {} changed", edited.changed.len());
        }
        Ok(Response::new(edited.into()))
    }

    async fn put_machine(&self, request: Request<PutMachineRequest>) -> Answer<MachineStatus> {
        let (caller, PutMachineRequest { machine, replace }) =
            (Caller::of(&request), request.into_inner());
        let machine =
            machine.ok_or_else(|| Status::invalid_argument("the request holds no machine"))?;
        let name = machine.name.clone();
        self.inventory.put_machine(machine.try_into()?, replace, &caller.0).await?;
        tracing::info!("{caller} put machines/{name}");
        Ok(Response::new(self.shown(self.status.machine(&name).await?, &caller)))
    }

    async fn rename_machine(
        &self,
        request: Request<RenameMachineRequest>,
    ) -> Answer<MachineStatus> {
        let (caller, RenameMachineRequest { name, new_name }) =
            (Caller::of(&request), request.into_inner());
        self.inventory.rename_machine(&name, &new_name, &caller.to_string()).await?;
        Ok(Response::new(self.shown(self.status.machine(&new_name).await?, &caller)))
    }

    async fn delete_machine(
        &self,
        request: Request<DeleteMachineRequest>,
    ) -> Answer<DeleteMachineResponse> {
        let (caller, DeleteMachineRequest { name, forget }) =
            (Caller::of(&request), request.into_inner());
        self.inventory.delete_machine(&name, forget).await?;
        let more = if forget { ", and dropped what was learnt of it" } else { "" };
        tracing::info!("{caller} deleted machines/{name}{more}");
        Ok(Response::new(DeleteMachineResponse {}))
    }

    async fn get_timeline(&self, request: Request<GetTimelineRequest>) -> Answer<Timeline> {
        let Caller(actor) = Caller::of(&request);
        let GetTimelineRequest { name, limit } = request.into_inner();
        let limit = if limit == 0 { DEFAULT_EVENTS } else { limit };
        let machine_timeline = self.status.explained_timeline(&name, limit).await?;
        // One that DHCP turned away has a timeline, and no record.
        if machine_timeline.boots.is_empty() && self.records.has_state() {
            self.records.known(&name).await?;
        }
        let screen = match machine_timeline.diagnosis {
            Some(_) => self.consoles.last_screen(&name, actor.role).await,
            None => Vec::new(),
        };
        Ok(Response::new((machine_timeline, screen).into()))
    }

    async fn import_machines(
        &self,
        request: Request<ImportMachinesRequest>,
    ) -> Answer<ImportMachinesResponse> {
        let (caller, ImportMachinesRequest { machines, dry_run, keep_macs }) =
            (Caller::of(&request), request.into_inner());
        let row = |ImportedMachine { origin, machine }| match machine.unwrap_or_default().try_into()
        {
            Ok(machine) => Ok((origin, machine)),
            Err(refusal) => Err(Refusal::invalid(format!("{origin}: {refusal}"))),
        };
        let rows = machines.into_iter().map(row).collect::<Result<_, _>>()?;
        let edited = self.inventory.import_machines(rows, keep_macs, dry_run, &caller.0).await?;
        if !dry_run {
            let (added, changed) = (edited.added.len(), edited.changed.len());
            tracing::info!("{caller} imported machines: {added} added, {changed} changed");
        }
        Ok(Response::new(edited.into()))
    }

    async fn watch_timeline(&self, request: Request<WatchTimelineRequest>) -> Answer<Events> {
        let WatchTimelineRequest { name, limit, follow } = request.into_inner();
        let subject = MachineRef::find(&self.records.snapshot(), &name)?;
        let live = follow.then(|| self.timeline.follow(&subject.name));
        let past = self
            .status
            .machine_events(&subject, if limit == 0 { DEFAULT_EVENTS } else { limit })
            .await?;
        // Watching began first, so an event may be in both.
        let shown = past.clone();
        let live = stream::iter(live)
            .flat_map(BroadcastStream::new)
            .filter_map(|event| async { event.ok() });
        let live = live.skip_while(move |event| std::future::ready(shown.contains(event)));
        let all = stream::iter(past).chain(live).map(|event| Ok(event.into()));
        Ok(Response::new(all.take_until(self.shutdown.begun()).boxed()))
    }
}
