//! `rackboot.v1.Rollouts`.

use std::time::Duration;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tonic::{Request, Response, Status};

use super::{
    Answer, Api, Caller,
    order_requests::{choose, seconds},
};
use crate::{
    boot::rollout::{self, MemberState, RolloutSettings, RolloutState, Sponsor},
    model::Stage,
    operations::{self, RolloutOrder, Started},
    proto::v1::{self, *},
    snapshot::Snapshot,
    tasks::Blocking,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_LIMIT: u32 = 100;
/// Another replica may be the one that changes it.
const WATCH_EVERY: Duration = Duration::from_millis(200);

impl From<RolloutRef> for operations::RolloutRef {
    fn from(RolloutRef { id, key }: RolloutRef) -> Self {
        Self { id, key }
    }
}

fn sponsor<T>(request: &Request<T>) -> Sponsor {
    let Caller(actor) = Caller::of(request);
    Sponsor { name: actor.to_string(), certificate: actor.certificate_key().map(String::from) }
}

fn summary(stored: &rollout::Rollout) -> Rollout {
    let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let settings = &stored.settings;
    Rollout {
        id: stored.id.clone(),
        key: stored.key.clone(),
        state: stored.state.name().into(),
        reason: stored.reason.clone(),
        machines: Vec::new(),
        total: count(stored.members.len()),
        done: count(stored.count(MemberState::Done)),
        failed: count(stored.count(MemberState::Failed)),
        max_unavailable: count(settings.max_unavailable),
        max_failures: count(settings.max_failures),
        until: settings.until.name().into(),
        timeout_seconds: settings.timeout.as_secs().try_into().unwrap_or(u32::MAX),
        owner: settings.owner.clone(),
        force: settings.force,
        started_by: stored.started_by.clone(),
        created: stored.created.to_string(),
        ended: stored.ended.map(|ended| ended.to_string()).unwrap_or_default(),
    }
}

fn whole(snapshot: &Snapshot, stored: &rollout::Rollout) -> Rollout {
    let machine = |member: &rollout::Member| RolloutMachine {
        machine: member.subject(snapshot).name,
        state: member.state.name().into(),
        detail: member.detail.clone(),
        operation: member.operation.clone().unwrap_or_default(),
        group: member.fixed.group.clone(),
        profile: member.fixed.profile.clone(),
        install: member.writes_disk,
        disk: if member.writes_disk { member.fixed.disk.clone() } else { String::new() },
        wipes: member.wipes,
    };
    Rollout { machines: stored.members.iter().map(machine).collect(), ..summary(stored) }
}

fn order(request: StartRolloutRequest, sponsor: Sponsor) -> Result<RolloutOrder, Status> {
    let stages = [Stage::Config, Stage::Install, Stage::Agent, Stage::Ready];
    let stages = [&stages.map(|stage| (stage.name(), stage))[..], &[("", Stage::Ready)]].concat();
    let settings = RolloutSettings {
        max_unavailable: request.max_unavailable.max(1) as usize,
        max_failures: request.max_failures as usize,
        until: choose("stage of a rollout", &request.until, &stages)?,
        timeout: seconds(request.timeout_seconds).unwrap_or(DEFAULT_TIMEOUT),
        owner: request.owner,
        force: request.force,
    };
    let Targets { names, selector } = request.targets.unwrap_or_default();
    Ok(RolloutOrder {
        names,
        selector,
        only_changed: request.only_changed,
        key: request.key,
        settings,
        sponsor,
        dry_run: request.dry_run,
        seen: request.approval,
    })
}

impl Api {
    fn rollout_reply(&self, stored: &rollout::Rollout) -> Answer<Rollout> {
        Ok(Response::new(whole(&self.records.snapshot(), stored)))
    }
}

#[tonic::async_trait]
impl v1::rollouts_server::Rollouts for Api {
    type WatchRolloutStream = BoxStream<'static, Result<Rollout, Status>>;

    async fn start_rollout(
        &self,
        request: Request<StartRolloutRequest>,
    ) -> Answer<StartRolloutResponse> {
        let sponsor = sponsor(&request);
        let order = order(request.into_inner(), sponsor)?;
        let Started { rollout, existed } = self.operations.start_rollout(order).await?;
        let is_proposed = rollout.state == RolloutState::Proposed;
        Ok(Response::new(StartRolloutResponse {
            approval: if is_proposed { rollout.digest() } else { String::new() },
            rollout: Some(whole(&self.records.snapshot(), &rollout)),
            existed,
        }))
    }

    async fn get_rollout(&self, request: Request<RolloutRef>) -> Answer<Rollout> {
        self.rollout_reply(&self.operations.rollout(&request.into_inner().into())?)
    }

    async fn watch_rollout(
        &self,
        request: Request<RolloutRef>,
    ) -> Answer<Self::WatchRolloutStream> {
        let (operations, first) =
            (self.operations.clone(), self.operations.rollout(&request.into_inner().into())?);
        let wanted = operations::RolloutRef { id: first.id.clone(), key: String::new() };
        let later = stream::try_unfold(first.clone(), move |shown| {
            let (operations, wanted) = (operations.clone(), wanted.clone());
            async move {
                if shown.state != RolloutState::Running {
                    return Ok(None);
                }
                loop {
                    tokio::select! {
                        () = tokio::time::sleep(WATCH_EVERY) => {}
                        () = operations.shutdown.begun() => {
                            return Err(Status::unavailable("the server is stopping"));
                        }
                    }
                    let present = operations.rollout(&wanted)?;
                    if present != shown {
                        return Ok(Some((present.clone(), present)));
                    }
                }
            }
        });
        let records = self.records.clone();
        let all = stream::iter([Ok(first)]).chain(later);
        Ok(Response::new(all.map(move |stored| Ok(whole(&records.snapshot(), &stored?))).boxed()))
    }

    async fn list_rollouts(
        &self,
        request: Request<ListRolloutsRequest>,
    ) -> Answer<ListRolloutsResponse> {
        let ListRolloutsRequest { live, limit } = request.into_inner();
        let limit = if limit == 0 { DEFAULT_LIMIT } else { limit };
        let rollouts = self.operations.blocking(move |operations| {
            operations.rollouts(live, limit)?.map(|stored| Ok(summary(&stored?))).collect()
        });
        Ok(Response::new(ListRolloutsResponse { rollouts: rollouts.await? }))
    }

    async fn pause_rollout(&self, request: Request<RolloutRef>) -> Answer<Rollout> {
        let (caller, wanted) = (Caller::of(&request).to_string(), request.into_inner().into());
        self.rollout_reply(&self.operations.pause_rollout(wanted, caller).await?)
    }

    async fn resume_rollout(&self, request: Request<ResumeRolloutRequest>) -> Answer<Rollout> {
        let (sponsor, ResumeRolloutRequest { rollout, retry }) =
            (sponsor(&request), request.into_inner());
        let wanted = rollout.unwrap_or_default().into();
        self.rollout_reply(&self.operations.resume_rollout(wanted, sponsor, retry).await?)
    }

    async fn abort_rollout(&self, request: Request<RolloutRef>) -> Answer<Rollout> {
        let (caller, wanted) = (Caller::of(&request).to_string(), request.into_inner().into());
        self.rollout_reply(&self.operations.abort_rollout(wanted, caller).await?)
    }
}
