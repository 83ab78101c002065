//! Calls from the web page, which go through the same gate and handlers as any other.

use std::sync::Arc;

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::Value;
use tonic::{
    Code, Request, Status, Streaming,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder},
    service::Routes,
};
use tonic_prost::ProstEncoder;

use super::{Api, Caller, gate, routes, rules::least_role};
use crate::{
    access::{Actor, JsonCalls},
    boot::{Refusal, RefusalKind},
    model::Role,
    proto::TYPES,
};

const PACKAGE: &str = "rackboot.v1";

/// Decodes replies of one type.
#[derive(Clone)]
struct Dynamic(MessageDescriptor);

impl Codec for Dynamic {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = ProstEncoder<DynamicMessage>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(Default::default())
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Decoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        let mut message = DynamicMessage::new(self.0.clone());
        message.merge(bytes).map_err(|error| Status::internal(error.to_string()))?;
        Ok(Some(message))
    }
}

#[derive(Clone)]
pub struct JsonApi {
    api: Arc<Api>,
    routes: Routes,
}

fn refusal(status: Status) -> Refusal {
    let refusal = Refusal::broken(status.message());
    let kind = match status.code() {
        Code::NotFound => RefusalKind::Absent,
        Code::InvalidArgument | Code::OutOfRange => RefusalKind::Invalid,
        Code::PermissionDenied => RefusalKind::Denied,
        Code::Unavailable => RefusalKind::Unavailable,
        _ => RefusalKind::Broken,
    };
    Refusal { kind, ..refusal }
}

fn json(message: &DynamicMessage) -> Result<Value, Status> {
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    message
        .serialize_with_options(
            serde_json::value::Serializer,
            &options.stringify_64_bit_integers(false),
        )
        .map_err(|error| Status::internal(error.to_string()))
}

impl JsonApi {
    pub async fn new(api: Arc<Api>) -> anyhow::Result<Self> {
        Ok(Self { routes: routes(api.clone()).await?.prepare(), api })
    }

    async fn begin(
        self,
        actor: Actor,
        name: String,
        request: Value,
    ) -> Result<Streaming<DynamicMessage>, Status> {
        let (service, method) = name.split_once('/').unwrap_or_default();
        let found = TYPES.get_service_by_name(&format!("{PACKAGE}.{service}"));
        let found = found.and_then(|service| service.methods().find(|it| it.name() == method));
        let found = found.ok_or_else(|| Status::not_found(format!("there is no call {name:?}")))?;
        let message = DynamicMessage::deserialize(found.input(), request).map_err(|error| {
            Status::invalid_argument(format!("the request is malformed: {error}"))
        })?;
        let mut request = Request::new(message);
        request.extensions_mut().insert(Caller(actor));
        let Self { api, routes } = self;
        let gate =
            tower::service_fn(move |request| gate::pass(api.clone(), routes.clone(), request));
        let path = format!("/{PACKAGE}.{name}").parse().map_err(|_| Status::not_found(name))?;
        let mut client = Grpc::new(gate).max_decoding_message_size(usize::MAX);
        Ok(client.server_streaming(request, path, Dynamic(found.output())).await?.into_inner())
    }
}

impl JsonCalls for JsonApi {
    fn call(
        &self,
        actor: Actor,
        method: &str,
        request: Value,
    ) -> BoxStream<'static, Result<Value, Refusal>> {
        let replies = stream::once(self.clone().begin(actor, method.into(), request)).try_flatten();
        replies.map(|reply| json(&reply?)).map_err(refusal).boxed()
    }

    fn role(&self, method: &str) -> Role {
        let (service, method) = method.split_once('/').unwrap_or_default();
        least_role(service, method).unwrap_or(Role::Admin)
    }
}
