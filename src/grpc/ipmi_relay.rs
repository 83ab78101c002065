//! The stream of `RelayIpmi`. The gate sees only its first message, so each request's role is checked here.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::{
    access::{Access, Actor, Change},
    bmc::{
        Cause, completion_text,
        ipmi::Effect,
        rmcp::{Hop, Reply, Request},
    },
    model::{AuditResult, Role},
    operations::Relay,
    proto::v1::{IpmiLogin, IpmiReply, IpmiRequest, IpmiResponse, ipmi_response::Kind},
    transport::Shutdown,
};

pub struct Session {
    pub access: Arc<Access>,
    pub actor: Actor,
    pub name: String,
    pub relay: Relay,
}

/// A number that overflowed its field would make another command than the one that was judged.
fn read(IpmiRequest { netfn, lun, command, data, route, .. }: IpmiRequest) -> Option<Request> {
    let below = |value: u32, limit: u32| (value < limit).then_some(value as u8);
    let hops = route
        .iter()
        .map(|it| Some(Hop { channel: below(it.channel, 16)?, address: below(it.address, 256)? }));
    Some(Request {
        what: "The relayed command",
        netfn: below(netfn, 64)?,
        lun: below(lun, 4)?,
        command: below(command, 256)?,
        data,
        route: hops.collect::<Option<Vec<_>>>().filter(|route| route.len() <= 2)?,
    })
}

impl Session {
    /// In a task of its own, so that a caller who leaves cuts no change short.
    pub fn serve(
        mut self,
        login: IpmiLogin,
        mut requests: Streaming<IpmiRequest>,
        shutdown: Shutdown,
    ) -> ReceiverStream<Result<IpmiResponse, Status>> {
        let (responses, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let mut kind = Kind::Login(login);
            loop {
                let exchange = async {
                    responses.send(Ok(IpmiResponse { kind: Some(kind) })).await.ok()?;
                    requests.message().await.ok()?
                };
                let next = async {
                    tokio::select! {
                        request = exchange => request,
                        () = responses.closed() => None,
                        () = shutdown.begun() => None,
                    }
                };
                let Some(request) = self.relay.wait(next).await else { break };
                kind = match self.answer(request).await {
                    Ok(Reply { code, data }) => Kind::Reply(IpmiReply { code: code.into(), data }),
                    Err(cause) if cause.is_silence() => Kind::Unanswered(true),
                    Err(Cause::Unconfirmed) => Kind::Unconfirmed(true),
                    Err(cause) => Kind::Failure(cause.to_string()),
                };
            }
            self.relay.close().await;
        });
        ReceiverStream::new(receiver)
    }

    async fn answer(&mut self, request: IpmiRequest) -> Result<Reply, Cause> {
        let request = read(request)
            .ok_or(Cause::Config("a field of the request is out of range; correct it".into()))?;
        let role = match self.relay.effect_of(&request).await {
            Effect::Reads => return self.relay.send(request).await,
            Effect::Operates => Role::Operator,
            Effect::Configures => Role::Admin,
        };
        let change = Change::new(role, format!("ipmi {}", request.summary()), &self.name);
        let begun = self.access.begin_change(&self.actor, &change).await;
        let begun = begun.map_err(|refusal| Cause::Other(refusal.message))?;
        let reply = self.relay.send(request).await;
        match &reply {
            Ok(Reply { code: 0, .. }) => begun.end(AuditResult::Done, ""),
            Ok(Reply { code, .. }) => begun.end(AuditResult::Failed, completion_text(*code)),
            Err(cause) => begun.end(AuditResult::Failed, &cause.to_string()),
        }
        reply
    }
}
