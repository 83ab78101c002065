//! `rackboot.v1.Operations`.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio_stream::wrappers::{BroadcastStream, errors::BroadcastStreamRecvError::Lagged};
use tonic::{Request, Response, Status};

use super::{Answer, Api, Caller};
use crate::{
    access::LINK_LIFETIME,
    model::{self, ClientCertificate, Outcome, Timestamp},
    proto::v1::*,
};

const DEFAULT_ENTRIES: u32 = 100;

fn read(pem: &[u8]) -> Result<ClientCertificate, Status> {
    ClientCertificate::from_pem(pem).map_err(|error| Status::invalid_argument(format!("{error:#}")))
}

fn listed(all: Vec<ClientCertificate>) -> Answer<Certificates> {
    let convert = |ClientCertificate { key, name, role, expires, revoked }| Certificate {
        id: key,
        name,
        role: role.to_string(),
        expires: expires.to_string(),
        revoked: revoked.map(|at| at.to_string()).unwrap_or_default(),
    };
    Ok(Response::new(Certificates { certificates: all.into_iter().map(convert).collect() }))
}

#[tonic::async_trait]
impl operations_server::Operations for Api {
    type WatchEventsStream = BoxStream<'static, Result<WatchEventsResponse, Status>>;

    async fn watch_events(
        &self,
        request: Request<WatchEventsRequest>,
    ) -> Answer<Self::WatchEventsStream> {
        use watch_events_response::Kind;
        let (catalog, WatchEventsRequest { selector, problems }) =
            (self.catalog.clone(), request.into_inner());
        let is_wanted = move |event: &model::Event| {
            let snapshot = catalog.snapshot();
            let label = |key| snapshot.machines.get(&event.machine)?.labels.get(key);
            selector.iter().all(|(key, value)| label(key) == Some(value))
                && !(problems && event.outcome == Outcome::Done)
        };
        let events = BroadcastStream::new(self.timeline.follow_all()).filter_map(move |event| {
            let kind = match event {
                Ok(event) => is_wanted(&event).then(|| Kind::Event(event.into())),
                Err(Lagged(count)) => Some(Kind::Missed(count)),
            };
            std::future::ready(kind.map(|kind| Ok(WatchEventsResponse { kind: Some(kind) })))
        });
        let start = Some((events, Box::pin(self.shutdown.begun())));
        let until_stopped = stream::unfold(start, |state| async {
            let (mut events, mut stopping) = state?;
            // What has already happened is sent first.
            tokio::select! {
                biased;
                event = events.next() => Some((event?, Some((events, stopping)))),
                () = &mut stopping => Some((Err(Status::unavailable("the server is stopping; watch again once it is back")), None)),
            }
        });
        Ok(Response::new(until_stopped.boxed()))
    }

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> Answer<ListAuditResponse> {
        let is_admin = Caller::of(&request).is_admin();
        let ListAuditRequest { text, since, limit } = request.into_inner();
        let parsed =
            Some(&since).filter(|it| !it.is_empty()).map(|it| it.parse::<jiff::Timestamp>());
        let since = parsed.transpose().map_err(|_| {
            Status::invalid_argument(format!(
                "{since:?} is not a time; write it as 2030-01-31T09:00:00Z"
            ))
        })?;
        let since = Timestamp(since.map_or(0, |it| it.as_millisecond()));
        let limit = if limit == 0 { DEFAULT_ENTRIES } else { limit };
        let convert = |model::AuditEntry { at, who, action, target, result, detail }| AuditEntry {
            time: at.to_string(),
            who,
            action,
            target,
            result: result.name().into(),
            // Why a change failed may quote what its caller sent.
            detail: match result {
                model::AuditResult::Failed if !is_admin => model::quotations::WITHHELD.into(),
                _ => detail,
            },
        };
        let found = self.access.audit_log(text, since, limit as usize).await?;
        Ok(Response::new(ListAuditResponse { entries: found.into_iter().map(convert).collect() }))
    }

    async fn list_certificates(&self, _: Request<ListCertificatesRequest>) -> Answer<Certificates> {
        listed(self.access.certificates().await?)
    }

    async fn note_certificate(
        &self,
        request: Request<NoteCertificateRequest>,
    ) -> Answer<Certificates> {
        let certificate = read(&request.get_ref().pem)?;
        self.access.note_certificate(certificate.clone()).await?;
        tracing::info!("{} issued a certificate to {:?}", Caller::of(&request), certificate.name);
        listed(vec![certificate])
    }

    async fn get_endpoint(&self, _: Request<GetEndpointRequest>) -> Answer<GetEndpointResponse> {
        let endpoint = self.records.settings.rpc_endpoint.clone().unwrap_or_default();
        Ok(Response::new(GetEndpointResponse { endpoint }))
    }

    async fn revoke_certificate(
        &self,
        request: Request<RevokeCertificateRequest>,
    ) -> Answer<Certificates> {
        let RevokeCertificateRequest { name, pem } = request.get_ref();
        let found = match (name.is_empty(), pem.is_empty()) {
            (false, true) => self.access.find_certificates(name).await?,
            (true, false) => vec![read(pem)?],
            _ => return Err(Status::invalid_argument("give either a name or a certificate")),
        };
        listed(self.access.revoke_certificates(found, &Caller::of(&request).0).await?)
    }

    async fn create_sign_in(&self, request: Request<CreateSignInRequest>) -> Answer<SignIn> {
        let Caller(actor) = Caller::of(&request);
        let role = match request.get_ref().role.as_str() {
            "" => actor.role,
            name => name.parse().map_err(Status::invalid_argument)?,
        };
        let (url, code) = self.sessions.sign_in_link(&actor, role)?;
        Ok(Response::new(SignIn {
            url: url.into(),
            code: code.expose().into(),
            role: role.to_string(),
            lifetime_seconds: LINK_LIFETIME.as_secs() as u32,
        }))
    }
}
