//! `rackboot.v1.Agent`, and the listener that serves it alone.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use futures_util::StreamExt;
use ring::digest::{SHA256, digest};
use tonic::{Request, Response, Status, transport::Server};

use super::{
    Answer,
    server::{Connection, handshakes},
};
use crate::{
    boot::{AgentBuild, AgentCaller},
    identity::{self, AgentCall, CheckInAnswer, Identity},
    model::{self, Phase},
    proto::v1::{self, report_request::News, *},
    tasks::Blocking,
    transport::{Listener, PerAddressLimit, Shutdown, TlsServer, pinned::key_fingerprint},
};

/// Anyone can make a key and connect, so all that a connection can hold is bounded.
const CONNECTIONS: usize = 20_000;
const CONNECTIONS_EACH: usize = 256;
const CONNECTION_AGE: Duration = Duration::from_secs(600);
const STREAMS: u32 = 4;
const MAX_MESSAGE: usize = 128 * 1024;
const MAX_FAULT: usize = 300;
const MAX_AUTHORITIES: usize = 4;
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
                let fingerprint =
                    key_fingerprint(io.get_ref().get_ref().1.peer_certificates()?.first()?)?;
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

fn caller<T>(
    request: &Request<T>,
    kernel_boot: &str,
    session: &str,
) -> Result<AgentCaller, Status> {
    let peer =
        request.extensions().get::<Arc<Peer>>().ok_or_else(|| Status::unauthenticated("no key"))?;
    if !(1..=64).contains(&kernel_boot.len()) {
        return Err(Status::invalid_argument("the kernel's boot id must have from 1 to 64 bytes"));
    }
    Ok(AgentCaller {
        fingerprint: peer.fingerprint.clone(),
        kernel_boot: kernel_boot.into(),
        session: match session {
            "" => String::new(),
            session => hex::encode(digest(&SHA256, session.as_bytes())),
        },
        peer: peer.address,
    })
}

fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_FAULT).collect()
}

struct AgentApi {
    identity: Arc<Identity>,
}

#[tonic::async_trait]
impl v1::agent_server::Agent for AgentApi {
    async fn check_in(&self, request: Request<CheckInRequest>) -> Answer<Assignment> {
        let asked = request.get_ref();
        let CheckInRequest { credential, kernel_boot_id, revision, orders, session, tpm, .. } =
            asked;
        let word = |text: &String| text.chars().filter(char::is_ascii_graphic).take(64).collect();
        let build = AgentBuild {
            version: word(&asked.version),
            binary: word(&asked.binary),
            arch: word(&asked.arch),
            announced: printable(&asked.announced_server),
            authorities: asked.authorities.iter().take(MAX_AUTHORITIES).map(word).collect(),
            fault: printable(&asked.fault),
            orders: Phase::ORDERS
                .into_iter()
                .filter(|phase| orders.iter().any(|kind| kind == phase.name()))
                .collect(),
        };
        let call = AgentCall {
            caller: caller(&request, kernel_boot_id, session)?,
            build,
            credential: credential.clone().into(),
            revision: revision.clone(),
            tpm: tpm.clone().map(Into::into),
        };
        Ok(Response::new(match self.identity.check_in(&call).await? {
            CheckInAnswer::Unchanged => {
                Assignment { revision: call.revision, ..Default::default() }
            }
            CheckInAnswer::Assignment(assignment) => (*assignment).into(),
            CheckInAnswer::Challenge(challenge) => {
                let challenge = challenge.map(|(id, challenge)| TpmChallenge {
                    id,
                    credential_blob: challenge.credential_blob,
                    encrypted_seed: challenge.encrypted_seed,
                });
                Assignment { challenge: Some(challenge.unwrap_or_default()), ..Default::default() }
            }
        }))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Answer<ReportResponse> {
        let ReportRequest { kernel_boot_id, session, .. } = request.get_ref();
        let caller = caller(&request, kernel_boot_id, session)?;
        let news = match request.into_inner().news {
            Some(News::Facts(facts)) => identity::AgentReport::Facts(facts.into()),
            Some(News::Hook(HookResult { title, ok, outcome, output })) => {
                identity::AgentReport::Hook { title, ok, outcome, output }
            }
            Some(News::Ready(ok)) => identity::AgentReport::Ready(ok),
            Some(News::Order(OrderResult { id, ok })) => identity::AgentReport::Order { id, ok },
            Some(News::Upgrade(UpgradeResult { id, fault })) => {
                identity::AgentReport::Upgrade { id, fault: printable(&fault) }
            }
            Some(News::Leaving(_)) => identity::AgentReport::Leaving,
            Some(News::Trouble(cause)) => identity::AgentReport::Trouble(cause),
            // From a later agent.
            None => return Ok(Response::new(ReportResponse {})),
        };
        self.identity.handle_report(&caller, news).await?;
        Ok(Response::new(ReportResponse {}))
    }

    async fn fetch_binary(
        &self,
        request: Request<FetchBinaryRequest>,
    ) -> Answer<FetchBinaryResponse> {
        let caller = caller(&request, &request.get_ref().kernel_boot_id, "")?;
        let FetchBinaryRequest { binary, offset, .. } = request.into_inner();
        let read =
            self.identity.blocking(move |identity| identity.read_upgrade(&caller, &binary, offset));
        Ok(Response::new(FetchBinaryResponse { chunk: read.await? }))
    }
}

impl From<TpmOffer> for identity::TpmOffer {
    fn from(
        TpmOffer { endorsement_key, attestation_key, challenge, proof, fault }: TpmOffer,
    ) -> Self {
        let fault = printable(&fault);
        Self { endorsement_key, attestation_key, challenge, proof, fault }
    }
}

impl From<identity::Assignment> for Assignment {
    fn from(assignment: identity::Assignment) -> Self {
        let revision = assignment.revision();
        let identity::Assignment {
            machine,
            boot_id,
            tokens,
            secrets,
            hooks,
            order,
            is_revoked,
            upgrade,
            announced_server,
            authorities,
        } = assignment;
        Self {
            revision,
            machine,
            boot_id,
            tokens: tokens.into_iter().map(|(name, token)| (name, token.expose().into())).collect(),
            secrets_withheld: secrets.is_err(),
            withheld_until: secrets.as_ref().err().cloned().unwrap_or_default(),
            secrets: (secrets.into_iter().flatten())
                .map(|secret| DeliveredSecret {
                    name: secret.name,
                    value: secret.value,
                    restart: secret.restart,
                })
                .collect(),
            hooks: Some(hooks.into()),
            order: order.map(|order| Order {
                id: order.id,
                delete: order.phase == Phase::Delete,
                kind: order.phase.name().into(),
            }),
            challenge: None,
            revoked: is_revoked,
            upgrade: upgrade.map(|offer| Upgrade { id: offer.id, binary: offer.binary }),
            announced_server,
            authorities,
        }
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
    fn from(model::Facts { addresses, disks, host_keys, system, kernel }: model::Facts) -> Self {
        let disk = |model::Disk { name, bytes, model, serial }| Disk { name, bytes, model, serial };
        Self {
            addresses: addresses.iter().map(ToString::to_string).collect(),
            disks: disks.into_iter().map(disk).collect(),
            host_keys,
            system,
            kernel,
        }
    }
}

impl From<Facts> for model::Facts {
    fn from(Facts { addresses, disks, host_keys, system, kernel }: Facts) -> Self {
        let disk = |Disk { name, bytes, model, serial }| model::Disk { name, bytes, model, serial };
        Self {
            addresses: addresses.iter().flat_map(|it| it.parse()).collect(),
            disks: disks.into_iter().map(disk).collect(),
            host_keys,
            system,
            kernel,
        }
    }
}
