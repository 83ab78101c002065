//! `rackboot.v1.Agent`, and the listener that serves it alone.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use futures_util::StreamExt;
use tonic::{Request, Response, Status, transport::Server};

use super::{
    Answer,
    server::{Connection, handshakes},
};
use crate::{
    boot::{AgentBuild, AgentCaller},
    identity::{self, Identity},
    model::{self, Phase},
    proto::v1::{self, report_request::News, *},
    transport::{Listener, PerAddressLimit, Shutdown, TlsServer, pinned::key_fingerprint},
};

/// Anyone can make a key and connect, so all that a connection can hold is bounded.
const CONNECTIONS: usize = 20_000;
const CONNECTIONS_EACH: usize = 256;
const CONNECTION_AGE: Duration = Duration::from_secs(600);
const STREAMS: u32 = 4;
const MAX_MESSAGE: usize = 128 * 1024;
const CALL_TIME: Duration = Duration::from_secs(60);

struct Peer {
    fingerprint: String,
    address: IpAddr,
}

pub async fn serve_agents(
    listener: Listener,
    tls: TlsServer,
    identity: Arc<Identity>,
    shutdown: Shutdown,
) {
    let limit = PerAddressLimit::new(CONNECTIONS, CONNECTIONS_EACH);
    let connections = handshakes(listener, tls).filter_map(move |(shaken, peer)| {
        let connection = shaken
            .inspect_err(|error| tracing::debug!("{peer} agent: {error}"))
            .ok()
            .and_then(|io| {
                let fingerprint = key_fingerprint(io.get_ref().1.peer_certificates()?.first()?)?;
                let caller = Arc::new(Peer { fingerprint, address: peer.ip() });
                Some(Connection::new(io, caller).holding(limit.admit(peer.ip())?))
            });
        std::future::ready(connection.map(io::Result::Ok))
    });
    let agent = agent_server::AgentServer::new(AgentApi { identity })
        .max_decoding_message_size(MAX_MESSAGE);
    let mut server = Server::builder()
        .max_concurrent_streams(STREAMS)
        .timeout(CALL_TIME)
        .http2_keepalive_interval(Some(CALL_TIME))
        .max_connection_age(CONNECTION_AGE)
        .max_connection_age_grace(CALL_TIME);
    if let Err(error) =
        server.add_service(agent).serve_with_incoming_shutdown(connections, shutdown.begun()).await
    {
        tracing::error!("the agents' listener stopped: {error:#}");
    }
}

fn caller<T>(request: &Request<T>, kernel_boot: &str) -> Result<AgentCaller, Status> {
    let peer =
        request.extensions().get::<Arc<Peer>>().ok_or_else(|| Status::unauthenticated("no key"))?;
    if !(1..=64).contains(&kernel_boot.len()) {
        return Err(Status::invalid_argument("the kernel's boot id must have from 1 to 64 bytes"));
    }
    Ok(AgentCaller {
        fingerprint: peer.fingerprint.clone(),
        kernel_boot: kernel_boot.into(),
        peer: peer.address,
    })
}

struct AgentApi {
    identity: Arc<Identity>,
}

#[tonic::async_trait]
impl v1::agent_server::Agent for AgentApi {
    async fn check_in(&self, request: Request<CheckInRequest>) -> Answer<Assignment> {
        let CheckInRequest { credential, kernel_boot_id, revision, version, orders } =
            request.get_ref();
        let build = AgentBuild {
            version: version.chars().filter(char::is_ascii_graphic).take(64).collect(),
            orders: Phase::ORDERS
                .into_iter()
                .filter(|phase| orders.iter().any(|kind| kind == phase.name()))
                .collect(),
        };
        let caller = caller(&request, kernel_boot_id)?;
        let Some(it) = self.identity.check_in(&caller, &build, credential, revision).await? else {
            return Ok(Response::new(Assignment {
                revision: revision.clone(),
                ..Default::default()
            }));
        };
        Ok(Response::new(Assignment {
            revision: it.revision(),
            machine: it.machine,
            boot_id: it.boot_id,
            tokens: it
                .tokens
                .into_iter()
                .map(|(name, token)| (name, token.expose().into()))
                .collect(),
            secrets_withheld: it.secrets.is_none(),
            secrets: it
                .secrets
                .into_iter()
                .flatten()
                .map(|it| DeliveredSecret { name: it.name, value: it.value, restart: it.restart })
                .collect(),
            hooks: Some(it.hooks.into()),
            order: it.order.map(|order| Order {
                id: order.id,
                delete: order.phase == Phase::Delete,
                kind: order.phase.name().into(),
            }),
        }))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Answer<ReportResponse> {
        let caller = caller(&request, &request.get_ref().kernel_boot_id)?;
        let news = match request.into_inner().news {
            Some(News::Facts(facts)) => identity::AgentReport::Facts(facts.into()),
            Some(News::Hook(HookResult { title, ok, outcome, output })) => {
                identity::AgentReport::Hook { title, ok, outcome, output }
            }
            Some(News::Ready(ok)) => identity::AgentReport::Ready(ok),
            Some(News::Order(OrderResult { id, ok })) => identity::AgentReport::Order { id, ok },
            Some(News::Leaving(_)) => identity::AgentReport::Leaving,
            Some(News::Trouble(cause)) => identity::AgentReport::Trouble(cause),
            // From a later agent.
            None => return Ok(Response::new(ReportResponse {})),
        };
        self.identity.handle_report(&caller, news).await?;
        Ok(Response::new(ReportResponse {}))
    }
}

impl From<model::Hooks> for Hooks {
    fn from(hooks: model::Hooks) -> Self {
        let one = |it: model::Hook| Hook {
            name: it.name,
            run: it.run,
            timeout_seconds: it.timeout_seconds.get(),
        };
        let [start, drain, stop, delete] = [hooks.start, hooks.drain, hooks.stop, hooks.delete]
            .map(|all| all.into_iter().map(one).collect());
        Self { start, drain, stop, delete }
    }
}

impl From<Hooks> for model::Hooks {
    fn from(hooks: Hooks) -> Self {
        let one = |it: Hook| model::Hook {
            name: it.name,
            run: it.run,
            timeout_seconds: it
                .timeout_seconds
                .try_into()
                .unwrap_or(model::Hook::default_timeout()),
        };
        let [start, drain, stop, delete] = [hooks.start, hooks.drain, hooks.stop, hooks.delete]
            .map(|all| all.into_iter().map(one).collect());
        Self { start, drain, stop, delete }
    }
}

impl From<model::Facts> for Facts {
    fn from(model::Facts { addresses, disks, host_keys }: model::Facts) -> Self {
        let disk = |model::Disk { name, bytes, model, serial }| Disk { name, bytes, model, serial };
        Self {
            addresses: addresses.iter().map(ToString::to_string).collect(),
            disks: disks.into_iter().map(disk).collect(),
            host_keys,
        }
    }
}

impl From<Facts> for model::Facts {
    fn from(Facts { addresses, disks, host_keys }: Facts) -> Self {
        let disk = |Disk { name, bytes, model, serial }| model::Disk { name, bytes, model, serial };
        Self {
            addresses: addresses.iter().flat_map(|it| it.parse()).collect(),
            disks: disks.into_iter().map(disk).collect(),
            host_keys,
        }
    }
}
